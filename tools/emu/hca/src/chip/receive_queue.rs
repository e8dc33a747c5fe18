// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The RQs and SRQs of Arbel and ConnectX, whose WQEs a doorbell record announces.

use hca::connectx::SrqLinkSegment;
use hca::infinihost::{Link, LINK_SHIFT};
use hca::wqe::UNIT;

use super::doorbell_record::DoorbellRecord;
use super::wq_layout::WqLayout;
use crate::memory::{AccessError, Direction, Memory, Ring};
use crate::queue::{WorkQueue, Wqe};
use crate::violation::Checked;

/// How the WQEs follow one another, and how a CQE names one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// In order, with no header, and named by their counter.
    ConnectXRq,
    /// Linked and named by slot number.
    ConnectXSrq,
    /// In order, and named by address.
    ArbelRq,
    /// Linked and named by address.
    ArbelSrq,
}

pub(super) struct ReceiveQueue {
    format: Format,
    layout: WqLayout,
    record: DoorbellRecord,
    consumed: u16,
    next: u32,
}

impl ReceiveQueue {
    pub(super) fn boxed(
        format: Format,
        layout: WqLayout,
        record: DoorbellRecord,
    ) -> Box<dyn WorkQueue> {
        Box::new(Self {
            format,
            layout,
            record,
            consumed: 0,
            next: 0,
        })
    }
}

impl WorkQueue for ReceiveQueue {
    fn is_polled(&self) -> bool {
        true
    }

    fn posted(&self, memory: &Memory) -> Checked<u32> {
        let posted = u32::from((self.record.read(memory)? as u16).wrapping_sub(self.consumed));
        let size = self.layout.size();
        require!(
            posted <= size,
            BadDoorbell,
            "{:x?} counts {posted} receives in {size} slots",
            self.record
        );
        Ok(posted)
    }

    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, AccessError> {
        if self.posted(memory)? == 0 {
            return Ok(None);
        }
        let (id, header) = match self.format {
            Format::ConnectXRq => (self.consumed.into(), 0),
            Format::ConnectXSrq => (self.next, UNIT),
            Format::ArbelRq | Format::ArbelSrq => (self.layout.address(self.next), UNIT),
        };
        let body = self
            .layout
            .slot(memory, self.next)?
            .to_vec()
            .split_off(header);
        Ok(Some(Wqe {
            id,
            body,
            ..Wqe::default()
        }))
    }

    fn advance(&mut self, memory: &Memory) -> Result<(), AccessError> {
        let slot = || self.layout.slot(memory, self.next);
        let next = match self.format {
            Format::ConnectXRq | Format::ArbelRq => (self.next + 1) % self.layout.size(),
            Format::ConnectXSrq => slot()?.load::<SrqLinkSegment>().next().into(),
            Format::ArbelSrq => {
                (slot()?.load::<Link>().address() << LINK_SHIFT) / self.layout.stride()
            }
        };
        require!(
            next < self.layout.size(),
            BadRing,
            "an SRQ links to slot {next}, which it does not have"
        );
        self.next = next;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(())
    }

    fn grow(&mut self, memory: &Memory, ring: Ring, log_size: u8) -> Checked {
        require!(
            log_size >= self.layout.log_size,
            BadParameter,
            "a queue of {} slots cannot shrink",
            self.layout.size()
        );
        let length = (self.layout.stride() as usize) << log_size;
        let whole = ring.buffer(memory, 0, length, Direction::Read);
        whole.map_err(|error| ring.blame(error))?;
        self.layout = WqLayout {
            ring,
            log_size,
            ..self.layout
        };
        Ok(())
    }
}
