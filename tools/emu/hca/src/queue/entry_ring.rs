// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ring of a CQ or an EQ, and how its entries pass between the adapter and software.

use wire::Buffer;

use crate::memory::{AccessError, Direction, Memory, Ring};
use crate::violation::Checked;

/// What the owner bit of a CQE or an EQE means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// The bit's meaning flips with each lap, so software never writes to the ring.
    Alternating,
    /// The adapter clears the bit, and software sets it again to hand the slot back.
    HandedBack,
}

#[derive(Clone, Copy)]
pub(crate) struct EntryRing {
    pub(crate) ring: Ring,
    pub(crate) log_count: u8,
    /// The size of a slot, whose last 32 bytes are the entry.
    pub(crate) stride: usize,
    pub(crate) ownership: Ownership,
}

impl EntryRing {
    const ENTRY_SIZE: usize = 32;
    /// The byte at the end of a slot, with its owner bit set.
    const OWNER: u8 = 0x80;

    pub(crate) fn count(&self) -> u32 {
        1 << self.log_count
    }

    pub(crate) fn check_size(&self, log_max: u8) -> Checked {
        require!(
            self.log_count <= log_max,
            BadParameter,
            "a ring of 2^{} entries",
            self.log_count
        );
        Ok(())
    }

    /// Finds the entry for the producer's `counter`, and the owner bit that hands it to software.
    pub(super) fn claim(
        &self,
        memory: &Memory,
        counter: u32,
    ) -> Result<(Buffer, bool), AccessError> {
        let slot = counter % self.count();
        let offset = (slot as usize + 1) * self.stride - Self::ENTRY_SIZE;
        let entry = self
            .ring
            .buffer(memory, offset as u64, Self::ENTRY_SIZE, Direction::Write)?;
        if self.ownership == Ownership::Alternating {
            return Ok((entry, counter & self.count() != 0));
        }
        let mut last = [0];
        entry.read(Self::ENTRY_SIZE - 1, &mut last);
        require!(
            last[0] & Self::OWNER != 0,
            BadRing,
            "software owns slot {slot} of {:x?}",
            self.ring
        );
        Ok((entry, false))
    }

    /// Overwrites a new EQ, as cards do. Owner bytes that software manages are left alone.
    pub(crate) fn poison(&self, memory: &Memory) -> Checked {
        const FILLER: u8 = 0xee;
        let ring = self.whole(memory)?;
        let mut bytes = ring.to_vec();
        // The filler has the owner bit set, so an alternating ring still reads as empty.
        let length = self.stride - usize::from(self.ownership == Ownership::HandedBack);
        for slot in bytes.chunks_mut(self.stride) {
            slot[..length].fill(FILLER);
        }
        ring.write(0, &bytes);
        Ok(())
    }

    fn whole(&self, memory: &Memory) -> Checked<Buffer> {
        let length = self.stride << self.log_count;
        let ring = self.ring.buffer(memory, 0, length, Direction::Write);
        ring.map_err(|error| self.ring.blame(error))
    }

    /// Takes over a ring whose next entry has the counter `first`.
    ///
    /// If ownership alternates, each slot is marked as empty for the lap in which it will next be
    /// written. Otherwise that is software's job.
    pub(crate) fn adopt(&self, memory: &Memory, first: u32) -> Checked {
        let ring = self.whole(memory)?;
        if self.ownership == Ownership::HandedBack {
            return Ok(());
        }
        let mut start = 0;
        for slice in ring.slices(0) {
            let end = start + slice.len();
            for slot in start / self.stride..end / self.stride {
                let counter = first.wrapping_add((slot as u32).wrapping_sub(first) % self.count());
                let empty = if counter & self.count() == 0 {
                    Self::OWNER
                } else {
                    0
                };
                if let Ok(last) = slice.offset((slot + 1) * self.stride - 1 - start) {
                    last.copy_from(&[empty]);
                }
            }
            start = end;
        }
        Ok(())
    }
}
