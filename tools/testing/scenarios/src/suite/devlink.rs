// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A ConnectX's devlink reload, parameters and regions, and the MTU files of its ports.

use anyhow::{ensure, Result};

use super::victim::{hurried, recovering, rejoin, without_opensm};
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().slow().disruptive();
        scenario.when(Setup::is_connectx)
    };
    vec![
        scenario("devlink_reload", reload),
        scenario("net_devlink_reload", reload_interfaces).protocols(Setup::has_interfaces),
        scenario("devlink_crash_dump", crash_dump)
            .core()
            .when(|setup| setup.has_quirk("health-buffer")),
        scenario("port_mtu", port_mtu),
    ]
}

fn handle(guest: Guest<'_>) -> Result<String> {
    Ok(format!("pci/{}", guest.pci_address()?))
}

fn set_command(guest: Guest<'_>, name: &str, value: &str, mode: &str) -> Result<String> {
    let handle = handle(guest)?;
    Ok(format!(
        "devlink dev param set {handle} name {name} value {value} cmode {mode}"
    ))
}

/// mlx4_ib misses what opensm does during its probe, and IPoIB then waits in vain to leave its groups.
fn replace_device(fabric: &Fabric, command: &str) -> Result<()> {
    let guest = fabric.guest(1);
    without_opensm(fabric, || hurried(guest, || guest.run(command).map(drop)))
}

/// Gives a parameter a value, reloads guest 1's adapter, and brings it back onto the fabric.
fn reload_with(fabric: &Fabric, name: &str, value: &str) -> Result<()> {
    let guest = fabric.guest(1);
    guest.run(&set_command(guest, name, value, "driverinit")?)?;
    let reload = format!("devlink dev reload {}", handle(guest)?);
    replace_device(fabric, &reload)?;
    guest.wait_for("ls /sys/class/net/$LAB_INTERFACE")?;
    guest.run("lab-up fabric").map(drop)
}

fn reload(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    for refused in [
        set_command(guest, "max_macs", "3", "driverinit")?,
        set_command(guest, "max_macs", "256", "driverinit")?,
        format!(
            "ip netns add other && devlink dev reload {} netns other",
            handle(guest)?
        ),
    ] {
        let said = guest.run(&format!("! {{ {refused}; }} 2>&1"))?;
        ensure!(
            said.contains("kernel answers") || said.contains("Error: "),
            "{refused}: {said}"
        );
    }
    guest.run("ip netns delete other")?;
    // The older ABI has no way to say that CQEs are large.
    for (large_entries, abi) in [("false", "3"), ("true", "4")] {
        reload_with(fabric, "enable_64b_cqe_eqe", large_entries)?;
        rejoin(fabric)?;
        let found = guest.run("cat /sys/class/infiniband_verbs/uverbs0/abi_version")?;
        ensure!(found == abi, "with {large_entries} the ABI is {found}");
    }
    Ok(())
}

fn reload_interfaces(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    for macs in ["8", "128"] {
        reload_with(fabric, "max_macs", macs)?;
        crate::ethernet::exchange(fabric.pair())?;
        guest.run(&format!(
            "devlink port show {}/1 | grep 'netdev eth0'",
            handle(guest)?
        ))?;
    }
    Ok(())
}

fn crash_dump(fabric: &Fabric) -> Result<()> {
    /// Where the emulator has its error buffer.
    const ERROR_BUFFER: u32 = 0x1_f020;
    let guest = fabric.guest(1);
    let handle = handle(guest)?;
    let fail = || recovering(fabric, || guest.run("lab-fault catastrophe").map(drop));
    let regions = format!("devlink region show {handle}/fw-health");
    fail()?;
    let shown = guest.run(&regions)?;
    ensure!(shown.contains("snapshot []"), "unasked for: {shown}");

    guest.run(&set_command(
        guest,
        "region_snapshot_enable",
        "true",
        "runtime",
    )?)?;
    fail()?;
    guest.wait_for(&format!("{regions} | grep -F 'snapshot [0]'"))?;
    let read = |region, address| {
        let command =
            format!("devlink region read {handle}/{region} snapshot 0 address {address} length 16");
        guest.run(&format!("{command} | cut -d ' ' -f 2-"))
    };
    let health = read("fw-health", 0)?;
    ensure!(
        health.len() > 40 && !health.starts_with("00 00 00 00"),
        "no error in {health}"
    );
    let among_all = read("cr-space", ERROR_BUFFER)?;
    ensure!(among_all == health, "{among_all} is not {health}");
    guest
        .run(&set_command(
            guest,
            "region_snapshot_enable",
            "false",
            "runtime",
        )?)
        .map(drop)
}

fn port_mtu(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let file = format!("{}/mlx4_port1_mtu", guest.function_directory()?);
    for bad in [r"1500\n", r"8192\n", r"large\n"] {
        let error = guest.refused_write(&file, bad)?;
        ensure!(error.ends_with("Invalid argument"), "{bad}: {error}");
    }
    for mtu in [2048, 4096] {
        replace_device(fabric, &format!("echo {mtu} >{file}"))?;
        rejoin(fabric)?;
        guest.run(&format!(
            "grep -x {mtu} {file} && ibv_devinfo -i 1 | grep 'max_mtu:.*{mtu}'"
        ))?;
    }
    Ok(())
}
