// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use self::events::Events;
use crate::{
    bindings,
    gate::WeakRef,
    layout::{
        self,
        ObjectTypes, //
    },
    umem::Umem,
    user::User, //
};
use core::cell::Cell;
use kernel::{
    prelude::*,
    sync::SpinLockIrq, //
};

pub(crate) mod events;

c_flags! {
    /// The options of a completion queue.
    pub struct CqFlags(u32) of CqFlag {
        /// Completions carry a timestamp.
        TimestampCompletion = IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION,
        /// An overrun does not put the queue in error.
        IgnoreOverrun = IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
    }
}

/// A request for a completion queue.
#[non_exhaustive]
pub struct CqInit<'a, T: ObjectTypes> {
    /// The least number of completions to hold.
    pub cqe: u32,
    /// The completion vector, which is one of the device's.
    pub comp_vector: u32,
    /// The options. The provider must refuse those that it lacks.
    pub flags: CqFlags,
    /// The new queue's handle.
    pub handle: CqHandle,
    /// The name of the module that asks, unless user space does.
    pub owner: Option<&'a CStr>,
    /// The caller, unless that is the kernel.
    pub user: Option<User<'a, T>>,
    /// The ring's memory, pinned for writing, if the caller passed it in the generic uverbs buffer
    /// attributes. Unless the provider takes it, the verb gives `EOPNOTSUPP`.
    pub buffer: Cell<Option<Umem>>,
}

/// A request for a completion event.
#[derive(Clone, Copy, Debug)]
pub struct Notify {
    /// Whether only a solicited or failed completion is to raise the event.
    pub solicited_only: bool,
    /// Whether the caller wants to know if it may have missed completions.
    pub report_missed: bool,
}

/// Raises a completion queue's events and sets its size. See [Handles](crate#handles).
#[derive(Clone)]
pub struct CqHandle(pub(crate) WeakRef<bindings::ib_cq>);

impl CqHandle {
    /// Runs the consumer's completion handler, or for user space has a bottom half run it.
    ///
    /// Consumers rely on it not running twice at once. If it is running, this returns and the
    /// other caller runs it again.
    #[inline(always)]
    pub fn completion_event(&self) {
        // SAFETY: The gate admits one caller at a time.
        self.0.dispatch_serially(|cq| unsafe { Events::raise(cq) });
    }

    /// Tells the consumer that the queue has overrun, or cannot be written.
    pub fn error_event(&self) {
        // SAFETY: This event applies to CQs.
        unsafe { self.0.raise(bindings::IB_EVENT_CQ_ERR) };
    }

    /// Returns whether the queue exists and belongs to user space.
    pub fn is_user(&self) -> bool {
        // SAFETY: The CQ is valid.
        self.0.access(|cq| unsafe { events::is_user(cq) }) == Some(true)
    }

    /// Sets the capacity that consumers see.
    ///
    /// # Errors
    ///
    /// - `EBUSY` if the queue is in `ib_core`'s pool, and its users have claimed more than `cqe`.
    /// - `EINVAL` if `cqe` does not fit in an `int`.
    /// - `ENODEV` if the queue is being destroyed.
    pub fn set_cqe(&self, cqe: u32) -> Result {
        self.update_cqe(|_| cqe).map(drop)
    }

    /// Lowers the capacity that consumers see to at most `cqe`, until the result is dropped.
    ///
    /// Do this before a resize, so that the pool promises no more than the new ring holds.
    ///
    /// # Errors
    ///
    /// As for [`Self::set_cqe`].
    pub fn lower_cqe(&self, cqe: u32) -> Result<LoweredCqe<'_>> {
        Ok(LoweredCqe {
            handle: self,
            final_cqe: self.update_cqe(|old| old.min(cqe))?,
        })
    }

    /// Sets the capacity to `f(old)`, and returns the old capacity.
    fn update_cqe(&self, f: impl FnOnce(u32) -> u32) -> Result<u32> {
        let update = |cq: *mut bindings::ib_cq| {
            // SAFETY: The CQ is valid, so its device is, whose lock is initialised.
            let pools = unsafe { SpinLockIrq::from_raw(&raw mut (*(*cq).device).cq_pools_lock) };
            let _guard = pools.lock();

            // SAFETY: The CQ is valid, and both fields change only under this lock.
            let (old, claimed) = unsafe { (u32::try_from((*cq).cqe)?, (*cq).cqe_used) };
            let new = f(old);
            if new < claimed {
                return Err(EBUSY);
            }
            // SAFETY: As above. This is `WRITE_ONCE()`, since C reads it without the lock.
            unsafe { (&raw mut (*cq).cqe).write_volatile(new.try_into()?) };
            Ok(old)
        };
        self.0.access(update).unwrap_or(Err(ENODEV))
    }
}

/// A capacity lowered by [`CqHandle::lower_cqe`]. Dropping this restores it.
#[must_use]
pub struct LoweredCqe<'a> {
    handle: &'a CqHandle,
    final_cqe: u32,
}

impl LoweredCqe<'_> {
    /// Sets the capacity to `cqe`, the size of the new ring, instead of restoring it.
    pub fn commit(mut self, cqe: u32) {
        self.final_cqe = cqe;
    }
}

impl Drop for LoweredCqe<'_> {
    fn drop(&mut self) {
        // Raising the capacity fails only while the CQ is being destroyed, when it does not matter.
        let _ = self.handle.set_cqe(self.final_cqe);
    }
}

/// Borrows the data of a CQ that a new QP or SRQ is to use, as [`layout::related`] does.
///
/// The CQ raises events from now on. Earlier there can be no cause for one, and `ib_alloc_cq()`
/// may not have finished setting up its handler.
///
/// # Safety
///
/// As for [`layout::related`].
pub(crate) unsafe fn attach<'a, T: ObjectTypes>(
    device: *mut bindings::ib_device,
    cq: *mut bindings::ib_cq,
) -> Result<Option<&'a T::Cq>> {
    // SAFETY: By the safety requirements.
    let data = unsafe { layout::related::<T, _>(device, cq) }?;
    if data.is_some() {
        // SAFETY: It is a live CQ of `device`.
        unsafe { &*layout::private_ptr(cq) }.revoker.enable_events();
    }
    Ok(data)
}
