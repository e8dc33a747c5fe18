// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The messages and responses that cross the subnet.
//!
//! The unit is a whole message and its response, not a packet. A message has every header field of
//! its packets, and its payload stays in the sender's memory until the receiver copies it.

use std::fmt;

use hca::mad::Mad;
use hca::packet::{Bth, Grh, Lrh, FIRST_MULTICAST_LID, ICRC_SIZE, PERMISSIVE_LID};
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};
use hca::Layout;

use crate::buffer::Buffer;
use crate::counters::Traffic;

/// The bytes in an MTU, given its code.
#[inline]
pub fn mtu_bytes(code: u8) -> usize {
    128 << code.clamp(1, 5)
}

pub enum Payload {
    Bytes(Vec<u8>),
    Memory(Buffer),
}

impl Default for Payload {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Payload {
    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Memory(buffer) => buffer.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn copy_to(&self, target: &Buffer, offset: usize) {
        match self {
            Self::Bytes(bytes) => {
                // The last byte goes last, because programs poll on it.
                let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
                target.write(offset, body);
                target.write(offset + body.len(), last);
            }
            Self::Memory(buffer) => buffer.copy_to(target, offset),
        }
    }

    /// Adds at most `length` bytes to `target`, from `offset` on.
    pub fn append_to(&self, target: &mut Vec<u8>, offset: usize, length: usize) {
        let length = length.min(self.len().saturating_sub(offset));
        match self {
            Self::Bytes(bytes) => target.extend(bytes.iter().skip(offset).take(length)),
            Self::Memory(buffer) => {
                let start = target.len();
                target.resize(start + length, 0);
                buffer.read(offset, &mut target[start..]);
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        match self {
            Self::Bytes(bytes) => bytes.clone(),
            Self::Memory(buffer) => buffer.to_vec(),
        }
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

/// The ImmDt or IETH header of a send or an RDMA write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    None,
    Immediate(u32),
    Invalidate(u32),
}

/// The plain atomics are the masked ones with full or empty masks.
#[derive(Clone, Copy, Debug)]
pub enum Atomic {
    CompareSwap {
        compare: u64,
        compare_mask: u64,
        swap: u64,
        swap_mask: u64,
    },
    /// No carry leaves a bit that is set in `field_ends`.
    FetchAdd { add: u64, field_ends: u64 },
}

impl Atomic {
    pub fn apply(self, old: u64) -> u64 {
        match self {
            Self::CompareSwap {
                compare,
                compare_mask,
                swap,
                swap_mask,
            } => {
                if (old ^ compare) & compare_mask == 0 {
                    (old & !swap_mask) | (swap & swap_mask)
                } else {
                    old
                }
            }
            Self::FetchAdd { add, field_ends } => {
                (old & !field_ends).wrapping_add(add & !field_ends) ^ ((old ^ add) & field_ends)
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send(Extra),
    Write(RemoteSegment, Extra),
    Read(RemoteSegment, usize),
    Atomic(RemoteSegment, Atomic),
}

#[derive(Debug)]
pub struct Message {
    pub dlid: u16,
    pub slid: u16,
    pub service_level: u8,
    /// Whether the message travels on VL15, as subnet management packets do.
    pub management: bool,
    pub grh: Option<Grh>,
    /// The path MTU in bytes, which is the payload of each packet but the last.
    pub mtu: usize,
    pub service: Service,
    pub pkey: u16,
    pub qpn: u32,
    pub source_qpn: u32,
    /// The PSN of the first packet.
    pub psn: u32,
    pub solicited: bool,
    /// The BTH's MigReq bit: the sender's QP is in the migrated state.
    pub migrated: bool,
    /// The Q_Key, which only a datagram has.
    pub qkey: u32,
    /// The target SRQ, which only an XRC message has.
    pub srqn: u32,
    pub operation: Operation,
    pub payload: Payload,
}

impl Message {
    /// A datagram from QP0 to QP0 in the default partition.
    pub fn datagram(slid: u16, dlid: u16, payload: Payload) -> Self {
        Self {
            dlid,
            slid,
            service_level: 0,
            management: true,
            grh: None,
            mtu: Mad::SIZE,
            service: Service::UD,
            pkey: 0xffff,
            qpn: 0,
            source_qpn: 0,
            psn: 0,
            solicited: false,
            migrated: true,
            qkey: 0,
            srqn: 0,
            operation: Operation::Send(Extra::None),
            payload,
        }
    }

    #[inline]
    pub fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    #[inline]
    pub fn is_reliable(&self) -> bool {
        !matches!(self.service, Service::UC | Service::UD)
    }

    pub fn mad(&self) -> Option<Mad> {
        let is_mad = self.service == Service::UD && self.payload.len() == Mad::SIZE;
        is_mad.then(|| Mad::read_from(&self.payload.to_vec()))
    }

    /// The bytes that move, in whichever direction.
    #[inline]
    pub fn length(&self) -> usize {
        match self.operation {
            Operation::Read(_, length) => length,
            _ => self.payload.len(),
        }
    }

    /// The PSN that follows this message.
    #[inline]
    pub fn next_psn(&self) -> u32 {
        (self.psn + self.traffic_of(self.length()).packets as u32) & 0xff_ffff
    }

    #[inline]
    pub fn traffic(&self) -> Traffic {
        self.traffic_of(self.payload.len())
    }

    #[inline]
    fn traffic_of(&self, length: usize) -> Traffic {
        let packets = length.div_ceil(self.mtu).max(1);
        let headers = Lrh::SIZE + self.grh.map_or(0, |_| Grh::SIZE) + Bth::SIZE + ICRC_SIZE;
        Traffic {
            packets: packets as u64,
            words: (packets * headers + length).div_ceil(4) as u64,
            multicast: self.is_multicast(),
        }
    }
}

#[derive(Debug)]
pub enum Response {
    /// Nothing comes back.
    Silence,
    Ack {
        /// The result of a read or an atomic.
        data: Payload,
        /// The BTH's MigReq bit, as in [`Message::migrated`].
        migrated: bool,
    },
    /// An RNR NAK, with the code of its timer.
    NotReady(u8),
    /// A NAK for a PSN sequence error.
    OutOfSequence,
    /// Any other NAK, with the status that the request completes with.
    Nak(Syndrome),
}

impl Response {
    #[inline]
    pub fn traffic(&self, request: &Message) -> Option<Traffic> {
        match self {
            Self::Silence => None,
            Self::Ack { data, .. } => Some(request.traffic_of(data.len())),
            _ => Some(request.traffic_of(0)),
        }
    }
}
