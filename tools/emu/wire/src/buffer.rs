// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Scatter lists of mapped memory, through which a payload moves with a single copy.

use std::sync::atomic::{fence, Ordering};
use std::sync::Arc;

use hca::Layout;
use smallvec::SmallVec;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

/// The size of the largest structure that [`Buffer::load`] and [`Buffer::store`] take.
const MAX_LAYOUT_SIZE: usize = 512;

#[derive(Clone)]
struct Extent {
    region: Arc<MmapRegion>,
    offset: usize,
    length: usize,
}

/// A checked scatter list. It keeps its memory mapped, so using it cannot fail.
///
/// Accesses stop at the end of the list.
#[derive(Clone, Default)]
pub struct Buffer {
    extents: SmallVec<[Extent; 2]>,
    length: usize,
}

impl Buffer {
    #[inline]
    pub fn push(&mut self, region: &Arc<MmapRegion>, offset: usize, length: usize) {
        self.length += length;
        match self.extents.last_mut() {
            Some(last)
                if Arc::ptr_eq(&last.region, region) && last.offset + last.length == offset =>
            {
                last.length += length
            }
            _ => self.extents.push(Extent {
                region: region.clone(),
                offset,
                length,
            }),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The contiguous pieces from `skip` bytes on.
    #[inline]
    pub fn slices(&self, mut skip: usize) -> impl Iterator<Item = VolatileSlice<'_>> {
        self.extents.iter().filter_map(move |extent| {
            let skipped = skip.min(extent.length);
            skip -= skipped;
            let slice = extent
                .region
                .get_slice(extent.offset + skipped, extent.length - skipped);
            slice.ok().filter(|slice| !slice.is_empty())
        })
    }

    #[inline]
    pub fn read(&self, offset: usize, mut bytes: &mut [u8]) {
        for slice in self.slices(offset) {
            let copied = slice.copy_to(bytes);
            bytes = &mut bytes[copied..];
            if bytes.is_empty() {
                break;
            }
        }
    }

    #[inline]
    pub fn write(&self, offset: usize, mut bytes: &[u8]) {
        for slice in self.slices(offset) {
            slice.copy_from(bytes);
            bytes = &bytes[slice.len().min(bytes.len())..];
            if bytes.is_empty() {
                break;
            }
        }
    }

    #[inline]
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.read(0, &mut bytes);
        bytes
    }

    pub fn load<T: Layout>(&self) -> T {
        let bytes = &mut [0; MAX_LAYOUT_SIZE][..T::SIZE];
        self.read(0, bytes);
        // The value may hold an owner bit or a counter, so later reads must not pass this one.
        fence(Ordering::Acquire);
        T::read_from(bytes)
    }

    /// Stores `value`. Its last word goes last, because CQEs and EQEs have their owner bit there.
    pub fn store<T: Layout>(&self, value: &T) {
        let bytes = &mut [0; MAX_LAYOUT_SIZE][..T::SIZE];
        value.write_to(bytes);
        let (body, last) = bytes.split_at(T::SIZE - 4);
        self.write(0, body);
        fence(Ordering::Release);
        self.write(body.len(), last);
    }

    /// Copies everything to `offset` in `target`. The last byte goes last: programs poll on it.
    pub fn copy_to(&self, target: &Buffer, offset: usize) {
        let Some(body) = self.length.checked_sub(1) else {
            return;
        };
        let (mut sources, mut targets) = (self.slices(0), target.slices(offset));
        let (mut from, mut to) = (sources.next(), targets.next());
        let mut left = body;
        while let (Some(source), Some(target), true) = (from, to, left > 0) {
            let part = source.len().min(target.len()).min(left);
            if let Ok(source) = source.subslice(0, part) {
                source.copy_to_volatile_slice(target);
            }
            left -= part;
            from = rest(source, part).or_else(|| sources.next());
            to = rest(target, part).or_else(|| targets.next());
        }
        let mut last = [0];
        self.read(body, &mut last);
        fence(Ordering::Release);
        target.write(offset + body, &last);
    }
}

fn rest(slice: VolatileSlice<'_>, used: usize) -> Option<VolatileSlice<'_>> {
    slice.offset(used).ok().filter(|rest| !rest.is_empty())
}
