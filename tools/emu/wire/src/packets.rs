// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The packets that a message and its response would be on a wire.
//!
//! Both CRCs are zero, and so are the message sequence numbers of acknowledgements.

use hca::packet::{self, Bth, Deth, Grh, Lrh, ICRC_SIZE};
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};

use crate::message::{Atomic, Extra, Message, Operation, Payload, Response};

const VCRC_SIZE: usize = 2;

// The low five bits of an opcode.
const SEND: Opcodes = Opcodes([0x00, 0x01, 0x02, 0x04]);
const SEND_IMMEDIATE: Opcodes = Opcodes([0x00, 0x01, 0x03, 0x05]);
const SEND_INVALIDATE: Opcodes = Opcodes([0x00, 0x01, 0x16, 0x17]);
const WRITE: Opcodes = Opcodes([0x06, 0x07, 0x08, 0x0a]);
const WRITE_IMMEDIATE: Opcodes = Opcodes([0x06, 0x07, 0x09, 0x0b]);
const READ: Opcodes = Opcodes([0x0c; 4]);
const READ_RESPONSE: Opcodes = Opcodes([0x0d, 0x0e, 0x0f, 0x10]);
const ACKNOWLEDGE: Opcodes = Opcodes([0x11; 4]);
const ATOMIC_ACKNOWLEDGE: Opcodes = Opcodes([0x12; 4]);
const COMPARE_SWAP: Opcodes = Opcodes([0x13; 4]);
const FETCH_ADD: Opcodes = Opcodes([0x14; 4]);

// The syndrome in an AETH.
const ACK_WITHOUT_CREDITS: u8 = 0x1f;
const RNR_NAK: u8 = 0x20;
const NAK: u8 = 0x60;

/// An operation's opcodes for its first, middle, last and only packets.
#[derive(Clone, Copy)]
struct Opcodes([u8; 4]);

/// One direction of an exchange.
struct Transfer<'a> {
    lrh: Lrh,
    grh: Option<Grh>,
    /// The first packet's BTH, with only the service's bits in its opcode.
    bth: Bth,
    opcodes: Opcodes,
    /// The extended headers of every packet, of the first, and of the last.
    always: Vec<u8>,
    opening: Vec<u8>,
    closing: Vec<u8>,
    payload: &'a Payload,
    mtu: usize,
}

impl<'a> Transfer<'a> {
    fn new(message: &Message, opcodes: Opcodes, payload: &'a Payload) -> Self {
        let service = match message.service {
            Service::RC => 0x00,
            Service::UC => 0x20,
            Service::UD => 0x60,
            _ => 0xa0,
        };
        let lane = packet::MANAGEMENT_VL * u8::from(message.management);
        let next = message
            .grh
            .map_or(packet::NEXT_IS_BTH, |_| packet::NEXT_IS_GRH);
        Self {
            lrh: Lrh::zeroed()
                .with_virtual_lane(lane)
                .with_service_level(message.service_level)
                .with_next_header(next)
                .with_dlid(message.dlid)
                .with_slid(message.slid),
            grh: message.grh,
            bth: Bth::zeroed()
                .with_opcode(service)
                .with_migrated(message.migrated)
                .with_pkey(message.pkey)
                .with_qpn(message.qpn)
                .with_psn(message.psn),
            opcodes,
            always: Vec::new(),
            opening: Vec::new(),
            closing: Vec::new(),
            payload,
            mtu: message.mtu,
        }
    }

    fn emit(&self, sink: &mut dyn FnMut(&[u8])) {
        let count = self.payload.len().div_ceil(self.mtu).max(1);
        for index in 0..count {
            let (first, last) = (index == 0, index + 1 == count);
            let mut body = self.always.clone();
            body.extend(self.opening.iter().filter(|_| first));
            // A read response has an AETH in its first and last packets, but only one if those
            // are the same packet.
            let repeated = first && self.closing == self.opening;
            body.extend(self.closing.iter().filter(|_| last && !repeated));
            self.payload
                .append_to(&mut body, index * self.mtu, self.mtu);
            let padding = body.len().wrapping_neg() % 4;

            let place = match (first, last) {
                (true, false) => 0,
                (false, false) => 1,
                (false, true) => 2,
                (true, true) => 3,
            };
            let bth = self
                .bth
                .with_opcode(self.bth.opcode() | self.opcodes.0[place])
                .with_solicited(last && self.bth.solicited())
                .with_ack_request(last && self.bth.ack_request())
                .with_pad_count(padding as u8)
                .with_psn(self.bth.psn() + index as u32);
            let after_grh = Bth::SIZE + body.len() + padding + ICRC_SIZE;
            let length = Lrh::SIZE + self.grh.map_or(0, |_| Grh::SIZE) + after_grh;
            let lrh = self.lrh.with_packet_words((length / 4) as u16);

            let mut bytes = Vec::from(lrh.to_bytes());
            if let Some(grh) = self.grh {
                bytes.extend(grh.with_payload_length(after_grh as u16).to_bytes());
            }
            bytes.extend(bth.to_bytes().into_iter().chain(body));
            bytes.resize(length + VCRC_SIZE, 0);
            sink(&bytes);
        }
    }
}

