// SPDX-License-Identifier: GPL-2.0

//! See [`kernel::sync`].

pub use kernel::sync::*;

#[cfg(LACKS_BARRIERS)]
pub mod barrier;

#[cfg(LACKS_SPINLOCK_IRQ)]
mod spinlock_irq;
#[cfg(LACKS_SPINLOCK_IRQ)]
pub use spinlock_irq::{
    SpinLockIrq,
    SpinLockIrqBackend, //
};

/// See [`kernel::sync::rcu`].
#[cfg(LACKS_SYNCHRONIZE_RCU)]
pub mod rcu {
    pub use kernel::sync::rcu::*;

    /// Sleeps until every read-side critical section that has begun is over.
    #[inline]
    pub fn synchronize_rcu() {
        // SAFETY: It has no requirements.
        unsafe { kernel::bindings::synchronize_rcu() }
    }
}
