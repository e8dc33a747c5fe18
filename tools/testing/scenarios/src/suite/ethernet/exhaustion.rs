// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Allocations that fail in turn, as an interface is made, opened and given new rings.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, exchange, settle};
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;
use crate::suite::exhaustion::sweep;
use crate::suite::victim::{bind, hurried, unbind};
use crate::suite::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let on_debug = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().ours().slow();
        scenario.when(Setup::is_debug)
    };
    vec![
        on_debug("net_rings_without_memory", rings),
        on_debug("net_open_without_memory", open),
        on_debug("net_probe_without_memory", probe).soak(),
    ]
}

/// Runs `body` with the fewest and smallest rings, since each of their pages is an allocation.
fn with_small_rings(fabric: &Fabric, body: impl FnOnce(Guest<'_>) -> Result<()>) -> Result<()> {
    let pair @ [_, far] = fabric.pair();
    far.run("ethtool -G eth0 rx 64 tx 64 && ethtool -L eth0 rx 1 tx 1 && fail-allocations mlxrs")?;
    let without_rings = || {
        far.run("ip link set eth0 down")?;
        let resources = far.resources()?;
        far.run("lab-up fabric").map(|_| resources)
    };
    let before = without_rings()?;
    settle(pair)?;
    body(far)?;
    let now = without_rings()?;
    ensure!(now == before, "{now:?} are in use, after {before:?}");
    far.run("ethtool -L eth0 rx 2 tx 2 && ethtool -G eth0 rx 1024 tx 1024 && lab-up fabric")?;
    exchange(pair)
}

/// The old rings carry every ping through all the refusals.
fn rings(fabric: &Fabric) -> Result<()> {
    let near = fabric.guest(0);
    with_small_rings(fabric, |far| {
        let changes = attribute(far, "carrier_changes")?;
        let pinger = near.spawn(&format!(
            "exec ping -n -i 0.2 {} >/tmp/pings",
            far.address()
        ))?;
        near.wait_for("grep icmp_seq /tmp/pings")?;
        sweep(far, "allocation", "--rings eth0", 20)?;
        let count = "grep -c icmp_seq /tmp/pings";
        near.wait_for(&format!("[ $({count}) -gt {} ]", near.run(count)?))?;
        drop(pinger);

        let pings = near.run("grep -o 'icmp_seq=[0-9]* ttl' /tmp/pings")?;
        let mut replies = (1..).zip(pings.lines());
        let lost = replies.find(|(number, line)| *line != format!("icmp_seq={number} ttl"));
        ensure!(lost.is_none(), "ping {lost:?} was lost");
        let is_steady = attribute(far, "carrier_changes")? == changes;
        ensure!(is_steady, "the link went down");
        Ok(())
    })
}

fn open(fabric: &Fabric) -> Result<()> {
    with_small_rings(fabric, |far| sweep(far, "allocation", "--open eth0", 20))
}

fn probe(fabric: &Fabric) -> Result<()> {
    let pair @ [_, far] = fabric.pair();
    unbind(far)?;
    // The crate `net` comes first of those for Ethernet. The core's allocations have their own sweep.
    far.run("lab-fault few-objects && fail-allocations mlxrs --probe _3net")?;
    hurried(far, || sweep(far, "allocation", "--probe", 20))?;
    far.run("lab-fault clear")?;
    bind(far)?;
    far.run("lab-up fabric")?;
    exchange(pair)
}
