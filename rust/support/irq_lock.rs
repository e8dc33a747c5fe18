// SPDX-License-Identifier: GPL-2.0

//! A spinlock for data paths, held with interrupts off for the length of a closure.
//!
//! [`kernel::sync::SpinLockIrq`] counts how often interrupts are disabled, so that its guards can
//! be dropped in any order, and is reached through C helpers. Closures always nest, so this is
//! `spin_lock_irqsave()` itself.

use core::cell::UnsafeCell;
use kernel::{
    bindings,
    prelude::*,
    sync::LockClassKey,
    types::Opaque, //
};

/// Creates an [`IrqLock`] initialiser with a lock class of its own.
#[macro_export]
macro_rules! new_irq_lock {
    ($inner:expr) => {
        $crate::IrqLock::new(
            $inner,
            ::kernel::optional_name!(),
            ::kernel::static_lock_class!(),
        )
    };
}

/// Guards a `T` that interrupt handlers use too.
///
/// # Invariants
///
/// `lock` is initialised, and `value` is only used while it is held.
// The lock shares a cache line with the start of the value.
#[pin_data]
#[repr(C)]
pub struct IrqLock<T> {
    #[pin]
    lock: Opaque<bindings::spinlock_t>,
    value: UnsafeCell<T>,
}

// SAFETY: A spinlock that is not held is not tied to a thread.
unsafe impl<T: Send> Send for IrqLock<T> {}

// SAFETY: By the invariant, one thread at a time uses the value.
unsafe impl<T: Send> Sync for IrqLock<T> {}

impl<T> IrqLock<T> {
    /// Prefer [`new_irq_lock!`].
    pub fn new(
        value: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            // INVARIANT: Initialised here.
            lock <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writes, and the name and key are static.
                unsafe { bindings::__spin_lock_init(slot, name.as_char_ptr(), key.as_ptr()) }
            }),
            value: UnsafeCell::new(value),
        })
    }

    /// Runs `f` with the lock held. Interrupts are then as they were before, so a lock that `f`
    /// takes must be released by then, or it may deadlock.
    #[inline(always)]
    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The lock is initialised. Without `PREEMPT_RT` it is a `raw_spinlock_t`.
        let flags = unsafe { calls::lock(self.lock.get().cast()) };
        // SAFETY: The lock is held.
        let result = f(unsafe { &mut *self.value.get() });
        // SAFETY: The lock is held, and `flags` are from taking it.
        unsafe { calls::unlock(self.lock.get().cast(), flags) };
        result
    }
}

// On these kernels `spin_lock_irqsave()` is no function that a module can call.
#[cfg(any(
    not(CONFIG_SMP),
    CONFIG_PREEMPT_RT,
    CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
    CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
))]
mod calls {
    pub(super) use module_bindings::{
        spin_lock_saving_irq as lock,
        spin_unlock_restoring_irq as unlock, //
    };
}

#[cfg(not(any(
    not(CONFIG_SMP),
    CONFIG_PREEMPT_RT,
    CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
    CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
)))]
mod calls {
    pub(super) use kernel::bindings::{
        _raw_spin_lock_irqsave as lock,
        _raw_spin_unlock_irqrestore as unlock, //
    };
}
