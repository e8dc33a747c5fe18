// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that a chip must supply.

use hca::firmware::DeviceCaps;

use crate::config::Config;
use crate::firmware::{ChipCommands, Hal, Hca};
use crate::memory::MemoryHal;
use crate::violation::Checked;

pub(crate) struct Chip {
    pub(crate) registers: &'static dyn RegisterHal,
    /// What firmware offers before a profile or a sizing option changes it.
    pub(crate) caps: fn(&Config) -> DeviceCaps,
    pub(crate) commands: ChipCommands,
    pub(crate) firmware: Hal,
    pub(crate) memory: MemoryHal,
}

/// A chip's BARs. The methods that access one return `None` if it has no such register.
pub(crate) trait RegisterHal: Sync {
    fn msix_vectors(&self) -> usize;
    /// The sizes of the UAR BAR and the DDR BAR.
    fn bar_sizes(&self, config: &Config) -> [u64; 2];
    fn is_ddr_bar(&self, bar: u8) -> bool;
    /// Whether each command must flip the HCR's toggle bit.
    fn hcr_toggles(&self) -> bool;
    /// Whether a reset disables the BARs until the driver restores the PCI Command register.
    fn reset_disables_bars(&self) -> bool;
    /// The word at `offset` in the error buffer, with or without a catastrophic error.
    fn error_word(&self, halted: bool, offset: usize) -> u32;

    /// Reads the control BAR. Its values are in the host's byte order.
    fn read(&self, hca: &mut Hca, offset: usize) -> Option<u32>;
    fn write(&self, hca: &mut Hca, offset: usize, value: u32) -> Option<Checked>;
    /// Takes a write to a UAR page. `words` are the last word written to the page and the one now
    /// written at `offset`, both big-endian.
    fn write_doorbell(
        &self,
        hca: &mut Hca,
        page: u32,
        offset: usize,
        words: [u32; 2],
    ) -> Option<Checked>;
}

/// What a catastrophic error leaves in the error buffer. Drivers only print it.
pub(super) const ERROR_CODE: u32 = 0x0bad_0bad;
