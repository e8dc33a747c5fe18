// SPDX-License-Identifier: GPL-2.0

//! A spinlock that is held with interrupts off.

use kernel::{
    prelude::*,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Lock, //
    }, //
};
use module_bindings as bindings;

/// Creates a [`SpinLockIrq`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_spinlock_irq {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::SpinLockIrq::new(
            $inner, $crate::optional_name!($($name)?), $crate::static_lock_class!())
    };
}

/// A guard restores interrupts to how it found them, so guards that are not dropped in the reverse
/// order of locking may deadlock.
pub type SpinLockIrq<T> = Lock<T, SpinLockIrqBackend>;

/// `spin_lock_irqsave()`.
pub struct SpinLockIrqBackend;

// SAFETY: The state is a `spinlock_t`, which has one holder at a time. `relock` is the default.
unsafe impl Backend for SpinLockIrqBackend {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    #[inline]
    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The requirements are the same as this function's.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: By the safety requirements, the lock is initialised.
        unsafe { bindings::spin_lock_saving_irq(ptr) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: By the safety requirements, the lock is initialised.
        unsafe { bindings::backport_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: By the safety requirements, the lock is held, and `flags` are from taking it.
        unsafe { bindings::spin_unlock_restoring_irq(ptr, *flags) }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: The requirements are the same as this function's.
        unsafe { SpinLockBackend::assert_is_held(ptr) }
    }
}
