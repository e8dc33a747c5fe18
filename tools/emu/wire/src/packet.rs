// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes of a packet on the wire.

use crc::{Algorithm, Crc, CRC_32_ISO_HDLC};
use hca::packet::{self, Bth, Deth, Grh, Lrh, ICRC_SIZE};
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};
use hca::Layout;

use crate::burst::{Atomic, Burst, Extra, Operation, Verdict};

static ICRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
static VCRC: Crc<u16> = Crc::<u16>::new(&Algorithm {
    poly: 0x100b,
    ..crc::CRC_16_IBM_SDLC
});

/// The low five bits of the opcodes of an operation's first, middle, last and only packets.
type Opcodes = [u8; 4];

// The syndrome in an AETH.
const ACK_WITHOUT_CREDITS: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const NAK: u8 = 0x60;

fn opcodes(operation: Operation) -> Opcodes {
    match operation {
        Operation::Send(Extra::None) => [0x00, 0x01, 0x02, 0x04],
        Operation::Send(Extra::Immediate(_)) => [0x00, 0x01, 0x03, 0x05],
        Operation::Send(Extra::Invalidate(_)) => [0x00, 0x01, 0x16, 0x17],
        Operation::Write(_, _, Extra::None) => [0x06, 0x07, 0x08, 0x0a],
        Operation::Write(..) => [0x06, 0x07, 0x09, 0x0b],
        Operation::Read(..) => [0x0c; 4],
        Operation::ReadResponse => [0x0d, 0x0e, 0x0f, 0x10],
        Operation::Acknowledge(_) => [0x11; 4],
        Operation::AtomicAcknowledge(_) => [0x12; 4],
        Operation::Atomic(_, Atomic::CompareSwap { .. }) => [0x13; 4],
        Operation::Atomic(_, Atomic::FetchAdd { .. }) => [0x14; 4],
    }
}

fn syndrome(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Ack => ACK_WITHOUT_CREDITS,
        Verdict::NotReady(timer) => RNR_NAK | timer,
        Verdict::OutOfSequence => NAK,
        Verdict::Nak(Syndrome::REMOTE_INVALID_REQUEST) => NAK | 1,
        Verdict::Nak(Syndrome::REMOTE_ACCESS) => NAK | 2,
        Verdict::Nak(_) => NAK | 3,
    }
}

/// A RETH or an AtomicETH, both of which start with an address and an R_Key.
fn rdma_header(remote: RemoteSegment, rest: &[&[u8]]) -> Vec<u8> {
    let (address, key) = (remote.address().to_be_bytes(), remote.key().to_be_bytes());
    [&address[..], &key, &rest.concat()].concat()
}

/// Appends both CRCs to a packet.
fn seal(packet: &mut Vec<u8>) {
    // The ICRC takes every field that a switch or a router may change as all ones.
    let mut invariant = packet.clone();
    let mut bth = Lrh::SIZE;
    invariant[0] |= 0xf0;
    if Lrh::read_from(packet).next_header() == packet::NEXT_IS_GRH {
        let grh = Grh::read_from(&packet[Lrh::SIZE..])
            .with_traffic_class(u8::MAX)
            .with_flow_label(0xf_ffff)
            .with_hop_limit(u8::MAX);
        bth += Grh::SIZE;
        invariant[..Lrh::SIZE].fill(0xff);
        invariant[Lrh::SIZE..bth].copy_from_slice(&grh.to_bytes());
    }
    invariant[bth + 4] = 0xff;
    packet.extend(ICRC.checksum(&invariant).to_le_bytes());
    packet.extend(VCRC.checksum(packet).to_le_bytes());
}

impl Burst {
    /// Gives `sink` each packet, from its local route header to its variant CRC.
    pub fn encode(&self, sink: &mut dyn FnMut(&[u8])) {
        self.packets().for_each(|packet| sink(&packet.bytes()));
    }

    /// The headers that follow the BTH in a burst of one packet.
    fn extended_headers(&self) -> Vec<u8> {
        let mut headers = match self.service {
            Service::UD => {
                let deth = Deth::zeroed().with_qkey(self.qkey);
                deth.with_source_qpn(self.source_qpn).to_bytes().into()
            }
            Service::XRC if !self.is_response() => self.srqn.to_be_bytes().into(),
            _ => Vec::new(),
        };
        let aeth = |verdict| {
            let [_, msn @ ..] = self.msn.to_be_bytes();
            [&[syndrome(verdict)][..], &msn].concat()
        };
        headers.extend(match self.operation {
            Operation::Write(at, length, _) | Operation::Read(at, length) if self.first => {
                rdma_header(at, &[&(length as u32).to_be_bytes()])
            }
            Operation::Atomic(at, Atomic::CompareSwap { swap, compare, .. }) => {
                rdma_header(at, &[&swap.to_be_bytes(), &compare.to_be_bytes()])
            }
            Operation::Atomic(at, Atomic::FetchAdd { add, .. }) => {
                rdma_header(at, &[&add.to_be_bytes(), &[0; 8]])
            }
            Operation::Acknowledge(verdict) => aeth(verdict),
            Operation::AtomicAcknowledge(found) => {
                [aeth(Verdict::Ack), found.to_be_bytes().into()].concat()
            }
            Operation::ReadResponse if self.first || self.last => aeth(Verdict::Ack),
            _ => Vec::new(),
        });
        if let Extra::Immediate(word) | Extra::Invalidate(word) = self.extra() {
            headers.extend(word.to_be_bytes());
        }
        headers
    }

    /// Encodes a burst of one packet.
    fn bytes(&self) -> Vec<u8> {
        let mut body = self.extended_headers();
        self.payload.append_to(&mut body, 0, self.mtu);
        let padding = body.len().wrapping_neg() % 4;
        body.resize(body.len() + padding, 0);
        let after_grh = Bth::SIZE + body.len() + ICRC_SIZE;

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
        let service = match self.service {
            Service::RC => 0x00,
            Service::UC => 0x20,
            Service::UD => 0x60,
            _ => 0xa0,
        };
        let place = match (self.first, self.last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2,
            (true, true) => 3,
        };
        let bth = Bth::zeroed()
            .with_opcode(service | opcodes(self.operation)[place])
            .with_solicited(self.last && self.solicited)
            .with_migrated(self.migrated)
            .with_pad_count(padding as u8)
            .with_pkey(self.pkey)
            .with_qpn(self.qpn)
            .with_ack_request(self.ack_request)
            .with_psn(self.psn.get());

        let mut bytes = Vec::from(lrh.to_bytes());
        if let Some(grh) = self.grh {
            bytes.extend(grh.with_payload_length(after_grh as u16).to_bytes());
        }
        bytes.extend(bth.to_bytes().into_iter().chain(body));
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
