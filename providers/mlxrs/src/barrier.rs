// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ordering accesses to memory that the adapter shares, on x86-64.

use std::arch::x86_64::_mm_sfence;
use std::sync::atomic::{compiler_fence, Ordering};

/// The CPU lets only a load pass an earlier store, and no DMA barrier forbids that.
#[inline(always)]
pub fn dma() {
    compiler_fence(Ordering::SeqCst);
}

/// The same among volatile accesses alone, which the compiler keeps in order anyway.
#[inline(always)]
pub fn between_volatiles() {}

/// Sends the write-combining buffers on their way, before any later store.
#[inline(always)]
pub fn flush_combined_writes() {
    // SAFETY: Every x86-64 CPU has SSE.
    unsafe { _mm_sfence() };
}
