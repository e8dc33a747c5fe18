// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The workload, and its trace: the emulator's lines about guest 0, with a line before each step.

use std::fs::File;
use std::io::{BufRead, BufReader};

use anyhow::{ensure, Context, Result};
use mlxrs_lab::{Chip, Driver, Kernel};

use crate::fabric::Fabric;
use crate::setup::Setup;
use crate::suite;
use crate::workload::{in_connected_mode, iperf_and_ping, ping};

/// Those that a chip's C driver can run follow IPoIB, and come before the driver is unloaded.
const SCENARIOS: &[&str] = &[
    "user_send_scatter_gather",
    "user_rdma_read",
    "user_immediate",
    "user_datagram",
    "user_multicast",
    "user_shared_receive_queue",
    "user_flush",
    "user_static_rates",
    "user_resize_back_to_back",
    "kernel_send_scatter_gather",
    "kernel_rdma_write",
    "kernel_rdma_read",
    "kernel_write_with_immediate",
    "kernel_datagram",
    "kernel_drain_qp",
    "kernel_srq_events",
    "kernel_unreliable_connection",
    "kernel_atomics",
    "kernel_masked_atomics",
    "kernel_local_invalidation",
    "kernel_remote_invalidation",
    "kernel_moderation",
];

/// The first step: loading the driver, and IPoIB in both modes.
pub(super) const START: &str = "start";

fn setup(chip: Chip, driver: Driver) -> Setup {
    Setup {
        options: &["trace"],
        ..Setup::new(&[chip], &[driver], Kernel::Stock)
    }
}

fn use_ipoib(fabric: &Fabric) -> Result<()> {
    let [traced, peer] = fabric.pair();
    ping(traced, peer, 56)?;
    iperf_and_ping(traced, peer, &[])?;
    in_connected_mode(fabric, |fabric| ping(fabric.guest(0), fabric.guest(1), 56))?;
    // Its timers would otherwise send during later steps.
    fabric
        .guests()
        .try_for_each(|guest| guest.run("ip link set ib0 down").map(drop))
}

fn unload(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    let modules = guest.modules_of(guest.driver()).join(" ");
    guest
        .run(&format!("kill $(cat /run/opensm.pid) && rmmod {modules}"))
        .map(drop)
}

pub fn record(chip: Chip, driver: Driver) -> Result<String> {
    let fabric = Fabric::boot(&setup(chip, driver), false)?;
    let mut log = BufReader::new(File::open(fabric.log_dir().join("emulator.log"))?);
    let (mut trace, mut line) = (String::new(), String::new());
    let mut step = |name: &str, run: &dyn Fn(&Fabric) -> Result<()>| {
        let outcome = run(&fabric).and_then(|()| fabric.check());
        outcome.with_context(|| format!("{name} failed; {}", fabric.logs()))?;
        trace += &format!("step {name}\n");
        // The emulator may be in the middle of the last line.
        while log.read_line(&mut line)? > 0 && line.ends_with('\n') {
            trace.extend(line.split_once("::trace] hca0: ").map(|(_, text)| text));
            line.clear();
        }
        anyhow::Ok(())
    };

    step(START, &use_ipoib)?;
    for scenario in suite::all() {
        if SCENARIOS.contains(&&*scenario.name) && scenario.applies(&setup(chip, Driver::C)) {
            step(&scenario.name, &scenario.run)?;
        }
    }
    step("unload", &unload)?;
    ensure!(
        trace.contains("\ncommand INIT_HCA "),
        "the emulator traced nothing; {}",
        fabric.logs()
    );
    fabric.shutdown()?;
    Ok(trace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_scenario_of_the_workload_exists_and_runs_with_a_c_driver() {
        let (all, setup) = (suite::all(), setup(Chip::Connectx3, Driver::C));
        for name in SCENARIOS {
            assert!(
                all.iter().any(|s| s.name == *name && s.applies(&setup)),
                "{name}"
            );
        }
    }
}
