// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a requester keeps: the requests that have PSNs but no completion, and its timer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hca::wqe::{DatagramSegment, SendOpcode, Syndrome};
use wire::{Burst, Operation, Psn};

use super::data_list::DataList;
use super::hal::Lso;
use crate::queue::Wqe;

/// The most data in a burst. Each burst is acknowledged, and other QPs may go between two.
pub(super) const MAX_BURST: usize = 64 << 10;

/// What a send WQE puts on the wire.
pub(super) enum Work {
    Message {
        destination: DatagramSegment,
        operation: Operation,
        data: DataList,
        lso: Option<Lso>,
    },
    /// A packet that software has built.
    Packet(Burst),
}

pub(super) struct Request {
    pub(super) wqe: Wqe,
    /// Whether the WQE is the last that its doorbell announced.
    pub(super) ends_doorbell: bool,
    pub(super) psn: Psn,
    pub(super) packets: u32,
    /// The bytes that its CQE reports.
    pub(super) length: usize,
    /// An error is reported once all earlier requests have completed.
    pub(super) work: Result<Work, Syndrome>,
}

/// Whether a request takes one of the responder's places for reads and atomics.
pub(super) fn fetches(opcode: SendOpcode) -> bool {
    use SendOpcode as Op;
    matches!(
        opcode,
        Op::READ
            | Op::COMPARE_SWAP
            | Op::FETCH_ADD
            | Op::MASKED_COMPARE_SWAP
            | Op::MASKED_FETCH_ADD
    )
}

#[derive(Clone, Copy)]
pub(super) enum Timer {
    /// Unless something is acknowledged by then, the packets are sent again.
    Ack(Instant),
    /// Nothing is sent until then.
    Rnr(Instant),
}

#[derive(Default)]
pub(super) struct Outstanding {
    /// The oldest first. Their PSNs follow each other.
    pub(super) requests: VecDeque<Request>,
    /// How many of them are reads or atomics.
    pub(super) fetches: usize,
    /// The oldest PSN that has not been acknowledged.
    pub(super) unacked: Psn,
    /// The PSN to send next, which goes back for a retry.
    pub(super) next: Psn,
    /// The first PSN that has never been sent.
    pub(super) unsent: Psn,
    pub(super) timer: Option<Timer>,
    /// For packets that a slow link holds up: the PSN after them, and when they will have left.
    departures: VecDeque<(Psn, Instant)>,
    /// The retries of each kind since anything was last acknowledged.
    pub(super) retries: u8,
    pub(super) rnr_retries: u8,
    /// Whether a gap has caused a retry since then. Packets that were on their way show it again.
    pub(super) gap_seen: bool,
    /// Whether the next WQE waits for an earlier one to complete.
    pub(super) blocked: bool,
}

impl Outstanding {
    pub(super) fn push(&mut self, request: Request) {
        if self.requests.is_empty() {
            (self.unacked, self.next, self.unsent) = (request.psn, request.psn, request.psn);
        }
        self.fetches += usize::from(fetches(request.wqe.opcode));
        self.requests.push_back(request);
    }

    pub(super) fn pop(&mut self) -> Option<Request> {
        let request = self.requests.pop_front()?;
        self.fetches -= usize::from(fetches(request.wqe.opcode));
        Some(request)
    }

    /// The place in `requests` of the one that has the next PSN to send.
    pub(super) fn place_of_next(&self) -> Option<usize> {
        let start = self.requests.front()?.psn;
        let is_sent =
            |request: &Request| (request.psn - start) + request.packets <= self.next - start;
        Some(self.requests.partition_point(is_sent)).filter(|&place| place < self.requests.len())
    }

    /// Whether `psn` has been sent, and not acknowledged.
    pub(super) fn awaits(&self, psn: Psn) -> bool {
        psn - self.unacked < self.unsent - self.unacked
    }

    /// Notes that the packets before `end` have left.
    pub(super) fn sent(&mut self, end: Psn) {
        self.next = end;
        if end - self.unacked > self.unsent - self.unacked {
            self.unsent = end;
        }
    }

    /// Notes when the packets that have been sent so far will have left.
    pub(super) fn leaves_at(&mut self, time: Instant) {
        let noted = self.departures.back().map_or(self.unacked, |&(end, _)| end);
        if self.next - self.unacked > noted - self.unacked {
            self.departures.push_back((self.next, time));
        }
    }

    /// Lets the ACK timer run from when the oldest packet leaves. Later ones do not postpone it.
    pub(super) fn await_departure(&mut self, timeout: Duration) {
        if let (Some(Timer::Ack(end)), Some(&(_, time))) =
            (&mut self.timer, self.departures.front())
        {
            *end = (*end).max(time + timeout);
        }
    }

    /// Goes back to the oldest packet that is not acknowledged.
    pub(super) fn rewind(&mut self, timer: Option<Timer>) {
        (self.next, self.timer) = (self.unacked, timer);
        self.departures.clear();
    }

    /// Notes that `packets` more are acknowledged.
    pub(super) fn acknowledged(&mut self, packets: u32) {
        let is_covered = |&(end, _): &(Psn, Instant)| end - self.unacked <= packets;
        self.departures
            .drain(..self.departures.partition_point(is_covered));
        if self.next - self.unacked < packets {
            self.next = self.unacked + packets;
        }
        self.unacked = self.unacked + packets;
        (self.retries, self.rnr_retries, self.gap_seen) = (0, 0, false);
    }
}
