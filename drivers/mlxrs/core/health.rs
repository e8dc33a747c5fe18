// SPDX-License-Identifier: GPL-2.0

//! Noticing that firmware has halted.

use crate::{
    cmd::Cmd,
    hca::Hca, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::pci::Registers;

/// As much of the error buffer as is read.
const MAX_WORDS: usize = 16;

/// The registers in which firmware reports a catastrophic error.
pub struct ErrorBuffer {
    registers: Registers,
    /// The offsets of its words in the mapping.
    offsets: Range<usize>,
    /// How many of those words are zero on a healthy adapter.
    telling: usize,
    cmd: Arc<Cmd>,
}

impl ErrorBuffer {
    /// Maps the buffer, if there is one. Without it, a failure shows when a command times out.
    pub fn find(hca: &Hca) -> Option<Self> {
        let words = Some(hca.caps.fw.error_buffer_words()).filter(|&words| words != 0)?;
        Self::map(hca, words as usize)
            .inspect_err(|_| dev_warn!(hca, "cannot map the error buffer\n"))
            .ok()
    }

    fn map(hca: &Hca, words: usize) -> Result<Self> {
        let (features, function) = (&hca.caps.features, hca.function());
        let bar = features.error_buffer_bar;
        // Some firmware gives a bus address, and a BAR is aligned to its size.
        let start =
            usize::try_from(hca.caps.fw.error_buffer() % function.resource_len(bar)?.max(1))?;
        let offsets = start % 8..start % 8 + 4 * words.min(MAX_WORDS);
        let mapped = offsets.end.next_multiple_of(8);
        Ok(Self {
            registers: Registers::map(function, bar, start - offsets.start, mapped)?,
            offsets,
            telling: if features.error_in_first_word {
                1
            } else {
                MAX_WORDS
            },
            cmd: hca.cmd.clone(),
        })
    }

    /// The buffer's contents, if firmware has halted.
    fn failure(&self) -> Option<[u32; MAX_WORDS]> {
        let read = || (self.offsets.clone().step_by(4)).map(|at| self.registers.read32(at));
        read().take(self.telling).find(|&word| word != 0)?;
        let mut words = read();
        Some(core::array::from_fn(|_| words.next().unwrap_or(0)))
    }

    /// Gives the adapter up if firmware has halted.
    pub fn check(&self) {
        if let Some(words) = self.cmd.while_running(|_| self.failure()).flatten() {
            dev_err!(self.cmd.function(), "catastrophic error: {:08x?}\n", words);
            self.cmd.abandon();
        }
    }
}
