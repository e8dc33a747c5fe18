// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Pages that the adapter reads or writes.

use crate::error::{check, ensure, Errno, Result, EINVAL, ENOMEM};
use crate::lock::wait_for;
use crate::sys::{self, ib_uverbs_reg_mr_resp, ibv_pd, ibv_reg_mr, mthca_reg_mr, verbs_mr};
use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Mutex;

pub fn page_size() -> usize {
    // SAFETY: It has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn whole_pages(len: usize) -> usize {
    len.max(1).next_multiple_of(page_size())
}

/// The callbacks of a parent domain, for one type of resource.
///
/// # Invariants
///
/// They keep the contract in `ibv_alloc_parent_domain(3)` while any copy of this exists.
#[derive(Clone, Copy)]
pub struct Allocator {
    pub pd: *mut ibv_pd,
    pub context: *mut c_void,
    pub resource_type: u64,
    pub alloc: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, usize, u64) -> *mut c_void,
    pub free: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, *mut c_void, u64),
}

/// An allocator's answer when it leaves the choice to the provider.
const USE_DEFAULT: usize = usize::MAX;

/// Zeroed whole pages, which a child process does not inherit.
pub struct Buffer {
    start: *mut u8,
    /// The bytes that can be used. It never falls.
    len: Mutex<usize>,
    /// The address space that is kept for them.
    room: usize,
    allocator: Option<Allocator>,
    region: Option<Box<verbs_mr>>,
}

// SAFETY: It owns its pages and its region, and any thread may call an allocator.
unsafe impl Send for Buffer {}
// SAFETY: Shared references change only `len`, under its lock.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        Self::with_room(len, len)
    }

    /// A buffer that can [grow](Self::extend) in place to `room` bytes.
    pub fn with_room(len: usize, room: usize) -> Result<Self> {
        let (room, flags) = (whole_pages(room), MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: The kernel chooses addresses that are not in use.
        let start = unsafe { libc::mmap(ptr::null_mut(), room, PROT_NONE, flags, -1, 0) };
        ensure(start != MAP_FAILED, Errno::last())?;
        let buffer = Self {
            start: start.cast(),
            len: Mutex::new(0),
            room,
            allocator: None,
            region: None,
        };
        buffer.extend(len)?;
        Ok(buffer)
    }

    /// A buffer from `allocator`, if there is one and it does not decline.
    ///
    /// # Safety
    ///
    /// The allocator's invariant holds until the result is dropped.
    pub unsafe fn allocated(len: usize, allocator: Option<Allocator>) -> Result<Self> {
        let Some(from) = allocator else {
            return Self::new(len);
        };
        let (len, page) = (whole_pages(len), page_size());
        // SAFETY: By the allocator's invariant.
        let start = unsafe { (from.alloc)(from.pd, from.context, len, page, from.resource_type) };
        if start.addr() == USE_DEFAULT {
            return Self::new(len);
        }
        ensure(!start.is_null(), ENOMEM)?;
        let buffer = Self {
            start: start.cast(),
            len: Mutex::new(len),
            room: len,
            allocator,
            region: None,
        };
        ensure(start.addr() % page == 0, EINVAL)?;
        // SAFETY: The allocator has given us these bytes.
        unsafe { buffer.start.write_bytes(0, len) };
        Ok(buffer)
    }

    /// Makes at least `len` bytes usable. The pages that it had stay where they are.
    pub fn extend(&self, len: usize) -> Result {
        let mut old = wait_for(&self.len);
        let more = whole_pages(len).saturating_sub(*old);
        ensure(*old + more <= self.room, ENOMEM)?;
        if more != 0 {
            let end = self.start.wrapping_add(*old).cast();
            // SAFETY: The range is in our own mapping, and nothing uses it yet.
            let usable = unsafe {
                libc::mprotect(end, more, PROT_READ | PROT_WRITE) == 0
                    && sys::ibv_dontfork_range(end, more) == 0
            };
            ensure(usable, ENOMEM)?;
            *old += more;
        }
        Ok(())
    }

    /// Makes the buffer a region of an InfiniHost, in which its first byte is at `iova`.
    ///
    /// # Safety
    ///
    /// `pd` is a PD, whose context stays open until the buffer is dropped.
    pub unsafe fn register(&mut self, pd: *mut ibv_pd, iova: u64, access: u32) -> Result {
        const FLUSHES_DMA: u32 = 1;
        #[repr(C)]
        #[derive(Default)]
        struct Request(ibv_reg_mr, mthca_reg_mr);

        let (mut request, mut response) = (Request::default(), ib_uverbs_reg_mr_resp::default());
        // The adapter writes only to CQs, and a CQE must not overtake the data that it reports.
        request.1.mr_attrs = if access == 0 { 0 } else { FLUSHES_DMA };
        let mut region = Box::<verbs_mr>::default();
        // SAFETY: `pd` is valid, and each size is that of the structure before it.
        check(unsafe {
            sys::ibv_cmd_reg_mr(
                pd,
                self.start.cast(),
                self.len(),
                iova,
                access as c_int,
                &raw mut *region,
                (&raw mut request).cast(),
                size_of::<Request>(),
                &raw mut response,
                size_of_val(&response),
            )
        })?;
        self.region = Some(region);
        Ok(())
    }

    pub fn len(&self) -> usize {
        *wait_for(&self.len)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn address(&self) -> u64 {
        self.start.addr() as u64
    }

    /// The key of its region, or zero.
    pub fn key(&self) -> u32 {
        self.region.as_ref().map_or(0, |region| region.ibv_mr.lkey)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(region) = &mut self.region {
            // SAFETY: Its context is open, as `register` requires. If this fails the device has
            // gone, and the kernel has freed the region.
            unsafe { sys::ibv_cmd_dereg_mr(&raw mut **region) };
        }
        let start = self.start.cast();
        match self.allocator {
            // SAFETY: The memory came from this allocator, and is no longer used.
            Some(to) => unsafe { (to.free)(to.pd, to.context, start, to.resource_type) },
            // SAFETY: It is our own mapping, and is no longer used.
            None => unsafe {
                sys::ibv_dofork_range(start, self.len());
                libc::munmap(start, self.room);
            },
        }
    }
}
