// SPDX-License-Identifier: GPL-2.0

//! A counting completion with a timed, uninterruptible wait.
//!
//! C header: [`include/linux/completion.h`](srctree/include/linux/completion.h)

use kernel::{
    bindings,
    prelude::*,
    time::{
        msecs_to_jiffies,
        Delta, //
    },
    types::Opaque, //
};

/// A `struct completion` that can be reused: each [`Completion::complete`] ends one [`Completion::wait`].
///
/// # Invariants
///
/// `inner` is an initialised `struct completion`.
#[pin_data]
pub struct Completion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A `struct completion` is not tied to a thread.
unsafe impl Send for Completion {}

// SAFETY: A `struct completion` has its own lock.
unsafe impl Sync for Completion {}

impl Completion {
    /// Creates a completion that no wait will pass yet.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // INVARIANT: Initialised here.
            inner <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writes.
                unsafe { bindings::init_completion(slot) }
            }),
        })
    }

    /// Wakes a waiter, or the next one to come. May be called in any context.
    pub fn complete(&self) {
        // SAFETY: The completion is initialised, by the type invariant.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Sleeps until a call of `complete`. Returns `false` if `timeout` passed first.
    #[must_use]
    pub fn wait(&self, timeout: Delta) -> bool {
        let millis = timeout.as_millis_ceil().max(0);
        let jiffies = msecs_to_jiffies(millis.try_into().unwrap_or(u32::MAX));
        // SAFETY: The completion is initialised, by the type invariant.
        unsafe { bindings::wait_for_completion_timeout(self.inner.get(), jiffies) != 0 }
    }
}
