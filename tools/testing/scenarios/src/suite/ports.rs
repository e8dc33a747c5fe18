// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a freshly loaded driver shows: its log, interrupts, ports and neighbours.

use anyhow::{ensure, Result};

use super::programs::pingpong;
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::HIGH_MEMORY;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("load", load)
            .core()
            .protocols(|setup| setup.has_infiniband() || setup.has_interfaces()),
        Scenario::new("ports", ports).core().on_either_port(),
        Scenario::new("topology", topology),
        Scenario::new("interrupts", interrupts)
            .core()
            .on_either_port(),
        Scenario::new("high_memory", high_memory)
            .core()
            .when(|setup| setup.has_option(HIGH_MEMORY)),
        Scenario::new("ethernet_port", ethernet_port)
            .core()
            .protocols(|setup| setup.is_ethernet(1) != setup.is_ethernet(2)),
        Scenario::new("ethernet_only", ethernet_only)
            .core()
            .protocols(|setup| !setup.has_infiniband()),
    ]
}

/// The lines of the kernel log, of `levels`, that name the HCA.
pub fn log_of(guest: Guest<'_>, levels: &str) -> Result<Vec<String>> {
    let address = guest.pci_address()?;
    let log = guest.run(&format!("dmesg --level {levels}"))?;
    let lines = log.lines().filter(|line| line.contains(&address));
    Ok(lines.map(str::to_owned).collect())
}

fn load(fabric: &Fabric) -> Result<()> {
    fabric.guests().try_for_each(|guest| {
        guest.expect_bound(Some(guest.driver()))?;
        let mut errors = log_of(guest, "emerg,alert,crit,err")?;
        errors.retain(|line| !super::cards::is_expected_error(&fabric.setup, line));
        ensure!(errors.is_empty(), "the driver logged {errors:#?}");
        if guest.runs_mlxrs() {
            let version = guest.run("cat /sys/module/mlxrs/version")?;
            ensure!(version == env!("CARGO_PKG_VERSION"), "version {version}");
        }
        Ok(())
    })
}

/// This firmware has no RoCE, so the RDMA device shows the port as down.
fn expect_ethernet_port_down(guest: Guest<'_>, port: u8) -> Result<()> {
    let directory = guest.port_directory(port)?;
    let state = guest.run(&format!("cat {directory}/link_layer {directory}/state"))?;
    ensure!(state == "Ethernet\n1: DOWN", "port {port} is {state:?}");
    Ok(())
}

/// Only mlxrs is checked, since these setups do not load `mlx4_en`.
fn expect_interfaces(guest: Guest<'_>, ports: &[u8]) -> Result<()> {
    if !guest.runs_mlxrs() {
        return Ok(());
    }
    let function = guest.function_directory()?;
    let found = guest.run(&format!("cat {function}/net/eth*/dev_port"))?;
    let wanted = ports.iter().map(|port| (port - 1).to_string());
    ensure!(found.lines().eq(wanted), "interfaces on {found:?}");
    Ok(())
}

fn ports(fabric: &Fabric) -> Result<()> {
    let mut lids = std::collections::BTreeSet::new();
    for guest in fabric.guests() {
        let ports = fabric.setup.ports();
        let info = guest.run("ibv_devinfo")?;
        let listed = info.matches("\tport:").count();
        ensure!(
            listed == usize::from(ports),
            "expected {ports} ports:\n{info}"
        );
        for port in fabric.setup.infiniband_ports() {
            let directory = guest.port_directory(port)?;
            guest.run(&format!("grep ACTIVE {directory}/state"))?;
            let lid = guest.lid(port)?;
            ensure!(lid != 0 && lids.insert(lid), "port {port} has LID {lid}");
        }
    }
    Ok(())
}

fn topology(fabric: &Fabric) -> Result<()> {
    let guids: Vec<_> = fabric.guests().map(|g| g.guid()).collect::<Result<_>>()?;
    for guest in fabric.guests() {
        let map = guest.run("ibnetdiscover")?;
        let nodes = |kind| map.lines().filter(move |line| line.starts_with(kind));
        ensure!(nodes("Switch").count() == 1, "expected one switch:\n{map}");
        for guid in &guids {
            let found = nodes("Ca").any(|line| line.contains(guid));
            ensure!(found, "HCA {guid} is missing:\n{map}");
        }
    }
    Ok(())
}

fn interrupts(fabric: &Fabric) -> Result<()> {
    for guest in fabric.guests() {
        let function = guest.function_directory()?;
        let vectors = guest.run(&format!("cat {function}/msi_irqs/* 2>/dev/null || true"))?;
        let wanted = !fabric.setup.has_option("msix=off");
        ensure!(vectors.contains("msix") == wanted, "vectors: {vectors:?}");
        let irqs = match wanted {
            true => format!("$(ls {function}/msi_irqs)"),
            false => format!("$(cat {function}/irq)"),
        };
        let counts = guest.run(&format!(
            "for irq in {irqs}; do cat /sys/kernel/irq/$irq/per_cpu_count; done"
        ))?;
        let fired = counts.contains(|digit| ('1'..='9').contains(&digit));
        ensure!(fired, "no interrupt has arrived: {counts:?}");
    }
    Ok(())
}

/// The other scenarios of the setup prove something only if the guests do have such memory.
fn high_memory(fabric: &Fabric) -> Result<()> {
    let check = "grep '^100000000-.*System RAM' /proc/iomem";
    fabric.guests().try_for_each(|g| g.run(check).map(drop))
}

/// The other port keeps its number, and carries traffic.
fn ethernet_port(fabric: &Fabric) -> Result<()> {
    let [client, server] = fabric.pair();
    let (ethernet, infiniband) = match fabric.setup.is_ethernet(1) {
        true => (1, 2),
        false => (2, 1),
    };
    let listing = client.run("ibstat && ibv_devinfo -v")?;
    ensure!(listing.contains("Link layer: Ethernet"), "{listing}");
    pingpong(
        [client, server],
        &format!("ibv_rc_pingpong --ib-port {infiniband}"),
    )?;
    expect_interfaces(client, &[ethernet])?;
    expect_ethernet_port_down(client, ethernet)
}

/// The C drivers give such an adapter an RDMA device too, while mlxrs gives it only interfaces.
fn ethernet_only(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    load(fabric)?;
    if !guest.runs_mlxrs() {
        return (1..=2).try_for_each(|port| expect_ethernet_port_down(guest, port));
    }
    expect_interfaces(guest, &[1, 2])?;
    let function = guest.function_directory()?;
    guest.run(&format!("! ls {function}/infiniband")).map(drop)
}
