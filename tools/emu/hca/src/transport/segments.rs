// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads the segments of a WQE.

use hca::wqe::{DataSegment, InlineSegment, Syndrome, END_OF_LIST_KEY, UNIT};
use hca::Layout;

use super::data_list::{DataList, Piece};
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

impl<'a> Segments<'a> {
    pub(super) fn new(rest: &'a [u8], tracer: Tracer, zero_length: u64) -> Self {
        Self {
            rest,
            tracer,
            zero_length,
        }
    }

    fn extent(&self, segment: DataSegment) -> Piece {
        match segment.length() {
            0 => Piece::Memory(segment, self.zero_length),
            length => Piece::Memory(segment, length.into()),
        }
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

    /// Takes the rest as a gather list of at most `limit` bytes.
    pub(super) fn gather_list(mut self, mut limit: u64) -> Result<DataList, Syndrome> {
        let mut list = DataList::default();
        while !self.rest.is_empty() {
            let header = InlineSegment::read_from(self.rest);
            if !header.is_inline() {
                let segment = self.take()?;
                list.push(self.extent(segment));
                continue;
            }
            self.tracer.input(header);
            let end = InlineSegment::SIZE + usize::from(header.length());
            let bytes = &self.bytes(end.next_multiple_of(UNIT))?[InlineSegment::SIZE..end];
            if !bytes.is_empty() {
                limit = limit.min(MAX_MIXED_LENGTH);
                list.push(Piece::Inline(bytes.into()));
            }
        }
        match list.len() as u64 <= limit {
            true => Ok(list),
            false => Err(Syndrome::LOCAL_LENGTH),
        }
    }

    /// Takes the rest as a scatter list.
    pub(super) fn scatter_list(self) -> DataList {
        let mut list = DataList::default();
        let segments = self.rest.chunks_exact(DataSegment::SIZE);
        // libmlx4 writes an empty entry as empty inline data.
        segments
            .map(DataSegment::read_from)
            .filter(|segment| !segment.is_inline())
            .take_while(|segment| segment.key() != END_OF_LIST_KEY)
            .for_each(|segment| list.push(self.extent(self.tracer.input(segment))));
        list
    }
}
