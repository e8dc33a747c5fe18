// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What crosses the subnet.
//!
//! The unit is a whole message and its response, not a packet. A message has every header field of
//! its packets, and its payload stays in the sender's memory until the receiver copies it.

use std::fmt;

use hca::{
    mad::Mad,
    packet::{Bth, Grh, Lrh, FIRST_MULTICAST_LID, ICRC_SIZE, PERMISSIVE_LID},
    qp::Service,
    wqe::{RemoteSegment, Syndrome},
    Layout,
};

use super::counters::Traffic;
use crate::bus::Buffer;

pub(crate) enum Payload {
    Bytes(Vec<u8>),
    Memory(Buffer),
}

impl Default for Payload {
    fn default() -> Self {
        Self::Bytes(Vec::new())
    }
}

impl Payload {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Memory(buffer) => buffer.len(),
        }
    }

    pub(crate) fn copy_to(&self, target: &Buffer, offset: usize) {
        match self {
            Self::Bytes(bytes) => {
                // As for memory, the last byte goes last.
                let (body, last) = bytes.split_at(bytes.len().saturating_sub(1));
                target.write(offset, body);
                target.write(offset + body.len(), last);
            }
            Self::Memory(buffer) => buffer.copy_to(target, offset),
        }
    }

    /// Adds at most `length` bytes to `target`, from `offset` on.
    pub(crate) fn append_to(&self, target: &mut Vec<u8>, offset: usize, length: usize) {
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

    pub(crate) fn to_vec(&self) -> Vec<u8> {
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

/// What a send or write tells the receiver beside its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extra {
    None,
    Immediate(u32),
    Invalidate(u32),
}

/// The plain atomics are the masked ones with full or empty masks.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Atomic {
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
    pub(crate) fn apply(self, old: u64) -> u64 {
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
pub(crate) enum Operation {
    Send(Extra),
    Write(RemoteSegment, Extra),
    Read(RemoteSegment, usize),
    Atomic(RemoteSegment, Atomic),
}

#[derive(Debug)]
pub(crate) struct Message {
    pub(crate) dlid: u16,
    pub(crate) slid: u16,
    pub(crate) service_level: u8,
    /// It travels on VL15.
    pub(crate) management: bool,
    pub(crate) grh: Option<Grh>,
    /// The payload of each packet but the last.
    pub(crate) mtu: usize,
    pub(crate) service: Service,
    pub(crate) pkey: u16,
    pub(crate) qpn: u32,
    pub(crate) source_qpn: u32,
    /// Of the first packet.
    pub(crate) psn: u32,
    pub(crate) solicited: bool,
    /// Connections only: the sender's path is in the migrated state.
    pub(crate) migrated: bool,
    /// Datagrams only.
    pub(crate) qkey: u32,
    /// XRC only.
    pub(crate) srqn: u32,
    pub(crate) operation: Operation,
    pub(crate) payload: Payload,
}

impl Message {
    /// A datagram from QP0 to QP0 in the default partition.
    pub(crate) fn datagram(slid: u16, dlid: u16, payload: Payload) -> Self {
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

    pub(crate) fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    pub(crate) fn is_reliable(&self) -> bool {
        !matches!(self.service, Service::UC | Service::UD)
    }

    pub(crate) fn mad(&self) -> Option<Mad> {
        let is_mad = self.service == Service::UD && self.payload.len() == Mad::SIZE;
        is_mad.then(|| Mad::read_from(&self.payload.to_vec()))
    }

    /// The bytes that move, in whichever direction.
    pub(crate) fn length(&self) -> usize {
        match self.operation {
            Operation::Read(_, length) => length,
            _ => self.payload.len(),
        }
    }

    /// The sequence number that follows this message.
    pub(crate) fn next_psn(&self) -> u32 {
        (self.psn + self.traffic_of(self.length()).packets as u32) & 0xff_ffff
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.traffic_of(self.payload.len())
    }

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
pub(crate) enum Response {
    /// Nothing comes back.
    Silence,
    Ack {
        /// The result of a read or an atomic.
        data: Payload,
        /// As in a [`Message`].
        migrated: bool,
    },
    /// No receive is posted; the code says how long to wait.
    NotReady(u8),
    OutOfSequence,
    /// With the status that the request completes with.
    Nak(Syndrome),
}

impl Response {
    pub(crate) fn traffic(&self, request: &Message) -> Option<Traffic> {
        match self {
            Self::Silence => None,
            Self::Ack { data, .. } => Some(request.traffic_of(data.len())),
            _ => Some(request.traffic_of(0)),
        }
    }
}
