// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unbinding an adapter in the middle of its recovery. The recovery is held at a known step, and the
//! unbinding must be seen to wait for it, so that the two cannot miss each other.

use anyhow::{ensure, Result};

use super::holders::{hold_up_removal, let_go};
use super::recovery::{inject_bus_error, RECOVERY_ENDED};
use super::victim::{flood, logged, masters_bus, rejoin, with_fault};
use super::Scenario;
use crate::fabric::{Fabric, Guest, Job};

/// What sets a recovery off.
#[derive(Clone, Copy)]
struct Failure {
    name: &'static str,
    cause: fn(Guest<'_>) -> Result<()>,
    /// How much it adds to the emulator's count of faults that have struck.
    strikes: u32,
    /// The line with which the log ends the PCI core's part, if it has one.
    last_line: Option<&'static str>,
}

const FAILURES: [Failure; 2] = [
    Failure {
        name: "bus_error",
        cause: inject_bus_error,
        strikes: 0,
        last_line: Some(RECOVERY_ENDED),
    },
    Failure {
        name: "catastrophe",
        cause: |guest| guest.run("lab-fault catastrophe").map(drop),
        strikes: 1,
        last_line: None,
    },
];

pub fn scenarios() -> Vec<Scenario> {
    FAILURES
        .map(|failure| {
            let Failure {
                name, last_line, ..
            } = failure;
            let run = move |fabric: &Fabric| {
                let guest = fabric.guest(1);
                for unbind in [during_teardown, during_probe] {
                    let ended = last_line.map(|line| logged(guest, line)).transpose()?;
                    let _traffic = flood(fabric)?;
                    unbind(guest, failure)?;
                    if let Some((line, ended)) = last_line.zip(ended) {
                        guest.wait_for(&format!("[ $(dmesg | grep -c '{line}') -gt {ended} ]"))?;
                    }
                    guest.expect_bound(None)?;
                    rediscover(fabric)?;
                }
                Ok(())
            };
            let scenario = Scenario::new(format!("removal_during_{name}"), run);
            scenario.local().ours().disruptive().slow()
        })
        .into()
}

/// Returns once the unbinding sleeps in the kernel.
fn start_unbinding(guest: Guest<'_>) -> Result<Job> {
    let job = guest.spawn(&format!(
        "echo $$ >/tmp/unbinder; echo {} >/sys/bus/pci/drivers/mlxrs/unbind; rm /tmp/unbinder",
        guest.pci_address()?
    ))?;
    guest.wait_for(
        "read -r pid </tmp/unbinder && read -r _ _ is _ </proc/$pid/stat && [ $is = D ]",
    )?;
    Ok(job)
}

fn during_teardown(guest: Guest<'_>, failure: Failure) -> Result<()> {
    let holder = hold_up_removal(guest)?;
    (failure.cause)(guest)?;
    guest.wait_for(&format!("! {}", masters_bus(guest)?))?;
    let unbinding = start_unbinding(guest)?;
    guest.run("[ -e /tmp/unbinder ]")?;
    let_go(guest)?;
    drop(holder);
    unbinding.finish().map(drop)
}

fn during_probe(guest: Guest<'_>, failure: Failure) -> Result<()> {
    let recoveries = || logged(guest, ": recovered");
    let before = recoveries()?;
    guest.run("lab-fault clear")?;
    let (unbinding, _) = with_fault(guest, "hold:command=QUERY_FW", || {
        (failure.cause)(guest)?;
        guest.wait_for(&format!("[ $(lab-fault count) -gt {} ]", failure.strikes))?;
        let unbinding = start_unbinding(guest)?;
        ensure!(recoveries()? == before, "the probe was not held up");
        Ok(unbinding)
    })?;
    unbinding.finish()?;
    ensure!(recoveries()? == before + 1, "the probe did not go on");
    Ok(())
}

/// Without a driver, nothing has restored the function after a reset of its bus.
fn rediscover(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    guest.write(&format!("{}/remove", guest.function_directory()?), "1")?;
    guest.write("/sys/bus/pci/rescan", "1")?;
    rejoin(fabric)
}
