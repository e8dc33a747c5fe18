// SPDX-License-Identifier: GPL-2.0

//! Keeping a bound function in service.
//!
//! A reset takes all objects with it. So a failed [`Adapter`] is taken down as if it were unbound,
//! and a new one is probed in its place. So is one whose ports are to run other protocols. Network
//! interfaces stay through that.
//!
//! Taking one down lasts as long as its slowest consumer does, which may be for ever. So only a work
//! item does it, with no lock held, and the PCI callbacks wait for that within a limit.

use crate::{
    adapter::Adapter,
    ethernet::{
        self,
        DevlinkRegistration,
        Interfaces, //
    },
    port_type,
    probe::{
        probe,
        Card,
        Lasting, //
    }, //
};
use kernel::{
    fmt,
    io::poll::read_poll_timeout,
    prelude::*,
    static_lock_class,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::Delta, //
};
use mlxrs_core::{
    caps::{
        PortCaps,
        PortType,
        Protocol, //
    },
    cmd::Cmd,
    port::control, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::{
        Periodic,
        Task, //
    },
    sysfs::Attribute, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);

/// How many checks pass before the ports that follow their cables are sensed again.
const CHECKS_PER_SENSING: u32 = 3;

/// How long a reset or the system's sleep waits for the adapter to be taken down.
const TAKE_DOWN_TIMEOUT: Delta = Delta::from_secs(60);
const POLL_INTERVAL: Delta = Delta::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Serve,
    /// Have no adapter, during a reset or sleep.
    Pause,
    /// Leave everything as it is, since the kernel is about to end.
    ShutDown,
}

/// The fields are in the order of teardown.
struct State {
    goal: Goal,
    /// The adapter. It is absent from the start of its teardown, and after a failed probe.
    adapter: Option<Adapter>,
    /// The adapter's command interface, which stays here until the end of its teardown.
    cmd: Option<Arc<Cmd>>,
    /// Earlier adapters whose objects consumers have kept.
    retired: KVec<Adapter>,
    /// The ports of the last adapter.
    ports: [PortCaps; 2],
    /// Whether those may run different protocols.
    mixes_ports: bool,
    /// A new adapter is wanted, because a port is to run another protocol.
    is_stale: bool,
    lasting: Lasting,
}

impl State {
    fn serve(&mut self, adapter: Adapter) {
        let caps = &adapter.hca.caps;
        (self.ports, self.mixes_ports) = (caps.ports, caps.dev.mixed_ports());
        self.cmd = Some(adapter.hca.cmd.clone());
        self.adapter = Some(adapter);
    }

    /// Takes the adapter out, if it is to go.
    fn take_unwanted(&mut self) -> Option<Adapter> {
        self.adapter.take_if(|adapter| match self.goal {
            Goal::Serve => adapter.hca.cmd.is_stopped() || self.is_stale,
            Goal::Pause => true,
            Goal::ShutDown => false,
        })
    }

    /// Has port `index` be `wanted`, which it can be.
    fn set_port_type(&mut self, index: usize, wanted: PortType) {
        let types = &mut self.lasting.port_types;
        for (other, (place, port)) in types.iter_mut().zip(&self.ports).enumerate() {
            if port.is_dual && (other == index || !self.mixes_ports) {
                *place = wanted;
                if let PortType::Fixed(protocol) | PortType::Sensed(protocol) = wanted {
                    self.is_stale |= port.protocol() != Some(protocol);
                }
            }
        }
    }

    /// Whether the last probe succeeded, and for port `index` too.
    fn serves_port(&self, index: usize) -> bool {
        let is_ethernet = ethernet::IS_BUILT && self.ports.get(index).is_some_and(|it| it.ethernet);
        let lacks_ethernet = |adapter: &Adapter| is_ethernet && adapter.ethernet.is_none();
        self.cmd.is_some() && !self.adapter.as_ref().is_some_and(lacks_ethernet)
    }

    fn aim_for(&mut self, goal: Goal) {
        if self.goal != Goal::ShutDown {
            self.goal = goal;
        }
    }
}

