// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Adapters that fail, are reset or go away while they are in use.

use std::time::Duration;

use anyhow::{ensure, Result};

use super::victim::{
    self, bind, flood, hurried, logged, rejoin, remove, unbind, with_fault, Registration,
};
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::{Setup, IOMMU};
use crate::workload::uncounted_ulp_case;

const SPARE_VIRTIO: &str = "spare_virtio";
/// Less than the timeout of one firmware command.
pub const HALT_TIMEOUT: Duration = Duration::from_secs(50);

pub fn scenarios() -> Vec<Scenario> {
    let fault = |name, body: fn(&Fabric) -> Result<()>| {
        Scenario::new(name, body).local().ours().disruptive().slow()
    };
    vec![
        fault("recovery_from_catastrophe", catastrophe).uses_provider(),
        fault("recovery_from_dropped_command", dropped_command),
        fault("recovery_from_bus_error", bus_error),
        fault("recovery_from_function_reset", function_reset),
        Scenario {
            ulp_case: Some(SPARE_VIRTIO),
            ..fault("suspend_and_resume", suspended)
        },
        fault("removal_by_unbinding", unbound),
        fault("removal_after_vanishing", vanished).uses_provider(),
        fault("probe_after_slow_reset", slow_reset),
        fault("probe_without_messages", lost_messages),
        fault("reloads_under_traffic", |fabric| reloads(fabric, 2)),
        fault("reloads_at_length", |fabric| reloads(fabric, 50))
            .soak()
            .core()
            .when(runs_reloads),
        fault("removal_by_unplugging", unplugged).spoils_lab(),
        fault("shutdown_under_traffic", shutdown).spoils_lab(),
    ]
}

/// Runs `removal` while the interface is busy and a process has queues, and checks what that process sees.
fn in_use(fabric: &Fabric, removal: impl FnOnce() -> Result<()>) -> Result<()> {
    let guest = fabric.guest(1);
    let holder = guest.spawn("RDMAV_ALLOW_DISASSOC_DESTROY=1 verbs-check outlive /tmp/holding")?;
    guest.wait_for("ls /tmp/holding")?;
    let _traffic = flood(fabric)?;
    removal()?;
    guest.run("rm /tmp/holding")?;
    holder.finish().map(drop)
}

