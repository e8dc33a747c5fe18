// SPDX-License-Identifier: GPL-2.0

//! Hints to the compiler.

/// Tells the compiler that the branch which calls this is rarely taken.
#[cold]
#[inline]
pub(crate) const fn cold_path() {}

/// Starts to fetch the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(_address: *const u8) {
    // SAFETY: The instruction cannot fault, and changes nothing that a program can see.
    #[cfg(CONFIG_X86_64)]
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}
