// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the GID that ib_core has made for an address.

use std::net::IpAddr;

use anyhow::Result;

use crate::setup::{Setup, PRO};
use crate::transfer::Pair;

pub const V1: &str = "IB/RoCE v1";
pub const V2: &str = "RoCE v2";

/// In a guest's command, the index that [`choose`] has found there.
pub const INDEX: &str = "$(cat /tmp/gid)";

/// The version that rdma_cm takes.
pub fn newest(setup: &Setup) -> &'static str {
    match setup.has_option(PRO) {
        true => V2,
        false => V1,
    }
}

/// A command that prints the index of the GID for `address` on `port`, and fails if there is none.
pub fn find(port: u8, version: &str, address: &str) -> Result<String> {
    let gid = match address.parse()? {
        IpAddr::V4(it) => it.to_ipv6_mapped(),
        IpAddr::V6(it) => it,
    };
    let gid = gid.segments().map(|it| format!("{it:04x}")).join(":");
    Ok(format!(
        "(cd /sys/class/infiniband/*/ports/{port}/gids && grep -lsx {gid} * |
          (cd ../gid_attrs/types && xargs -r grep -lx '{version}') | grep .)"
    ))
}

/// Waits until each guest has a GID for its address, which [`INDEX`] then names.
pub fn choose(pair: Pair<'_>, version: &str, addresses: &[String; 2]) -> Result<()> {
    for (guest, address) in pair.into_iter().zip(addresses) {
        guest.wait_for(&format!("{} >/tmp/gid", find(1, version, address)?))?;
    }
    Ok(())
}
