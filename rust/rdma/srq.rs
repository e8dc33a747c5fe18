// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use crate::{
    bindings,
    gate::{
        Revoker,
        WeakRef, //
    },
    layout::{
        self,
        ObjectTypes, //
    },
    user::User,
    wq::SrqSerial, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

c_enum! {
    /// An asynchronous event of a shared receive queue.
    pub enum SrqEvent {
        /// It has failed.
        Error = IB_EVENT_SRQ_ERR,
        /// It holds fewer requests than its limit, which is now disarmed.
        LimitReached = IB_EVENT_SRQ_LIMIT_REACHED,
    }
}

/// The attributes of a shared receive queue.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct SrqAttr {
    /// The most requests.
    pub max_wr: u32,
    /// The most entries in a request.
    pub max_sge: u32,
    /// The armed limit, or zero. It has no meaning at creation.
    pub limit: u32,
}

/// The attributes of a shared receive queue to change.
#[derive(Clone, Copy, Debug)]
pub struct SrqChange {
    /// The least number of requests to hold.
    pub max_wr: Option<u32>,
    /// The limit to arm.
    pub limit: Option<u32>,
}

/// What a shared receive queue for XRC has in addition.
pub struct XrcSrq<'a, T: ObjectTypes> {
    /// The XRC domain.
    pub xrcd: &'a T::Xrcd,
    /// The CQ of its requests.
    pub cq: &'a T::Cq,
}

/// A request for a shared receive queue.
#[non_exhaustive]
pub struct SrqInit<'a, T: ObjectTypes> {
    /// The protection domain.
    pub pd: &'a T::Pd,
    /// The L_Key for all DMA addresses in `pd`, if that is a kernel PD.
    pub local_dma_lkey: u32,
    /// The XRC domain and CQ, if this is an XRC SRQ.
    pub xrc: Option<XrcSrq<'a, T>>,
    /// The new queue's handle.
    pub handle: SrqHandle,
    /// The name of the module that created `pd`, unless user space did.
    pub owner: Option<&'a CStr>,
    /// The caller, unless that is the kernel.
    pub user: Option<User<'a, T>>,
    /// The least sizes to give it. The provider replaces them by the real ones.
    pub attr: SrqAttr,
    /// The number by which XRC senders address it, which the provider sets.
    pub srq_num: u32,
}

/// Raises a shared receive queue's events. See [Handles](crate#handles).
#[derive(Clone)]
pub struct SrqHandle(pub(crate) WeakRef<bindings::ib_srq>);

impl SrqHandle {
    /// Tells the consumer of `event`.
    pub fn event(&self, event: SrqEvent) {
        // SAFETY: Each `SrqEvent` applies to SRQs.
        unsafe { self.0.raise(event as u32) };
    }
}

/// This crate's part of a shared receive queue.
pub(crate) struct Private {
    pub(crate) revoker: Revoker,
    pub(crate) serial: SrqSerial,
}

layout::impl_kind!(ib_srq => Private, Srq);

impl Private {
    pub(crate) fn new(revoker: Revoker) -> Self {
        static CREATED: Atomic<u64> = Atomic::new(0);
        Self {
            revoker,
            serial: SrqSerial::MIN.saturating_add(CREATED.fetch_add(1, Relaxed)),
        }
    }
}
