// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a responder keeps: its place in a message, and the responses that it owes.

use std::collections::VecDeque;

use hca::wqe::RemoteSegment;
use wire::{Psn, Verdict};

use crate::memory::Accessor;
use crate::queue::Wqe;

/// A message whose last packet has yet to come.
#[derive(Clone, Copy)]
pub(super) struct Unfinished {
    /// The address and the length from the first packet of an RDMA write.
    pub(super) write: Option<(RemoteSegment, usize)>,
    /// The bytes that have come so far.
    pub(super) received: usize,
}

/// A WQE that has left its SRQ, so that no other QP takes it in the middle of a message.
pub(super) struct Taken {
    pub(super) srqn: u32,
    pub(super) cqn: u32,
    pub(super) wqe: Wqe,
}

#[derive(Clone, Copy)]
pub(super) enum Answer {
    Acknowledge(Verdict),
    /// With the value that the atomic found.
    Atomic(u64),
    /// Memory is read as each packet leaves, so a later request may have changed it.
    Read {
        who: Accessor,
        from: RemoteSegment,
        length: usize,
        sent: usize,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Response {
    /// The PSN of the next packet to send.
    pub(super) psn: Psn,
    pub(super) msn: u32,
    pub(super) answer: Answer,
    /// Whether it answers a request that had come before.
    pub(super) repeated: bool,
}

impl Response {
    /// Whether it holds one of the places for reads and atomics until it has left.
    pub(super) fn takes_place(&self) -> bool {
        !matches!(self.answer, Answer::Acknowledge(_))
    }
}

#[derive(Default)]
pub(super) struct Inbound {
    /// Whether any packet has arrived, since only the first raises an event.
    pub(super) established: bool,
    pub(super) unfinished: Option<Unfinished>,
    pub(super) taken: Option<Taken>,
    /// The messages that have been taken whole.
    pub(super) msn: u32,
    /// Whether the expected PSN has had its NAK. Later packets are then dropped in silence.
    pub(super) nak_sent: bool,
    /// The latest atomics and what they found, since a duplicate must not be carried out again.
    pub(super) atomics: VecDeque<(Psn, u64)>,
    /// In the order of their PSNs.
    pub(super) responses: VecDeque<Response>,
}
