// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading the segments of a work request, and finding the memory that they name.

use hca::{
    wqe::{DataSegment, InlineSegment, Syndrome, END_OF_LIST_KEY, UNIT},
    Layout,
};

use crate::{
    adapter::{Access, Device, Fault, Requester},
    bus::Buffer,
    chip::Family,
    subnet::Payload,
    trace::Tracer,
};

/// The most that a request may send if any of its data is inline.
const MAX_MIXED_LENGTH: u64 = 8192;

/// What a byte count of 0 means to ConnectX.
const LONGEST_SEGMENT: u64 = 1 << 31;

/// The part of a request that has not been read yet.
pub(super) struct Segments<'a> {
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

impl Device {
    /// The status of a request that met `fault`.
    pub(super) fn blame(&mut self, fault: Fault, syndrome: Syndrome) -> Syndrome {
        self.note(fault);
        syndrome
    }

    fn add_local(
        &mut self,
        who: Requester,
        access: Access,
        Extent { segment, length }: Extent,
        buffer: &mut Buffer,
    ) -> Result<(), Syndrome> {
        let range = (segment.address(), length);
        let result = self
            .memory
            .translate(who, access, segment.key(), range, buffer);
        result.map_err(|fault| self.blame(fault, Syndrome::LOCAL_PROTECTION))
    }
}

impl<'a> Segments<'a> {
    pub(super) fn new(rest: &'a [u8], device: &Device) -> Self {
        Self {
            rest,
            tracer: device.tracer,
            zero_length: match device.config.family() {
                Family::ConnectX => LONGEST_SEGMENT,
                _ => 0,
            },
        }
    }

    fn extent(&self, segment: DataSegment) -> Extent {
        let length = match segment.length() {
            0 => self.zero_length,
            length => length.into(),
        };
        Extent { segment, length }
    }

    pub(super) fn bytes(&mut self, length: usize) -> Result<&'a [u8], Syndrome> {
        let (bytes, rest) = self
            .rest
            .split_at_checked(length)
            .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
        self.rest = rest;
        Ok(bytes)
    }

    pub(super) fn take<T: Layout>(&mut self) -> Result<T, Syndrome> {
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
        who: Requester,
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
                    device.add_local(who, Access::LocalRead, extent, &mut buffer)?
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
        who: Requester,
        length: usize,
    ) -> Result<Buffer, Syndrome> {
        if self.capacity() < length as u64 {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        let mut buffer = Buffer::default();
        for mut extent in self.scatter_list() {
            self.tracer.input(extent.segment);
            extent.length = extent.length.min((length - buffer.len()) as u64);
            device.add_local(who, Access::LocalWrite, extent, &mut buffer)?;
        }
        Ok(buffer)
    }
}
