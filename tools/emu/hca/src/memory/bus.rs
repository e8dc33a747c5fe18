// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The memory that an adapter reaches by DMA.

use std::collections::BTreeMap;
use std::sync::Arc;

use vm_memory::MmapRegion;
use wire::Buffer;

use crate::violation::Checked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// The part of a mapped file that appears at one range of bus addresses.
pub struct Window {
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

    /// Like [`Self::map`], for part of a region.
    pub fn map_window(&mut self, address: u64, window: Window) {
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

#[cfg(test)]
mod tests {
    use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE};
    use vm_memory::{Bytes, VolatileMemory};

    use super::*;

    const PAGE: u64 = 4096;

    #[test]
    fn an_adapter_reaches_only_its_windows_and_only_as_they_allow() {
        let [ram, rom] = [PROT_READ | PROT_WRITE, PROT_READ].map(|protection| {
            let flags = MAP_ANONYMOUS | MAP_PRIVATE;
            Arc::new(MmapRegion::build(None, 4 * PAGE as usize, protection, flags).unwrap())
        });
        ram.as_volatile_slice()
            .write_slice(b"ab", 3 * PAGE as usize - 1)
            .unwrap();
        let mut bus = Bus {
            mastering: true,
            ..Bus::default()
        };
        for (address, region, offset) in [(8 * PAGE, ram, 2 * PAGE), (9 * PAGE, rom, PAGE)] {
            bus.map_window(
                address,
                Window {
                    region,
                    offset,
                    size: PAGE,
                },
            );
        }
        let across = |direction| bus.buffer(9 * PAGE - 1, 2, direction);
        assert_eq!(across(Direction::Read).unwrap().to_vec(), b"a\0");
        assert!(across(Direction::Write).is_err());
        assert!(bus.buffer(10 * PAGE - 1, 2, Direction::Read).is_err());

        bus.unmap(8 * PAGE, PAGE);
        assert!(bus.buffer(8 * PAGE, 1, Direction::Read).is_err());
        assert!(bus.buffer(9 * PAGE, 1, Direction::Read).is_ok());
    }
}
