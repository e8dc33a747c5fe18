// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send queue of a ConnectX.
//!
//! The adapter reads ahead. A WQE is the adapter's once the owner bit in its first word matches the
//! lap, and each further block of 64 bytes is trusted once its first word is no longer a stamp.

use super::{roce, ConnectX, LSO_ROOM};
use crate::{
    error::cold_path,
    layout::Transport,
    memory::{Records, Ring, Slot, Uar},
    segment::{self, HeaderWords, SgList, MAX_WQE_UNITS},
    send::{Packet, SendFormat},
    wq::{Batch, Doorbells, WorkQueue},
    wqe::{
        atomic_segment, Datagram, Extended, FastRegister, Wqe, WqeBuilder, DATAGRAM_HEADER_UNITS,
    },
    Error, Result,
};
use hca::{
    connectx::{
        ControlSegment, FastRegisterSegment, InvalidateSegment, LsoSegment, MaskedAtomicSegment,
        SendDoorbell, PREFETCH_SIZE, SEND_DOORBELL, STAMP,
    },
    wqe::{InlineSegment, SendFlags, SendOpcode, UNIT},
};

const BLOCK_UNITS: usize = PREFETCH_SIZE / UNIT;

/// Marks the blocks of `slot` after the first, up to unit `used`, as holding nothing.
#[inline(always)]
fn stamp(slot: impl Slot, used: usize) {
    // Most WQEs have one block or two, for which the loop costs more than the stamp.
    if used > BLOCK_UNITS {
        slot.write(BLOCK_UNITS, 0, STAMP);
    }
    if used > 2 * BLOCK_UNITS {
        cold_path();
        let mut unit = 2 * BLOCK_UNITS;
        while unit < used {
            slot.write(unit, 0, STAMP);
            unit = unit.wrapping_add(BLOCK_UNITS);
        }
    }
}

/// Builds a WQE that changes a local key. It waits for all earlier ones, which may use that key.
#[inline(always)]
fn local(builder: WqeBuilder<impl Slot, impl SgList>, opcode: SendOpcode, segment: &[u32]) -> Wqe {
    segment::put(builder.slot, 1, segment, false);
    let wqe = builder.describe(opcode, 1 + size_of_val(segment) / UNIT, 0);
    Wqe {
        flags: wqe.flags.with_strong_order(true),
        ..wqe
    }
}

#[inline(always)]
fn fast_register_segment(region: &FastRegister) -> FastRegisterSegment {
    FastRegisterSegment::zeroed()
        .with_atomic(region.access.remote_atomic)
        .with_remote_write(region.access.remote_write)
        .with_remote_read(region.access.remote_read)
        .with_local_write(region.access.local_write)
        .with_local_read(true)
        .with_key(region.key)
        .with_page_list(region.page_list)
        .with_start(region.iova)
        .with_length(region.length)
        .with_page_shift(region.page_shift)
}

/// The first words of the committed WQE in `slot` as a BlueFlame register takes them, which name the
/// QP and the counter.
#[inline(always)]
pub fn blueflame_front(slot: impl Slot, counter: u32, qpn: u32) -> [u32; 2] {
    // CAST: The field has the low 16 bits.
    let [first, second, ..] = *ControlSegment::from_words([slot.read(0, 0), slot.read(0, 1), 0, 0])
        .with_blueflame_index(counter as u16)
        .with_blueflame_qpn(qpn)
        .words();
    [first, second]
}

impl SendFormat for ConnectX {
    const READS_AHEAD: bool = true;
    const SENDS_PER_DOORBELL: Option<u32> = None;

    fn reset_sq(wq: &WorkQueue<impl Ring>, _records: &impl Records) {
        for counter in 0..wq.layout.slots {
            let slot = wq.slot(counter);
            slot.write_unit(0, *ControlSegment::zeroed().with_owner(true).words());
            stamp(slot, slot.units());
        }
    }

    fn standing_flags(_transport: Transport) -> SendFlags {
        SendFlags::zeroed()
    }

    fn header_segments(packet: &Packet<'_>) -> HeaderWords {
        // Inline data may not cross into the next block, so the rest gets a segment of its own.
        const FIRST_ROOM: usize = (PREFETCH_SIZE - ControlSegment::SIZE - InlineSegment::SIZE) / 4;
        let mut segments = HeaderWords::default();
        let unused = packet.priority.map_or(0, |_| roce::UNUSED_BYTES);
        // CAST: The headers have less than a hundred bytes.
        let mut left = (size_of_val(packet.headers) as u16).saturating_sub(unused);
        for piece in packet.headers.chunks(FIRST_ROOM) {
            let length = left.min(size_of_val(piece) as u16);
            left -= length;
            segments.push(
                InlineSegment::zeroed()
                    .with_is_inline(true)
                    .with_length(length)
                    .words(),
            );
            segments.push(piece);
        }
        segments
    }

