// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data that a WQE names.
//!
//! Its keys are translated anew for each burst, since a region can vanish between two packets.

use std::ops::Range;

use hca::wqe::{DataSegment, Syndrome};
use wire::{Buffer, Payload};

use crate::device::Device;
use crate::memory::{Access, Accessor};

pub(super) enum Piece {
    Inline(Vec<u8>),
    /// With the true length of the segment.
    Memory(DataSegment, u64),
}

impl Piece {
    fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Memory(_, length) => *length as usize,
        }
    }
}

#[derive(Default)]
pub(super) struct DataList {
    pieces: Vec<Piece>,
    length: usize,
}

/// Adds part of a data segment's memory to `buffer`, if its L_Key allows that.
fn add_local(
    device: &mut Device,
    (who, access): (Accessor, Access),
    segment: &DataSegment,
    part: Range<usize>,
    buffer: &mut Buffer,
) -> Result<(), Syndrome> {
    let address = segment.address().wrapping_add(part.start as u64);
    let range = (address, part.len() as u64);
    let memory = &device.memory;
    let result = memory.translate(who, access, segment.key(), range, buffer);
    result.map_err(|error| device.fail_wqe(error, Syndrome::LOCAL_PROTECTION))
}

impl DataList {
    pub(super) fn push(&mut self, piece: Piece) {
        self.length += piece.len();
        self.pieces.push(piece);
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    /// Each piece, with its own part of `range`.
    fn parts(&self, range: Range<usize>) -> impl Iterator<Item = (&Piece, Range<usize>)> {
        self.pieces.iter().scan(0, move |start, piece| {
            let inside = |offset: usize| offset.saturating_sub(*start).min(piece.len());
            let part = inside(range.start)..inside(range.end);
            *start += piece.len();
            Some((piece, part))
        })
    }

    /// The data in `range`, to be sent.
    pub(super) fn gather(
        &self,
        device: &mut Device,
        who: Accessor,
        range: Range<usize>,
    ) -> Result<Payload, Syndrome> {
        let (mut bytes, mut buffer) = (Vec::new(), Buffer::default());
        for (piece, part) in self.parts(range) {
            match piece {
                Piece::Inline(inline) => {
                    bytes.append(&mut std::mem::take(&mut buffer).to_vec());
                    bytes.extend_from_slice(&inline[part]);
                }
                Piece::Memory(segment, _) => {
                    add_local(device, (who, Access::LocalRead), segment, part, &mut buffer)?
                }
            }
        }
        if bytes.is_empty() {
            return Ok(Payload::Memory(buffer));
        }
        bytes.append(&mut buffer.to_vec());
        Ok(Payload::Bytes(bytes))
    }

    /// The memory of `range`, to be written.
    pub(super) fn scatter(
        &self,
        device: &mut Device,
        who: Accessor,
        range: Range<usize>,
    ) -> Result<Buffer, Syndrome> {
        if range.end > self.length {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        let mut buffer = Buffer::default();
        for (piece, part) in self.parts(range) {
            if let Piece::Memory(segment, _) = piece {
                add_local(
                    device,
                    (who, Access::LocalWrite),
                    segment,
                    part,
                    &mut buffer,
                )?;
            }
        }
        Ok(buffer)
    }
}
