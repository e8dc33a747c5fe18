// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves a [`Fabric`] over vfio-user: one thread for each adapter, and one for timers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{mpsc, Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail, ensure, Context, Result};
use fabric::{Fabric, Function, IrqTrigger, Tap};
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, Server, ServerBackend, ServerRegion};

use crate::control::{self, Labels};
use crate::ethernet_socket::{self, SharedFabric};
use crate::memory_files::MemoryFiles;

/// The timer thread's least sleep, in which register accesses get their turn at the lock.
const MIN_SLEEP: Duration = Duration::from_micros(20);

struct State {
    fabric: Fabric,
    violations: Option<File>,
    /// When the timer thread will wake by itself.
    alarm: Option<Instant>,
}

impl State {
    fn publish_violations(&mut self) {
        for (adapter, violation) in self.fabric.take_violations() {
            let line = format!("hca{adapter}: {violation}\n");
            log::error!("violation: {}", line.trim_end());
            if let Some(Err(error)) = self
                .violations
                .as_mut()
                .map(|f| f.write_all(line.as_bytes()))
            {
                log::error!("cannot record the violation: {error}");
            }
        }
    }
}

struct Shared {
    state: Mutex<State>,
    alarm_moved: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        let mut state = self.lock();
        state.fabric.set_time(Instant::now());
        let result = action(&mut state.fabric);
        state.publish_violations();
        if let Some(deadline) = state.fabric.next_deadline() {
            if state.alarm.is_none_or(|alarm| deadline < alarm) {
                state.alarm = Some(deadline);
                self.alarm_moved.notify_one();
            }
        }
        result
    }

    fn run_timers(&self) -> ! {
        let mut state = self.lock();
        loop {
            state.fabric.set_time(Instant::now());
            state.fabric.run();
            state.publish_violations();
            state.alarm = state.fabric.next_deadline();
            let sleep = state.alarm.map_or(Duration::MAX, |alarm| {
                alarm
                    .saturating_duration_since(Instant::now())
                    .max(MIN_SLEEP)
            });
            let woken = self.alarm_moved.wait_timeout(state, sleep);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl SharedFabric for Shared {
    fn access<T>(&self, action: impl FnOnce(&mut Fabric) -> T) -> T {
        self.with(action)
    }
}

/// A fabric whose sockets are listening.
pub struct Emulator {
    shared: Arc<Shared>,
    servers: Vec<Server>,
}

impl Emulator {
    /// Listens on one socket for each adapter. Violations are appended to `violations`.
    pub fn listen(
        mut fabric: Fabric,
        sockets: &[PathBuf],
        violations: Option<File>,
    ) -> Result<Self> {
        let servers = sockets
            .iter()
            .enumerate()
            .map(|(index, path)| {
                listen(path, fabric.function(index))
                    .with_context(|| format!("cannot listen on {}", path.display()))
            })
            .collect::<Result<_>>()?;
        let state = Mutex::new(State {
            fabric,
            violations,
            alarm: None,
        });
        let shared = Arc::new(Shared {
            state,
            alarm_moved: Condvar::new(),
        });
        Ok(Self { shared, servers })
    }

    /// Shows the first tap every packet, and the second every frame.
    pub fn set_taps(&self, [packets, frames]: [Tap; 2]) {
        let fabric = &mut self.shared.lock().fabric;
        fabric.set_tap(packets);
        fabric.set_frame_tap(frames);
    }

    /// Adds a port to the Ethernet switch, on a new socket at `path`.
    pub fn take_frames(&self, path: &Path) -> Result<()> {
        remove_if_stale(path)?;
        ethernet_socket::serve(UnixListener::bind(path)?, self.shared.clone());
        Ok(())
    }

    /// Takes commands on a new socket at `path`.
    pub fn take_commands(&self, path: &Path, labels: Labels) -> Result<()> {
        remove_if_stale(path)?;
        let listener = UnixListener::bind(path)?;
        let (shared, labels) = (self.shared.clone(), Arc::new(labels));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (shared, labels) = (shared.clone(), labels.clone());
                thread::spawn(move || {
                    control::attend(client, |command| {
                        shared.with(|fabric| command.apply(fabric, &labels))
                    })
                });
            }
        });
        Ok(())
    }

    /// Serves guests, one after another on each socket, until a socket fails.
    pub fn run(self) -> anyhow::Error {
        let (failed, failure) = mpsc::channel();
        for (index, server) in self.servers.into_iter().enumerate() {
            let backend = Backend {
                shared: self.shared.clone(),
                index,
                files: MemoryFiles::default(),
            };
            let failed = failed.clone();
            thread::spawn(move || failed.send(serve(&server, backend)));
        }
        drop(failed);
        thread::spawn(move || self.shared.run_timers());
        failure
            .recv()
            .unwrap_or_else(|_| anyhow!("no adapter is left"))
    }
}

