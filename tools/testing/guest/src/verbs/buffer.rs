// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory for regions.

use std::{
    ffi::c_void,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::{
        atomic::{AtomicU8, Ordering::Relaxed},
        Arc,
    },
};

use nix::errno::Errno;
use nix::sys::mman::{madvise, mmap_anonymous, munmap, MapFlags, MmapAdvise, ProtFlags};

use super::{Handle, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pages {
    Small,
    /// From the kernel's pool of 2 MiB pages.
    Huge,
    ReadOnly,
}

/// A zeroed mapping of its own.
pub struct Buffer {
    start: Handle<c_void>,
    len: usize,
    pub(super) pages: Pages,
}

impl Buffer {
    pub fn new(len: usize, pages: Pages) -> Result<Arc<Self>> {
        let writable = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let (protection, flags) = match pages {
            Pages::Small => (writable, MapFlags::empty()),
            Pages::Huge => (writable, MapFlags::MAP_HUGETLB),
            Pages::ReadOnly => (ProtFlags::PROT_READ, MapFlags::empty()),
        };
        let size = NonZeroUsize::new(len).ok_or(Errno::EINVAL)?;
        let flags = flags | MapFlags::MAP_PRIVATE;
        // SAFETY: The kernel chooses the address, so no other mapping is replaced.
        let start = unsafe { mmap_anonymous(None, size, protection, flags) }?;
        if pages == Pages::Small {
            // SAFETY: The advice changes no contents. A kernel that refuses it never merges pages.
            let _ = unsafe { madvise(start, len, MmapAdvise::MADV_NOHUGEPAGE) };
        }
        let start = Handle(start.as_ptr());
        Ok(Arc::new(Self { start, len, pages }))
    }

    /// Touches the pages in an order that keeps neighbours apart in physical memory.
    pub fn scatter(&self) {
        const PAGE_SIZE: usize = 4096;
        for first in [0, PAGE_SIZE] {
            for byte in self.bytes().iter().skip(first).step_by(2 * PAGE_SIZE) {
                byte.store(0, Relaxed);
            }
        }
    }

    /// Atomic because the device writes them behind the compiler's back.
    pub(super) fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: The mapping has `len` initialised bytes until `self` is dropped.
        unsafe { std::slice::from_raw_parts(self.start.0.cast(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: This owns the mapping, whose address is not null, and nothing borrows from it.
        let _ = unsafe { munmap(NonNull::new_unchecked(self.start.0), self.len) };
    }
}
