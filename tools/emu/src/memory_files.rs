// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that hold a guest's memory.
//!
//! Behind an IOMMU, QEMU sends each page with a descriptor of its own. A mapping for each would
//! exceed a process's limits on both, so each file is mapped once, whole.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use fabric::Window;
use rustc_hash::FxHashMap;
use vm_memory::{FileOffset, MmapRegion};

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

    use vm_memory::{Bytes, VolatileMemory};

    use super::*;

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
    fn a_window_shows_its_part_of_the_file_and_is_writable_only_on_request() {
        let (mut files, ram) = (MemoryFiles::default(), file_of(4));
        ram.write_all_at(b"a", 2 * PAGE).unwrap();
        for writable in [true, false] {
            let window = files.window(ram.try_clone().unwrap(), 2 * PAGE, PAGE, writable);
            let Window {
                region,
                offset,
                size,
            } = window.unwrap();
            let first = region.as_volatile_slice().read_obj::<u8>(offset as usize);
            assert_eq!((first.unwrap(), size), (b'a', PAGE));
            assert_eq!(region.prot() & libc::PROT_WRITE != 0, writable);
        }
    }
}
