// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which ring a frame reaches: RSS, and the rules of `ethtool -N`.

use anyhow::{ensure, Result};

use crate::ethernet::{exchange, settle};
use crate::fabric::Fabric;
use crate::setup::FLOW_RULES;
use crate::suite::victim::with_fault;
use crate::suite::Scenario;
use crate::transfer::Pair;
use crate::workload::ping;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("net_rss", rss).local(),
        Scenario::new("net_flow_rules", flow_rules)
            .local()
            .core()
            .when(|setup| setup.has_option(FLOW_RULES)),
    ]
}

/// Sends many UDP flows to `port`, and lists the rings of the far end that get a good share.
fn busy_rings(pair @ [near, far]: Pair<'_>, port: u16) -> Result<Vec<usize>> {
    let counts = || {
        let text = far.run("ethtool -S eth0 | sed -n 's/^ *rx[0-9]*[0-9]_packets: //p'")?;
        anyhow::Ok(
            text.lines()
                .map(str::parse)
                .collect::<Result<Vec<u64>, _>>()?,
        )
    };
    settle(pair)?;
    let (before, target) = (counts()?, far.address());
    near.run(&format!(
        "bash -c 'for flow in {{1..100}}; do echo >/dev/udp/{target}/{port}; done'"
    ))?;
    ping(near, far, 56)?;
    let after = counts()?;
    let is_busy = |&ring: &usize| after[ring] > before[ring] + 20;
    Ok((0..before.len()).filter(is_busy).collect())
}

fn expect_rings(pair: Pair<'_>, port: u16, wanted: &[usize]) -> Result<()> {
    let rings = busy_rings(pair, port)?;
    ensure!(
        rings == wanted,
        "port {port} reached the rings {rings:?}, not {wanted:?}"
    );
    Ok(())
}

fn rss(fabric: &Fabric) -> Result<()> {
    let pair @ [_, far] = fabric.pair();
    expect_rings(pair, 9000, &[0, 1])?;
    far.run("ethtool -X eth0 equal 1")?;
    expect_rings(pair, 9000, &[0])?;
    far.run("ethtool -X eth0 default")?;
    settle(pair)
}

/// No datagram for `port` gets in while the far end opens, however slowly its rules are attached.
fn expect_dropped_while_opening(pair @ [near, far]: Pair<'_>, port: u16) -> Result<()> {
    let arrivals = || far.run("nstat --ignore --noupdate --zeros UdpNoPorts");
    let _flood = near.spawn(&format!(
        "exec bash -c 'while sleep 0.05; do echo >/dev/udp/{}/{port}; done'",
        far.address()
    ))?;
    settle(pair)?;
    let before = arrivals()?;
    let rule = "delay:command=ATTACH_FLOW:ms=300:count=all";
    with_fault(far, rule, || {
        far.run("ip link set eth0 down && lab-up fabric")
    })?;
    settle(pair)?;
    let after = arrivals()?;
    ensure!(after == before, "{after}\nafter\n{before}");
    Ok(())
}

fn flow_rules(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let (source, rule) = (near.address(), "ethtool -N eth0 flow-type");
    far.run(&format!(
        "{rule} udp4 dst-port 9001 action 1 loc 1 && {rule} udp4 dst-port 9002 action -1 loc 2 &&
         {rule} ip4 src-ip {source} action 0 loc 3"
    ))?;
    let expect_effect = || {
        expect_rings(pair, 9001, &[1])?;
        expect_rings(pair, 9002, &[])?;
        expect_rings(pair, 9003, &[0])
    };
    expect_effect()?;
    let listing = far.run("ethtool -n eth0")?;
    for text in ["Total 3 rules", "Dest port: 9001", "Drop", &source] {
        ensure!(listing.contains(text), "no {text:?} in:\n{listing}");
    }
    // The adapter compares a field whole or not at all, and there is no such ring.
    far.run(&format!(
        "! {rule} udp4 dst-port 9000 m 0xff action 0 loc 4 &&
         ! {rule} udp4 dst-port 9000 action 60 loc 4"
    ))?;

    // mlx4_en ignores a priority, and forgets its rules whenever it stops the port.
    if far.runs_mlxrs() {
        far.run(&format!(
            "! {rule} udp4 vlan 0x6000 m 0x1fff action -1 loc 4"
        ))?;
        far.run("ethtool -G eth0 rx 512 && ethtool -G eth0 rx 1024")?;
        expect_dropped_while_opening(pair, 9002)?;
        expect_effect()?;
    }
    far.run("for place in 1 2 3; do ethtool -N eth0 delete $place || exit; done")?;
    expect_rings(pair, 9002, &[0, 1])?;
    exchange(pair)
}
