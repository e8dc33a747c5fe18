// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Native XDP programs.

use anyhow::{ensure, Result};

use crate::ethernet::{attribute, exchange, settle, under_xdp, XDP_DROP};
use crate::fabric::Fabric;
use crate::suite::Scenario;
use crate::transfer::Pair;

const PASS: &str = "2";
const TRANSMIT: &str = "3";
const REDIRECT: &str = "4 inner";

const PINGS: u64 = 10;
const SIZE: u64 = 1000;

pub fn scenarios() -> Vec<Scenario> {
    vec![Scenario::new("net_xdp", xdp).local().slow()]
}

fn under(pair @ [_, far]: Pair<'_>, action: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    under_xdp(far, "eth0", action, body)?;
    settle(pair)
}

fn xdp(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let (address, mac) = (far.address(), far.run("cat /sys/class/net/eth0/address")?);
    far.run(
        "ip link add inner up type veth peer outer &&
         ethtool -K outer gro on && ip link set outer up",
    )?;
    near.run(&format!(
        "ip neighbour replace {address} lladdr {mac} dev eth0"
    ))?;

    // Sends pings that get no reply, and says whether `bytes` counts them all.
    let counts_pings = |bytes: &dyn Fn() -> Result<u64>| {
        let before = bytes()?;
        near.run(&format!(
            "! ping -q -c {PINGS} -i 0.05 -W 1 -s {SIZE} {address}"
        ))?;
        anyhow::Ok(bytes()? - before >= PINGS * SIZE)
    };
    let returned = || attribute(near, "statistics/rx_bytes");
    let redirected = || {
        Ok(far
            .run("cat /sys/class/net/outer/statistics/rx_bytes")?
            .parse()?)
    };
    under(pair, PASS, || exchange(pair))?;
    for (action, bytes, wanted) in [
        (XDP_DROP, &returned as &dyn Fn() -> Result<u64>, false),
        (TRANSMIT, &returned, true),
        (REDIRECT, &redirected, true),
    ] {
        under(pair, action, || {
            ensure!(
                counts_pings(bytes)? == wanted,
                "action {action} had no effect"
            );
            Ok(())
        })?;
    }
    far.run("ip link delete inner")?;
    near.run(&format!("ip neighbour delete {address} dev eth0"))
        .map(drop)
}
