// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the segments of a WQE, and translates the memory that they name.

use hca::wqe::{DataSegment, InlineSegment, Syndrome, END_OF_LIST_KEY, UNIT};
use hca::Layout;
use wire::{Buffer, Payload};

use crate::device::Device;
use crate::memory::{Access, Accessor};
use crate::trace::Tracer;

/// The most that a WQE may send if any of its data is inline.
const MAX_MIXED_LENGTH: u64 = 8192;

/// The part of a WQE that has not been read yet.
pub(crate) struct Segments<'a> {
    pub(super) rest: &'a [u8],
    tracer: Tracer,
    /// The length of a data segment whose byte count is 0.
    zero_length: u64,
}

enum Piece<'a> {
    Inline(&'a [u8]),
    Memory(Extent),
}

/// The memory that a data segment names.
#[derive(Clone, Copy)]
struct Extent {
    segment: DataSegment,
    length: u64,
}

impl Piece<'_> {
    fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory(extent) => extent.length,
        }
    }
}

/// Adds the memory of a data segment to `buffer`, if its L_Key allows that.
fn add_local(
    device: &mut Device,
    who: Accessor,
    access: Access,
    Extent { segment, length }: Extent,
    buffer: &mut Buffer,
) -> Result<(), Syndrome> {
    let range = (segment.address(), length);
    let result = device
        .memory
        .translate(who, access, segment.key(), range, buffer);
    result.map_err(|error| device.fail_wqe(error, Syndrome::LOCAL_PROTECTION))
}

impl<'a> Segments<'a> {
    pub(super) fn new(rest: &'a [u8], tracer: Tracer, zero_length: u64) -> Self {
        Self {
            rest,
            tracer,
            zero_length,
        }
    }

    fn extent(&self, segment: DataSegment) -> Extent {
        let length = match segment.length() {
            0 => self.zero_length,
            length => length.into(),
        };
        Extent { segment, length }
    }

    pub(crate) fn bytes(&mut self, length: usize) -> Result<&'a [u8], Syndrome> {
        let (bytes, rest) = self
            .rest
            .split_at_checked(length)
            .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
        self.rest = rest;
        Ok(bytes)
    }

    /// Reads the next segment without moving past it.
    pub(crate) fn peek<T: Layout>(&self) -> T {
        self.tracer.input(T::read_from(self.rest))
    }

    pub(crate) fn take<T: Layout>(&mut self) -> Result<T, Syndrome> {
        let segment = T::read_from(self.bytes(T::SIZE)?);
        Ok(self.tracer.input(segment))
    }

    fn pieces(mut self) -> Result<Vec<Piece<'a>>, Syndrome> {
        let mut pieces = Vec::new();
        while !self.rest.is_empty() {
            let header = InlineSegment::read_from(self.rest);
            pieces.push(if header.is_inline() {
                self.tracer.input(header);
                let end = InlineSegment::SIZE + usize::from(header.length());
                Piece::Inline(&self.bytes(end.next_multiple_of(UNIT))?[InlineSegment::SIZE..end])
            } else {
                let segment = self.take()?;
                Piece::Memory(self.extent(segment))
            });
        }
        Ok(pieces)
    }

    /// Takes the rest as a gather list of at most `limit` bytes.
    pub(super) fn gather(
        self,
        device: &mut Device,
        who: Accessor,
        limit: u64,
    ) -> Result<Payload, Syndrome> {
        let pieces = self.pieces()?;
        let mixed = pieces
            .iter()
            .any(|piece| matches!(piece, Piece::Inline(bytes) if !bytes.is_empty()));
        let limit = if mixed {
            limit.min(MAX_MIXED_LENGTH)
        } else {
            limit
        };
        if pieces.iter().map(Piece::len).sum::<u64>() > limit {
            return Err(Syndrome::LOCAL_LENGTH);
        }

        let (mut bytes, mut buffer) = (Vec::new(), Buffer::default());
        for piece in pieces {
            match piece {
                Piece::Inline(inline) => bytes.extend_from_slice(inline),
                Piece::Memory(extent) => {
                    add_local(device, who, Access::LocalRead, extent, &mut buffer)?
                }
            }
            if mixed {
                bytes.append(&mut std::mem::take(&mut buffer).to_vec());
            }
        }
        Ok(if mixed {
            Payload::Bytes(bytes)
        } else {
            Payload::Memory(buffer)
        })
    }

    fn scatter_list(&self) -> impl Iterator<Item = Extent> + '_ {
        let segments = self
            .rest
            .chunks_exact(DataSegment::SIZE)
            .map(DataSegment::read_from);
        // libmlx4 writes an empty entry as empty inline data.
        segments
            .filter(|segment| !segment.is_inline())
            .take_while(|segment| segment.key() != END_OF_LIST_KEY)
            .map(|segment| self.extent(segment))
    }

    /// The room in the rest, taken as a scatter list.
    pub(super) fn capacity(&self) -> u64 {
        self.scatter_list().map(|extent| extent.length).sum()
    }

    /// Takes the rest as a scatter list, and finds its first `length` bytes.
    pub(super) fn scatter(
        self,
        device: &mut Device,
        who: Accessor,
        length: usize,
    ) -> Result<Buffer, Syndrome> {
        if self.capacity() < length as u64 {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        let mut buffer = Buffer::default();
        for mut extent in self.scatter_list() {
            self.tracer.input(extent.segment);
            extent.length = extent.length.min((length - buffer.len()) as u64);
            add_local(device, who, Access::LocalWrite, extent, &mut buffer)?;
        }
        Ok(buffer)
    }
}
