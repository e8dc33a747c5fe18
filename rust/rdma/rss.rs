// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling: receive work queues, and the tables that spread frames over them.
//!
//! Only user space has these. A queue pair that is created with an [`IndirectionTable`] has no
//! receive queue of its own, and passes each frame on to the table's entry for its hash.

use crate::{
    bindings,
    gate::WeakRef,
    layout::ObjectTypes,
    user::{
        Udata,
        User, //
    }, //
};
use kernel::prelude::*;

c_enum! {
    /// The state of a receive work queue.
    pub enum WqState {
        /// Empty, as it is when it is created.
        Reset = IB_WQS_RESET,
        /// Ready to receive.
        Ready = IB_WQS_RDY,
        /// Every request is flushed.
        Error = IB_WQS_ERR,
    }
}

c_flags! {
    /// The options of a receive work queue.
    pub struct WqFlags(u32) of WqFlag {
        /// Frames keep their FCS.
        ScatterFcs = IB_WQ_FLAGS_SCATTER_FCS,
    }
}

/// A request for a receive work queue.
#[non_exhaustive]
pub struct WqInit<'a, T: ObjectTypes> {
    /// The protection domain.
    pub pd: &'a T::Pd,
    /// The CQ of its requests.
    pub cq: &'a T::Cq,
    /// The options. The provider must refuse those that it lacks.
    pub flags: WqFlags,
    /// The new queue's handle.
    pub handle: WqHandle,
    /// The caller.
    pub user: User<'a, T>,
    /// The least number of requests to hold. The provider replaces it by the real one.
    pub max_wr: u32,
    /// Likewise, the entries in a request.
    pub max_sge: u32,
    /// The number by which tables and completions name it, which the provider sets.
    pub wq_num: u32,
}

/// A change of a receive work queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct WqChange {
    /// The state to move to.
    pub state: Option<WqState>,
    /// The state that the consumer takes it to be in.
    pub cur_state: Option<WqState>,
}

/// What a provider keeps for a receive work queue. Dropping it destroys the queue.
pub trait ReceiveWq: Send + Sync {
    /// Changes the queue's state. `ib_core` does not serialise changes to one queue.
    fn modify(&self, change: &WqChange, udata: Udata<'_>) -> Result;
}

/// Raises a receive work queue's events. See [Handles](crate#handles).
#[derive(Clone)]
pub struct WqHandle(pub(crate) WeakRef<bindings::ib_wq>);

impl WqHandle {
    /// Tells the consumer that the queue has failed, with no completion to say why.
    pub fn fatal_event(&self) {
        // SAFETY: This event applies to receive work queues.
        unsafe { self.0.raise(bindings::IB_EVENT_WQ_FATAL) };
    }
}

/// Receive work queues of the caller's context, in the order in which a hash selects them.
///
/// They last until the table is destroyed, and the table until its queue pairs are.
///
/// # Invariants
///
/// Each pointer is to a receive work queue that is valid for `'a`.
#[derive(Clone, Copy)]
pub struct IndirectionTable<'a>(&'a [*mut bindings::ib_wq]);

impl<'a> IndirectionTable<'a> {
    /// # Safety
    ///
    /// `raw` is null, or a table whose entries are set and which is held during `'a`.
    pub(crate) unsafe fn from_raw(raw: *const bindings::ib_rwq_ind_table) -> Option<Self> {
        // INVARIANT: A table holds its queues.
        // SAFETY: By the safety requirements. Neither field nor any entry ever changes.
        (!raw.is_null()).then(|| unsafe {
            let length = 1 << (*raw).log_ind_tbl_size;
            Self(core::slice::from_raw_parts((*raw).ind_tbl, length))
        })
    }

    /// Returns the [`WqInit::wq_num`] of each entry. Their count is a power of two.
    pub fn numbers(self) -> impl ExactSizeIterator<Item = u32> + 'a {
        // SAFETY: By the invariant, and the field never changes.
        self.0.iter().map(|&wq| unsafe { (*wq).wq_num })
    }
}
