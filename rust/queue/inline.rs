// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inline data: the payload of a send, copied into its WQE.
//!
//! An adapter that reads ahead needs a segment of its own in each block of 64 bytes, whose header is
//! written last.

use crate::{memory::Slot, send::SendFormat, wqe::Wqe};
use hca::{
    connectx::PREFETCH_SIZE,
    wqe::{InlineSegment, UNIT},
};

/// A slot that can also be written byte by byte.
pub trait ByteSlot: Slot {
    /// Writes `bytes` from the byte at `offset` on, if they all fit.
    fn copy(self, offset: usize, bytes: &[u8]);
}

/// The inline data that fits from byte `start` to byte `end` of a WQE that the adapter reads ahead.
pub(crate) fn capacity_in_blocks(start: u32, end: u32) -> u32 {
    let block = PREFETCH_SIZE as u32;
    let segments = end.div_ceil(block).saturating_sub(start / block);
    end.saturating_sub(start + segments * InlineSegment::SIZE as u32)
}

/// Adds `buffers` to a WQE that was built in `slot` with an empty list.
///
/// The caller checks their length against the layout's `max_inline`.
#[inline(always)]
pub fn append<'a, F: SendFormat, S: ByteSlot>(
    slot: S,
    wqe: &mut Wqe,
    buffers: impl Iterator<Item = &'a [u8]>,
) {
    let close = |header: usize, end: usize| {
        // CAST: A WQE has at most 63 units.
        let length = (end - header - InlineSegment::SIZE) as u16;
        let [word] = *InlineSegment::zeroed()
            .with_is_inline(true)
            .with_length(length)
            .words();
        if F::READS_AHEAD {
            S::dma_wmb();
        }
        slot.write(header / UNIT, 0, word);
    };
    let mut header = usize::from(wqe.size) * UNIT;
    let mut end = header + InlineSegment::SIZE;
    for mut bytes in buffers {
        while !bytes.is_empty() {
            let mut room = bytes.len();
            if F::READS_AHEAD {
                if end % PREFETCH_SIZE == 0 {
                    close(header, end);
                    (header, end) = (end, end + InlineSegment::SIZE);
                }
                room = room.min(PREFETCH_SIZE - end % PREFETCH_SIZE);
            }
            let (piece, rest) = bytes.split_at(room);
            slot.copy(end, piece);
            (end, bytes) = (end + room, rest);
        }
    }
    if end > header + InlineSegment::SIZE {
        close(header, end);
        // CAST: As above.
        wqe.size = end.div_ceil(UNIT) as u8;
    }
}
