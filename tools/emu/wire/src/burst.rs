// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The packets that cross the subnet.
//!
//! They travel in bursts, so that a clean link costs one copy and little else. A burst of one
//! packet is nothing special, and any burst can be cut into those.

use std::ops::{Add, Sub};

use hca::mad::Mad;
use hca::packet::{Bth, Grh, Lrh, FIRST_MULTICAST_LID, ICRC_SIZE, PERMISSIVE_LID};
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};
use hca::Layout;

use crate::counters::Traffic;
use crate::envelope::Envelope;
use crate::payload::Payload;

/// The bytes in an MTU, given its code.
#[inline]
pub fn mtu_bytes(code: u8) -> usize {
    128 << code.clamp(1, 5)
}

/// A packet sequence number. It has 24 bits, and wraps around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;

    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number & Self::MASK)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn previous(self) -> Self {
        self + Self::MASK
    }

    /// Whether this PSN lies in the half of all numbers that comes before `other`.
    #[inline]
    pub fn is_before(self, other: Self) -> bool {
        self - other > Self::MASK / 2
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    #[inline]
    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

/// The packets from one PSN forward to another.
impl Sub for Psn {
    type Output = u32;

    #[inline]
    fn sub(self, earlier: Self) -> u32 {
        Self::new(self.0.wrapping_sub(earlier.0)).0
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

/// What an acknowledgement says of the packet with its PSN. All packets before that were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    /// An RNR NAK, with the code of its timer.
    NotReady(u8),
    /// A NAK for a PSN sequence error: this packet is missing.
    OutOfSequence,
    /// Any other NAK, with the status that the request completes with.
    Nak(Syndrome),
}

/// An opcode and its extended headers.
///
/// Only a message's first packet carries the address and length of a write, and only its last
/// carries the [`Extra`].
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Send(Extra),
    Write(RemoteSegment, usize, Extra),
    Read(RemoteSegment, usize),
    Atomic(RemoteSegment, Atomic),
    Acknowledge(Verdict),
    /// With the value that the atomic found.
    AtomicAcknowledge(u64),
    ReadResponse,
}

/// Consecutive packets of one request or response.
#[derive(Clone, Debug)]
pub struct Burst {
    pub dlid: u16,
    pub slid: u16,
    pub service_level: u8,
    /// Whether the packets travel on VL15, as those of subnet management do.
    pub management: bool,
    pub grh: Option<Grh>,
    /// Only a burst for an Ethernet link has this. It has a GRH too, and its LIDs mean nothing.
    pub envelope: Option<Envelope>,
    /// The payload of each packet but the last, in bytes.
    pub mtu: usize,
    pub service: Service,
    pub pkey: u16,
    pub qpn: u32,
    /// The PSN of the first packet.
    pub psn: Psn,
    /// Whether the burst has the first packet of its message, and whether it has the last.
    pub first: bool,
    pub last: bool,
    /// Whether the burst's last packet asks for an acknowledgement.
    pub ack_request: bool,
    pub solicited: bool,
    /// The BTH's MigReq bit: the sender's QP is in the migrated state.
    pub migrated: bool,
    /// The sender's QPN and the Q_Key, which only a datagram has.
    pub source_qpn: u32,
    pub qkey: u32,
    /// The target SRQ, which only an XRC request has.
    pub srqn: u32,
    /// How many messages the responder has taken, which only a response has.
    pub msn: u32,
    pub operation: Operation,
    pub payload: Payload,
}

impl Burst {
    /// A datagram from QP0 to QP0 in the default partition.
    #[inline]
    pub fn datagram(slid: u16, dlid: u16, payload: Payload) -> Self {
        Self {
            dlid,
            slid,
            service_level: 0,
            management: true,
            grh: None,
            envelope: None,
            mtu: Mad::SIZE,
            service: Service::UD,
            pkey: 0xffff,
            qpn: 0,
            psn: Psn::default(),
            first: true,
            last: true,
            ack_request: false,
            solicited: false,
            migrated: true,
            source_qpn: 0,
            qkey: 0,
            srqn: 0,
            msn: 0,
            operation: Operation::Send(Extra::None),
            payload,
        }
    }

    #[inline]
    pub fn is_multicast(&self) -> bool {
        (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&self.dlid)
    }

    #[inline]
    pub fn is_response(&self) -> bool {
        use Operation::{Acknowledge, AtomicAcknowledge, ReadResponse};
        matches!(
            self.operation,
            Acknowledge(_) | AtomicAcknowledge(_) | ReadResponse
        )
    }

    /// What the last packet of a send or a write carries, if the burst has that packet.
    #[inline]
    pub fn extra(&self) -> Extra {
        match self.operation {
            Operation::Send(extra) | Operation::Write(_, _, extra) if self.last => extra,
            _ => Extra::None,
        }
    }

    pub fn mad(&self) -> Option<Mad> {
        let is_mad = self.service == Service::UD && self.payload.len() == Mad::SIZE;
        is_mad.then(|| Mad::read_from(&self.payload.to_vec()))
    }

    #[inline]
    fn packets_for(&self, length: usize) -> usize {
        length.div_ceil(self.mtu).max(1)
    }

    /// Whether each packet has `mtu` bytes of data, as all but the last of a message must.
    #[inline]
    pub fn fits(&self, mtu: usize) -> bool {
        let length = self.payload.len();
        match length <= self.mtu {
            true => length == mtu || self.last && length < mtu,
            false => self.mtu == mtu && (self.last || length % mtu == 0),
        }
    }

    /// The PSN that follows. A read request uses up those of its response.
    #[inline]
    pub fn next_psn(&self) -> Psn {
        let length = match self.operation {
            Operation::Read(_, length) => length,
            _ => self.payload.len(),
        };
        self.psn + self.packets_for(length) as u32
    }

    #[inline]
    pub fn traffic(&self) -> Traffic {
        let packets = self.packets_for(self.payload.len());
        let headers = Lrh::SIZE + self.grh.map_or(0, |_| Grh::SIZE) + Bth::SIZE + ICRC_SIZE;
        Traffic {
            packets: packets as u64,
            words: (packets * headers + self.payload.len()).div_ceil(4) as u64,
            multicast: self.is_multicast(),
        }
    }

    /// Each packet as a burst of its own, with a copy of its data.
    pub fn packets(&self) -> impl Iterator<Item = Self> + '_ {
        let count = self.packets_for(self.payload.len());
        (0..count).map(move |index| {
            let (mut bytes, ends) = (Vec::new(), index + 1 == count);
            self.payload
                .append_to(&mut bytes, index * self.mtu, self.mtu);
            Self {
                psn: self.psn + index as u32,
                first: self.first && index == 0,
                last: self.last && ends,
                ack_request: self.ack_request && ends,
                payload: Payload::Bytes(bytes),
                ..*self
            }
        })
    }
}
