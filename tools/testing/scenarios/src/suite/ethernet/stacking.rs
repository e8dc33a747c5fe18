// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port's address filters, and what Linux stacks on top of it.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, exchange_between, settle, through, with_bond};
use crate::fabric::Fabric;
use crate::suite::Scenario;
use crate::workload::{await_reachable, ping};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("net_new_mac", new_mac).core(),
        Scenario::new("net_promiscuous", promiscuous).core(),
        Scenario::new("net_macvlan", macvlan).core(),
        Scenario::new("net_bridge", bridge),
        Scenario::new("net_bond", bond).slow(),
        Scenario::new("net_namespace", namespace),
    ]
}

fn new_mac(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let old = far.run("cat /sys/class/net/eth0/address")?;
    for address in ["02:00:00:00:00:07", &old] {
        far.run(&format!("ip link set eth0 address {address}"))?;
        near.run("ip neighbour flush dev eth0")?;
        ping(near, far, 56)?;
        near.run(&format!("ip neighbour show dev eth0 | grep {address}"))?;
    }
    settle(pair)
}

/// The switch floods frames for an address that it does not know.
fn promiscuous(fabric: &Fabric) -> Result<()> {
    const COUNT: u64 = 20;
    let [near, far] = fabric.pair();
    near.run("ip neighbour replace 192.0.2.77 lladdr 02:00:00:00:00:77 dev eth0")?;
    // Nothing else here is as long, so the bytes tell whether these arrived.
    let arrives = || {
        let before = attribute(far, "statistics/rx_bytes")?;
        near.run(&format!(
            "! ping -q -c {COUNT} -i 0.02 -W 0.6 -s 1400 192.0.2.77"
        ))?;
        anyhow::Ok(attribute(far, "statistics/rx_bytes")? - before >= COUNT * 1400)
    };
    for (mode, wanted) in [("on", true), ("off", false)] {
        far.run(&format!("ip link set eth0 promisc {mode}"))?;
        // mlx4_en changes its filters from a work item.
        ping(near, far, 56)?;
        ensure!(arrives()? == wanted, "promisc {mode} had no effect");
    }
    near.run("ip neighbour delete 192.0.2.77 dev eth0")
        .map(drop)
}

fn macvlan(fabric: &Fabric) -> Result<()> {
    through(
        fabric,
        "ip link add link eth0 name upper type macvlan",
        || Ok(()),
    )
}

fn bridge(fabric: &Fabric) -> Result<()> {
    let make =
        "ip link add upper address 02:00:00:00:00:08 type bridge && ip link set eth0 master upper";
    through(fabric, make, || Ok(()))
}

fn bond(fabric: &Fabric) -> Result<()> {
    with_bond(fabric, |_| ping(fabric.guest(0), fabric.guest(1), 56))
}

fn namespace(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    far.run(
        "ip netns add apart && ip link set eth0 netns apart &&
         ip -n apart address add 192.0.2.99/24 dev eth0 && ip -n apart link set eth0 up",
    )?;
    await_reachable(near, "192.0.2.99")?;
    // The interface comes back by itself.
    far.run("ip netns delete apart")?;
    far.wait_for("ls /sys/class/net/eth0")?;
    far.run("lab-up fabric")?;
    exchange_between(pair, &pair.map(|guest| guest.address()))
}
