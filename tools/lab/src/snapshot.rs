// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guests that were saved once their kernel and ib_core were up, which spares half of a boot.
//!
//! QEMU cannot save a vfio-user device or a mounted 9p directory. So a template boots without
//! adapters, unmounts everything and is saved, and each copy has its adapters hot-plugged.

use crate::monitor::Monitor;
use crate::process::{Health, Launch, STEP_TIMEOUT};
use crate::qemu::{Machine, Start, TEMPLATE};
use crate::run_dir::{INIT, LAB_UP};
use crate::tail::{last_lines, Tail};
use crate::{build, Kernel, Stage};
use anyhow::{Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::cmp::Reverse;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// In the user's cache, under the name that `scripts/env` gives it.
const DIRECTORY: &str = "/.mlxrs/cache/snapshots";
const KEPT: usize = 8;
/// Saving a guest reads all its memory, which the host then has to provide.
const MAX_MEMORY_MIB: u32 = 4096;
/// The host's TSC frequency is measured for each lab, and never comes out quite the same.
const TSC_STEP_KHZ: u64 = 20_000;
/// What a template's init logs once it can be saved.
const READY: &str = "lab: the template is ready";

pub(crate) struct Snapshot {
    pub file: PathBuf,
    /// What the kernel had logged.
    pub console: Vec<u8>,
}

fn is_wanted(machine: &Machine<'_>, guest: usize) -> bool {
    let config = machine.config;
    // KVM boots quickly. The others change too often, or hold state that is QEMU's or a debugger's.
    let is_special = machine.kvm
        || config.kernel_build.is_some()
        || config.icount
        || config.iommu
        || config.gdb
        || config.rxe_guests.contains(&guest)
        || config.passthrough.is_some();
    // Adapters that are plugged in together appear in any order, and would swap their names.
    let has_several = machine.adapters(guest).len() > 1;
    // Lockdep objects to pciehp's own locks when a card is plugged in, and then turns itself off.
    !is_special
        && !has_several
        && config.kernel == Kernel::Stock
        && !config.cold_boot
        && config.until > Stage::Boot
        && config.memory_mib <= MAX_MEMORY_MIB
}

/// A hash of all that makes a template what it is.
fn name(machine: &Machine<'_>, guest: usize) -> Result<String> {
    let rounded = Machine {
        host_tsc_khz: machine.host_tsc_khz / TSC_STEP_KHZ,
        ..*machine
    };
    let mut hasher = DefaultHasher::new();
    (rounded.arguments(guest, Start::Template), INIT, LAB_UP).hash(&mut hasher);
    // dpkg's file has the versions of QEMU and BusyBox.
    let packages = build::environment_path("DPKG_ADMINDIR")?.join("status");
    for file in [&machine.image.vmlinux, &packages] {
        fs::metadata(file)?.modified()?.hash(&mut hasher);
    }
    Ok(format!("{:016x}", hasher.finish()))
}

/// The snapshot that `guest` is to start from, if any. One that is missing is made in `run`.
pub(crate) fn obtain(machine: &Machine<'_>, guest: usize, run: &Path) -> Result<Option<Snapshot>> {
    if !is_wanted(machine, guest) {
        return Ok(None);
    }
    let directory = Path::new(DIRECTORY).join(name(machine, guest)?);
    fs::create_dir_all(&directory)?;
    let lock = File::open(&directory)?;
    flock(&lock, FlockOperation::LockExclusive)?;
    lock.set_modified(SystemTime::now())?;
    let (file, console) = (directory.join("guest"), directory.join("console"));
    // The console is written last, so that a snapshot that was cut short is made again.
    if !console.exists() {
        let log = run.join(format!("{TEMPLATE}.kernel.log"));
        save(machine, guest, run, &log, &file)
            .with_context(|| format!("cannot save a guest{}", last_lines(&log, 12)))?;
        File::open(&file)?.sync_all()?;
        fs::copy(log, &console)?;
        prune(Path::new(DIRECTORY))?;
    }
    let console = fs::read(console)?;
    Ok(Some(Snapshot { file, console }))
}

fn save(machine: &Machine<'_>, guest: usize, run: &Path, log: &Path, file: &Path) -> Result<()> {
    if machine.config.progress {
        eprintln!("lab: saving a booted guest, for this and later labs");
    }
    let mut console = Tail::create(log)?;
    let launch = Launch {
        program: machine.program().as_ref(),
        arguments: machine.arguments(guest, Start::Template),
        directory: run,
        log: &run.join(format!("{TEMPLATE}.qemu.log")),
    };
    let health = Health::default();
    let reporter = health.clone();
    let _qemu = launch.start(move |how| reporter.fail(format!("QEMU ended {how}")))?;
    let is_ready = || Ok(console.new_lines()?.iter().any(|it| it.contains(READY)));
    let ready = health.poll_until(STEP_TIMEOUT, is_ready)?;
    ready.context("it did not boot")?;

    let mut monitor = Monitor::connect(run, TEMPLATE, &health)?;
    monitor.execute("stop", "{}")?;
    monitor.execute("migrate-set-parameters", r#"{"max-bandwidth":0}"#)?;
    monitor.execute(
        "migrate",
        &format!(r#"{{"uri":"file:{}"}}"#, file.display()),
    )?;
    monitor.await_migration()
}

/// Removes all but the snapshots that were used last.
fn prune(directory: &Path) -> Result<()> {
    let mut snapshots: Vec<_> = fs::read_dir(directory)?.flatten().collect();
    snapshots.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    for snapshot in snapshots.iter().skip(KEPT) {
        // Another lab may be removing it too.
        let _ = fs::remove_dir_all(snapshot.path());
    }
    Ok(())
}

/// Lets a guest run on that QEMU is loading from a snapshot, and plugs its adapters in.
pub(crate) fn resume(
    machine: &Machine<'_>,
    guest: usize,
    run: &Path,
    health: &Health,
) -> Result<()> {
    let mut monitor = Monitor::connect(run, &format!("guest{guest}"), health)?;
    monitor.await_migration()?;
    monitor.execute("cont", "{}")?;
    for adapter in machine.adapters(guest) {
        monitor.execute("device_add", &adapter)?;
    }
    Ok(())
}
