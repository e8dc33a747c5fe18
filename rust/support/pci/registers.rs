// SPDX-License-Identifier: GPL-2.0

//! Big-endian registers in part of a memory BAR.

use super::function::Function;
use core::ptr::NonNull;
use kernel::{
    bindings,
    prelude::*, //
};

macro_rules! big_endian_write {
    ($name:ident, $int:ty, $helper:ident) => {
        /// # Safety
        ///
        /// `address` is aligned, and in an I/O mapping or in a [`Volatile`](crate::Volatile).
        #[inline(always)]
        pub(super) unsafe fn $name(address: *mut c_void, value: $int) {
            // SAFETY: By the safety requirements. On x86 the C helper is one plain store.
            unsafe {
                if cfg!(CONFIG_X86_64) {
                    address.cast::<$int>().write_volatile(value.swap_bytes());
                } else {
                    bindings::$helper(value.swap_bytes(), address);
                }
            }
        }
    };
}

big_endian_write!(write32, u32, writel);
big_endian_write!(write64, u64, writeq);

/// An uncached mapping of part of a BAR. The rest stays free to be mapped write-combining.
///
/// A write is ordered after earlier writes to coherent memory, as with `writel()`. An access that
/// is out of range or misaligned behaves like one to a missing device: it is dropped, or reads as
/// all ones.
///
/// # Invariants
///
/// `base` is an 8-aligned mapping of `len` bytes, a multiple of 8, of one of `function`'s BARs.
pub struct Registers {
    base: NonNull<c_void>,
    len: usize,
    function: Function,
}

// SAFETY: An I/O mapping may be used and unmapped from any thread.
unsafe impl Send for Registers {}

// SAFETY: MMIO accesses may be made concurrently.
unsafe impl Sync for Registers {}

impl Registers {
    /// Maps `len` bytes of memory BAR `bar`, from `offset`.
    ///
    /// # Errors
    ///
    /// `ENODEV` if there is no such range, and `EINVAL` if it is not 8-aligned.
    pub fn map(function: &Function, bar: u32, offset: usize, len: usize) -> Result<Self> {
        Self::map_with(bindings::pci_iomap_range, function, bar, offset, len)
    }

    /// The same, by `pci_iomap_range()` or its write-combining twin.
    pub(super) fn map_with(
        map: unsafe extern "C" fn(*mut bindings::pci_dev, c_int, c_ulong, c_ulong) -> *mut c_void,
        function: &Function,
        bar: u32,
        offset: usize,
        len: usize,
    ) -> Result<Self> {
        if len == 0 || (offset | len) % 8 != 0 {
            return Err(EINVAL);
        }
        let bar_len = usize::try_from(function.resource_len(bar)?)?;
        let index = usize::try_from(bar)?;
        // SAFETY: The device is valid, and its resources do not change while it is bound.
        let resource = unsafe { (*function.as_raw()).resource.get(index) }.ok_or(ENODEV)?;
        let is_memory = resource.flags & bindings::IORESOURCE_MEM as c_ulong != 0;
        if !is_memory || offset.checked_add(len).is_none_or(|end| end > bar_len) {
            return Err(ENODEV);
        }

        // SAFETY: The device is valid, and has that BAR.
        let base = unsafe { map(function.as_raw(), bar.try_into()?, offset, len) };
        // INVARIANT: A memory BAR is at least 16-aligned, and the range was checked above.
        Ok(Self {
            base: NonNull::new(base).ok_or(ENOMEM)?,
            len,
            function: function.clone(),
        })
    }

    #[inline]
    pub(super) fn base(&self) -> *mut c_void {
        self.base.as_ptr()
    }

    /// The length of the mapping, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The address of `T` at `offset`, if that is aligned and in range. `T` has at most 8 bytes.
    #[inline(always)]
    fn address<T>(&self, offset: usize) -> Option<*mut c_void> {
        (offset < self.len && offset % size_of::<T>() == 0)
            .then(|| self.base.as_ptr().wrapping_byte_add(offset))
    }

    /// Reads a 32-bit register.
    #[inline]
    pub fn read32(&self, offset: usize) -> u32 {
        self.address::<u32>(offset).map_or(u32::MAX, |address| {
            // SAFETY: `address` is aligned and inside the mapping.
            unsafe { bindings::readl(address) }.swap_bytes()
        })
    }

    /// Writes a 32-bit register.
    #[inline]
    pub fn write32(&self, offset: usize, value: u32) {
        if let Some(address) = self.address::<u32>(offset) {
            // SAFETY: `address` is aligned and inside the mapping.
            unsafe { write32(address, value) }
        }
    }

    /// Writes a 64-bit register in one access.
    #[inline]
    pub fn write64(&self, offset: usize, value: u64) {
        if let Some(address) = self.address::<u64>(offset) {
            // SAFETY: `address` is aligned and inside the mapping.
            unsafe { write64(address, value) }
        }
    }
}

impl Drop for Registers {
    fn drop(&mut self) {
        // SAFETY: `base` is a mapping of this device, by the type invariant, and is not used again.
        unsafe { bindings::pci_iounmap(self.function.as_raw(), self.base.as_ptr()) }
    }
}
