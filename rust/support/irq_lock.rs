// SPDX-License-Identifier: GPL-2.0

//! A spinlock for data paths, held with interrupts off for the length of a closure.
//!
//! [`kernel::sync::SpinLockIrq`] counts how often interrupts are disabled, so that its guards can
//! be dropped in any order, and is reached through C helpers. Closures always nest, so this is
//! `spin_lock_irqsave()` itself.

use kernel::{
    prelude::*,
    sync::{
        lock::Lock,
        LockClassKey, //
    }, //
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
#[pin_data]
pub struct IrqLock<T> {
    #[pin]
    lock: Lock<T, backend::Chosen>,
}

impl<T: Unpin> IrqLock<T> {
    /// Prefer [`new_irq_lock!`].
    pub fn new(
        value: T,
        name: &'static CStr,
        key: Pin<&'static LockClassKey>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            lock <- Lock::new(value, name, key),
        })
    }

    /// Runs `f` with the lock held. Interrupts are then as they were before, so a lock that `f`
    /// takes must be released by then, or it may deadlock.
    #[inline(always)]
    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        f(&mut self.lock.lock())
    }
}

// On these kernels `spin_lock_irqsave()` is no function that a module can call.
#[cfg(any(
    not(CONFIG_SMP),
    CONFIG_PREEMPT_RT,
    CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
    CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
))]
mod backend {
    pub(super) type Chosen = kernel::sync::lock::spinlock::SpinLockIrqBackend;
}

#[cfg(not(any(
    not(CONFIG_SMP),
    CONFIG_PREEMPT_RT,
    CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
    CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
)))]
mod backend {
    use kernel::{
        bindings,
        prelude::*,
        sync::lock::Backend, //
    };

    pub(super) struct Chosen;

    // SAFETY: The `spinlock_t` ensures mutual exclusion, and `relock` is the default one.
    unsafe impl Backend for Chosen {
        type State = bindings::spinlock_t;
        type GuardState = c_ulong;

        unsafe fn init(
            lock: *mut Self::State,
            name: *const c_char,
            key: *mut bindings::lock_class_key,
        ) {
            // SAFETY: The caller passes a lock that is valid for writes, and a static name and key.
            unsafe { bindings::__spin_lock_init(lock, name, key) }
        }

        #[inline(always)]
        unsafe fn lock(lock: *mut Self::State) -> c_ulong {
            // SAFETY: The lock is initialised. Without `PREEMPT_RT` it is a `raw_spinlock_t`.
            unsafe { bindings::_raw_spin_lock_irqsave(lock.cast()) }
        }

        unsafe fn try_lock(_lock: *mut Self::State) -> Option<c_ulong> {
            None
        }

        #[inline(always)]
        unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
            // SAFETY: The caller holds the lock, and `flags` are from taking it.
            unsafe { bindings::_raw_spin_unlock_irqrestore(lock.cast(), *flags) }
        }

        #[inline(always)]
        unsafe fn assert_is_held(_lock: *mut Self::State) {}
    }
}