fn recovers_in_use(fabric: &Fabric, fault: impl FnOnce(Guest<'_>) -> Result<()>) -> Result<()> {
    let registration = Registration::current(fabric)?;
    in_use(fabric, || {
        fault(fabric.guest(1))?;
        registration.await_next()
    })?;
    rejoin(fabric)
}

fn catastrophe(fabric: &Fabric) -> Result<()> {
    recovers_in_use(fabric, |guest| guest.run("lab-fault catastrophe").map(drop))
}

fn dropped_command(fabric: &Fabric) -> Result<()> {
    // One that is merely late does no harm.
    let guest = fabric.guest(1);
    let case = "verbs-check case qp_reuse";
    with_fault(guest, "delay:command=SW2HW_CQ:ms=3000", || guest.run(case))?;
    recovers_in_use(fabric, |guest| {
        let create = || hurried(guest, || guest.spawn(case)?.wait());
        let error = with_fault(guest, "drop:command=SW2HW_CQ", create)?.0.output;
        ensure!(error.stderr.contains("EIO"), "creating a CQ gave {error:?}");
        Ok(())
    })
}

/// Reports a fatal data link error of the root port above the adapter.
pub(super) fn inject_bus_error(guest: Guest<'_>) -> Result<()> {
    // `struct aer_error_inj` begins with the bus, device and function, then the status.
    guest
        .run(&format!(
            r#"modprobe aer_inject && port=$(readlink -f {}/..) &&
               slot=${{port##*:}} &&
               {{ printf "\0\\$(printf %o 0x${{slot%.*}})\0\0\20"; head -c 27 /dev/zero; }} |
                   dd of=/dev/aer_inject bs=32 iflag=fullblock status=none"#,
            guest.function_directory()?
        ))
        .map(drop)
}

pub(super) const RECOVERY_ENDED: &str = "AER: device recovery ";

fn bus_error(fabric: &Fabric) -> Result<()> {
    let successes = || logged(fabric.guest(1), &format!("{RECOVERY_ENDED}successful"));
    let before = successes()?;
    recovers_in_use(fabric, inject_bus_error)?;
    ensure!(successes()? == before + 1, "the PCI core did not recover");
    Ok(())
}

fn function_reset(fabric: &Fabric) -> Result<()> {
    recovers_in_use(fabric, |guest| {
        let file = format!("{}/reset", guest.function_directory()?);
        guest.write(&file, "1")
    })
}

/// In its test mode, the kernel wakes the devices again once they all sleep.
fn suspended(fabric: &Fabric) -> Result<()> {
    uncounted_ulp_case(fabric.guest(1), SPARE_VIRTIO)?;
    recovers_in_use(fabric, |guest| {
        guest.write("/sys/module/suspend/parameters/pm_test_delay", "1")?;
        guest.write("/sys/power/pm_test", "devices")?;
        guest.write("/sys/power/state", "freeze")
    })
}

fn unbound(fabric: &Fabric) -> Result<()> {
    in_use(fabric, || unbind(fabric.guest(1)))?;
    bind(fabric.guest(1))?;
    rejoin(fabric)
}

fn vanished(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let attempts = logged(guest, "cannot recover")? + 1;
    in_use(fabric, || {
        guest.run("lab-fault vanish")?;
        guest.wait_for(&format!(
            "[ $(dmesg | grep -c 'cannot recover') = {attempts} ]"
        ))?;
        unbind(guest)
    })?;
    let error = guest.refused_write("/sys/bus/pci/drivers/mlxrs/bind", &guest.pci_address()?)?;
    ensure!(error.ends_with("No such device"), "probe gave {error:?}");
    guest.run("lab-fault clear")?;
    bind(guest)?;
    rejoin(fabric)
}

/// The PCI core removes an adapter that has gone, before the driver has noticed. Powering the slot
/// off would do the same, but makes QEMU abort.
fn unplugged(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let function = guest.function_directory()?;
    let command = format!("lab-fault vanish && echo 1 >{function}/remove");
    in_use(fabric, || remove(guest, &command))?;
    fabric.guest(0).run("verbs-check case rdma_write").map(drop)
}

/// An adapter needs no CPU to take RDMA writes, so only the driver's shutdown can end them.
fn shutdown(fabric: &Fabric) -> Result<()> {
    let [peer, guest] = fabric.pair();
    let [_halted_writer, writer] = victim::write_both_ways(guest, peer)?;
    let _halt = guest.spawn("busybox halt -f")?;
    let errors = writer.wait()?.output.stderr;
    ensure!(
        errors.contains("Failed status 12"),
        "the peer's writes did not run out of retries: {errors}"
    );
    fabric.await_kernel_log(1, "reboot: System halted", HALT_TIMEOUT)?;
    fabric.kill(1)
}

fn slow_reset(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    unbind(guest)?;
    with_fault(guest, "slow-reset:ms=4000", || bind(guest))?;
    rejoin(fabric)
}

fn lost_messages(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    unbind(guest)?;
    victim::under_rule(guest, "lose-interrupts", || {
        bind(guest)?;
        guest.run("grep 'fasteoi.*mlxrs' /proc/interrupts")?;
        rejoin(fabric)
    })?;
    unbind(guest)?;
    bind(guest)?;
    guest.run("grep mlxrs-comp /proc/interrupts")?;
    rejoin(fabric)
}

/// They take long, so each chip and kernel runs them once. One run is behind the IOMMU, which
/// stops any DMA that outlives its mapping.
fn runs_reloads(setup: &Setup) -> bool {
    match setup.is_connectx() && setup.is_debug() {
        true => setup.has_option(IOMMU),
        false => setup.options.is_empty(),
    }
}

fn reloads(fabric: &Fabric, count: u32) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let _traffic = flood(fabric)?;
    for _ in 0..count {
        guest.run("rmmod mlxrs && lab-up")?;
        manager.run("ip neighbour flush dev $LAB_INTERFACE")?;
        guest.wait_for("[ $(cat /sys/class/net/$LAB_INTERFACE/statistics/rx_packets) -gt 20 ]")?;
    }
    rejoin(fabric)
}
