// SPDX-License-Identifier: GPL-2.0

//! The lock under which interfaces are configured.
//!
//! C header: [`include/linux/rtnetlink.h`](srctree/include/linux/rtnetlink.h)

use crate::bindings;
use kernel::types::NotThreadSafe;

/// Proof that this task holds the RTNL.
///
/// # Invariants
///
/// The current task holds the RTNL for as long as the value exists.
pub struct Rtnl(NotThreadSafe);

impl Rtnl {
    /// Runs `f` with the RTNL held. May sleep.
    pub fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: It can be called from any context that may sleep.
        unsafe { bindings::rtnl_lock() };
        // INVARIANT: It was taken above, and `f` cannot keep the reference.
        let result = f(&Self(NotThreadSafe));
        // SAFETY: It was taken above.
        unsafe { bindings::rtnl_unlock() };
        result
    }

    /// # Safety
    ///
    /// The current task holds the RTNL for as long as the result exists.
    pub(crate) unsafe fn assume_held() -> Self {
        // INVARIANT: By the safety requirements.
        Self(NotThreadSafe)
    }
}
