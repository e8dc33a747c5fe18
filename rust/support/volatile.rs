// SPDX-License-Identifier: GPL-2.0

//! Integers that other CPUs, or a device, may access at any time.

use crate::barrier::{
    smp_acquire,
    smp_release, //
};
use core::cell::UnsafeCell;

/// An integer accessed as by `READ_ONCE()` and `WRITE_ONCE()`.
///
/// Unlike [`kernel::sync::atomic::Atomic`] it has no read-modify-write operations, and its
/// accesses are single instructions even where C helpers are not inlined.
///
/// # Invariants
///
/// The value is only ever accessed by volatile reads and writes, or by a device.
#[repr(transparent)]
#[derive(Default)]
pub struct Volatile<T>(UnsafeCell<T>);

macro_rules! impl_volatile {
    ($($int:ty),*) => {$(
        // SAFETY: The kernel's memory model makes aligned volatile accesses of up to a machine
        // word single-copy atomic, and by the type invariant there are no others.
        unsafe impl Sync for Volatile<$int> {}

        impl Volatile<$int> {
            /// Creates a new value.
            #[inline]
            pub const fn new(value: $int) -> Self {
                Self(UnsafeCell::new(value))
            }

            /// Reads the value, with no ordering.
            #[inline(always)]
            pub fn get(&self) -> $int {
                // SAFETY: The pointer comes from a reference, any bit pattern is a valid integer,
                // and by the type invariant concurrent accesses are volatile too.
                unsafe { self.0.get().read_volatile() }
            }

            /// Writes the value, with no ordering.
            #[inline(always)]
            pub fn set(&self, value: $int) {
                // SAFETY: The pointer comes from an `UnsafeCell`, and by the type invariant
                // concurrent accesses are volatile too.
                unsafe { self.0.get().write_volatile(value) }
            }

            /// Reads the value as `smp_load_acquire()` does: before all later accesses.
            #[inline(always)]
            pub fn get_acquire(&self) -> $int {
                let value = self.get();
                smp_acquire();
                value
            }

            /// Writes the value as `smp_store_release()` does: after all earlier accesses.
            #[inline(always)]
            pub fn set_release(&self, value: $int) {
                smp_release();
                self.set(value);
            }
        }
    )*};
}

kernel::build_assert::static_assert!(size_of::<usize>() == 8, "a 64-bit kernel is required");

impl_volatile!(u32, u64);

impl Volatile<u64> {
    /// Views the value as two halves, in address order.
    #[inline(always)]
    pub fn halves(&self) -> &[Volatile<u32>; 2] {
        // SAFETY: The types have the same size, the target is no more aligned, both consist of
        // `UnsafeCell`s of plain integers, and the kernel's memory model permits accesses of
        // mixed sizes.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}
