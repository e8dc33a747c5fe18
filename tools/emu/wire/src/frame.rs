// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An Ethernet frame. A MAC address is a 48-bit number, with its first byte at the top.

use crc::{Crc, Table, CRC_32_ISO_HDLC};
use etherparse::{EtherType, Ethernet2Header, SingleVlanHeader, SingleVlanHeaderSlice};

static FCS: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISO_HDLC);

const MAC_SIZE: usize = 6;
/// Where the type is, or the first VLAN tag.
const TYPE: usize = 2 * MAC_SIZE;

fn is_vlan(ether_type: EtherType) -> bool {
    [EtherType::VLAN_TAGGED_FRAME, EtherType::PROVIDER_BRIDGING].contains(&ether_type)
}

/// The type of what follows a frame's VLAN tags, and where that starts.
pub(crate) fn payload_of(frame: &[u8]) -> Option<(EtherType, usize)> {
    let first = frame.get(TYPE..)?.first_chunk()?;
    let (mut ether_type, mut start) = (EtherType(u16::from_be_bytes(*first)), Ethernet2Header::LEN);
    while is_vlan(ether_type) {
        let tag = SingleVlanHeaderSlice::from_slice(&frame[start..]).ok()?;
        (ether_type, start) = (tag.ether_type(), start + SingleVlanHeader::LEN);
    }
    Some((ether_type, start))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VlanTag {
    /// Whether it is an 802.1ad service tag, not an 802.1Q one.
    pub is_service: bool,
    /// The priority, the drop-eligible bit and the VLAN.
    pub control: u16,
}

impl VlanTag {
    pub fn vlan(self) -> u16 {
        self.control & 0xfff
    }

    pub fn priority(self) -> u8 {
        (self.control >> 13) as u8
    }
}

/// A frame without its FCS, padded to the shortest length that a wire allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame(Vec<u8>);

impl Frame {
    pub const FCS_SIZE: usize = 4;
    /// The longest frame that any port takes, with its FCS.
    pub const MAX_SIZE: usize = 10240;
    const MIN_LENGTH: usize = 60;

    /// Inserts `tag`, if there is one, and pads the result.
    pub fn new(mut bytes: Vec<u8>, tag: Option<VlanTag>) -> Self {
        if let Some(tag) = tag {
            let ether_type = match tag.is_service {
                true => EtherType::PROVIDER_BRIDGING,
                false => EtherType::VLAN_TAGGED_FRAME,
            };
            bytes.resize(bytes.len().max(TYPE), 0);
            let words = [ether_type.0, tag.control];
            bytes.splice(TYPE..TYPE, words.into_iter().flat_map(u16::to_be_bytes));
        }
        bytes.resize(bytes.len().max(Self::MIN_LENGTH), 0);
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The length with the FCS, by which ports limit and count frames.
    pub fn size(&self) -> usize {
        self.0.len() + Self::FCS_SIZE
    }

    fn number(&self, start: usize, length: usize) -> u64 {
        let bytes = self.0[start..start + length].iter();
        bytes.fold(0, |number, &byte| (number << 8) | u64::from(byte))
    }

    pub fn destination(&self) -> u64 {
        self.number(0, MAC_SIZE)
    }

    pub fn source(&self) -> u64 {
        self.number(MAC_SIZE, MAC_SIZE)
    }

    /// Whether the destination is a group, which includes the broadcast address.
    pub fn is_multicast(&self) -> bool {
        self.0[0] & 1 != 0
    }

    pub fn is_broadcast(&self) -> bool {
        self.0[..MAC_SIZE] == [0xff; MAC_SIZE]
    }

    /// The outermost tag.
    pub fn tag(&self) -> Option<VlanTag> {
        let ether_type = EtherType(self.number(TYPE, 2) as u16);
        is_vlan(ether_type).then(|| VlanTag {
            is_service: ether_type == EtherType::PROVIDER_BRIDGING,
            control: self.number(Ethernet2Header::LEN, 2) as u16,
        })
    }

    /// The type of what follows the tags.
    pub fn ether_type(&self) -> Option<u16> {
        payload_of(&self.0).map(|(ether_type, _)| ether_type.0)
    }

    /// The bytes before and after the outermost tag, if there is one.
    pub fn without_tag(&self) -> [&[u8]; 2] {
        let skipped = self.tag().map_or(0, |_| SingleVlanHeader::LEN);
        [&self.0[..TYPE], &self.0[TYPE + skipped..]]
    }

    pub fn fcs(&self) -> [u8; Self::FCS_SIZE] {
        FCS.checksum(&self.0).to_le_bytes()
    }
}
