// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Consumers that keep objects of a device that has been unregistered, or never return from that.

use anyhow::{ensure, Result};

use super::recovery::HALT_TIMEOUT;
use super::victim::{bind, logged, recovering, rejoin, FAIL_ON_SIGN};
use super::{kernel, Scenario};
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::workload::uncounted_ulp_case;

const COMPLAINT: &str = "objects, in PDs of mlxrs_test_ulp";

pub fn scenarios() -> Vec<Scenario> {
    let holder = |name: &str, case, body| Scenario {
        name: name.to_owned(),
        ..kernel::scenario(case, body).ours().disruptive().slow()
    };
    vec![
        holder("removal_with_late_objects", "keep_objects", unbound),
        holder("recovery_with_late_objects", "keep_objects", replaced),
        holder("shutdown_past_stuck_consumer", "hold_up_removal", shut_down).spoils_lab(),
    ]
}

/// Runs `body`, and waits until the driver has said whom it is waiting for.
fn complained_of<T>(guest: Guest<'_>, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = logged(guest, COMPLAINT)?;
    let outcome = body()?;
    guest.wait_for(&format!(
        "[ $(dmesg | grep -c '{COMPLAINT}') -gt {before} ]"
    ))?;
    Ok(outcome)
}

fn let_go(guest: Guest<'_>) -> Result<()> {
    guest.run(&format!("cat {ULP_CASES}/let_go")).map(drop)
}

fn unbound(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    uncounted_ulp_case(guest, case)?;
    let address = guest.pci_address()?;
    let unbind = format!("echo {address} >/sys/bus/pci/drivers/mlxrs/unbind");
    let unbinding = complained_of(guest, || guest.spawn(&unbind))?;
    let_go(guest)?;
    unbinding.finish()?;
    bind(guest)?;
    rejoin(fabric)
}

/// The emulator would object to a command for an object of the adapter's former life.
fn replaced(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    uncounted_ulp_case(guest, case)?;
    recovering(fabric, || guest.run("lab-fault catastrophe").map(drop))?;
    let retired = "ls -d /sys/kernel/debug/mlxrs/.0*";
    guest.run(retired)?;
    let_go(guest)?;
    guest.wait_for(&format!("! {retired}"))?;
    rejoin(fabric)?;
    // The former device's name is free again, and later scenarios use it.
    super::lifecycle::reload(fabric)
}

fn shut_down(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(1);
    guest.load_ulp()?;
    let config = format!("{}/config", guest.function_directory()?);
    let _holder = guest.spawn(&format!("cat {ULP_CASES}/{}/{case}", guest.device()?))?;
    complained_of(guest, || guest.run(FAIL_ON_SIGN))?;
    let command: u8 = guest
        .run(&format!("od -An -tu1 -j4 -N1 {config}"))?
        .trim()
        .parse()?;
    ensure!(command & 4 == 0, "the adapter may still master the bus");
    let _halt = guest.spawn("busybox halt -f")?;
    fabric.await_kernel_log(1, "reboot: System halted", HALT_TIMEOUT)?;
    fabric.kill(1)
}
