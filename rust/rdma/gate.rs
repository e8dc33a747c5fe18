// SPDX-License-Identifier: GPL-2.0

//! Revocable access to a C object from any context.
//!
//! [`kernel::revocable::Revocable`] would make each destruction wait for an RCU grace period,
//! and a process may exit with many thousands of queues. This waits only for actual users.

use crate::bindings;
// The `kernel` crate's atomics are calls into C. Those of `core` will do, as C never sees a gate.
use core::{
    ptr::NonNull,
    sync::atomic::{
        AtomicU32,
        Ordering::{
            AcqRel,
            Acquire,
            Relaxed,
            Release, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Completion, //
    }, //
};

/// The object is being destroyed, or is gone.
const REVOKED: u32 = 1 << 31;
/// The object's consumer is not yet ready for events.
const EVENTS_OFF: u32 = 1 << 30;
/// [`WeakRef::dispatch_serially`] is using the object.
const RUNNING: u32 = 1 << 29;
/// Another event arrived while [`RUNNING`] was set.
const AGAIN: u32 = 1 << 28;

#[pin_data]
struct Gate {
    /// The flags above, plus the number of calls of [`WeakRef::enter`] in progress.
    state: AtomicU32,
    /// Completed by the last user to leave after revocation.
    #[pin]
    idle: Completion,
}

/// The C object's end of a gate. Dropping it revokes every [`WeakRef`].
pub(crate) struct Revoker(Arc<Gate>);

impl Revoker {
    pub(crate) fn new() -> Result<Self> {
        let gate = pin_init!(Gate {
            state: AtomicU32::new(EVENTS_OFF),
            idle <- Completion::new(),
        });
        Ok(Self(Arc::pin_init(gate, GFP_KERNEL)?))
    }

    /// Returns a reference to `raw` that this can revoke.
    ///
    /// # Safety
    ///
    /// `raw` is valid until `self` is revoked or dropped.
    pub(crate) unsafe fn weak_ref<K>(&self, raw: *mut K) -> WeakRef<K> {
        // INVARIANT: By the safety requirements.
        WeakRef {
            // SAFETY: A valid pointer is not null.
            raw: unsafe { NonNull::new_unchecked(raw) },
            gate: self.0.clone(),
        }
    }

    /// Lets events through from now on.
    pub(crate) fn enable_events(&self) {
        if self.0.state.load(Relaxed) & EVENTS_OFF != 0 {
            self.0.state.fetch_and(!EVENTS_OFF, Release);
        }
    }

    /// Turns new users away and waits for the present ones. May sleep.
    ///
    /// Only the thread that destroys the object calls this, but it may do so repeatedly.
    pub(crate) fn revoke(&self) {
        let gate = &*self.0;
        if gate.state.load(Relaxed) & REVOKED == 0
            && gate.state.fetch_add(REVOKED, AcqRel) & !EVENTS_OFF != 0
        {
            gate.idle.wait_for_completion();
        }
    }
}

impl Drop for Revoker {
    fn drop(&mut self) {
        self.revoke();
    }
}

/// The provider's end of a gate.
///
/// # Invariants
///
/// `raw` is valid until [`Revoker::revoke`] has returned for `gate`.
pub(crate) struct WeakRef<K> {
    raw: NonNull<K>,
    gate: Arc<Gate>,
}

// SAFETY: Verbs objects are not tied to a thread, and the gate is thread-safe.
unsafe impl<K> Send for WeakRef<K> {}

// SAFETY: As above, and a shared reference gives out only a raw pointer.
unsafe impl<K> Sync for WeakRef<K> {}

impl<K> Clone for WeakRef<K> {
    fn clone(&self) -> Self {
        // INVARIANT: Both fields are those of `self`.
        Self {
            raw: self.raw,
            gate: self.gate.clone(),
        }
    }
}

impl<K> WeakRef<K> {
    #[inline]
    fn enter<R>(&self, blocked_by: u32, f: impl FnOnce(*mut K) -> R) -> Option<R> {
        let gate = &*self.gate;
        let admitted = gate.state.fetch_add(1, Acquire) & blocked_by == 0;
        let result = admitted.then(|| f(self.raw.as_ptr()));
        // It acquires too, so that the last to leave passes on the others' accesses as well.
        if gate.state.fetch_sub(1, AcqRel) & !EVENTS_OFF == REVOKED | 1 {
            gate.idle.complete_all();
        }
        result
    }

    /// Calls `f` with the object, which is valid meanwhile, unless it has been revoked.
    #[inline]
    pub(crate) fn access<R>(&self, f: impl FnOnce(*mut K) -> R) -> Option<R> {
        self.enter(REVOKED, f)
    }

    /// Like [`Self::access`], but only once the consumer's handlers are set and ready.
    #[inline]
    fn dispatch(&self, f: impl FnOnce(*mut K)) {
        self.enter(REVOKED | EVENTS_OFF, f);
    }

    /// Like [`Self::dispatch`], but never runs `f` twice at once, and never waits.
    ///
    /// If a call is in progress, that call runs its `f` once more instead. So all callers for one
    /// object must pass the same `f`.
    #[inline(always)]
    pub(crate) fn dispatch_serially(&self, f: impl Fn(*mut K)) {
        let state = &self.gate.state;
        let swap = |from, to| state.compare_exchange(from, to, AcqRel, Relaxed).is_ok();
        if swap(0, RUNNING) || self.start_running() {
            loop {
                f(self.raw.as_ptr());
                if swap(RUNNING, 0) || self.stop_running() {
                    break;
                }
            }
        }
    }

    /// Returns whether this has set [`RUNNING`]. If another call has, it sets [`AGAIN`].
    #[cold]
    #[inline(never)]
    fn start_running(&self) -> bool {
        let before = self.gate.state.fetch_update(AcqRel, Relaxed, |state| {
            let flag = if state & RUNNING == 0 { RUNNING } else { AGAIN };
            (state & (REVOKED | EVENTS_OFF) == 0).then_some(state | flag)
        });
        before.is_ok_and(|state| state & RUNNING == 0)
    }

    /// Returns whether this has cleared [`RUNNING`]. If another run is due, it clears only [`AGAIN`].
    #[cold]
    #[inline(never)]
    fn stop_running(&self) -> bool {
        let next = |state: u32| match state & (AGAIN | REVOKED) {
            AGAIN => state & !AGAIN,
            _ => state & !(AGAIN | RUNNING),
        };
        let update = |state| Some(next(state));
        let (Ok(before) | Err(before)) = self.gate.state.fetch_update(AcqRel, Relaxed, update);
        if next(before) == REVOKED {
            self.gate.idle.complete_all();
        }
        next(before) & RUNNING == 0
    }
}

/// Implements `raise` for a kind of object, from its member of `ib_event` and its context field.
macro_rules! impl_raise {
    ($c:ident, $member:ident, $context:ident) => {
        impl WeakRef<bindings::$c> {
            /// Passes an asynchronous event to the object's handler, if it has one.
            ///
            /// # Safety
            ///
            /// `event` applies to this kind of object.
            pub(crate) unsafe fn raise(&self, event: u32) {
                // SAFETY: The object is valid and ready. Handlers may be called from any context.
                self.dispatch(|raw| unsafe {
                    let mut event = bindings::ib_event {
                        device: (*raw).device,
                        element: bindings::ib_event__bindgen_ty_1 { $member: raw },
                        event,
                    };
                    if let Some(handler) = (*raw).event_handler {
                        handler(&raw mut event, (*raw).$context);
                    }
                });
            }
        }
    };
}

impl_raise!(ib_cq, cq, cq_context);
impl_raise!(ib_qp, qp, qp_context);
impl_raise!(ib_srq, srq, srq_context);
impl_raise!(ib_wq, wq, wq_context);
