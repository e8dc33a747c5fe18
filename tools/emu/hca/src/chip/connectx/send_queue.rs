// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send queue of ConnectX, in which an owner bit announces each WQE.

use hca::connectx::{ControlSegment, PREFETCH_SIZE, STAMP};
use hca::wqe::{SendOpcode, UNIT};
use wire::VlanTag;

use crate::chip::wq_layout::WqLayout;
use crate::memory::{AccessError, Memory};
use crate::queue::{WorkQueue, Wqe};
use crate::violation::Checked;

/// Stands for the opcode of a WQE whose size is impossible.
const NO_OPCODE: SendOpcode = SendOpcode(0xff);

/// Checks that what the adapter prefetches from a new queue cannot be taken for part of a WQE.
pub(super) fn check_stamps(memory: &Memory, layout: &WqLayout) -> Checked {
    for index in 0..layout.size() {
        let slot = layout.slot(memory, index);
        let slot = slot.map_err(|error| layout.ring.blame(error))?.to_vec();
        let mut later_parts = slot.chunks(PREFETCH_SIZE).skip(1);
        require!(
            later_parts.all(|part| part.starts_with(&STAMP.to_be_bytes())),
            BadRing,
            "slot {index} of the send queue is not stamped"
        );
    }
    Ok(())
}

pub(super) struct SendQueue {
    layout: WqLayout,
    /// Whether the queue is an Ethernet QP's. Its WQEs may take several slots, and may wrap.
    is_ethernet: bool,
    counter: u32,
    /// The slots of the WQE that was last peeked at.
    slots: u32,
    /// Whether a doorbell has come since the queue was last found empty.
    rung: bool,
}

impl SendQueue {
    pub(super) fn boxed(layout: WqLayout, is_ethernet: bool) -> Box<dyn WorkQueue> {
        Box::new(Self {
            layout,
            is_ethernet,
            counter: 0,
            slots: 1,
            rung: false,
        })
    }

    /// Reads what a WQE of `size` bytes has beyond its first slot.
    fn read_later_slots(
        &mut self,
        memory: &Memory,
        size: usize,
        body: &mut [u8],
    ) -> Result<(), AccessError> {
        let stride = self.layout.stride() as usize;
        self.slots = size.div_ceil(stride) as u32;
        for (index, part) in (1..).zip(body[stride - ControlSegment::SIZE..].chunks_mut(stride)) {
            let slot = self.layout.slot(memory, self.counter.wrapping_add(index))?;
            slot.read(0, part);
        }
        Ok(())
    }
}

impl WorkQueue for SendQueue {
    fn doorbell(&mut self, _: &Memory, _: [u32; 2]) -> Checked {
        self.rung = true;
        Ok(())
    }

    fn posted(&self, _: &Memory) -> Checked<u32> {
        Ok(self.rung.into())
    }

    fn peek(&mut self, memory: &Memory) -> Result<Option<Wqe>, AccessError> {
        if !self.rung {
            return Ok(None);
        }
        let slot = self.layout.slot(memory, self.counter)?;
        if slot.load::<ControlSegment>().owner() != (self.counter & self.layout.size() != 0) {
            self.rung = false;
            return Ok(None);
        }

        // Only what is read after the owner bit is sure to be this lap's.
        let control: ControlSegment = slot.load();
        let size = usize::from(control.size()) * UNIT;
        let most_slots = if self.is_ethernet {
            self.layout.size()
        } else {
            1
        };
        let fits = (ControlSegment::SIZE..=slot.len() * most_slots as usize).contains(&size);
        let mut body = vec![0; size.saturating_sub(ControlSegment::SIZE)];
        slot.read(ControlSegment::SIZE, &mut body);
        self.slots = 1;
        if fits && size > slot.len() {
            self.read_later_slots(memory, size, &mut body)?;
        }
        let is_tagged = self.is_ethernet && (control.insert_cvlan() || control.insert_svlan());
        let opcode = if fits { control.opcode() } else { NO_OPCODE };
        Ok(Some(Wqe {
            id: self.counter,
            opcode,
            flags: control.flags(),
            fence: control.fence(),
            big_header: control.big_lso_header(),
            is_frame: self.is_ethernet,
            vlan: is_tagged.then(|| VlanTag {
                is_service: control.insert_svlan(),
                control: control.vlan_tag(),
            }),
            body,
        }))
    }

    fn advance(&mut self, _: &Memory) -> Result<(), AccessError> {
        self.counter = self.counter.wrapping_add(self.slots);
        Ok(())
    }
}
