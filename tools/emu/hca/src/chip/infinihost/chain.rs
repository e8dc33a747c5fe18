// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Queues in which a doorbell describes one WQE, and each WQE describes the next.

use hca::infinihost::{
    ArbelSendDoorbell, Link, NextSegment, ReceiveDoorbell, TavorSendDoorbell, LINK_SHIFT,
    MAX_RECEIVES_PER_DOORBELL,
};
use hca::wqe::UNIT;
use wire::Buffer;

use crate::chip::doorbell_record::DoorbellRecord;
use crate::chip::wq_layout::WqLayout;
use crate::memory::{AccessError, Direction, Memory, Ring};
use crate::queue::{WorkQueue, Wqe};
use crate::violation::Checked;

/// An error CQE counts doorbells in 16 bits.
const MAX_ANNOUNCED: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) enum Style {
    /// A doorbell announces a chain of any length.
    TavorSend,
    TavorReceive,
    /// Tavor's SRQ, in which every WQE has this size.
    TavorShared {
        size: u8,
    },
    ArbelSend {
        layout: WqLayout,
        record: DoorbellRecord,
    },
}

pub(super) struct Chain {
    ring: Ring,
    style: Style,
    /// Describes the oldest WQE, while any is announced.
    next: Link,
    /// The WQEs that have yet to complete, or for [`Style::TavorSend`] their doorbells.
    announced: u32,
    /// The WQEs that Arbel's send doorbells have announced so far.
    counter: u16,
}

impl Chain {
    pub(super) fn boxed(ring: Ring, style: Style) -> Box<dyn WorkQueue> {
        Box::new(Self {
            ring,
            style,
            next: Link::zeroed(),
            announced: 0,
            counter: 0,
        })
    }

    fn size(&self) -> u8 {
        match self.style {
            Style::TavorShared { size } => size,
            _ => self.next.size(),
        }
    }

    fn oldest(&self, memory: &Memory) -> Result<Buffer, AccessError> {
        require!(
            self.size() > 0,
            BadRing,
            "a chain in {:x?} is shorter than its doorbells say",
            self.ring
        );
        let address = self.next.address() << LINK_SHIFT;
        self.ring.buffer(
            memory,
            address.into(),
            usize::from(self.size()) * UNIT,
            Direction::Read,
        )
    }

    fn check_arbel(
        &self,
        memory: &Memory,
        doorbell: &ArbelSendDoorbell,
        record: DoorbellRecord,
    ) -> Checked<u16> {
        let expected = self.counter;
        require!(
            doorbell.counter() == expected,
            BadDoorbell,
            "{doorbell:x?} should count from {expected:#x}"
        );
        let counter = expected.wrapping_add(doorbell.count().into());
        // A doorbell may come after DMA has been stopped, and its record cannot be read then.
        if !memory.bus.mastering {
            return Ok(counter);
        }
        let ahead = (record.read(memory)? as u16).wrapping_sub(counter) as i16;
        require!(
            ahead >= 0,
            BadDoorbell,
            "{doorbell:x?} came before its record"
        );
        Ok(counter)
    }
}

impl WorkQueue for Chain {
    fn doorbell(&mut self, memory: &Memory, words: [u32; 2]) -> Checked {
        let link = |address, size| Link::zeroed().with_address(address).with_size(size);
        let (first, count) = match self.style {
            Style::TavorSend => {
                let doorbell = TavorSendDoorbell::from_words(words);
                (
                    link(doorbell.address(), doorbell.size())
                        .with_opcode(doorbell.opcode())
                        .with_fence(doorbell.fence()),
                    1,
                )
            }
            Style::TavorReceive | Style::TavorShared { .. } => {
                let doorbell = ReceiveDoorbell::from_words(words);
                let count = if doorbell.count() == 0 {
                    MAX_RECEIVES_PER_DOORBELL as u32
                } else {
                    doorbell.count().into()
                };
                (link(doorbell.address(), doorbell.size()), count)
            }
            Style::ArbelSend { layout, record } => {
                let doorbell = ArbelSendDoorbell::from_words(words);
                self.counter = self.check_arbel(memory, &doorbell, record)?;
                let address = layout.address(doorbell.counter().into()) >> LINK_SHIFT;
                (
                    link(address, doorbell.size())
                        .with_opcode(doorbell.opcode())
                        .with_fence(doorbell.fence()),
                    doorbell.count().into(),
                )
            }
        };
        require!(
            self.announced + count <= MAX_ANNOUNCED,
            BadDoorbell,
            "more requests than any queue holds"
        );
        if self.announced == 0 {
            self.next = first;
        }
        self.announced += count;
        Ok(())
    }

    fn posted(&self, _: &Memory) -> Checked<u32> {
        Ok(self.announced)
    }

    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, AccessError> {
        if self.announced == 0 {
            return Ok(None);
        }
        let request = self.oldest(memory)?;
        let size = if matches!(self.style, Style::ArbelSend { .. }) {
            0
        } else {
            self.size()
        };
        Ok(Some(Wqe {
            id: (self.next.address() << LINK_SHIFT) | u32::from(size),
            opcode: self.next.opcode(),
            flags: request.load::<NextSegment>().flags(),
            fence: self.next.fence(),
            body: request.to_vec().split_off(NextSegment::SIZE),
            ..Wqe::default()
        }))
    }

    fn advance(&mut self, memory: &Memory) -> Result<(), AccessError> {
        // Software may be writing the link, but only if its doorbell has yet to come.
        self.next = self.oldest(memory)?.load();
        let same_chain =
            matches!(self.style, Style::TavorSend) && self.next.size() > 0 && !self.next.doorbell();
        self.announced = self.announced.saturating_sub(u32::from(!same_chain));
        Ok(())
    }

    fn forget_announced(&mut self) -> Option<u32> {
        // Software walks the links, and makes up the CQEs of all that was announced.
        matches!(self.style, Style::TavorSend | Style::TavorReceive)
            .then(|| std::mem::take(&mut self.announced))
    }
}
