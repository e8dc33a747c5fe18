// SPDX-License-Identifier: GPL-2.0

//! Barriers for data paths, between accesses to memory that a device shares, and to its registers.
//!
//! Those of [`kernel::sync::barrier`] are calls into C. On x86 each one here only has to hold the
//! compiler back, as in `arch/x86/include/asm/barrier.h`, and so costs nothing.
//!
//! Between CPUs, use [`Volatile::get_acquire`] and [`Volatile::set_release`].
//!
//! [`Volatile::get_acquire`]: crate::Volatile::get_acquire
//! [`Volatile::set_release`]: crate::Volatile::set_release

use core::sync::atomic::{
    compiler_fence,
    Ordering, //
};
use kernel::sync::barrier::{
    dma_mb,
    smp_mb,
    Full,
    Read,
    Write, //
};

/// Runs `barrier`, unless the CPU only ever lets a read overtake a write.
#[inline(always)]
fn order(for_compiler: Ordering, barrier: impl FnOnce()) {
    if cfg!(CONFIG_X86_64) {
        compiler_fence(for_compiler);
    } else {
        barrier();
    }
}

/// Orders earlier reads before later reads.
#[inline(always)]
pub fn dma_rmb() {
    order(Ordering::Acquire, || dma_mb(Read));
}

/// Orders earlier writes before later writes.
#[inline(always)]
pub fn dma_wmb() {
    order(Ordering::Release, || dma_mb(Write));
}

/// Orders earlier reads and writes before later writes.
#[inline(always)]
pub fn dma_release() {
    order(Ordering::Release, || dma_mb(Full));
}

/// For other CPUs, orders earlier reads before later reads and writes.
#[inline(always)]
pub(crate) fn smp_acquire() {
    order(Ordering::Acquire, || smp_mb(Full));
}

/// For other CPUs, orders earlier reads and writes before later writes.
#[inline(always)]
pub(crate) fn smp_release() {
    order(Ordering::Release, || smp_mb(Full));
}