#[pin_data]
struct Service {
    #[pin]
    state: Mutex<State>,
    card: Card,
    debugfs: Dir,
    function: Function,
}

impl Service {
    /// Probes a new adapter, if one is wanted and the last has made way.
    fn start(&self, state: &mut State) {
        if state.goal != Goal::Serve || state.cmd.is_some() {
            return;
        }
        let was_stale = core::mem::take(&mut state.is_stale);
        match probe(
            &self.function,
            &self.card,
            &self.debugfs,
            &mut state.lasting,
        ) {
            Ok(adapter) => {
                state.serve(adapter);
                let what = if was_stale {
                    "changed its ports' protocols"
                } else {
                    "recovered"
                };
                dev_notice!(self.function, "{}\n", what);
            }
            Err(error) => dev_err!(
                self.function,
                "cannot recover: {:?}; rebind the adapter to try again\n",
                error
            ),
        }
    }

    /// Has port `index` run `wanted`, or else follow its cable, and returns once it does.
    fn change_port(&self, index: usize, wanted: Option<Protocol>) -> Result {
        let mut state = self.state.lock();
        let wanted = port_type::resolve(wanted, state.ports.get(index).ok_or(EINVAL)?)?;
        if state.goal != Goal::Serve || state.adapter.is_none() && state.cmd.is_some() {
            return Err(EBUSY);
        }
        state.set_port_type(index, wanted);
        // The last probe may have failed because of the type.
        state.is_stale |= !state.serves_port(index);
        drop(state);
        let outcome = || {
            let state = self.state.lock();
            match state.goal {
                Goal::ShutDown => Err(ENODEV),
                _ => Ok((!state.is_stale).then(|| state.serves_port(index))),
            }
        };
        let is_served =
            read_poll_timeout(outcome, Option::is_some, POLL_INTERVAL, TAKE_DOWN_TIMEOUT)?;
        (is_served == Some(true)).then_some(()).ok_or(EIO)
    }

    /// Has each port that follows its cable change protocol, if it senses the other one.
    fn sense(&self) {
        let state = self.state.lock();
        let hca = state.adapter.as_ref().map(|adapter| adapter.hca.clone());
        let (Some(hca), Goal::Serve, types) = (hca, state.goal, state.lasting.port_types) else {
            return;
        };
        drop(state);
        for (index, (number, old)) in (1..).zip(types).enumerate() {
            let PortType::Sensed(_) = old else { continue };
            if let Some(protocol) = control::sense_change(&hca, number) {
                let mut state = self.state.lock();
                if state.lasting.port_types.get(index) == Some(&old) {
                    state.set_port_type(index, PortType::Sensed(protocol));
                }
            }
        }
    }
}

/// The sysfs file of one port.
struct PortFile {
    service: Arc<Service>,
    index: usize,
}

impl PortFile {
    fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (state, index) = (self.service.state.lock(), self.index % 2);
        port_type::show(state.lasting.port_types[index], &state.ports[index], f)
    }

    fn store(&self, text: &str) -> Result {
        self.service
            .change_port(self.index, port_type::parse(text)?)
    }
}

/// Takes adapters down and replaces them. The watchdog cannot, because it must go on flushing
/// requests while consumers are removed.
struct Replacer {
    service: Arc<Service>,
    /// How many adapters it has taken down.
    serial: u32,
    /// How often it has run.
    checks: u32,
}

impl Task for Replacer {
    fn run(&mut self) -> Delta {
        let service = &*self.service;
        self.checks = self.checks.wrapping_add(1);
        if ethernet::IS_BUILT && self.checks % CHECKS_PER_SENSING == 0 {
            service.sense();
        }
        let unwanted = service.state.lock().take_unwanted();
        if let Some(adapter) = unwanted {
            self.serial = self.serial.wrapping_add(1);
            let held = adapter.retire(self.serial);
            let mut state = service.state.lock();
            // With no memory to list it in, there is nothing for it but to wait.
            if let Some(Err(unlisted)) = held.map(|held| keep(&mut state.retired, held)) {
                drop(state);
                drop(unlisted);
                state = service.state.lock();
            }
            state.cmd = None;
            service.start(&mut state);
        }
        let mut state = service.state.lock();
        if state.is_stale {
            service.start(&mut state);
        }
        state.retired.retain(|old| old.client.is_held());
        CHECK_INTERVAL
    }
}

