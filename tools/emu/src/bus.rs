// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that an adapter reaches by DMA.

use std::{
    collections::BTreeMap,
    sync::{
        atomic::{fence, Ordering},
        Arc,
    },
};

use hca::Layout;
use smallvec::SmallVec;
use vm_memory::{MmapRegion, VolatileMemory, VolatileSlice};

use crate::violation::Checked;

/// The largest wire structure.
const MAX_LAYOUT_SIZE: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// Part of a region.
pub(crate) struct Window {
    pub region: Arc<MmapRegion>,
    pub offset: u64,
    pub size: u64,
}

/// An adapter's view of bus addresses.
#[derive(Default)]
pub struct Bus {
    windows: BTreeMap<u64, Window>,
    pub(crate) mastering: bool,
}

impl Bus {
    /// Makes `region` appear at `address`, in place of any region that it overlaps.
    pub fn map(&mut self, address: u64, region: Arc<MmapRegion>) {
        let (offset, size) = (0, region.size() as u64);
        let whole = Window {
            region,
            offset,
            size,
        };
        self.map_window(address, whole);
    }

    pub(crate) fn map_window(&mut self, address: u64, window: Window) {
        self.unmap(address, window.size);
        self.windows.insert(address, window);
    }

    /// Removes every region that overlaps the range.
    pub fn unmap(&mut self, address: u64, size: u64) {
        let end = address.saturating_add(size);
        while let Some((&start, window)) = self.windows.range(..end).next_back() {
            if start.saturating_add(window.size) <= address {
                break;
            }
            self.windows.remove(&start);
        }
    }

    /// Adds a range of bus addresses to `buffer`.
    pub(crate) fn resolve(
        &self,
        mut address: u64,
        mut length: u64,
        direction: Direction,
        buffer: &mut Buffer,
    ) -> Checked {
        require!(self.mastering, UnmappedDma, "bus mastering is off");
        while length > 0 {
            let found = self
                .windows
                .range(..=address)
                .next_back()
                .filter(|(&start, window)| {
                    let allowed = direction == Direction::Read
                        || window.region.prot() & libc::PROT_WRITE != 0;
                    allowed && address - start < window.size
                });
            let Some((&start, window)) = found else {
                return Err(violation!(UnmappedDma, "{direction:?} at {address:#x}"));
            };
            let offset = address - start;
            let part = length.min(window.size - offset);
            buffer.push(
                &window.region,
                (window.offset + offset) as usize,
                part as usize,
            );
            address = address.wrapping_add(part);
            length -= part;
        }
        Ok(())
    }

    pub(crate) fn buffer(
        &self,
        address: u64,
        length: usize,
        direction: Direction,
    ) -> Checked<Buffer> {
        let mut buffer = Buffer::default();
        self.resolve(address, length as u64, direction, &mut buffer)?;
        Ok(buffer)
    }
}

struct Extent {
    region: Arc<MmapRegion>,
    offset: usize,
    length: usize,
}

/// A checked scatter list. It keeps its memory mapped, so using it cannot fail.
///
/// Accesses stop at the end of the list.
#[derive(Default)]
pub(crate) struct Buffer {
    extents: SmallVec<[Extent; 2]>,
    length: usize,
}

impl Buffer {
    pub(crate) fn push(&mut self, region: &Arc<MmapRegion>, offset: usize, length: usize) {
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

    pub(crate) fn len(&self) -> usize {
        self.length
    }

    /// The contiguous pieces from `skip` bytes on.
    pub(crate) fn slices(&self, mut skip: usize) -> impl Iterator<Item = VolatileSlice<'_>> {
        self.extents.iter().filter_map(move |extent| {
            let skipped = skip.min(extent.length);
            skip -= skipped;
            let slice = extent
                .region
                .get_slice(extent.offset + skipped, extent.length - skipped);
            slice.ok().filter(|slice| !slice.is_empty())
        })
    }

    pub(crate) fn read(&self, offset: usize, mut bytes: &mut [u8]) {
        for slice in self.slices(offset) {
            let copied = slice.copy_to(bytes);
            bytes = &mut bytes[copied..];
            if bytes.is_empty() {
                break;
            }
        }
    }

    pub(crate) fn write(&self, offset: usize, mut bytes: &[u8]) {
        for slice in self.slices(offset) {
            slice.copy_from(bytes);
            bytes = &bytes[slice.len().min(bytes.len())..];
            if bytes.is_empty() {
                break;
            }
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.length];
        self.read(0, &mut bytes);
        bytes
    }

    pub(crate) fn load<T: Layout>(&self) -> T {
        let bytes = &mut [0; MAX_LAYOUT_SIZE][..T::SIZE];
        self.read(0, bytes);
        // What the value announces must be read after it.
        fence(Ordering::Acquire);
        T::read_from(bytes)
    }

    /// Stores `value`, its last word last: that is where ring entries have their owner bit.
    pub(crate) fn store<T: Layout>(&self, value: &T) {
        let bytes = &mut [0; MAX_LAYOUT_SIZE][..T::SIZE];
        value.write_to(bytes);
        let (body, last) = bytes.split_at(T::SIZE - 4);
        self.write(0, body);
        fence(Ordering::Release);
        self.write(body.len(), last);
    }

    /// Copies everything to `offset` in `target`, the last byte last, since programs poll on it.
    pub(crate) fn copy_to(&self, target: &Buffer, offset: usize) {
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
