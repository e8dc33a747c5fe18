// SPDX-License-Identifier: GPL-2.0

//! Keeps `ib_mad` from replying for a device whose agents it is about to free.
//!
//! `agent_send_response()` uses a port's agent without a reference, and `ib_agent_port_close()` does
//! not wait for it. A request that arrives during unregistration could thus use a freed agent.

use crate::bindings;
use core::ptr;
use kernel::sync::atomic::{
    Atomic,
    Full, //
};

/// Admits MADs until it is closed.
///
/// # Invariants
///
/// Without the bit [`Self::CLOSED`], `state` is zero or the exposed address of one of `ib_core`'s
/// own workqueues.
pub(crate) struct ReplyGate {
    state: Atomic<usize>,
}

impl ReplyGate {
    const CLOSED: usize = 1;

    pub(crate) fn new() -> Self {
        // INVARIANT: It is zero.
        Self {
            state: Atomic::new(0),
        }
    }

    /// Whether the MAD of `wc` may get a reply. If so, [`Self::close`] waits for its handler.
    ///
    /// # Safety
    ///
    /// `wc` belongs to a live QP of `ib_mad`.
    pub(crate) unsafe fn admits(&self, wc: &bindings::ib_wc) -> bool {
        // SAFETY: By the safety requirements. Such a QP has a CQ from `ib_alloc_cq()`, which sets
        // this field once.
        let queue = unsafe { (*(*wc.qp).recv_cq).comp_wq };
        // INVARIANT: `ib_alloc_cq()` chooses one of `ib_core`'s own workqueues.
        match self.state.cmpxchg(0, queue.expose_provenance(), Full) {
            Ok(_) => true,
            Err(state) => state & Self::CLOSED == 0,
        }
    }

    /// Admits no more MADs, and waits for the handlers of those that were admitted.
    pub(crate) fn close(&self) {
        // INVARIANT: The rest is zero.
        let queue = self.state.xchg(Self::CLOSED, Full) & !Self::CLOSED;
        if queue != 0 {
            // SAFETY: By the invariant this is a workqueue, which lasts as long as `ib_core` is
            // loaded.
            unsafe { bindings::__flush_workqueue(ptr::with_exposed_provenance_mut(queue)) };
        }
    }
}
