// SPDX-License-Identifier: GPL-2.0

//! What RDMA over Ethernet adds to addresses.

use crate::{
    bindings,
    port::{
        self,
        Gid, //
    }, //
};
use kernel::{
    error::to_result,
    prelude::*, //
};

/// An Ethernet address.
pub type Mac = [u8; 6];

/// What a GID's interface and type make of the packets that are sent from it.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct RoceSource {
    /// The interface's address.
    pub mac: Mac,
    /// Its VLAN, if it has one.
    pub vlan: Option<u16>,
    /// Whether they are of RoCE v2, and so have IP and UDP headers in place of a GRH.
    pub is_v2: bool,
}

impl RoceSource {
    /// `ENODEV` if the GID has been deleted.
    ///
    /// # Safety
    ///
    /// `attr` is the valid entry of a RoCE port's GID table.
    pub(crate) unsafe fn from_raw(attr: *const bindings::ib_gid_attr) -> Result<Self> {
        const VLANS: u16 = 4096;
        let (mut halves, mut vlan) = ([0u16; 3], u16::MAX);
        // SAFETY: The entry is valid, and both outputs have room. The MAC's is aligned as
        // `ether_addr_copy()` needs. The function does not sleep.
        to_result(unsafe {
            bindings::rdma_read_gid_l2_fields(attr, &raw mut vlan, halves.as_mut_ptr().cast())
        })?;
        let [[a, b], [c, d], [e, f]] = halves.map(u16::to_ne_bytes);
        Ok(Self {
            mac: [a, b, c, d, e, f],
            vlan: (vlan < VLANS).then_some(vlan),
            // SAFETY: The entry is valid, and its type never changes.
            is_v2: unsafe { (*attr).gid_type } == bindings::IB_GID_TYPE_ROCE_UDP_ENCAP,
        })
    }
}

/// The Ethernet part of a path.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct RoceRoute {
    /// The next hop.
    pub dmac: Mac,
    /// The local end. A query need not report it.
    pub source: RoceSource,
}

/// An entry that `ib_core` has made for an address of a RoCE port's interface, or of one above it.
#[derive(Clone, Copy, Debug)]
pub struct RoceGid {
    /// Its place in the port's table, by which paths name it.
    pub index: u16,
    /// The GID. That of an IPv4 address is IPv4-mapped.
    pub gid: Gid,
    /// How packets are sent from it.
    pub source: RoceSource,
}

impl RoceGid {
    /// # Safety
    ///
    /// As for [`RoceSource::from_raw`].
    pub(crate) unsafe fn from_raw(attr: *const bindings::ib_gid_attr) -> Result<Self> {
        // SAFETY: By the safety requirements.
        unsafe {
            Ok(Self {
                index: (*attr).index,
                gid: port::gid_bytes((*attr).gid),
                source: RoceSource::from_raw(attr)?,
            })
        }
    }
}
