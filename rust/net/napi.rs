// SPDX-License-Identifier: GPL-2.0

//! NAPI: polling a queue in a softirq, in place of handling each interrupt.
//!
//! NAPI alone does not make a poll exclusive: netpoll and busy polling call it too, and another CPU
//! may start one as soon as `napi_complete_done()` has been called. So each poll takes a spinlock.
//! The same lock lets a task change a queue between two polls, without stopping it.

use crate::{
    bindings,
    device::Device,
    rtnl::Rtnl, //
};
use core::{
    cell::UnsafeCell,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        SpinLock, //
    },
    types::Opaque, //
};

pub(crate) type PollFn = unsafe extern "C" fn(*mut bindings::napi_struct, c_int) -> c_int;

/// Which of a device's queues something is.
#[derive(Clone, Copy)]
pub(crate) enum QueueId {
    Rx(u16),
    Tx(u16),
}

impl QueueId {
    /// Tells user space which instance, if any, polls the queue.
    ///
    /// # Safety
    ///
    /// `device` has the queue. `napi` is null, or has been added to `device`.
    unsafe fn link(self, _rtnl: &Rtnl, device: &Device, napi: *mut bindings::napi_struct) {
        let (index, kind) = match self {
            Self::Rx(index) => (index, bindings::NETDEV_QUEUE_TYPE_RX),
            Self::Tx(index) => (index, bindings::NETDEV_QUEUE_TYPE_TX),
        };
        // SAFETY: By the safety requirements, and the RTNL is held.
        unsafe { bindings::netif_queue_set_napi(device.as_raw(), index.into(), kind, napi) }
    }
}

/// A NAPI instance. It can be scheduled at any time, which has no effect unless it is started.
///
/// # Invariants
///
/// `owner` is null unless the instance is added and enabled. It is only written under the RTNL,
/// while no poll can run. At other times `raw` is marked as scheduled, so that nothing polls it.
#[repr(C)]
pub(crate) struct Napi {
    raw: Opaque<bindings::napi_struct>,
    owner: UnsafeCell<*const ()>,
}

// SAFETY: The instance is not tied to a thread.
unsafe impl Send for Napi {}

// SAFETY: Scheduling is atomic, and all else is done under the RTNL or by a poll.
unsafe impl Sync for Napi {}

impl Napi {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let raw = Opaque::<bindings::napi_struct>::zeroed();
        // SAFETY: The pointer is valid, and nothing else has it.
        unsafe { (*raw.get()).state = 1 << bindings::NAPI_STATE_SCHED };
        // INVARIANT: It is marked as scheduled.
        let napi = Self {
            raw,
            owner: UnsafeCell::new(ptr::null()),
        };
        Ok(Arc::new(napi, GFP_KERNEL)?)
    }

    #[inline(always)]
    pub(crate) fn as_raw(&self) -> *mut bindings::napi_struct {
        self.raw.get()
    }

    /// What was passed to [`Self::start`].
    ///
    /// # Safety
    ///
    /// The caller is the poll function of `raw`, and `T` is the type that it was started with.
    #[inline(always)]
    pub(crate) unsafe fn owner<'a, T>(raw: *mut bindings::napi_struct) -> &'a T {
        // SAFETY: `raw` is the first field of a `Napi`, whose owner stays valid while it is polled.
        unsafe { &*(*(*raw.cast::<Self>()).owner.get()).cast() }
    }

    fn is_started(&self, _rtnl: &Rtnl) -> bool {
        // SAFETY: By the invariant it is only written under the RTNL.
        !unsafe { *self.owner.get() }.is_null()
    }

    /// Has `poll` called from now on, unless that is so already.
    ///
    /// # Safety
    ///
    /// `device` has `queue`, for which there is no other instance. [`Self::stop`] is called with
    /// the same two before `self`, `owner` or `device` moves or is dropped.
    pub(crate) unsafe fn start<T>(
        &self,
        rtnl: &Rtnl,
        (device, queue): (&Device, QueueId),
        (owner, poll): (&T, PollFn),
        irq: Option<u32>,
    ) {
        if self.is_started(rtnl) {
            return;
        }
        let (raw, dev) = (self.as_raw(), device.as_raw());
        let irq = irq.and_then(|irq| irq.try_into().ok()).unwrap_or(-1);
        // SAFETY: The instance is not added, so no poll runs. A device has a NAPI configuration
        // for each of its queues. The caller sees to it that all is undone in time.
        unsafe {
            *self.owner.get() = ptr::from_ref(owner).cast();
            match queue {
                QueueId::Rx(index) => {
                    bindings::netif_napi_add_config(dev, raw, Some(poll), index.into());
                }
                QueueId::Tx(_) => bindings::netif_napi_add_tx(dev, raw, Some(poll)),
            }
            bindings::netif_napi_set_irq(raw, irq);
            bindings::napi_enable(raw);
            queue.link(rtnl, device, raw);
        }
    }

    /// Waits for a poll in progress, and allows no more.
    ///
    /// # Safety
    ///
    /// If the instance is started, that was with `device` and `queue`.
    pub(crate) unsafe fn stop(&self, rtnl: &Rtnl, (device, queue): (&Device, QueueId)) {
        if !self.is_started(rtnl) {
            return;
        }
        // SAFETY: The instance is added and enabled. Disabling leaves it marked as scheduled, and
        // deleting it waits for an RCU grace period, which ends any poll that had completed.
        unsafe {
            queue.link(rtnl, device, ptr::null_mut());
            bindings::napi_disable(self.as_raw());
            bindings::netif_napi_del(self.as_raw());
            *self.owner.get() = ptr::null();
        }
    }

    /// Has a poll run soon. It is for tasks, which would otherwise leave the softirq pending.
    pub(crate) fn schedule(&self) {
        // SAFETY: By the invariant, the instance is enabled or else ignores this.
        without_softirqs(|| unsafe { bindings::napi_schedule(self.as_raw()) });
    }
}

/// Lets an interrupt handler have a queue polled. It may be kept and dropped in any context.
#[derive(Clone)]
pub struct Waker(pub(crate) Arc<Napi>);

impl Waker {
    /// Has the queue polled as soon as the interrupt ends, if it is started.
    #[inline]
    pub fn wake(&self) {
        // SAFETY: By the invariant of `Napi`, the instance is enabled or else ignores this.
        unsafe { bindings::napi_schedule(self.0.as_raw()) }
    }
}

fn without_softirqs<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: It is paired with the call below.
    unsafe { bindings::softirqs_disable() };
    let result = f();
    // SAFETY: They were disabled above.
    unsafe { bindings::softirqs_enable() };
    result
}

/// Runs `f` on what a poll uses, from a task.
pub(crate) fn between_polls<T: Unpin, R>(lock: &SpinLock<T>, f: impl FnOnce(&mut T) -> R) -> R {
    without_softirqs(|| f(&mut lock.lock()))
}
