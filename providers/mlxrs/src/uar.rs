// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's pages that a context maps: doorbells, BlueFlame registers and the clock.

use crate::barrier;
use crate::buffer::page_size;
use crate::error::{ensure, Errno, Result};
use crate::slots::{join, Slot};
use hca::connectx::PREFETCH_SIZE;
use hca::wqe::UNIT;
use queue::memory;
use spin::mutex::SpinMutex;
use std::ffi::c_int;
use std::ptr;

/// One mapped page. If the device goes, the kernel puts a harmless page in its place.
pub struct Page(*mut u8);

// SAFETY: It owns the mapping, which is only used for volatile accesses.
unsafe impl Send for Page {}
// SAFETY: As above.
unsafe impl Sync for Page {}

impl Page {
    fn map(fd: c_int, index: usize, protection: c_int) -> Result<Self> {
        let (size, flags) = (page_size(), libc::MAP_SHARED);
        let offset = (index * size) as libc::off_t;
        // SAFETY: The kernel chooses addresses that are not in use.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, fd, offset) };
        ensure(start != libc::MAP_FAILED, Errno::last())?;
        Ok(Self(start.cast()))
    }

    pub fn doorbells(fd: c_int) -> Result<Self> {
        Self::map(fd, 0, libc::PROT_WRITE)
    }

    /// Queues do not keep the page, because it would keep a closed context alive in the kernel.
    ///
    /// # Safety
    ///
    /// The result is not used once the page has been dropped.
    pub unsafe fn as_uar(&self) -> Uar {
        Uar(self.0)
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: It is our own mapping, and is no longer used.
        unsafe { libc::munmap(self.0.cast(), page_size()) };
    }
}

#[derive(Clone, Copy)]
pub struct Uar(*mut u8);

// SAFETY: Any thread may ring a doorbell.
unsafe impl Send for Uar {}
// SAFETY: As above.
unsafe impl Sync for Uar {}

impl Uar {
    #[inline(always)]
    fn ring<T>(&self, offset: usize, value: T) {
        let place = self
            .0
            .wrapping_add((offset % hca::PAGE_SIZE) & !(size_of::<T>() - 1));
        barrier::dma();
        // SAFETY: The place is aligned and in the page, which is mapped as `as_uar` requires.
        unsafe { place.cast::<T>().write_volatile(value) };
    }
}

impl memory::Uar for Uar {
    #[inline(always)]
    fn ring32(&self, offset: usize, &[word]: &[u32; 1]) {
        self.ring(offset, word);
    }

    #[inline(always)]
    fn ring64(&self, offset: usize, doorbell: &[u32; 2]) {
        self.ring(offset, join(*doorbell));
    }
}

/// A register that takes a whole WQE, and so saves the adapter from fetching it.
pub struct BlueFlame {
    page: Page,
    /// The bytes in each of its two halves, which take turns. Both are in the page.
    half: usize,
    offset: SpinMutex<usize>,
}

impl BlueFlame {
    /// Maps a register of `size` bytes. Without one, a doorbell does the same work.
    pub fn map(fd: c_int, size: usize) -> Option<Self> {
        let is_usable = size.is_power_of_two() && (2 * PREFETCH_SIZE..=page_size()).contains(&size);
        Some(Self {
            page: is_usable
                .then(|| Page::map(fd, 1, libc::PROT_WRITE))?
                .ok()?,
            half: size / 2,
            offset: SpinMutex::new(0),
        })
    }

    /// Sends the WQE of `units` in `slot`, with `front` as its first words. `false` if it is too large.
    #[inline(always)]
    pub fn send<const MIN: usize>(&self, slot: Slot<'_, MIN>, units: u8, front: [u32; 2]) -> bool {
        let blocks = (usize::from(units) * UNIT).div_ceil(PREFETCH_SIZE);
        if blocks * PREFETCH_SIZE > self.half {
            return false;
        }
        // Taking the lock also orders the WQE in memory before the combined writes.
        let mut offset = self.offset.lock();
        let register = self.page.0.wrapping_add(*offset).cast::<u64>();
        // SAFETY: Each place is in this half of the register, by the test above.
        let write = |index: usize, pair: u64| unsafe { register.add(index).write_volatile(pair) };
        for block in 0..blocks {
            for (index, pair) in (0..).zip(slot.block(block)) {
                match (block, index) {
                    (0, 0) => write(0, join(front)),
                    _ => write(block * PREFETCH_SIZE / size_of::<u64>() + index, pair),
                }
            }
        }
        barrier::flush_combined_writes();
        *offset ^= self.half;
        true
    }
}

/// The free-running counter with which a ConnectX stamps its CQEs.
pub struct Clock {
    page: Page,
    /// Aligned, and in the page.
    offset: usize,
}

impl Clock {
    pub fn map(fd: c_int, offset: u64) -> Option<Self> {
        Some(Self {
            page: Page::map(fd, 3, libc::PROT_READ).ok()?,
            offset: (offset as usize % page_size()) & !(size_of::<u64>() - 1),
        })
    }

    pub fn read(&self) -> u64 {
        let words = self.page.0.wrapping_add(self.offset).cast::<u32>();
        // SAFETY: Both words are in the page.
        let read = |word: usize| u32::from_be(unsafe { words.add(word).read_volatile() });
        let (before, low, high) = (read(0), read(1), read(0));
        // The low word has wrapped between those reads, and will not again for seconds.
        let low = if before == high { low } else { read(1) };
        (u64::from(high) << 32) | u64::from(low)
    }
}
