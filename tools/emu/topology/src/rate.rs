// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The widths and speeds of links.

use std::fmt;

/// The lanes of a link, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    X1,
    X2,
    X4,
    X8,
    X12,
}

impl Width {
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    pub fn lanes(self) -> u8 {
        [1, 2, 4, 8, 12][self as usize]
    }

    /// The width's bit in PortInfo.
    pub fn bit(self) -> u8 {
        [1, 16, 2, 4, 8][self as usize]
    }

    /// The widest of a mask of [`Self::bit`]s.
    pub fn best_of(mask: u8) -> Option<Self> {
        Self::ALL.into_iter().rfind(|it| it.bit() & mask != 0)
    }
}

/// The signalling rate of one lane, from the slowest to the fastest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
}

impl Speed {
    pub const ALL: [Self; 8] = [
        Self::Sdr,
        Self::Ddr,
        Self::Qdr,
        Self::Fdr10,
        Self::Fdr,
        Self::Edr,
        Self::Hdr,
        Self::Ndr,
    ];

    pub fn name(self) -> &'static str {
        ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR"][self as usize]
    }

    /// The speed's bit in PortInfo's LinkSpeed fields, where every later speed counts as QDR.
    pub fn bit(self) -> u8 {
        1 << self.min(Self::Qdr) as u8
    }

    /// The speed's bit in PortInfo's LinkSpeedExt fields, or 0 before FDR.
    pub fn extended_bit(self) -> u8 {
        let step = (self as u8).checked_sub(Self::Fdr as u8);
        step.map_or(0, |step| 1 << step)
    }

    /// The fastest that a mask of [`Self::bit`]s and one of [`Self::extended_bit`]s allow.
    pub fn best_of(mask: u8, extended_mask: u8) -> Option<Self> {
        Self::ALL.into_iter().rfind(|speed| match speed {
            Self::Sdr | Self::Ddr | Self::Qdr => speed.bit() & mask != 0,
            _ => speed.extended_bit() & extended_mask != 0,
        })
    }
}

/// A width and a speed, shown as in `4xQDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub width: Width,
    pub speed: Speed,
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            width: Width::X4,
            speed: Speed::Qdr,
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.name())
    }
}
