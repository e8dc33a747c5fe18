// SPDX-License-Identifier: GPL-2.0

//! DMA barriers for data paths.
//!
//! Those of [`kernel::sync::barrier`] are calls into C unless the kernel was built with inline
//! helpers. On x86 they only constrain the compiler, and here they cost nothing there.

use core::sync::atomic::{
    compiler_fence,
    Ordering, //
};
use kernel::sync::barrier::{
    dma_mb,
    Read,
    Write, //
};

/// Orders earlier reads of coherent memory before later reads and writes.
#[inline(always)]
pub fn dma_rmb() {
    if cfg!(CONFIG_X86_64) {
        compiler_fence(Ordering::SeqCst);
    } else {
        dma_mb(Read);
    }
}

/// Orders earlier writes to coherent memory before later writes.
#[inline(always)]
pub fn dma_wmb() {
    if cfg!(CONFIG_X86_64) {
        compiler_fence(Ordering::SeqCst);
    } else {
        dma_mb(Write);
    }
}

/// Orders earlier reads and writes of coherent memory before later writes.
#[inline(always)]
pub fn dma_release() {
    dma_rmb();
    dma_wmb();
}
