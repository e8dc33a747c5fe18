// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet rows: one guest under icount runs mlx4_en, and then mlxrs.

use anyhow::Result;
use mlxrs_lab::{Chip, Driver, Kernel, Stage};

use super::meter::{each, kernel_memory, run_case};
use super::{Row, Target, NO_WORSE};
use crate::counts::Counts;
use crate::ethernet::{under_xdp, xdp_attach, XDP_DROP};
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::setup::{Setup, ETHERNET};

const FASTER: Target = Target::AtMost(0.85);
const ROWS: &[(&str, &str, Target)] = &[
    ("eth_tx", "instructions", FASTER),
    ("eth_tx_short", "instructions", FASTER),
    ("eth_tx_batch", "instructions", FASTER),
    ("eth_rx", "instructions", FASTER),
    ("xdp_drop", "instructions", FASTER),
    ("memory_per_rx_entry", "bytes", NO_WORSE),
    ("memory_per_tx_entry", "bytes", NO_WORSE),
];

/// Both drivers' default, and their most.
const RING_SIZES: [u64; 2] = [1024, 8192];

fn await_carrier(guest: Guest<'_>) -> Result<()> {
    guest.wait_for("grep 1 /sys/class/net/eth0/carrier && grep 1 /sys/class/net/eth1/carrier")
}

/// What a ring of `eth0` takes for each further entry.
fn ring_memory(guest: Guest<'_>, direction: &str) -> Result<String> {
    let resize = |size| {
        guest.run(&format!("ethtool -G eth0 {direction} {size}"))?;
        await_carrier(guest)
    };
    let [small, large] = RING_SIZES;
    let before = kernel_memory(guest)?;
    resize(large)?;
    let taken = kernel_memory(guest)?.saturating_sub(before);
    resize(small)?;
    let (name, entries) = (format!("memory_per_{direction}_entry"), large - small);
    Ok(format!(
        "{name}.bytes {taken}\n{name}.operations {entries}\n"
    ))
}

fn measure(guest: Guest<'_>, driver: Driver) -> Result<Counts> {
    eprintln!("bench: counting Ethernet with --driver {driver}");
    let (load, modules) = match driver {
        Driver::Rust => ("insmod $LAB_MODULE", "mlxrs"),
        Driver::C => ("modprobe mlx4_en", "mlx4_en mlx4_core"),
    };
    guest.run(&format!(
        "{load} && ip link set eth0 up && ip link set eth1 up"
    ))?;
    await_carrier(guest)?;
    let mut text = ring_memory(guest, "rx")? + &ring_memory(guest, "tx")?;

    // A queue that its limit has stopped would ring for each frame of a batch.
    guest.write(
        "/sys/class/net/eth0/queues/tx-0/byte_queue_limits/limit_min",
        "1000000",
    )?;
    let directory = format!("{ULP_CASES}/ethernet");
    for case in ["eth_tx", "eth_tx_short", "eth_tx_batch", "eth_rx"] {
        text += &run_case(guest, &directory, case)?;
    }
    text += &under_xdp(guest, "eth1", XDP_DROP, || {
        run_case(guest, &directory, "xdp_drop")
    })?;
    guest.run(&format!("rmmod {modules}"))?;
    Ok(Counts::parse(&text))
}

pub fn run() -> Result<Vec<Row>> {
    let chip = Chip::Connectx3;
    let setup = Setup {
        options: &[ETHERNET],
        ..Setup::new(&[chip], &[Driver::Rust], Kernel::Stock)
    };
    let program = xdp_attach()?;
    let fabric = Fabric::boot_as(&setup, |config| {
        config.guests.truncate(1);
        config.icount = true;
        config.until = Stage::Boot;
        config.files.push(program);
    })?;
    let guest = fabric.guest(0);
    // The benchmark's frames must be the only ones.
    guest.write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")?;
    guest.run("modprobe ib_uverbs")?;
    guest.load_ulp()?;
    let (c, ours) = (measure(guest, Driver::C)?, measure(guest, Driver::Rust)?);
    fabric.shutdown()?;

    let row = |&(name, unit, target): &(&str, _, _)| {
        Ok(Row {
            name: name.to_owned(),
            chip: chip.to_string(),
            ours: each(&ours, name, unit)?,
            peer: each(&c, name, unit)?,
            unit,
            against: "C",
            target,
        })
    };
    ROWS.iter().map(row).collect()
}
