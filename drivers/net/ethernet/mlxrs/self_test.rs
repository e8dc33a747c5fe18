// SPDX-License-Identifier: GPL-2.0

//! The tests of `ethtool -t`. Traffic goes on during each.

use crate::{
    config::Limits,
    port::State,
    rings::Interface, //
};
use hca::connectx::mac_to_bytes;
use kernel::{
    prelude::*,
    time::Delta, //
};
use net::Rtnl;

const NAMES: [&str; 5] = [
    "Interrupt Test",
    "Link Test",
    "Speed Test",
    "Register Test",
    "Loopback Test",
];

/// The EtherType that IEEE 802 sets aside for local experiments.
const ETHER_TYPE: u16 = 0x88b5;
const PAYLOAD: &[u8] = b"mlxrs tests its port with this frame";
const LOOPBACK_TIMEOUT: Delta = Delta::from_secs(2);

/// The tests that an adapter can run.
pub(crate) fn names(limits: &Limits) -> &'static [&'static str] {
    let [without_loopback @ .., _] = &NAMES;
    match limits.loops_back {
        true => &NAMES,
        false => without_loopback,
    }
}

/// Runs the test at `index` among those.
pub(crate) fn run(rtnl: &Rtnl, interface: &Interface, state: &State, index: usize) -> Result {
    let port = state.hardware()?;
    match index {
        0 => port.check_interrupt(),
        1 => port.query()?.link_up().then_some(()).ok_or(ENOLINK),
        2 => port.query()?.speed().megabits().map(drop).ok_or(ENOLINK),
        3 => port.check_health(),
        _ => loopback(rtnl, interface, state),
    }
}

/// The frame must come through steering and a receive ring, as any other does.
fn loopback(rtnl: &Rtnl, interface: &Interface, state: &State) -> Result {
    let running = state.running.as_ref().ok_or(ENOLINK)?;
    let address = state.settings.address;
    let (mac, mut frame) = (mac_to_bytes(address), [0; 64]);
    let parts = [&mac[..], &mac, &ETHER_TYPE.to_be_bytes(), PAYLOAD];
    for (place, &byte) in frame.iter_mut().zip(parts.into_iter().flatten()) {
        *place = byte;
    }
    let send = || running.send_looped(address, &frame);
    interface.expect_frame(rtnl, &frame, LOOPBACK_TIMEOUT, send)
}
