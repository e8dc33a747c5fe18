// SPDX-License-Identifier: GPL-2.0

//! DMA barriers for data paths. They order accesses to [`Shared`](crate::Shared) values, which is
//! what coherent memory consists of, and to registers.
//!
//! Those accesses are volatile, so the compiler keeps their order, and an x86 CPU keeps enough of
//! it. There these cost nothing, where those of [`kernel::sync::barrier`] are calls into C.

use kernel::sync::barrier::{
    dma_mb,
    Read,
    Write, //
};

/// Orders earlier reads before later reads and writes.
#[inline(always)]
pub fn dma_rmb() {
    if !cfg!(CONFIG_X86_64) {
        dma_mb(Read);
    }
}

/// Orders earlier writes before later writes.
#[inline(always)]
pub fn dma_wmb() {
    if !cfg!(CONFIG_X86_64) {
        dma_mb(Write);
    }
}

/// Orders earlier reads and writes before later writes.
#[inline(always)]
pub fn dma_release() {
    dma_rmb();
    dma_wmb();
}
