// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest under icount, in which the test ULP counts what a driver costs.

use anyhow::{ensure, Result};
use mlxrs_lab::{Chip, Config, Driver, Kernel, Provider, Stage};

use super::{Row, Target};
use crate::counts::Counts;
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::setup::Setup;
use crate::workload::ulp_verdict;

pub(super) const STOCK_PROVIDER: &str = "env -u RDMAV_DRIVERS";

/// Boots one guest, with the ULP and no driver.
pub(super) fn boot(chip: Chip, adjust: impl FnOnce(&mut Config)) -> Result<Fabric> {
    let setup = Setup::new(&[chip], &[Driver::Rust], Kernel::Stock);
    let fabric = Fabric::boot_as(&setup, |config| {
        config.guests.truncate(1);
        config.guests[0].provider = Provider::Rust;
        config.icount = true;
        config.until = Stage::Boot;
        config.memory_mib = 2048;
        adjust(config);
    })?;
    let guest = fabric.guest(0);
    guest.run("modprobe -a ib_uverbs ib_umad && mkdir -p /var/cache/opensm")?;
    guest.load_ulp()?;
    Ok(fabric)
}

pub(super) fn ulp_directory(guest: Guest<'_>) -> Result<String> {
    Ok(format!("{ULP_CASES}/{}/bench", guest.device()?))
}

pub(super) fn kernel_memory(guest: Guest<'_>) -> Result<u64> {
    let script = format!("echo 3 >/proc/sys/vm/drop_caches; cat {ULP_CASES}/kernel_memory");
    Ok(guest.run(&script)?.parse()?)
}

/// Returns the lines that the test ULP reports.
pub(super) fn run_case(guest: Guest<'_>, directory: &str, case: &str) -> Result<String> {
    let job = guest.spawn(&format!("chrt --fifo 1 cat {directory}/{case}"))?;
    let report = job.patient().finish()?;
    ulp_verdict(&report).map(|()| report + "\n")
}

/// The same with firmware that answers late, so that every command sleeps as it would on a card.
pub(super) fn run_sleeping_case(guest: Guest<'_>, directory: &str, case: &str) -> Result<String> {
    guest.run("lab-fault delay-reply:ms=1:count=all")?;
    let report = run_case(guest, directory, case)?;
    guest.run("lab-fault clear").map(|_| report)
}

/// Loads the driver and opensm until the port is active, and reports what the driver took.
pub(super) fn load(guest: Guest<'_>, driver: Driver) -> Result<String> {
    // Not by lab-up: IPoIB's queues would hide the drivers' own memory.
    let module = match driver {
        Driver::Rust => "insmod $LAB_MODULE".to_owned(),
        Driver::C => format!("modprobe {}", guest.modules_of(driver)[0]),
    };
    let before = kernel_memory(guest)?;
    guest.run(&module)?;
    let taken = kernel_memory(guest)?.saturating_sub(before);
    guest.run("timeout 200 opensm --once --log_file stdout >/var/log/opensm.log")?;
    Ok(format!(
        "memory_after_probe.bytes {taken}\nmemory_after_probe.operations 1\n"
    ))
}

pub(super) fn unload(guest: Guest<'_>, driver: Driver) -> Result<()> {
    let modules = guest.modules_of(driver).join(" ");
    guest.run(&format!("rmmod {modules}")).map(drop)
}

pub(super) fn each(counts: &Counts, name: &str, unit: &str) -> Result<f64> {
    let operations = counts.get(&format!("{name}.operations"))?;
    Ok(counts.get(&format!("{name}.{unit}"))? as f64 / operations as f64)
}

/// One side of a row: some counts, and the name of the operation in them.
pub(super) type Side<'a> = (&'a Counts, &'a str);

/// The row of `ours` in `unit`, against the `peer` that `against` describes.
pub(super) fn row(
    chip: Chip,
    unit: &'static str,
    [ours, peer]: [Side<'_>; 2],
    against: &'static str,
    target: Target,
) -> Result<Row> {
    let row = Row {
        name: match unit {
            "instructions" | "bytes" => ours.1.to_owned(),
            _ => format!("{}_{unit}", ours.1),
        },
        chip: chip.to_string(),
        ours: each(ours.0, ours.1, unit)?,
        peer: each(peer.0, peer.1, unit)?,
        unit,
        against,
        target,
    };
    let was_counted = !matches!(unit, "instructions" | "lines") || row.ours.min(row.peer) > 0.0;
    ensure!(was_counted, "{} has no {unit}", ours.1);
    Ok(row)
}
