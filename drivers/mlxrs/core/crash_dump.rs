// SPDX-License-Identifier: GPL-2.0

//! A copy of a ConnectX's control registers, taken before the reset that follows an error.

use crate::caps::Caps;
use hca::connectx::{
    CR_FILTER,
    CR_FILTER_BYPASS,
    HEALTH_BUFFER_SIZE, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    task::might_sleep, //
};
use support::pci::Registers;

/// The bytes in the whole control BAR, and in the health buffer within it.
pub const SIZES: [usize; 2] = [hca::registers::CONTROL_SIZE, HEALTH_BUFFER_SIZE];

/// The room is set aside beforehand, as reclaim may be waiting for the adapter that has failed.
pub struct CrashDump {
    health_buffer: usize,
    parts: [KVVec<u8>; 2],
    is_filled: bool,
}

impl CrashDump {
    /// Makes an empty one, unless firmware has no way to make all registers safe to read.
    pub fn new(caps: &Caps) -> Result<Option<Self>> {
        let Some(health_buffer) = caps.features.health_buffer else {
            return Ok(None);
        };
        let [cr_space, health] = SIZES.map(|size| KVVec::from_elem(0, size, GFP_KERNEL));
        Ok(Some(Self {
            health_buffer,
            parts: [cr_space?, health?],
            is_filled: false,
        }))
    }

    pub(crate) fn fill(&mut self, registers: &Registers) {
        let (filter, guard) = (
            registers.read32(CR_FILTER),
            self.health_buffer + HEALTH_BUFFER_SIZE,
        );
        let is_bypassed = filter & CR_FILTER_BYPASS != 0;
        if is_bypassed {
            registers.write32(CR_FILTER, filter & !CR_FILTER_BYPASS);
        }
        registers.write32(guard, 1);
        for (start, part) in [0, self.health_buffer].into_iter().zip(&mut self.parts) {
            for (offset, word) in (start..).step_by(4).zip(part.chunks_exact_mut(4)) {
                if offset % PAGE_SIZE == 0 {
                    might_sleep();
                }
                word.copy_from_slice(&registers.read32(offset).to_be_bytes());
            }
        }
        registers.write32(guard, 0);
        if is_bypassed {
            registers.write32(CR_FILTER, filter);
        }
        self.is_filled = true;
    }

    /// The copies in the order of [`SIZES`], if the adapter has failed.
    pub fn into_parts(self) -> Option<[KVVec<u8>; 2]> {
        self.is_filled.then_some(self.parts)
    }
}
