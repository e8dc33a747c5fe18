// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Consumers that hold a device up: its registration, its removal, or its objects afterwards.

use anyhow::{ensure, Result};

use super::recovery::HALT_TIMEOUT;
use super::victim::{await_sign, bind, logged, masters_bus, recovering, rejoin, unbind};
use super::{kernel, Scenario};
use crate::fabric::{Fabric, Guest, Job, ULP_CASES};
use crate::workload::uncounted_ulp_case;

const HOLD_UP: &str = "hold_up_removal";
const COMPLAINT: &str = "objects, in PDs of mlxrs_test_ulp";

pub fn scenarios() -> Vec<Scenario> {
    let holder = |name: &str, case, body| Scenario {
        name: name.to_owned(),
        ..kernel::scenario(case, body).ours().disruptive().slow()
    };
    vec![
        Scenario::new("probe_holds_events_back", events_held)
            .local()
            .ours()
            .disruptive()
            .slow(),
        holder("removal_with_late_objects", "keep_objects", unbound),
        holder("removal_answers_no_mads", HOLD_UP, silent),
        holder("recovery_with_late_objects", "keep_objects", replaced),
        holder("shutdown_past_stuck_consumer", HOLD_UP, shut_down).spoils_lab(),
    ]
}

/// IPoIB would take a lock that it has not initialised, for an event that came while it is added.
fn events_held(fabric: &Fabric) -> Result<()> {
    let (guest, directory) = (fabric.guest(1), format!("{ULP_CASES}/arrival"));
    guest.load_ulp()?;
    unbind(guest)?;
    guest.write(&format!("{directory}/watch"), "1")?;
    bind(guest)?;
    let early = guest.run(&format!("cat {directory}/early"))?;
    ensure!(early == "0", "{early} events came during registration");
    guest.wait_for(&format!("grep -vx 0 {directory}/late"))?;
    rejoin(fabric)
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

/// Has the test ULP hold up the device's next removal, until [`let_go`].
pub(super) fn hold_up_removal(guest: Guest<'_>) -> Result<Job> {
    guest.load_ulp()?;
    let holder = guest.spawn(&format!("cat {ULP_CASES}/{}/{HOLD_UP}", guest.device()?))?;
    await_sign(guest).map(|()| holder)
}

pub(super) fn let_go(guest: Guest<'_>) -> Result<()> {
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

/// ib_core frees the agents that send such answers, and does not wait for one that is being sent.
fn silent(fabric: &Fabric, _: &str) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let lid = guest.lid(1)?;
    let queries = [
        format!("smpquery nodeinfo {lid}"),
        format!("perfquery {lid} 1"),
    ];
    queries
        .iter()
        .try_for_each(|query| manager.run(query).map(drop))?;
    let _holder = hold_up_removal(guest)?;
    let address = guest.pci_address()?;
    let unbinding = guest.spawn(&format!(
        "echo {address} >/sys/bus/pci/drivers/mlxrs/unbind"
    ))?;
    manager.wait_for(&format!("! {}", queries[0]))?;
    // The link is still up, since the MAD layer is the last to leave.
    manager.run(&format!(
        "! {} && lab-fabric show | grep 'guest1:1 .*active'",
        queries[1]
    ))?;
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

fn shut_down(fabric: &Fabric, _: &str) -> Result<()> {
    let guest = fabric.guest(1);
    let _holder = hold_up_removal(guest)?;
    complained_of(guest, || guest.run("lab-fault catastrophe"))?;
    guest.run(&format!("! {}", masters_bus(guest)?))?;
    let _halt = guest.spawn("busybox halt -f")?;
    fabric.await_kernel_log(1, "reboot: System halted", HALT_TIMEOUT)?;
    fabric.kill(1)
}
