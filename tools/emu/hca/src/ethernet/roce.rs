// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The address tables that RoCE packets get their headers from.

use hca::connectx::{RoceAddress, RoceDatagramSegment, RoceVersion};
use hca::qp::AddressVector;
use hca::wqe::DatagramSegment;
use wire::{Encapsulation, Envelope, Udp, VlanTag};

/// What a connected QP's path has besides its address vector.
#[derive(Clone, Copy, Default)]
pub(crate) struct RocePath {
    pub(crate) destination: u64,
    pub(crate) vlan_index: Option<u8>,
    pub(crate) priority: u8,
}

/// What a QP's context says of RoCE v2.
#[derive(Clone, Copy, Default)]
pub(crate) struct RoceSettings {
    /// Whether a connected QP speaks it.
    pub(crate) is_v2: bool,
    pub(crate) udp_source_port: u16,
}

/// What SET_PORT and CONFIG_DEV have said about RoCE on one port.
#[derive(Default)]
pub(crate) struct RoceTables {
    /// By index, as are the VLANs.
    pub(crate) gids: Vec<RoceAddress>,
    pub(crate) vlans: Vec<Option<u16>>,
    pub(crate) takes_v2: bool,
    pub(crate) udp_port: u16,
}

/// Where a QP's packet is to go, and from which of the port's addresses.
pub(crate) struct RoceSender<'a> {
    pub(crate) address: AddressVector,
    pub(crate) path: RocePath,
    pub(crate) settings: RoceSettings,
    /// It overrides the path, but for the source MAC.
    pub(crate) datagram: Option<&'a DatagramSegment>,
}

impl RoceTables {
    /// Whether the port has `gid` for packets of this version.
    pub(crate) fn has_gid(&self, gid: [u8; 16], encapsulation: Encapsulation) -> bool {
        let is_v2 = encapsulation.udp().is_some();
        let fits = |it: &RoceAddress| it.gid() == gid && (it.version() == RoceVersion::V2) == is_v2;
        gid != [0; 16] && self.gids.iter().any(fits)
    }

    /// The envelope and the source GID of a packet. An entry that software has emptied gives zeros,
    /// since an address may go at any time.
    pub(crate) fn address(&self, macs: &[Option<u64>], from: &RoceSender) -> (Envelope, [u8; 16]) {
        let datagram = from
            .datagram
            .map(|&it| RoceDatagramSegment::zeroed().with_datagram(it));
        let vector = from.datagram.map_or(from.address, DatagramSegment::address);
        let entry = self.gids.get(usize::from(vector.gid_index()));
        let entry = entry.copied().unwrap_or_default();
        let (destination, control, is_v2) = match datagram {
            Some(it) => (
                it.destination_mac(),
                it.tagged().then_some(it.vlan_tag()),
                entry.version() == RoceVersion::V2,
            ),
            None => (
                from.path.destination,
                self.control(&from.path),
                from.settings.is_v2,
            ),
        };
        let udp = Udp {
            source: from.settings.udp_source_port,
            destination: self.udp_port,
        };
        let source = macs.get(usize::from(from.address.source_path_bits()));
        let envelope = Envelope {
            destination,
            source: source.copied().flatten().unwrap_or(0),
            tag: control.map(|control| VlanTag {
                is_service: false,
                control,
            }),
            encapsulation: match (is_v2, entry.is_ipv6()) {
                (false, _) => Encapsulation::Grh,
                (true, false) => Encapsulation::Ipv4(udp, 0),
                (true, true) => Encapsulation::Ipv6(udp),
            },
        };
        (envelope, entry.gid())
    }

    /// The priority and the VLAN of a path that has a tag.
    fn control(&self, path: &RocePath) -> Option<u16> {
        let vlan = self.vlans.get(usize::from(path.vlan_index?));
        Some((u16::from(path.priority) << 13) | vlan.copied().flatten().unwrap_or(0))
    }
}
