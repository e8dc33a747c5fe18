// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Building the WQEs that send frames.
//!
//! The ring's slots are *basic blocks* of 64 bytes. A WQE takes as many as it needs, and may wrap.
//! The adapter reads ahead, and judges each block by its first word. So that word is written last,
//! and is stamped again once the WQE has completed.

use crate::memory::{Ring, Slot};
use hca::{
    connectx::{ControlSegment, LsoSegment, PREFETCH_SIZE, STAMP},
    wqe::{DataSegment, InlineSegment, SendFlags, SendOpcode, UNIT},
};

/// The units in a basic block.
pub const BLOCK_UNITS: usize = PREFETCH_SIZE / UNIT;
/// The blocks that must stay free, because the adapter reads 2 KiB ahead.
pub const SPARE_BLOCKS: u16 = (2048 / PREFETCH_SIZE) as u16 + 1;
/// The most units that a WQE's size field can express.
pub const MAX_UNITS: u32 = 63;
/// The most blocks in a WQE.
pub const MAX_BLOCKS: u16 = (MAX_UNITS as u16).div_ceil(BLOCK_UNITS as u16);
/// The shortest frame that the adapter takes. It pads the rest of the way itself.
pub const MIN_FRAME: u32 = 17;
/// The longest frame that is copied into its WQE, which then fills two blocks.
pub const MAX_INLINE: usize = FIRST_INLINE + PREFETCH_SIZE - InlineSegment::SIZE;
/// The bytes of a frame that fit the block with the control segment.
const FIRST_INLINE: usize = PREFETCH_SIZE - UNIT - InlineSegment::SIZE;

/// The words of a block, as they lie in memory.
pub type Block = [u32; 4 * BLOCK_UNITS];

/// A piece of a frame: its bus address, and its length, which is not zero.
pub type Segment = (u64, u32);

/// A VLAN tag to insert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// It is an 802.1ad tag, and not an 802.1Q one.
    pub is_service: bool,
    /// Its priority and VLAN.
    pub control: u16,
}

/// What the adapter is to do to a frame.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offloads {
    /// Fill the IP and the TCP or UDP checksum in.
    pub checksum: bool,
    /// Insert this tag.
    pub tag: Option<Tag>,
}

/// A WQE that lacks only its control segment.
#[derive(Clone, Copy)]
pub struct Wqe {
    counter: u32,
    units: u8,
    blocks: u8,
    is_lso: bool,
}

impl Wqe {
    /// The blocks that it takes.
    #[inline(always)]
    pub fn blocks(&self) -> u16 {
        self.blocks.into()
    }
}

/// The units of a WQE with `segments` segments, after `headers` bytes of headers to repeat.
#[inline(always)]
pub fn units(headers: Option<usize>, segments: u32) -> usize {
    let lso = headers.map_or(0, |length| length.saturating_add(LsoSegment::SIZE));
    lso.div_ceil(UNIT) + segments as usize + 1
}

/// The ring of a send queue.
pub struct SendRing<R> {
    ring: R,
    /// A data segment with only its key.
    template: DataSegment,
    /// The flags that every WQE has.
    flags: SendFlags,
}

impl<R: Ring> SendRing<R> {
    /// Stamps all of `ring`. Frames will be read with `key`.
    pub fn new(ring: R, key: u32) -> Self {
        for counter in 0..ring.count() {
            ring.slot(counter).write(0, 0, STAMP);
        }
        Self {
            ring,
            template: DataSegment::zeroed().with_key(key),
            flags: SendFlags::zeroed()
                .with_signaled(true)
                .with_event(true)
                .with_solicited(true),
        }
    }

    /// Says whether the port is to receive every frame itself, in place of sending it.
    #[must_use]
    pub fn with_loopback(mut self, loopback: bool) -> Self {
        self.flags = self.flags.with_bit_0(loopback);
        self
    }

