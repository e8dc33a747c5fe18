// SPDX-License-Identifier: GPL-2.0

//! A transmit queue, and the ring that it feeds.
//!
//! The lock of a queue's poll is taken before its transmit lock.

use super::{
    completions::Completions,
    in_flight::InFlight,
    outgoing::{
        self,
        Limits,
        Outgoing, //
    }, //
};
use crate::{
    bindings,
    device::Device,
    hint::cold_path,
    napi::{
        between_polls,
        Napi,
        QueueId,
        Waker, //
    },
    rtnl::Rtnl, //
};
use core::{
    cell::UnsafeCell,
    mem, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock,
        Arc,
        SpinLock, //
    }, //
};

/// The driver's side of a transmit queue. No method may sleep, and netconsole calls them with
/// interrupts off. The ring is dropped first, then the sender and the completer, and then the
/// packets. By then the device must have stopped reading those.
pub trait Ring: Send + Sync + 'static {
    /// What only sending uses.
    type Sender: Send;
    /// What only completing uses.
    type Completer: Send;

    /// The most slots that a packet takes.
    const MAX_SPAN: u16;
    /// The slots that must always stay free.
    const SPARE_SLOTS: u16 = 0;

    /// Maps and commits `packet`, and gives it to the device. After an error it has been dropped.
    fn send(&self, sender: &mut Self::Sender, packet: Outgoing<'_>) -> Result;

    /// Tells the device of a batch that has ended early.
    fn flush(&self, sender: &mut Self::Sender);

    /// Frees packets that the device has sent. Returns `true` if it has left some for later.
    fn complete(&self, completer: &mut Self::Completer, packets: &mut Completions<'_>) -> bool;

    /// Asks the device for an interrupt as soon as it has sent more, even if that is so already.
    fn arm(&self, completer: &mut Self::Completer);
}

/// The fields are in the order of teardown.
struct Parts<R: Ring> {
    ring: R,
    /// With the note that is described in [`Outgoing`].
    sender: UnsafeCell<(R::Sender, bool)>,
    completer: UnsafeCell<R::Completer>,
    in_flight: InFlight,
}

/// A ring with room for its packets, while it is in no queue. Dropping it frees those that it has.
pub struct Loaded<R: Ring>(KBox<Parts<R>>);

/// One of the transmit queues of an interface.
///
/// # Invariants
///
/// `txq` is transmit queue `index` of `device`, and this is the only value for it. `napi` is only
/// started while the device is registered, and with `self` as its owner.
///
/// `parts` is written with both locks held, and read with either. Its `sender` belongs to the holder
/// of the transmit lock, which is the producer of `in_flight`. Its `completer` belongs to the holder
/// of the lock of `is_held`, which is the consumer. The byte queue limits count what is in flight.
#[pin_data]
pub struct Queue<R: Ring> {
    parts: UnsafeCell<Option<KBox<Parts<R>>>>,
    /// Whether the queue is to stay stopped although it has room.
    #[pin]
    is_held: SpinLock<bool>,
    txq: *mut bindings::netdev_queue,
    napi: Arc<Napi>,
    index: u16,
    device: Arc<Device>,
}

// SAFETY: All that it holds may be sent.
unsafe impl<R: Ring> Send for Queue<R> {}

// SAFETY: By the invariant, a lock guards each part that is not `Sync`.
unsafe impl<R: Ring> Sync for Queue<R> {}

impl<R: Ring> Queue<R> {
    const LIMITS: Limits = {
        assert!(R::MAX_SPAN != 0);
        Limits {
            max_span: R::MAX_SPAN,
            needed: R::MAX_SPAN as u32 + R::SPARE_SLOTS as u32,
        }
    };

    /// # Safety
    ///
    /// `device` has a transmit queue `index`, for which this is called once. If the device is ever
    /// registered, the result is kept until it is unregistered and [`Self::stop`] has been called.
    pub(crate) unsafe fn new(device: &Arc<Device>, index: u16) -> Result<Pin<KBox<Self>>> {
        // SAFETY: By the safety requirements.
        let txq = unsafe { (*device.as_raw())._tx.add(index.into()) };
        // INVARIANT: By the safety requirements.
        let queue = try_pin_init!(Self {
            parts: UnsafeCell::new(None),
            is_held <- new_spinlock!(false, "net::tx::Queue::is_held"),
            txq,
            napi: Napi::new()?,
            index,
            device: device.clone(),
        });
        KBox::pin_init(queue, GFP_KERNEL)
    }

    /// The means by which the device's interrupt has the queue's completions polled.
    pub fn waker(&self) -> Waker {
        Waker(self.napi.clone())
    }

    /// Gets `ring` ready for [`Self::start`]. It has `slots` slots, a power of two, all free.
    pub fn load(
        &self,
        slots: u32,
        ring: R,
        sender: R::Sender,
        completer: R::Completer,
    ) -> Result<Loaded<R>> {
        // After an error, this drops the three in the same order as `Parts` would.
        let driver = (ring, sender, completer);
        // SAFETY: By the invariant.
        let in_flight = unsafe { InFlight::new(&self.device, self.txq, slots) }?;
        if !in_flight.has_room(Self::LIMITS.needed) {
            return Err(EINVAL);
        }
        let (ring, sender, completer) = driver;
        let parts = Parts {
            ring,
            sender: UnsafeCell::new((sender, false)),
            completer: UnsafeCell::new(completer),
            in_flight,
        };
        Ok(Loaded(KBox::new(parts, GFP_KERNEL)?))
    }

    /// Sends through `ring` from now on, and returns the ring that it replaces.
    ///
    /// To lose no packet, first [hold](Self::hold) the queue until it [is idle](Self::is_idle).
    /// `EINVAL` if `ring` was loaded by another queue, or has packets.
    pub fn start(
        &self,
        rtnl: &Rtnl,
        Loaded(ring): Loaded<R>,
        irq: Option<u32>,
    ) -> Result<Option<Loaded<R>>> {
        self.device.ensure_registered(rtnl)?;
        if ring.in_flight.txq != self.txq || !ring.in_flight.is_empty() {
            return Err(EINVAL);
        }
        let id = (&*self.device, QueueId::Tx(self.index));
        // SAFETY: By the invariant. The queue is pinned, and is stopped after unregistration.
        unsafe { self.napi.start(rtnl, id, (self, Self::poll), irq) };
        let old = self.exchange(Some(ring));
        self.napi.schedule();
        Ok(old)
    }

    /// Stops sending, and gives the ring back.
    pub fn stop(&self, rtnl: &Rtnl) -> Option<Loaded<R>> {
        let old = self.exchange(None);
        let id = (&*self.device, QueueId::Tx(self.index));
        // SAFETY: `start` passes the same.
        unsafe { self.napi.stop(rtnl, id) };
        old
    }

    /// Leaves further packets with the stack, until the next [`Self::start`] or [`Self::stop`].
    pub fn hold(&self, rtnl: &Rtnl) {
        // Waking the queue again needs the qdisc that registration gives it.
        if self.device.ensure_registered(rtnl).is_err() {
            return;
        }
        self.with_both_locks(|is_held, parts| {
            *is_held = true;
            // SAFETY: By the invariant the queue is valid.
            unsafe { bindings::netif_tx_stop_queue(self.txq) };
            if let Some(parts) = parts.as_deref_mut() {
                parts.ring.flush(&mut parts.sender.get_mut().0);
            }
        });
    }

    /// Whether all packets have been completed. If not, it has the completions polled.
    pub fn is_idle(&self) -> bool {
        self.napi.schedule();
        self.with_both_locks(|_, parts| parts.as_ref().is_none_or(|it| it.in_flight.is_empty()))
    }

    /// Runs `f`, which must not sleep, on the ring. It is for tasks.
    pub fn with<T>(&self, f: impl FnOnce(&R) -> T) -> Option<T> {
        between_polls(&self.is_held, |_| {
            // SAFETY: By the invariant it may be read with this lock held.
            unsafe { &*self.parts.get() }.as_ref().map(|it| f(&it.ring))
        })
    }

    /// Has the stack prefer this queue on one CPU, which is near the device for a low index.
    pub fn bind_to_cpu(&self, _rtnl: &Rtnl) {
        // SAFETY: By the invariant the device has the queue, and a parent.
        unsafe { bindings::netif_spread_xps_queue(self.device.as_raw(), self.index) }
    }

    fn with_both_locks<T>(&self, f: impl FnOnce(&mut bool, &mut Option<KBox<Parts<R>>>) -> T) -> T {
        between_polls(&self.is_held, |is_held| {
            // SAFETY: By the invariant the queue is valid, and with both locks `parts` is ours.
            unsafe {
                bindings::__netif_tx_lock_bh(self.txq);
                let result = f(is_held, &mut *self.parts.get());
                bindings::__netif_tx_unlock_bh(self.txq);
                result
            }
        })
    }

    /// Puts `new`, which is empty, in the queue. Without a ring the queue drops packets: if it
    /// were stopped, the watchdog would take it for stuck even while it is not in use.
    fn exchange(&self, new: Option<KBox<Parts<R>>>) -> Option<Loaded<R>> {
        self.with_both_locks(|is_held, parts| {
            let old = mem::replace(parts, new);
            *is_held = false;
            // SAFETY: The queue is valid, and both of the sides that use its limits are locked out.
            unsafe {
                if old.as_ref().is_some_and(|old| !old.in_flight.is_empty()) {
                    // INVARIANT: Nothing is in flight any more.
                    bindings::netdev_tx_reset_queue(self.txq);
                }
                bindings::netif_tx_wake_queue(self.txq);
            }
            old.map(Loaded)
        })
    }

    /// # Safety
    ///
    /// The caller holds the queue's transmit lock, and gives up a reference to `skb` unless the
    /// result is `NETDEV_TX_BUSY`.
    #[inline(always)]
    pub(crate) unsafe fn transmit(&self, skb: *mut bindings::sk_buff) -> bindings::netdev_tx_t {
        // SAFETY: By the invariant it may be read with the transmit lock held.
        let Some(parts) = (unsafe { &*self.parts.get() }) else {
            cold_path();
            // SAFETY: The device is valid, and the reference is ours.
            unsafe {
                bindings::dev_core_stats_tx_dropped_inc(self.device.as_raw());
                bindings::dev_kfree_skb_any(skb);
            }
            return bindings::netdev_tx::NETDEV_TX_OK;
        };
        // SAFETY: By the invariant it belongs to the holder of the transmit lock.
        let (sender, is_full) = unsafe { &mut *parts.sender.get() };
        if *is_full {
            cold_path();
            if !parts.in_flight.has_room(Self::LIMITS.needed) {
                outgoing::stop(&parts.in_flight, Self::LIMITS.needed);
                return bindings::netdev_tx::NETDEV_TX_BUSY;
            }
            *is_full = false;
        }
        // INVARIANT: The ring had room when it was loaded, and each commit since has checked again.
        let packet = Outgoing {
            skb,
            ring: &parts.in_flight,
            is_full,
            limits: Self::LIMITS,
        };
        if parts.ring.send(sender, packet).is_err() {
            cold_path();
            parts.ring.flush(sender);
        }
        bindings::netdev_tx::NETDEV_TX_OK
    }

    /// # Safety
    ///
    /// It is called as the poll function of the `napi` of a `Queue<R>`.
    unsafe extern "C" fn poll(napi: *mut bindings::napi_struct, budget: c_int) -> c_int {
        // SAFETY: By the safety requirements and the invariant.
        let queue = unsafe { Napi::owner::<Self>(napi) };
        // netpoll gives no budget, and may have interrupted the holder of the lock.
        let guard = match budget {
            0 => queue.is_held.try_lock(),
            _ => Some(queue.is_held.lock()),
        };
        let Some(is_held) = guard else {
            return 0;
        };
        // SAFETY: By the invariant, with this lock `parts` may be read and the completer is ours.
        let mut parts = unsafe { (*queue.parts.get()).as_ref() }
            // SAFETY: As above.
            .map(|parts| (parts, unsafe { &mut *parts.completer.get() }));

        if let Some((parts, completer)) = &mut parts {
            let in_flight = &parts.in_flight;
            // SAFETY: By the invariant the holder of this lock is the consumer.
            let mut packets = unsafe { Completions::new(in_flight, budget) };
            let has_more = parts.ring.complete(completer, &mut packets);
            if packets.finish() && !*is_held && in_flight.has_room(Self::LIMITS.needed) {
                // SAFETY: By the invariant the queue is valid.
                unsafe { bindings::netif_tx_wake_queue(queue.txq) };
            }
            if has_more {
                return budget;
            }
        }
        // SAFETY: This is the instance's poll, with a budget that it has not used up.
        if budget != 0 && unsafe { bindings::napi_complete_done(napi, 0) } {
            if let Some((parts, completer)) = parts {
                parts.ring.arm(completer);
            }
        }
        0
    }
}
