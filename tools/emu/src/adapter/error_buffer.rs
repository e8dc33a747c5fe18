// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The buffer in the control BAR through which firmware reports a catastrophic error.

use std::ops::Range;

use super::{Adapter, Health};
use crate::{chip::Family, config::Quirk};

const START: usize = 0x1_f020;
const SIZE: usize = 64;
/// What a catastrophe writes. Drivers only print it.
const ERROR_CODE: u32 = 0x0bad_0bad;
/// What an earlier failure has left in a healthy ConnectX. mlx4 tests only the first word, and
/// ib_mthca all of them.
const OLD_TEXT: &[u8; SIZE] =
    b"\0\0\0\0left over from an earlier failure of this adapter's firmware";

impl Adapter {
    pub(crate) fn error_buffer(&self) -> Range<usize> {
        match self.device.config.has_quirk(Quirk::NoErrorBuffer) {
            true => 0..0,
            false => START..START + SIZE,
        }
    }

    pub(super) fn read_error_buffer(&self, offset: usize) -> Option<u32> {
        if !self.error_buffer().contains(&offset) {
            return None;
        }
        let is_connectx = self.device.config.family() == Family::ConnectX;
        Some(match (self.health, offset - START) {
            // InfiniHost's first word holds the kind of error, and 0 is an internal one.
            (Health::Halted, 0) if !is_connectx => 0,
            (Health::Halted, _) => ERROR_CODE,
            (_, at) if is_connectx => u32::from_be_bytes(*OLD_TEXT[at..].first_chunk()?),
            _ => 0,
        })
    }
}
