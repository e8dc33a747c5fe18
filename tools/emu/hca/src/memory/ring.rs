// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the buffer of a queue lies.

use wire::Buffer;

use super::access::{Access, AccessError, Accessor};
use super::bus::Direction;
use super::translation::Memory;
use crate::violation::Violation;

/// The buffer of a queue. Violations show its variants and fields.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ring {
    /// The buffer begins `start` bytes into the pages of an MTT.
    Pages {
        mtt_address: u64,
        page_shift: u32,
        start: u64,
    },
    /// The buffer begins at the address `start` in a memory region.
    Region { key: u32, pd: u32, start: u64 },
}

impl Ring {
    /// Translates `length` bytes of the ring, from `offset` on.
    pub(crate) fn buffer(
        &self,
        memory: &Memory,
        offset: u64,
        length: usize,
        direction: Direction,
    ) -> Result<Buffer, AccessError> {
        let (mut buffer, length) = (Buffer::default(), length as u64);
        match *self {
            Self::Pages {
                mtt_address,
                page_shift,
                start,
            } => {
                let pages = (mtt_address, page_shift);
                memory.resolve_pages(pages, start + offset, length, direction, &mut buffer)?
            }
            Self::Region { key, pd, start } => {
                let access = match direction {
                    Direction::Read => Access::LocalRead,
                    Direction::Write => Access::LocalWrite,
                };
                let who = Accessor {
                    pd,
                    ..Accessor::default()
                };
                let range = (start.wrapping_add(offset), length);
                memory.translate(who, access, key, range, &mut buffer)?
            }
        }
        Ok(buffer)
    }

    /// Turns a failed access into a violation, for a ring that only the driver can have got wrong.
    pub(crate) fn blame(&self, error: AccessError) -> Violation {
        match error {
            AccessError::Denied => violation!(BadRing, "the key does not cover {self:x?}"),
            AccessError::Violation(violation) => violation,
        }
    }
}
