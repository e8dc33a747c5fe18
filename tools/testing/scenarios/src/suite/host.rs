// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the driver does to the rest of its host: parameters, PCI reads, reclaim and interrupts.

use anyhow::{ensure, Context, Result};
use mlxrs_lab::{Chip, Driver};

use super::lifecycle::reload;
use super::victim::{bind, rejoin, unbind};
use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;

const TRACING: &str = "/sys/kernel/tracing";

pub fn scenarios() -> Vec<Scenario> {
    let ours = |name, body: fn(&Fabric) -> Result<()>| Scenario::new(name, body).local().ours();
    vec![
        ours("user_events_outside_interrupts", user_events).when(Setup::is_stock),
        // Tavor has its contexts on the card.
        ours("probe_without_reclaim", without_reclaim)
            .when(|setup| setup.is_stock() && setup.chips != [Chip::Tavor])
            .disruptive()
            .slow(),
        ours("module_parameters", parameters).disruptive().slow(),
    ]
}

/// Returns what `event` records while `body` runs, once `prepare` has run in tracefs.
fn traced(
    guest: Guest<'_>,
    prepare: &str,
    event: &str,
    body: impl FnOnce() -> Result<()>,
) -> Result<String> {
    guest.run(&format!(
        "set -e; mountpoint -q {TRACING} || mount -t tracefs tracefs {TRACING}
         cd {TRACING}; {prepare}; : >trace; echo 1 >events/{event}/enable"
    ))?;
    body()?;
    guest.run(&format!(
        "cd {TRACING} && echo 0 >events/{event}/enable && grep -v '^#' trace && : >trace"
    ))
}

/// A process that arms many CQs could otherwise keep a CPU in the interrupt handler.
fn user_events(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(0);
    let probe = "echo 'p:woken ib_uverbs_comp_handler' >kprobe_events";
    let trace = traced(guest, probe, "kprobes/woken", || {
        guest.run("verbs-check case resize_keeps_arming").map(drop)
    })?;
    guest.run(&format!(": >{TRACING}/kprobe_events"))?;
    for line in trace.lines() {
        let (_, flags) = line.split_once("] ").context("malformed trace")?;
        ensure!(flags.chars().nth(2) == Some('s'), "not a softirq: {line}");
    }
    Ok(())
}

/// On a fragmented host, reclaim and compaction for each large piece of ICM would take minutes.
fn without_reclaim(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    unbind(guest)?;
    let large = "echo 'size >= 262144' >events/dma/dma_alloc/filter";
    let trace = traced(guest, large, "dma/dma_alloc", || bind(guest))?;
    for line in trace.lines() {
        ensure!(line.contains("GFP_NOWAIT"), "this may reclaim: {line}");
    }
    rejoin(fabric)
}

fn largest_read(guest: Guest<'_>) -> Result<u32> {
    const EXPRESS: u8 = 0x10;
    const PCI_X: u8 = 0x07;
    let dump = guest.run(&format!(
        "od -An -v -tu1 -N256 {}/config",
        guest.function_directory()?
    ))?;
    let config: Vec<u8> = dump
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let mut at = usize::from(config[0x34]);
    while ![PCI_X, EXPRESS].contains(&config[at]) {
        at = config[at + 1].into();
        ensure!(at != 0, "the adapter lacks its bus's capability");
    }
    Ok(match config[at] == PCI_X {
        true => 512 << ((config[at + 2] >> 2) & 3),
        false => 128 << ((config[at + 9] >> 4) & 7),
    })
}

/// `modprobe` puts the parameters of `modprobe.d` before those of its command line.
fn parameters(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let load = |values| guest.run(&format!("/usr/sbin/insmod $LAB_MODULE {values}"));
    let firmware_choice = largest_read(guest)?;
    ensure!(firmware_choice < 4096, "reads are tuned by default");

    guest.run("rmmod mlxrs")?;
    let refusal = load("auto_bind=maybe").err().context("`maybe` is taken")?;
    ensure!(refusal.to_string().contains("Invalid param"), "{refusal}");
    load("auto_bind=1 auto_bind=N")?;
    guest.expect_bound(None)?;

    guest.run("rmmod mlxrs")?;
    load("auto_bind=0 srq_resize=0 auto_bind=y srq_resize tune_pci=on")?;
    guest.expect_bound(Some(Driver::Rust))?;
    let values = guest.run("cd /sys/module/mlxrs/parameters; cat auto_bind srq_resize tune_pci")?;
    ensure!(values == "Y\nY\nY", "sysfs shows {values:?}");
    let tuned = largest_read(guest)?;
    ensure!(tuned == 4096, "reads are of {tuned} bytes");
    reload(fabric)
}