    /// The number of blocks.
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.ring.count()
    }

    #[inline(always)]
    fn data(&self, (address, length): Segment) -> [u32; 4] {
        let [_, key, ..] = *self.template.words();
        let [length, _, high, low] = *DataSegment::zeroed()
            .with_length(length)
            .with_address(address)
            .words();
        [length, key, high, low]
    }

    #[inline(always)]
    fn control(&self, wqe: Wqe, offloads: Offloads) -> ControlSegment {
        let flags = (self.flags)
            .with_ip_checksum(offloads.checksum)
            .with_transport_checksum(offloads.checksum);
        let control = ControlSegment::zeroed()
            .with_owner(wqe.counter & self.ring.count() != 0)
            .with_opcode(match wqe.is_lso {
                true => SendOpcode::LSO,
                false => SendOpcode::SEND,
            })
            .with_big_lso_header(wqe.is_lso)
            .with_size(wqe.units)
            .with_flags(flags);
        offloads.tag.map_or(control, |tag| {
            control
                .with_vlan_tag(tag.control)
                .with_insert_svlan(tag.is_service)
                .with_insert_cvlan(!tag.is_service)
        })
    }

    #[inline(always)]
    fn hand_over(slot: R::Slot<'_>, control: ControlSegment) {
        let [owner, size, flags, immediate] = *control.words();
        slot.write_back(0, [flags, immediate]);
        slot.write(0, 1, size);
        R::Slot::dma_wmb();
        slot.write(0, 0, owner);
    }

    /// Builds the WQE of one block that sends `segment`, for [`Self::post`].
    #[inline(always)]
    pub fn build_simple(&self, counter: u32, segment: Segment) -> Wqe {
        self.ring.slot(counter).write_unit(1, self.data(segment));
        Wqe {
            counter,
            units: 2,
            blocks: 1,
            is_lso: false,
        }
    }

    /// Builds a WQE that holds `frame`, which has from [`MIN_FRAME`] to [`MAX_INLINE`] bytes.
    #[inline(always)]
    pub fn build_inline(&self, counter: u32, frame: &[u8]) -> Wqe {
        let first = self.ring.slot(counter);
        // A full first block has a constant length, which saves about 25 instructions.
        let blocks = if frame.len() > FIRST_INLINE {
            first.write(1, 0, copy_inline(first, 1, &frame[..FIRST_INLINE], 0));
            let second = self.ring.slot(counter.wrapping_add(1));
            let header = copy_inline(second, 0, frame, FIRST_INLINE);
            R::Slot::dma_wmb();
            second.write(0, 0, header);
            2
        } else {
            first.write(1, 0, copy_inline(first, 1, frame, 0));
            1
        };
        let bytes = UNIT + usize::from(blocks) * InlineSegment::SIZE + frame.len();
        Wqe {
            counter,
            // CAST: It has at most two blocks.
            units: bytes.div_ceil(UNIT) as u8,
            blocks,
            is_lso: false,
        }
    }

    /// Builds a WQE of any size, for [`Self::post`]. The caller has checked its [`units`].
    ///
    /// With `lso`, the adapter sends those headers before each so many bytes of the segments.
    #[inline(always)]
    pub fn build(
        &self,
        counter: u32,
        lso: Option<(&[u8], u16)>,
        segments: impl Iterator<Item = Segment>,
    ) -> Wqe {
        let mut body = Body {
            ring: &self.ring,
            slot: self.ring.slot(counter),
            counter,
            units: 1,
            first_word: 0,
        };
        if let Some((headers, segment_size)) = lso {
            body.push_headers(headers, segment_size);
        }
        segments.for_each(|segment| body.push(self.data(segment)));
        body.close_block();
        Wqe {
            counter,
            // CAST: The caller keeps to `MAX_UNITS`.
            units: body.units as u8,
            blocks: body.units.div_ceil(BLOCK_UNITS as u32) as u8,
            is_lso: lso.is_some(),
        }
    }

    /// Gives the adapter a WQE that has been built.
    #[inline(always)]
    pub fn post(&self, wqe: Wqe, offloads: Offloads) {
        Self::hand_over(self.ring.slot(wqe.counter), self.control(wqe, offloads));
    }

    /// The same without offloads, for a frame to `mac`. If that is the port's own, it comes back.
    pub fn post_looped(&self, wqe: Wqe, mac: u64) {
        let control = self.control(wqe, Offloads::default());
        // CAST: The two fields have the 48 bits between them.
        let flags = (control.flags())
            .with_loopback_mac_high((mac >> 32) as u16)
            .with_loopback_mac_low(mac as u32);
        Self::hand_over(self.ring.slot(wqe.counter), control.with_flags(flags));
    }

    /// [`Self::post`] without a tag, for BlueFlame. `copy` gets the blocks for the register.
    #[inline(always)]
    pub fn post_blueflame(&self, wqe: Wqe, checksum: bool, qpn: u32, copy: &mut [Block]) {
        let offloads = Offloads {
            checksum,
            tag: None,
        };
        let control = self
            .control(wqe, offloads)
            // CAST: The field has the counter's low bits.
            .with_blueflame_index(wqe.counter as u16)
            .with_blueflame_qpn(qpn);
        // Once the adapter has the WQE, it may be completed and stamped at any time.
        for (index, block) in (0..).zip(&mut *copy) {
            let slot = self.ring.slot(wqe.counter.wrapping_add(index));
            for (at, word) in block.iter_mut().enumerate() {
                *word = slot.read(at / 4, at % 4);
            }
        }
        if let Some(first) = copy.first_mut() {
            first[..4].copy_from_slice(control.words());
        }
        Self::hand_over(self.ring.slot(wqe.counter), control);
    }

    /// Marks the completed blocks from `start` up to `end` as not valid in the next lap.
    #[inline(always)]
    pub fn stamp(&self, start: u32, end: u32) {
        let mut counter = start;
        while counter != end {
            let stamp = ControlSegment::from_words([STAMP, 0, 0, 0])
                .with_owner(counter & self.ring.count() != 0);
            self.ring.slot(counter).write(0, 0, stamp.words()[0]);
            counter = counter.wrapping_add(1);
        }
    }
}

