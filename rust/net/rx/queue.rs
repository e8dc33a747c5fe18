// SPDX-License-Identifier: GPL-2.0

//! A receive queue, and the ring that it polls.

use crate::{
    bindings,
    device::Device,
    napi::{
        between_polls,
        Napi,
        QueueId,
        Waker, //
    },
    rtnl::Rtnl, //
};
use core::cell::Cell;
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    }, //
};

/// The driver's side of a receive queue. Neither method may sleep.
pub trait Ring: Send + Unpin + 'static {
    /// Receives at most `budget` packets, and returns how many there were.
    ///
    /// Returning the whole budget has it called again soon.
    fn poll(&mut self, poll: &Poll, budget: u32) -> u32;

    /// Asks the device for an interrupt as soon as there is more, even if that is so already.
    fn arm(&mut self);
}

/// Proof that the caller is the poll of a receive queue.
///
/// # Invariants
///
/// The current thread is running the poll function of `napi`, with a budget.
pub struct Poll {
    pub(super) napi: *mut bindings::napi_struct,
    pub(super) has_redirected: Cell<bool>,
}

/// One of the receive queues of an interface.
///
/// # Invariants
///
/// `device` has a receive queue `index`, and this is the only value for it. `napi` is only started
/// while the device is registered, and with `self` as its owner.
#[pin_data]
pub struct Queue<R> {
    #[pin]
    ring: SpinLock<Option<R>>,
    pub(super) napi: Arc<Napi>,
    pub(super) index: u16,
    pub(super) device: Arc<Device>,
}

impl<R: Ring> Queue<R> {
    /// # Safety
    ///
    /// `device` has a receive queue `index`, for which this is called once. If the device is ever
    /// registered, the result is kept until it is unregistered and [`Self::stop`] has been called.
    pub(crate) unsafe fn new(device: &Arc<Device>, index: u16) -> Result<Pin<KBox<Self>>> {
        // INVARIANT: By the safety requirements.
        let queue = try_pin_init!(Self {
            ring <- new_spinlock!(None, "net::rx::Queue::ring"),
            napi: Napi::new()?,
            index,
            device: device.clone(),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    /// The means by which the device's interrupt has the queue polled.
    pub fn waker(&self) -> Waker {
        Waker(self.napi.clone())
    }

    /// Starts polling `ring`, whose interrupt is `irq`. `EBUSY` if the queue has a ring.
    pub fn start(&self, rtnl: &Rtnl, ring: R, irq: Option<u32>) -> Result {
        self.device.ensure_registered(rtnl)?;
        if self.with(|_| ()).is_some() {
            return Err(EBUSY);
        }
        between_polls(&self.ring, |place| *place = Some(ring));
        let id = (&*self.device, QueueId::Rx(self.index));
        // SAFETY: By the invariant. The queue is pinned, and is stopped after unregistration.
        unsafe { self.napi.start(rtnl, id, (self, Self::poll), irq) };
        self.schedule();
        Ok(())
    }

    /// Stops polling, and gives the ring back.
    pub fn stop(&self, rtnl: &Rtnl) -> Option<R> {
        let id = (&*self.device, QueueId::Rx(self.index));
        // SAFETY: `start` passes the same.
        unsafe { self.napi.stop(rtnl, id) };
        between_polls(&self.ring, Option::take)
    }

    /// Runs `f`, which must not sleep, on the ring between two polls. It is for tasks.
    pub fn with<T>(&self, f: impl FnOnce(&mut R) -> T) -> Option<T> {
        between_polls(&self.ring, |ring| ring.as_mut().map(f))
    }

    /// Has the ring polled. It is for tasks.
    pub fn schedule(&self) {
        self.napi.schedule();
    }

    /// # Safety
    ///
    /// It is called as the poll function of the `napi` of a `Queue<R>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // netpoll gives no budget, and may have interrupts off.
        if budget <= 0 {
            return 0;
        }
        // SAFETY: By the safety requirements and the invariant.
        let queue = unsafe { Napi::owner::<Self>(napi) };
        let mut guard = queue.ring.lock();
        let ring = &mut *guard;
        // INVARIANT: By the safety requirements.
        let poll = Poll {
            napi,
            has_redirected: Cell::new(false),
        };
        // CAST: The budget is positive, and so bounds both values.
        let done = (ring.as_mut()).map_or(0, |ring| ring.poll(&poll, budget as u32));
        if poll.has_redirected.get() {
            // SAFETY: This is the poll that has redirected.
            unsafe { bindings::xdp_do_flush() };
        }
        if done >= budget as u32 {
            return budget;
        }
        // SAFETY: This is the instance's poll, and it has not used its budget up.
        if unsafe { bindings::napi_complete_done(napi, done as c_int) } {
            if let Some(ring) = ring.as_mut() {
                ring.arm();
            }
        }
        done as c_int
    }
}
