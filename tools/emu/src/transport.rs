// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The transport engine, which is the same for every chip.

mod migration;
mod qp;
mod requester;
mod responder;
mod segments;

use hca::wqe::{SendFlags, SendOpcode};

pub(crate) use qp::{transition, Path, Paths, Qp, Resources};
pub(crate) use wire::offload::{self, IpReport};

use crate::{
    adapter::{Fault, Memory, Ring},
    violation::Checked,
};

/// A work request, as fetched from its queue.
#[derive(Default)]
pub(crate) struct Wqe {
    /// What its completion calls it.
    pub(crate) id: u32,
    pub(crate) opcode: SendOpcode,
    pub(crate) flags: SendFlags,
    /// It changes nothing here, where no request starts before the last has ended.
    pub(crate) fence: bool,
    /// ConnectX: the LSO header passes the unit of prefetch.
    pub(crate) big_header: bool,
    /// The segments that follow the chip's own header.
    pub(crate) body: Vec<u8>,
}

/// A chip's way of finding the requests in a send or receive queue.
pub(crate) trait WorkQueue: Send {
    /// Takes a doorbell, given as the last two words written.
    fn doorbell(&mut self, _memory: &Memory, _words: [u32; 2]) -> Checked {
        Err(violation!(BadDoorbell, "the queue has no doorbell"))
    }

    /// Whether software posts without a doorbell, so that only looking reveals a request.
    fn is_polled(&self) -> bool {
        false
    }

    /// How many requests are known to wait.
    fn posted(&self, memory: &Memory) -> Checked<u32>;

    /// The oldest request.
    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, Fault>;

    /// Moves past the oldest request. This comes before its completion, which frees its slot.
    fn advance(&mut self, memory: &Memory) -> Result<(), Fault>;

    /// Moves past all that one error completion stands for, and returns its doorbell count.
    fn abandon(&mut self, memory: &Memory) -> Result<u16, Fault> {
        self.advance(memory).map(|()| 0)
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
    /// Tavor only.
    pub(crate) uar: u32,
    /// XRC only.
    pub(crate) cqn: u32,
    pub(crate) xrcd: u16,
    /// An event is due when fewer requests than this are left.
    pub(crate) limit: u16,
    /// As the driver gave it.
    pub(crate) context: Vec<u8>,
    /// Its ring could not be read.
    pub(crate) failed: bool,
}
