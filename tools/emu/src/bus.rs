// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that an adapter reaches by DMA.

use std::{collections::BTreeMap, sync::Arc};

use vm_memory::MmapRegion;
pub(crate) use wire::Buffer;

use crate::violation::Checked;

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
