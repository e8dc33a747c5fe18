// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes of a packet on an InfiniBand link.

use crc::{Algorithm, Crc};
use hca::packet::{self, Grh, Lrh, ICRC_SIZE};
use hca::Layout;

use crate::burst::Burst;
use crate::envelope::Encapsulation;
use crate::icrc;

static VCRC: Crc<u16> = Crc::<u16>::new(&Algorithm {
    poly: 0x100b,
    ..crc::CRC_16_IBM_SDLC
});

/// Appends both CRCs to a packet.
fn seal(packet: &mut Vec<u8>) {
    packet.extend(match Lrh::read_from(packet).next_header() {
        packet::NEXT_IS_GRH => icrc::of_routed(&packet[Lrh::SIZE..], Encapsulation::Grh),
        _ => icrc::of_local(packet),
    });
    packet.extend(VCRC.checksum(packet).to_le_bytes());
}

impl Burst {
    /// Gives `sink` each packet, from its local route header to its variant CRC.
    pub fn encode(&self, sink: &mut dyn FnMut(&[u8])) {
        self.packets().for_each(|packet| sink(&packet.bytes()));
    }

    /// Encodes a burst of one packet.
    fn bytes(&self) -> Vec<u8> {
        let transport = self.transport_bytes();
        let after_grh = transport.len() + ICRC_SIZE;
        let (next_header, grh_size) = match self.grh {
            Some(_) => (packet::NEXT_IS_GRH, Grh::SIZE),
            None => (packet::NEXT_IS_BTH, 0),
        };
        let lrh = Lrh::zeroed()
            .with_virtual_lane(packet::MANAGEMENT_VL * u8::from(self.management))
            .with_service_level(self.service_level)
            .with_next_header(next_header)
            .with_dlid(self.dlid)
            .with_slid(self.slid)
            .with_packet_words(((Lrh::SIZE + grh_size + after_grh) / 4) as u16);

        let mut bytes = Vec::from(lrh.to_bytes());
        if let Some(grh) = self.grh {
            bytes.extend(grh.with_payload_length(after_grh as u16).to_bytes());
        }
        bytes.extend(transport);
        seal(&mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Payload, Psn};

    fn sealed(mut packet: Vec<u8>) -> Vec<u8> {
        seal(&mut packet);
        packet
    }

    /// The local packet of the InfiniBand Architecture Specification, volume 1, section 7.8.
    #[test]
    fn the_crcs_are_those_of_the_specifications_example() {
        let words: [u32; 13] = [
            0x7012375c, 0x000e17d2, 0x0a202487, 0x0087b1b3, 0x000dec2a, 0x01710a1c, 0x015d4002,
            0x38f27a05, 0x0000000e, 0xbb884d85, 0xfd5cfba4, 0x728bc069, 0x0ed40000,
        ];
        let packet = sealed(words.map(u32::to_be_bytes).concat());
        assert_eq!(packet[52..], [0x96, 0x25, 0xb7, 0x5a, 0x45, 0xfa]);
    }

    #[test]
    fn a_router_changes_the_vcrc_but_not_the_icrc() {
        let crcs = |lid, grh: Grh| {
            let burst = Burst {
                grh: Some(grh),
                psn: Psn::new(7),
                ..Burst::datagram(lid, lid + 1, Payload::Bytes(vec![1, 2, 3]))
            };
            let bytes = burst.bytes();
            let (icrc, vcrc) = bytes[bytes.len() - 6..].split_at(ICRC_SIZE);
            (icrc.to_vec(), vcrc.to_vec())
        };
        let sent = crcs(1, Grh::zeroed().with_hop_limit(9));
        let routed = crcs(5, Grh::zeroed().with_traffic_class(3).with_flow_label(4));
        assert!(sent.0 == routed.0 && sent.1 != routed.1);
        assert_ne!(sent.0, crcs(1, Grh::zeroed().with_dgid([1; 16])).0);
    }
}