/// A RETH or an AtomicETH, both of which start with an address and an R_Key.
fn rdma_header(remote: RemoteSegment, rest: &[&[u8]]) -> Vec<u8> {
    let (address, key) = (remote.address().to_be_bytes(), remote.key().to_be_bytes());
    [&address[..], &key, &rest.concat()].concat()
}

impl Message {
    /// Gives `sink` each packet, from its local route header to its variant CRC.
    pub fn packets(&self, sink: &mut dyn FnMut(&[u8])) {
        let length = (self.length() as u32).to_be_bytes();
        let (opcodes, opening, extra) = match self.operation {
            Operation::Send(extra @ Extra::None) => (SEND, Vec::new(), extra),
            Operation::Send(extra @ Extra::Immediate(_)) => (SEND_IMMEDIATE, Vec::new(), extra),
            Operation::Send(extra) => (SEND_INVALIDATE, Vec::new(), extra),
            Operation::Write(to, Extra::None) => (WRITE, rdma_header(to, &[&length]), Extra::None),
            Operation::Write(to, extra) => (WRITE_IMMEDIATE, rdma_header(to, &[&length]), extra),
            Operation::Read(from, _) => (READ, rdma_header(from, &[&length]), Extra::None),
            Operation::Atomic(at, atomic) => {
                let (opcodes, first, second) = match atomic {
                    Atomic::CompareSwap { swap, compare, .. } => (COMPARE_SWAP, swap, compare),
                    Atomic::FetchAdd { add, .. } => (FETCH_ADD, add, 0),
                };
                let header = rdma_header(at, &[&first.to_be_bytes(), &second.to_be_bytes()]);
                (opcodes, header, Extra::None)
            }
        };
        let mut transfer = Transfer::new(self, opcodes, &self.payload);
        transfer.bth = transfer
            .bth
            .with_solicited(self.solicited)
            .with_ack_request(self.is_reliable());
        transfer.opening = opening;
        if let Extra::Immediate(word) | Extra::Invalidate(word) = extra {
            transfer.closing = word.to_be_bytes().into();
        }
        transfer.always = match self.service {
            Service::RC | Service::UC => Vec::new(),
            Service::UD => {
                let deth = Deth::zeroed().with_qkey(self.qkey);
                deth.with_source_qpn(self.source_qpn).to_bytes().into()
            }
            _ => self.srqn.to_be_bytes().into(),
        };
        transfer.emit(sink);
    }
}

impl Response {
    /// Gives `sink` each packet of this response to `request`.
    pub fn packets(&self, request: &Message, sink: &mut dyn FnMut(&[u8])) {
        let nothing = Payload::default();
        let original;
        let (opcodes, payload, syndrome) = match (self, request.operation) {
            (Self::Silence, _) => return,
            (Self::Ack { data, .. }, Operation::Read(..)) => {
                (READ_RESPONSE, data, ACK_WITHOUT_CREDITS)
            }
            (Self::Ack { data, .. }, Operation::Atomic(..)) => {
                // Memory has the value little-endian, and the wire big-endian.
                original = Payload::Bytes(data.to_vec().into_iter().rev().collect());
                (ATOMIC_ACKNOWLEDGE, &original, ACK_WITHOUT_CREDITS)
            }
            (Self::Ack { .. }, _) => (ACKNOWLEDGE, &nothing, ACK_WITHOUT_CREDITS),
            (Self::NotReady(timer), _) => (ACKNOWLEDGE, &nothing, RNR_NAK | timer),
            (Self::OutOfSequence, _) => (ACKNOWLEDGE, &nothing, NAK),
            (Self::Nak(Syndrome::REMOTE_INVALID_REQUEST), _) => (ACKNOWLEDGE, &nothing, NAK | 1),
            (Self::Nak(Syndrome::REMOTE_ACCESS), _) => (ACKNOWLEDGE, &nothing, NAK | 2),
            (Self::Nak(_), _) => (ACKNOWLEDGE, &nothing, NAK | 3),
        };
        let mut transfer = Transfer::new(request, opcodes, payload);
        transfer.lrh = transfer.lrh.with_dlid(request.slid).with_slid(request.dlid);
        transfer.grh = request
            .grh
            .map(|grh| grh.with_sgid(grh.dgid()).with_dgid(grh.sgid()));
        transfer.bth = transfer.bth.with_qpn(request.source_qpn);
        if matches!(self, Self::Ack { .. }) && !matches!(request.operation, Operation::Read(..)) {
            transfer.bth = transfer.bth.with_psn(request.next_psn().wrapping_sub(1));
        }
        transfer.opening = vec![syndrome, 0, 0, 0];
        transfer.closing = transfer.opening.clone();
        transfer.emit(sink);
    }
}
