// SPDX-License-Identifier: GPL-2.0

//! Device memory whose writes the CPU may gather into bursts.

use super::{
    function::Function,
    registers::Registers, //
};
use crate::dma::join;
use kernel::{
    bindings,
    prelude::*,
    sync::barrier::{
        mb,
        Write, //
    }, //
};

/// A write-combining mapping of part of a BAR.
pub struct WriteCombining(Registers);

impl WriteCombining {
    /// Maps `len` bytes of memory BAR `bar`, from `offset`. The errors are [`Registers::map`]'s.
    pub fn map(function: &Function, bar: u32, offset: usize, len: usize) -> Result<Self> {
        Registers::map_with(bindings::pci_iomap_wc_range, function, bar, offset, len).map(Self)
    }

    /// Writes `lines` as they are, after earlier writes to memory, and sends them on their way.
    ///
    /// A write that is out of range or misaligned is dropped.
    #[inline(always)]
    pub fn write_lines(&self, offset: usize, lines: &[[u32; 16]]) {
        if offset % 64 != 0 || offset.saturating_add(size_of_val(lines)) > self.0.size() {
            return;
        }
        let mut line = self.0.base().wrapping_byte_add(offset).cast::<u64>();
        mb(Write);
        for words in lines {
            let pairs: [u64; 8] = core::array::from_fn(|at| join(words[2 * at], words[2 * at + 1]));
            if cfg!(CONFIG_X86_64) {
                for (index, pair) in pairs.into_iter().enumerate() {
                    // SAFETY: The line is in the mapping. On x86 `__raw_writeq()` is a plain store.
                    unsafe { line.add(index).write_volatile(pair) };
                }
            } else {
                // SAFETY: The line is in the mapping, and both sides are aligned.
                unsafe { module_bindings::iowrite64_copy(line.cast(), pairs.as_ptr().cast(), 8) };
            }
            line = line.wrapping_add(pairs.len());
        }
        mb(Write);
    }
}
