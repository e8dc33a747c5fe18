// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Receive queues that are announced by a doorbell record: those of Arbel and ConnectX.

use hca::{
    connectx::SrqLinkSegment,
    infinihost::{Link, LINK_SHIFT},
    qp::LOG_STRIDE_BASE,
    wqe::UNIT,
};

use crate::{
    adapter::{Fault, Memory, Record, Ring},
    bus::{Buffer, Direction},
    transport::{WorkQueue, Wqe},
    violation::Checked,
};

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

/// Equal slots in a ring.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) ring: Ring,
    /// Of slot 0 in the ring.
    pub(super) start: u32,
    pub(super) log_size: u8,
    log_stride: u8,
}

impl Geometry {
    /// Takes the stride as contexts give it.
    pub(super) fn new(ring: Ring, start: u32, log_size: u8, log_stride: u8) -> Self {
        Self {
            ring,
            start,
            log_size,
            log_stride: log_stride + LOG_STRIDE_BASE,
        }
    }

    pub(super) fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub(super) fn stride(&self) -> u32 {
        1 << self.log_stride
    }

    pub(super) fn address(&self, counter: u32) -> u32 {
        self.start
            .wrapping_add((counter % self.size()) << self.log_stride)
    }

    pub(super) fn slot(&self, memory: &Memory, counter: u32) -> Result<Buffer, Fault> {
        memory.ring(
            &self.ring,
            self.address(counter).into(),
            self.stride() as usize,
            Direction::Read,
        )
    }
}

pub(super) struct RecordedQueue {
    format: Format,
    geometry: Geometry,
    record: Record,
    consumed: u16,
    next: u32,
}

impl RecordedQueue {
    pub(super) fn boxed(format: Format, geometry: Geometry, record: Record) -> Box<dyn WorkQueue> {
        Box::new(Self {
            format,
            geometry,
            record,
            consumed: 0,
            next: 0,
        })
    }
}

impl WorkQueue for RecordedQueue {
    fn is_polled(&self) -> bool {
        true
    }

    fn posted(&self, memory: &Memory) -> Checked<u32> {
        let posted = u32::from((memory.record(self.record)? as u16).wrapping_sub(self.consumed));
        let size = self.geometry.size();
        require!(
            posted <= size,
            BadDoorbell,
            "{:x?} counts {posted} receives in {size} slots",
            self.record
        );
        Ok(posted)
    }

    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, Fault> {
        if self.posted(memory)? == 0 {
            return Ok(None);
        }
        let (id, header) = match self.format {
            Format::ConnectXRq => (self.consumed.into(), 0),
            Format::ConnectXSrq => (self.next, UNIT),
            Format::ArbelRq | Format::ArbelSrq => (self.geometry.address(self.next), UNIT),
        };
        let body = self
            .geometry
            .slot(memory, self.next)?
            .to_vec()
            .split_off(header);
        Ok(Some(Wqe {
            id,
            body,
            ..Wqe::default()
        }))
    }

    fn advance(&mut self, memory: &Memory) -> Result<(), Fault> {
        let slot = || self.geometry.slot(memory, self.next);
        let next = match self.format {
            Format::ConnectXRq | Format::ArbelRq => (self.next + 1) % self.geometry.size(),
            Format::ConnectXSrq => slot()?.load::<SrqLinkSegment>().next().into(),
            Format::ArbelSrq => {
                (slot()?.load::<Link>().address() << LINK_SHIFT) / self.geometry.stride()
            }
        };
        require!(
            next < self.geometry.size(),
            BadRing,
            "an SRQ links to slot {next}, which it does not have"
        );
        self.next = next;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(())
    }

    fn grow(&mut self, memory: &Memory, ring: Ring, log_size: u8) -> Checked {
        require!(
            log_size >= self.geometry.log_size,
            BadParameter,
            "a queue of {} slots cannot shrink",
            self.geometry.size()
        );
        let length = (self.geometry.stride() as usize) << log_size;
        let whole = memory.ring(&ring, 0, length, Direction::Read);
        whole.map_err(|fault| fault.blame(&ring))?;
        self.geometry = Geometry {
            ring,
            log_size,
            ..self.geometry
        };
        Ok(())
    }
}
