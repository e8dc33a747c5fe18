// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Static rates, which keep a sender from overrunning a slower link on its path.

use std::sync::Arc;

use anyhow::{ensure, Context, Result};

use crate::rig::{self, Link};
use crate::verbs::{sys, Pd, PORT};

/// The rates that were defined when these adapters were made, and their Mb/s.
const RATES: [(sys::ibv_rate, u32); 9] = [
    (sys::IBV_RATE_2_5_GBPS, 2_500),
    (sys::IBV_RATE_5_GBPS, 5_000),
    (sys::IBV_RATE_10_GBPS, 10_000),
    (sys::IBV_RATE_20_GBPS, 20_000),
    (sys::IBV_RATE_30_GBPS, 30_000),
    (sys::IBV_RATE_40_GBPS, 40_000),
    (sys::IBV_RATE_60_GBPS, 60_000),
    (sys::IBV_RATE_80_GBPS, 80_000),
    (sys::IBV_RATE_120_GBPS, 120_000),
];

fn link_mbps(pd: &Pd) -> Result<u32> {
    let file = pd.device.directory().join(format!("ports/{PORT}/rate"));
    let text = std::fs::read_to_string(file)?;
    let gbps: f32 = text.split(' ').next().context("no rate")?.parse()?;
    Ok((gbps * 1000.0) as u32)
}

/// Connects and uses a QP at `rate`, and returns the Mb/s at which it can send.
fn granted(pd: &Arc<Pd>, rate: sys::ibv_rate) -> Result<u32> {
    let link = Link::of(&rig::spec(pd, 4, 4)?, sys::IBV_QPT_RC, |attr, _| {
        attr.ah_attr.static_rate = rate as u8
    })?;
    link.exchange(1)?;
    let code = link.requester.query()?.ah_attr.static_rate.into();
    let limit = RATES.iter().find(|&&(rate, _)| rate == code);
    Ok(limit
        .map_or(u32::MAX, |&(_, mbps)| mbps)
        .min(link_mbps(pd)?))
}

pub fn static_rates() -> Result<()> {
    let pd = rig::open()?;
    for (rate, mbps) in RATES {
        let got = granted(&pd, rate)?;
        ensure!(got <= mbps, "a QP that asked for {mbps} Mb/s got {got}");
    }
    Ok(())
}

/// Path records of a newer fabric name rates that the adapter has no code for.
pub fn static_rates_above_the_link() -> Result<()> {
    let pd = rig::open()?;
    let full = link_mbps(&pd)?;
    let classic = RATES.iter().filter(|&&(_, mbps)| mbps >= full);
    let newer = [
        sys::IBV_RATE_56_GBPS,
        sys::IBV_RATE_100_GBPS,
        sys::IBV_RATE_300_GBPS,
    ];
    for rate in classic.map(|&(rate, _)| rate).chain(newer) {
        let got = granted(&pd, rate)?;
        ensure!(got == full, "rate {rate} slows {full} Mb/s to {got}");
    }
    Ok(())
}
