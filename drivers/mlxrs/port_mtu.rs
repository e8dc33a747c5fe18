// SPDX-License-Identifier: GPL-2.0

//! The largest MTU of an InfiniBand port, in bytes and as PortInfo codes it.

use kernel::prelude::*;

/// The code of 4096 bytes.
pub(crate) const LARGEST: u8 = 5;

pub(crate) fn bytes(code: u8) -> u32 {
    128 << code.min(LARGEST)
}

/// Reads what was written to a port's file.
pub(crate) fn parse(text: &str) -> Result<u8> {
    let wanted = text.trim().parse().map_err(|_| EINVAL)?;
    (1..=LARGEST)
        .find(|&code| bytes(code) == wanted)
        .ok_or(EINVAL)
}
