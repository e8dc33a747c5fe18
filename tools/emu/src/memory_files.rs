// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that hold a guest's memory.
//!
//! Behind an IOMMU, QEMU sends each page with a descriptor of its own. A mapping for each would
//! exceed a process's limits on both, so each file is mapped once, whole.

use std::{
    fs::File,
    io,
    os::unix::fs::MetadataExt,
    sync::{Arc, Weak},
};

use rustc_hash::FxHashMap;
use vm_memory::{FileOffset, MmapRegion};

use crate::bus::Window;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    device: u64,
    inode: u64,
    writable: bool,
}

/// A mapping keeps its file open, so its key cannot come to mean another file.
#[derive(Default)]
pub(crate) struct MemoryFiles(FxHashMap<Key, Weak<MmapRegion>>);

impl MemoryFiles {
    pub(crate) fn window(
        &mut self,
        file: File,
        offset: u64,
        size: u64,
        writable: bool,
    ) -> io::Result<Window> {
        let metadata = file.metadata()?;
        // A device has no length.
        let end = offset
            .checked_add(size)
            .filter(|&end| end <= metadata.len() || !metadata.is_file())
            .ok_or_else(|| io::Error::other("a DMA mapping ends beyond its file"))?;
        let key = Key {
            device: metadata.dev(),
            inode: metadata.ino(),
            writable,
        };
        let known = self.0.get(&key).and_then(Weak::upgrade);
        let region = match known.filter(|region| region.size() as u64 >= end) {
            Some(region) => region,
            None => {
                let region = map(file, end.max(metadata.len()), writable)?;
                self.0.retain(|_, region| region.strong_count() > 0);
                self.0.insert(key, Arc::downgrade(&region));
                region
            }
        };
        Ok(Window {
            region,
            offset,
            size,
        })
    }
}

fn map(file: File, size: u64, writable: bool) -> io::Result<Arc<MmapRegion>> {
    let protection = match writable {
        true => libc::PROT_READ | libc::PROT_WRITE,
        false => libc::PROT_READ,
    };
    let file = Some(FileOffset::new(file, 0));
    MmapRegion::build(file, size as usize, protection, libc::MAP_SHARED)
        .map(Arc::new)
        .map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::bus::{Bus, Direction};

    const PAGE: u64 = 4096;

    fn file_of(pages: u64) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(pages * PAGE).unwrap();
        file
    }

    #[test]
    fn pages_of_one_file_share_its_mapping_while_any_is_in_use() {
        let (mut files, ram) = (MemoryFiles::default(), file_of(4));
        let mut page = |file: &File, number| {
            let file = file.try_clone().unwrap();
            files.window(file, number * PAGE, PAGE, true).unwrap()
        };
        let (first, last, other) = (page(&ram, 0), page(&ram, 3), page(&file_of(4), 0));
        assert!(Arc::ptr_eq(&first.region, &last.region));
        assert!(!Arc::ptr_eq(&first.region, &other.region));

        let mapping = Arc::downgrade(&first.region);
        drop((first, last));
        assert!(mapping.upgrade().is_none());
    }

    #[test]
    fn a_window_must_lie_within_its_file() {
        for (offset, size) in [(PAGE, PAGE + 1), (u64::MAX, 2)] {
            let window = MemoryFiles::default().window(file_of(2), offset, size, true);
            assert!(window.is_err(), "{size} bytes at {offset}");
        }
    }

    #[test]
    fn an_adapter_reaches_only_its_windows_and_only_as_they_allow() {
        let (mut files, ram, mut bus) = (MemoryFiles::default(), file_of(4), Bus::default());
        bus.mastering = true;
        ram.write_all_at(b"a", 3 * PAGE - 1).unwrap();
        ram.write_all_at(b"b", PAGE).unwrap();
        for (address, page, writable) in [(8 * PAGE, 2, true), (9 * PAGE, 1, false)] {
            let window = files.window(ram.try_clone().unwrap(), page * PAGE, PAGE, writable);
            bus.map_window(address, window.unwrap());
        }
        let across = |direction| bus.buffer(9 * PAGE - 1, 2, direction);
        assert_eq!(across(Direction::Read).unwrap().to_vec(), b"ab");
        assert!(across(Direction::Write).is_err());
        assert!(bus.buffer(10 * PAGE - 1, 2, Direction::Read).is_err());

        bus.unmap(8 * PAGE, PAGE);
        assert!(bus.buffer(8 * PAGE, 1, Direction::Read).is_err());
        assert!(bus.buffer(9 * PAGE, 1, Direction::Read).is_ok());
    }
}
