// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send queues, receive queues and SRQs, whatever the chip's format.

use hca::wqe::{SendFlags, SendOpcode};
use wire::VlanTag;

use crate::memory::{AccessError, Memory, Ring};
use crate::violation::Checked;

/// A work request, as fetched from its queue.
#[derive(Clone, Default)]
pub(crate) struct Wqe {
    /// The index or address by which a CQE names the WQE.
    pub(crate) id: u32,
    pub(crate) opcode: SendOpcode,
    pub(crate) flags: SendFlags,
    /// Whether the WQE waits for all earlier reads and atomics to complete.
    pub(crate) fence: bool,
    /// Whether the WQE says that its LSO header is longer than one unit of prefetch.
    pub(crate) big_header: bool,
    /// Whether the WQE is an Ethernet QP's.
    pub(crate) is_frame: bool,
    /// The tag to insert in its frames.
    pub(crate) vlan: Option<VlanTag>,
    /// The segments that follow the chip's own header.
    pub(crate) body: Vec<u8>,
}

/// A chip's way of finding the WQEs in a send or receive queue.
pub(crate) trait WorkQueue: Send {
    /// Takes a doorbell, given as the last two words written.
    fn doorbell(&mut self, _memory: &Memory, _words: [u32; 2]) -> Checked {
        Err(violation!(BadDoorbell, "the queue has no doorbell"))
    }

    /// Whether software posts without a doorbell, so that the queue must be polled.
    fn is_polled(&self) -> bool {
        false
    }

    /// How many WQEs are known to wait.
    fn posted(&self, memory: &Memory) -> Checked<u32>;

    /// The oldest WQE.
    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, AccessError>;

    /// Moves past the oldest WQE. This must come before its CQE, which frees its slot.
    fn advance(&mut self, memory: &Memory) -> Result<(), AccessError>;

    /// If one error CQE stands for all WQEs, moves past them and returns how many doorbells
    /// announced them.
    fn forget_announced(&mut self) -> Option<u32> {
        None
    }

    /// Moves past all the WQEs that one error CQE stands for, and returns its doorbell count.
    fn abandon(&mut self, memory: &Memory) -> Result<u16, AccessError> {
        match self.forget_announced() {
            Some(doorbells) => Ok(doorbells.saturating_sub(1) as u16),
            None => self.advance(memory).map(|()| 0),
        }
    }

    /// Goes on from the same slot of a ring with `2^log_size` slots.
    fn grow(&mut self, _memory: &Memory, _ring: Ring, _log_size: u8) -> Checked {
        Err(violation!(BadParameter, "the queue has no size"))
    }
}

/// A shared receive queue.
pub(crate) struct Srq {
    pub(crate) queue: Box<dyn WorkQueue>,
    pub(crate) pd: u32,
    /// The UAR of the SRQ's doorbell, on a chip that has one.
    pub(crate) uar: u32,
    /// The CQ on which XRC messages complete.
    pub(crate) cqn: u32,
    pub(crate) xrcd: u16,
    /// The SRQ limit event is due when fewer WQEs than this are left.
    pub(crate) limit: u16,
    /// The context as SW2HW_SRQ gave it, for QUERY_SRQ.
    pub(crate) context: Vec<u8>,
    /// Whether a read of the ring has failed.
    pub(crate) failed: bool,
}