fn serve(server: &Server, mut backend: Backend) -> anyhow::Error {
    let index = backend.index;
    loop {
        match server.run(&mut backend) {
            Err(error @ vfio_user::Error::SocketAccept(_)) => return error.into(),
            Err(error) => log::info!("hca{index}: the guest went away: {error}"),
            Ok(()) => log::info!("hca{index}: the guest disconnected"),
        }
        backend.shared.with(|fabric| fabric.unplug(index));
    }
}

fn listen(path: &Path, function: &Function) -> Result<Server> {
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(|index| {
        let size = match index {
            VFIO_PCI_CONFIG_REGION_INDEX => function.config_size() as u64,
            _ => function
                .bar_sizes()
                .get(index as usize)
                .copied()
                .unwrap_or(0),
        };
        let access = VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE;
        let region_info = vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: if size > 0 { access } else { 0 },
            index,
            size,
            ..Default::default()
        };
        ServerRegion {
            region_info,
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    });
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(|index| {
        let (count, flags) = match index {
            VFIO_PCI_INTX_IRQ_INDEX => (1, VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED),
            VFIO_PCI_MSIX_IRQ_INDEX => (function.vector_count() as u32, 0),
            _ => (0, 0),
        };
        IrqInfo {
            index,
            count,
            flags: flags | VFIO_IRQ_INFO_EVENTFD,
        }
    });
    remove_if_stale(path)?;
    Ok(Server::new(path, true, irqs.collect(), regions.collect())?)
}

/// Removes a socket that nobody listens on, as an emulator that is killed leaves behind.
fn remove_if_stale(path: &Path) -> Result<()> {
    let Ok(file) = path.symlink_metadata() else {
        return Ok(());
    };
    ensure!(file.file_type().is_socket(), "it exists, and is no socket");
    match UnixStream::connect(path) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Ok(fs::remove_file(path)?)
        }
        Err(error) => Err(error.into()),
        Ok(_) => bail!("the socket is busy: another program listens on it"),
    }
}

struct Backend {
    shared: Arc<Shared>,
    index: usize,
    files: MemoryFiles,
}

fn trigger(mut eventfd: File) -> IrqTrigger {
    Box::new(move || {
        if let Err(error) = eventfd.write_all(&1u64.to_ne_bytes()) {
            log::warn!("cannot interrupt the guest: {error}");
        }
    })
}

impl ServerBackend for Backend {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let offset = offset as usize;
        self.shared.with(|fabric| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => fabric.read_config(self.index, offset, data),
            bar => fabric.read_bar(self.index, bar as u8, offset, data),
        });
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        self.shared.with(|fabric| match region {
            VFIO_PCI_CONFIG_REGION_INDEX => fabric.write_config(self.index, offset, data),
            bar => fabric.write_bar(self.index, bar as u8, offset, data),
        });
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROMs come without a descriptor, and no driver points the adapter at one.
        let Some(file) = file else { return Ok(()) };
        let writable = flags.contains(DmaMapFlags::WRITE);
        let window = self.files.window(file, offset, size, writable)?;
        self.shared
            .with(|fabric| fabric.bus(self.index).map_window(address, window));
        Ok(())
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if all { (0, u64::MAX) } else { (address, size) };
        self.shared
            .with(|fabric| fabric.bus(self.index).unmap(address, size));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.shared.with(|fabric| fabric.reset(self.index));
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        let mut triggers = files.into_iter().map(trigger);
        self.shared.with(|fabric| {
            let function = fabric.function(self.index);
            match (index, flags & VFIO_IRQ_SET_ACTION_TYPE_MASK) {
                (VFIO_PCI_INTX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                    function.set_intx(triggers.next())
                }
                (VFIO_PCI_INTX_IRQ_INDEX, action) => {
                    function.mask_intx(action == VFIO_IRQ_SET_ACTION_MASK)
                }
                (VFIO_PCI_MSIX_IRQ_INDEX, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                    // A count of zero disconnects them all.
                    let count = if count == 0 {
                        usize::MAX
                    } else {
                        count as usize
                    };
                    for vector in (start as usize..function.vector_count()).take(count) {
                        function.set_vector(vector, triggers.next());
                    }
                }
                _ => {}
            }
        });
        Ok(())
    }
}
