// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Changing a port's protocol through sysfs, devlink and the module parameter, and sensing it.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, exchange};
use crate::fabric::{Fabric, Guest};
use crate::setup::DUAL_PORTS;
use crate::suite::victim::with_fault;
use crate::suite::Scenario;
use crate::workload::await_reachable;

pub fn scenarios() -> Vec<Scenario> {
    let dual = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().core().slow();
        scenario.when(|setup| setup.options == DUAL_PORTS)
    };
    vec![
        dual("net_port_types", port_types),
        dual("net_port_sensing", sensing),
        dual("net_port_type_refused", refused).ours(),
        // mlx4_core lets what it senses override the parameter.
        dual("net_port_type_array", parameter).ours(),
    ]
}

fn type_file(guest: Guest<'_>, port: u8) -> Result<String> {
    Ok(format!("{}/mlx4_port{port}", guest.function_directory()?))
}

/// Waits until every view of port 2 agrees that it runs `protocol`. Its file must then read `shown`.
fn await_type(guest: Guest<'_>, protocol: &str, shown: &str) -> Result<()> {
    let (file, address) = (type_file(guest, 2)?, guest.pci_address()?);
    let (interface, link_layer) = match protocol {
        "eth" => (
            "ls /sys/class/net/eth1",
            "! grep -s InfiniBand /sys/class/infiniband/*/ports/2/link_layer",
        ),
        _ => (
            "! ls /sys/class/net/eth1",
            "grep InfiniBand /sys/class/infiniband/*/ports/2/link_layer",
        ),
    };
    guest.wait_for(&format!(
        "grep -Fx '{shown}' {file} && ls /sys/class/net/eth0 && {interface} && {link_layer} &&
         devlink port show pci/{address}/2 | grep 'type {protocol}'"
    ))
}

/// Checks that both ports of the far end carry Ethernet frames.
fn expect_traffic(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    far.run("lab-up fabric")?;
    exchange(pair)?;
    for (guest, host) in pair.into_iter().zip(1..) {
        guest.run(&format!(
            "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore &&
             ip address replace 203.0.113.{host}/24 dev eth1 && ip link set eth1 up"
        ))?;
    }
    await_reachable(near, "203.0.113.2")
}

fn port_types(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let (file, index) = (type_file(far, 2)?, attribute(far, "ifindex")?);
    let devlink = format!("devlink port set pci/{}/2 type", far.pci_address()?);
    far.write(&file, r"ib\n")?;
    await_type(far, "ib", "ib")?;
    far.run(&format!("{devlink} eth"))?;
    await_type(far, "eth", "eth")?;
    far.run(&format!("{devlink} ib"))?;
    await_type(far, "ib", "ib")?;
    far.write(&file, r"eth\n")?;
    await_type(far, "eth", "eth")?;

    let error = far.refused_write(&file, r"token-ring\n")?;
    ensure!(error.ends_with("Invalid argument"), "{error}");
    // mlx4 replaces the interfaces of both ports.
    let is_kept = attribute(far, "ifindex")? == index;
    ensure!(is_kept || !far.runs_mlxrs(), "eth0 was replaced");
    expect_traffic(fabric)
}

/// The cable is Ethernet's, so a port that is left to follow it comes back from InfiniBand.
fn sensing(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let file = type_file(far, 2)?;
    far.write(&file, r"ib\n")?;
    await_type(far, "ib", "ib")?;
    far.write(&file, r"auto\n")?;
    await_type(far, "eth", "auto (eth)")?;
    expect_traffic(fabric)
}

/// A change whose interface cannot be set up says so, spares InfiniBand, and can be tried again.
fn refused(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let [first, second] = [type_file(far, 1)?, type_file(far, 2)?];
    far.write(&second, r"ib\n")?;
    far.write(&first, r"ib\n")?;
    // A probe's first memory region is the one for Ethernet's buffers.
    let rule = "refuse:command=SW2HW_MPT:status=INTERNAL_ERR";
    let (error, _) = with_fault(far, rule, || far.refused_write(&first, r"eth\n"))?;
    ensure!(error.ends_with("Input/output error"), "{error}");
    far.run(
        "! ls /sys/class/net/eth* && grep InfiniBand /sys/class/infiniband/*/ports/2/link_layer",
    )?;
    far.write(&first, r"eth\n")?;
    far.run("ls /sys/class/net/eth0")?;
    far.write(&second, r"eth\n")?;
    await_type(far, "eth", "eth")?;
    expect_traffic(fabric)
}

fn parameter(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let load = "/usr/sbin/insmod $LAB_MODULE";
    for (types, protocol) in [("2,1", "ib"), ("2,2", "eth")] {
        far.run(&format!(
            "lab-up unload none && {load} port_type_array={types} && lab-up driver"
        ))?;
        await_type(far, protocol, protocol)?;
    }
    expect_traffic(fabric)
}
