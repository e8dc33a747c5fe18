// SPDX-License-Identifier: GPL-2.0

//! Running a CQ's completion handler.
//!
//! A kernel consumer's handler is short, and runs at once. The handler of `ib_uverbs` allocates,
//! and wakes a process at a rate which the process chooses, so it runs as a bottom half.

use crate::{
    bindings,
    gate::Revoker,
    layout, //
};
use kernel::{
    container_of,
    prelude::*,
    static_lock_class,
    types::Opaque, //
};

/// This crate's part of a CQ.
///
/// # Invariants
///
/// In a CQ that has been created, `work` is initialised and `cq` is that CQ.
pub(crate) struct Events {
    pub(super) revoker: Revoker,
    work: Opaque<bindings::work_struct>,
    cq: *mut bindings::ib_cq,
}

layout::impl_kind!(ib_cq => Events, Cq);

impl Events {
    pub(crate) fn new(revoker: Revoker, cq: *mut bindings::ib_cq) -> Self {
        Self {
            revoker,
            work: Opaque::uninit(),
            cq,
        }
    }

    /// Completes the creation of a CQ, now that its parts are in place.
    ///
    /// # Safety
    ///
    /// `cq` has just been initialised, and its events have not been enabled.
    pub(crate) unsafe fn prepare(cq: *mut bindings::ib_cq) {
        // SAFETY: Nothing else uses the work, which stays in place. The name and key are static.
        // INVARIANT: `work` is initialised here.
        unsafe {
            bindings::init_work_with_key(
                (*layout::private_ptr(cq)).work.get(),
                Some(run_deferred),
                false,
                c"rdma::cq::Events".as_char_ptr(),
                static_lock_class!().as_ptr(),
            );
        }
    }

    /// Runs the completion handler of a kernel CQ, or queues that of a user CQ.
    ///
    /// # Safety
    ///
    /// The caller has been admitted by the CQ's gate, and no other call for it is in progress.
    #[inline]
    pub(super) unsafe fn raise(cq: *mut bindings::ib_cq) {
        // SAFETY: The CQ is valid and ready. `stop` cancels the work once the gate is closed.
        unsafe {
            if is_user(cq) {
                bindings::queue_work_on(
                    bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                    bindings::system_bh_wq,
                    (*layout::private_ptr(cq)).work.get(),
                );
            } else {
                run_handler(cq);
            }
        }
    }

    /// Ends a created CQ's events, and waits for a handler that is running. May sleep.
    pub(crate) fn stop(&self) {
        self.revoker.revoke();
        // SAFETY: By the invariant the work is initialised.
        unsafe { bindings::cancel_work_sync(self.work.get()) };
    }
}

/// Returns whether user space owns a CQ.
///
/// # Safety
///
/// `cq` is valid.
#[inline]
pub(crate) unsafe fn is_user(cq: *mut bindings::ib_cq) -> bool {
    // SAFETY: The CQ is valid, and the field never changes.
    !unsafe { (*cq).uobject }.is_null()
}

/// # Safety
///
/// `cq` is valid and ready for events, and its handler is not running.
#[inline]
unsafe fn run_handler(cq: *mut bindings::ib_cq) {
    // SAFETY: The CQ is valid, and its handler was set for good before a QP could use it.
    unsafe {
        if let Some(handler) = (*cq).comp_handler {
            handler(cq, (*cq).cq_context);
        }
    }
}

/// # Safety
///
/// `work` was queued by [`Events::raise`].
unsafe extern "C" fn run_deferred(work: *mut bindings::work_struct) {
    // SAFETY: Destroying the CQ waits for this call, and a work item never runs twice at once.
    unsafe { run_handler((*container_of!(Opaque::cast_from(work).cast_mut(), Events, work)).cq) }
}