/// Fills the block from `unit` on with a segment of `frame` from `start`, all but for its header.
/// Returns that.
#[inline(always)]
fn copy_inline(block: impl Slot, unit: usize, frame: &[u8], start: usize) -> u32 {
    block.write(unit, 1, words_at(frame, start)[0]);
    let mut at = start + 4;
    for half in 2 * unit + 1..2 * BLOCK_UNITS {
        if at >= frame.len() {
            break;
        }
        match half % 2 {
            0 => block.write_front(half / 2, words_at(frame, at)),
            _ => block.write_back(half / 2, words_at(frame, at)),
        }
        at += 8;
    }
    let header = InlineSegment::zeroed()
        .with_is_inline(true)
        // CAST: It is less than a block.
        .with_length((at.min(frame.len()) - start) as u16);
    header.words()[0]
}

/// The eight bytes of `frame` from `at`, which is in it, with zeroes after its end.
#[inline(always)]
fn words_at(frame: &[u8], at: usize) -> [u32; 2] {
    let bytes = if let Some(&whole) = frame.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        u64::from_le_bytes(whole)
    } else if let Some(&last) = frame.last_chunk() {
        // Shifting the last bytes down spares a call of `memcpy()`.
        u64::from_le_bytes(last) >> (at.wrapping_sub(frame.len()) % 8 * 8)
    } else {
        0
    };
    // CAST: Each takes one half.
    [(bytes as u32).to_le(), ((bytes >> 32) as u32).to_le()]
}

/// Writes the units after the control segment.
struct Body<'a, R: Ring> {
    ring: &'a R,
    /// The block that is being written.
    slot: R::Slot<'a>,
    counter: u32,
    units: u32,
    /// What is to replace that block's stamp.
    first_word: u32,
}

impl<R: Ring> Body<'_, R> {
    #[inline(always)]
    fn push(&mut self, unit @ [first, second, third, fourth]: [u32; 4]) {
        match self.units as usize % BLOCK_UNITS {
            0 => {
                self.close_block();
                let block = self.units / BLOCK_UNITS as u32;
                self.slot = self.ring.slot(self.counter.wrapping_add(block));
                self.first_word = first;
                self.slot.write(0, 1, second);
                self.slot.write_back(0, [third, fourth]);
            }
            place => self.slot.write_unit(place, unit),
        }
        self.units = self.units.wrapping_add(1);
    }

    /// Makes the current block valid, unless it is the one with the control segment.
    #[inline(always)]
    fn close_block(&self) {
        if self.units > BLOCK_UNITS as u32 {
            R::Slot::dma_wmb();
            self.slot.write(0, 0, self.first_word);
        }
    }

    #[inline(always)]
    fn push_headers(&mut self, headers: &[u8], segment_size: u16) {
        let prefix = LsoSegment::zeroed()
            .with_segment_size(segment_size)
            // CAST: The headers fit a WQE.
            .with_header_size(headers.len() as u16);
        let (start, rest) = headers.split_at(headers.len().min(UNIT - LsoSegment::SIZE));
        let [a, b, c, _] = to_unit(start);
        self.push([prefix.words()[0], a, b, c]);
        for chunk in rest.chunks(UNIT) {
            self.push(to_unit(chunk));
        }
    }
}

/// Pads at most a unit of `bytes` with zeroes.
#[inline(always)]
fn to_unit(bytes: &[u8]) -> [u32; 4] {
    let mut padded = [0; UNIT];
    match (bytes.first_chunk(), padded.get_mut(..bytes.len())) {
        (Some(whole), _) => padded = *whole,
        (None, Some(start)) => start.copy_from_slice(bytes),
        (None, None) => {}
    }
    *DataSegment::from_bytes(&padded).words()
}
