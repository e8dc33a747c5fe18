// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Bad completions, a stuck queue, and a card that fails or goes away under traffic.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, exchange, settle};
use crate::fabric::{Fabric, Guest, Job};
use crate::suite::victim::{self, bind, hurried, logged, with_fault};
use crate::suite::Scenario;
use crate::workload::{await_reachable, ping};

pub fn scenarios() -> Vec<Scenario> {
    let local = |name, body: fn(&Fabric) -> Result<()>| Scenario::new(name, body).local();
    vec![
        local("net_bad_completions", bad_completions).ours(),
        local("net_transmit_watchdog", watchdog).slow(),
        local("net_unbind_under_traffic", unbind).core(),
        local("net_fatal_error", fatal_error).ours().slow(),
        local("net_function_reset", function_reset).ours().slow(),
        local("net_vanished_card", vanished).ours().slow(),
    ]
}

fn flood(from: Guest<'_>, to: Guest<'_>) -> Result<Job> {
    from.spawn(&format!("exec ping -q -i 0.01 -s 1400 {}", to.address()))
}

fn bad_completions(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    for fault in ["runt", "giant", "garble-cqe"] {
        let before = attribute(far, "statistics/rx_errors")?;
        with_fault(far, fault, || await_reachable(near, &far.address()))?;
        let errors = attribute(far, "statistics/rx_errors")? - before;
        ensure!(errors == 1, "{fault} counted as {errors} errors");
    }
    exchange(pair)
}

fn watchdog(fabric: &Fabric) -> Result<()> {
    const REPORT: &str = "NETDEV WATCHDOG";
    let pair @ [near, far] = fabric.pair();
    let before = logged(far, REPORT)?;
    // The watchdog looks only at a queue that has filled up, and each CPU may have its own.
    let traffic = format!(
        "exec bash -c 'while sleep 0.2; do taskset -pc $((round++ % $(nproc --all))) $$ >/dev/null
         for n in {{1..200}}; do printf %1400s >/dev/udp/{}/9; done; done'",
        near.address()
    );
    with_fault(far, "stall-queue", || {
        let _traffic = far.spawn(&traffic)?;
        hurried(far, || {
            far.wait_slowly_for(&format!("[ $(dmesg | grep -c '{REPORT}') -gt {before} ]"))
        })
    })?;
    settle(pair)?;
    exchange(pair)
}

fn unbind(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let traffic = [flood(near, far)?, flood(far, near)?];
    ping(near, far, 56)?;
    let (function, address) = (far.function_directory()?, far.pci_address()?);
    far.write(&format!("{function}/driver/unbind"), &address)?;
    far.run("! ls /sys/class/net/eth*")?;
    drop(traffic);
    far.write("/sys/bus/pci/drivers_probe", &address)?;
    far.wait_for("ls /sys/class/net/eth0")?;
    far.run("lab-up fabric")?;
    exchange(pair)
}

/// Runs `fault` at the far end under traffic. Nobody has to set the interface up again.
fn recovers_from(fabric: &Fabric, fault: &str) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let (index, changes) = (
        attribute(far, "ifindex")?,
        attribute(far, "carrier_up_count")?,
    );
    let traffic = flood(near, far)?;
    far.run(fault)?;
    far.wait_for(&format!(
        "[ $(cat /sys/class/net/eth0/carrier_up_count) -gt {changes} ]"
    ))?;
    drop(traffic);
    ensure!(
        attribute(far, "ifindex")? == index,
        "the interface was replaced"
    );
    exchange(pair)
}

fn fatal_error(fabric: &Fabric) -> Result<()> {
    recovers_from(fabric, "lab-fault catastrophe")
}

fn function_reset(fabric: &Fabric) -> Result<()> {
    let function = fabric.guest(1).function_directory()?;
    recovers_from(fabric, &format!("echo 1 >{function}/reset"))
}

/// The interface stays without a carrier, and whatever is asked of it has an end.
fn vanished(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let attempts = logged(far, "cannot recover")?;
    let traffic = [flood(near, far)?, flood(far, near)?];
    ping(near, far, 56)?;
    far.run("lab-fault vanish")?;
    far.wait_for(&format!(
        "[ $(dmesg | grep -c 'cannot recover') -gt {attempts} ]"
    ))?;
    ensure!(attribute(far, "carrier")? == 0, "it still has a carrier");
    far.run(
        "ethtool -S eth0 && ethtool -G eth0 rx 256 && ! ethtool -m eth0 && ! ethtool -t eth0 &&
         ip link set eth0 down && ip link set eth0 mtu 9000 up",
    )?;
    victim::unbind(far)?;
    far.run("! ls /sys/class/net/eth* && lab-fault clear")?;
    drop(traffic);
    bind(far)?;
    far.run("lab-up fabric")?;
    exchange(pair)
}