    #[inline(always)]
    fn extended(builder: WqeBuilder<impl Slot, impl SgList>, operation: Extended) -> Result<Wqe> {
        match operation {
            Extended::SendInvalidate(_) if !builder.reliable => Err(Error::Invalid),
            Extended::SendInvalidate(key) => {
                Ok(builder.finish(SendOpcode::SEND_INVALIDATE, 1, key))
            }
            Extended::MaskedCompareSwap(remote, [compare, swap], [compare_mask, swap_mask]) => {
                let operands = MaskedAtomicSegment::zeroed()
                    .with_operands(atomic_segment(swap, compare))
                    .with_swap_mask(swap_mask)
                    .with_compare_mask(compare_mask);
                builder.atomic(SendOpcode::MASKED_COMPARE_SWAP, remote, operands.words())
            }
            Extended::MaskedFetchAdd(remote, add, boundaries) => {
                let operands = atomic_segment(add, boundaries);
                builder.atomic(SendOpcode::MASKED_FETCH_ADD, remote, operands.words())
            }
            Extended::LocalInvalidate(key) => {
                let segment = InvalidateSegment::zeroed().with_key(key);
                Ok(local(
                    builder,
                    SendOpcode::LOCAL_INVALIDATE,
                    segment.words(),
                ))
            }
            Extended::Bind(segment) => Ok(local(builder, SendOpcode::BIND_WINDOW, segment.words())),
            Extended::FastRegister(region) => {
                let segment = fast_register_segment(&region);
                Ok(local(builder, SendOpcode::FAST_REGISTER, segment.words()))
            }
        }
    }

    #[inline(always)]
    fn lso(
        builder: WqeBuilder<impl Slot, impl SgList>,
        to: Datagram<'_>,
        headers: &[u8],
        mss: u32,
    ) -> Result<Wqe> {
        let size = LsoSegment::SIZE + headers.len();
        let list = DATAGRAM_HEADER_UNITS + size.div_ceil(UNIT);
        let total = list + segment::list_units(builder.sges);
        if size > LSO_ROOM || total > builder.slot.units().min(MAX_WQE_UNITS) {
            return Err(Error::Invalid);
        }
        let lso = LsoSegment::zeroed()
            .with_segment_size(mss.try_into()?)
            .with_header_size(headers.len().try_into()?);

        let mut words = [0; LSO_ROOM / 4];
        let [first, rest @ ..] = &mut words;
        [*first] = *lso.words();
        for (word, bytes) in rest.iter_mut().zip(headers.chunks(4)) {
            let byte = |index: usize| bytes.get(index).copied().unwrap_or(0);
            *word = u32::from_ne_bytes([byte(0), byte(1), byte(2), byte(3)]);
        }
        let wqe = builder.finish(SendOpcode::LSO, list, 0);
        let words = words.get(..size.div_ceil(4)).unwrap_or_default();
        segment::put(builder.slot, DATAGRAM_HEADER_UNITS, words, true);
        builder.put_datagram(to);
        Ok(Wqe {
            big_headers: size > PREFETCH_SIZE,
            ..wqe
        })
    }

    #[inline(always)]
    fn hand_over<S: Slot>(
        wq: &WorkQueue<impl Ring>,
        slot: S,
        counter: u32,
        wqe: &Wqe,
        _starts_batch: bool,
    ) {
        let [ownership, size, flags @ ..] = *ControlSegment::zeroed()
            .with_owner(counter & wq.layout.slots != 0)
            .with_big_lso_header(wqe.big_headers)
            .with_opcode(wqe.opcode)
            .with_priority(wqe.priority)
            .with_fence(wqe.fence)
            .with_size(wqe.size)
            .with_flags(wqe.flags.with_event(wqe.flags.signaled()))
            .words();
        slot.write_back(0, flags);
        slot.write(0, 1, size);
        S::dma_wmb();
        slot.write(0, 0, ownership);

        // The adapter can now read one slot further ahead. That slot's last WQE has completed.
        if slot.units() > BLOCK_UNITS {
            let ahead = wq.slot(counter.wrapping_sub(wq.layout.capacity));
            let control = ControlSegment::from_words([0, ahead.read(0, 1), 0, 0]);
            stamp(ahead, control.size().into());
        }
    }

    #[inline(always)]
    fn ring_sq(
        _wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        _batch: &Batch<Wqe>,
    ) {
        let doorbell = SendDoorbell::zeroed().with_qpn(doorbells.number);
        doorbells.uar.ring32(SEND_DOORBELL, doorbell.words());
    }
}
