// SPDX-License-Identifier: GPL-2.0

//! Barriers that take the kind of access which they order.

use module_bindings as bindings;

/// Orders reads before reads.
pub struct Read;

/// Orders writes before writes.
pub struct Write;

/// Orders all accesses.
pub struct Full;

/// One of [`Read`], [`Write`] and [`Full`].
pub trait Ordering {
    #[doc(hidden)]
    fn mb();
    #[doc(hidden)]
    fn dma_mb();
    #[doc(hidden)]
    fn smp_mb();
}

macro_rules! ordering {
    ($kind:ident: $all:ident, $dma:ident, $smp:ident) => {
        impl Ordering for $kind {
            #[inline]
            fn mb() {
                // SAFETY: A barrier has no requirements.
                unsafe { bindings::$all() }
            }

            #[inline]
            fn dma_mb() {
                // SAFETY: A barrier has no requirements.
                unsafe { bindings::$dma() }
            }

            #[inline]
            fn smp_mb() {
                kernel::sync::barrier::$smp()
            }
        }
    };
}

ordering!(Read: backport_rmb, backport_dma_rmb, smp_rmb);
ordering!(Write: backport_wmb, backport_dma_wmb, smp_wmb);
ordering!(Full: backport_mb, backport_dma_mb, smp_mb);

/// Orders accesses for other CPUs and for devices, to registers too.
#[inline]
pub fn mb<T: Ordering>(_: T) {
    T::mb()
}

/// Orders accesses to coherent memory for devices.
#[inline]
pub fn dma_mb<T: Ordering>(_: T) {
    T::dma_mb()
}

/// Orders accesses for other CPUs.
#[inline]
pub fn smp_mb<T: Ordering>(_: T) {
    T::smp_mb()
}