/// Adds `adapter` to `list`, or else gives it back.
fn keep(list: &mut KVec<Adapter>, adapter: Adapter) -> Result<(), Adapter> {
    let _ = list.reserve(1, GFP_KERNEL);
    list.push_within_capacity(adapter).map_err(|full| full.0)
}

/// A bound function. The fields are in the order of teardown.
pub(crate) struct Supervisor {
    _devlink: Option<DevlinkRegistration>,
    _port_files: KVec<Attribute<PortFile>>,
    replacer: Periodic<Replacer>,
    service: Arc<Service>,
}

impl Supervisor {
    /// Probes the first adapter of `function`, and keeps it in service.
    pub(crate) fn new(function: Function, card: Card, debugfs: &Dir) -> Result<Self> {
        let mut state = State {
            goal: Goal::Serve,
            adapter: None,
            cmd: None,
            retired: KVec::new(),
            ports: Default::default(),
            mixes_ports: false,
            is_stale: false,
            lasting: Lasting {
                port_types: port_type::from_parameter()?,
                interfaces: Interfaces::default(),
            },
        };
        let adapter = probe(&function, &card, debugfs, &mut state.lasting)?;
        state.serve(adapter);
        let (ports, devlink_ports) = (state.ports, state.lasting.interfaces.devlink_ports());
        let service = pin_init!(Service {
            state <- new_mutex!(state),
            card,
            debugfs: debugfs.clone(),
            function,
        });
        let service = Arc::pin_init(service, GFP_KERNEL)?;
        let replacer = Replacer {
            service: service.clone(),
            serial: 0,
            checks: 0,
        };
        let mut port_files = KVec::new();
        for (index, (name, port)) in [c"mlx4_port1", c"mlx4_port2"]
            .into_iter()
            .zip(ports)
            .enumerate()
        {
            if card.has_port_types() && port.protocol().is_some() {
                let service = service.clone();
                let function = service.function.clone();
                let file = Attribute::new(
                    &function,
                    name,
                    PortFile { service, index },
                    (PortFile::show, PortFile::store),
                )?;
                port_files.push(file, GFP_KERNEL)?;
            }
        }
        let owner = service.clone();
        let change_port = move |index, wanted| owner.change_port(index, wanted);
        Ok(Self {
            _devlink: devlink_ports.register(change_port)?,
            _port_files: port_files,
            replacer: Periodic::new(&service.function, replacer, static_lock_class!())?,
            service,
        })
    }

    /// Has the adapter taken down, after `prepare`. `ETIMEDOUT` if that is still going on.
    fn pause(&self, prepare: fn(&Cmd)) -> Result {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::Pause);
        if let Some(cmd) = &state.cmd {
            prepare(cmd);
        }
        drop(state);
        self.replacer.hasten();
        let is_down = || Ok(self.service.state.lock().cmd.is_none());
        read_poll_timeout(is_down, |&down| down, POLL_INTERVAL, TAKE_DOWN_TIMEOUT).map(drop)
    }

    /// Stops the adapter at once. A reset is safe from then on, whatever consumers still hold.
    pub(crate) fn abandon(&self) {
        let _ = self.pause(Cmd::abandon);
    }

    /// Takes the adapter down in good order. After `EBUSY` it comes back once consumers let go.
    pub(crate) fn suspend(&self) -> Result {
        self.pause(|_| {}).map_err(|_| {
            self.resume();
            EBUSY
        })
    }

    /// Replaces the adapter, which has been reset.
    pub(crate) fn restart(&self) {
        if self.service.state.lock().goal == Goal::Serve {
            self.abandon();
        }
        self.resume();
    }

    fn resume(&self) {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::Serve);
        self.service.start(&mut state);
    }

    pub(crate) fn shutdown(&self) {
        let mut state = self.service.state.lock();
        state.aim_for(Goal::ShutDown);
        if let Some(cmd) = &state.cmd {
            cmd.release();
        }
    }
}
