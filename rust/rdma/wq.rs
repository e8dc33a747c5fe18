// SPDX-License-Identifier: GPL-2.0

//! The IDs of the requests on a kernel work queue, from their posting to their completion.
//!
//! A kernel consumer's ID is a pointer, which `ib_core` calls through when it polls the completion.
//! So a provider never sees one. It moves each request into a queue here, after which it cannot
//! read the request any more, and can take it out once: as a completion of that QP, on its own CQ.

use crate::{
    bindings,
    wc::{
        Slot,
        Wc, //
    }, //
};
// The `kernel` crate's atomics are calls into C. Those of `core` will do, as C never sees a ring.
use core::{
    hint::black_box,
    num::NonZeroU64,
    sync::atomic::{
        AtomicPtr,
        AtomicU32,
        AtomicU64,
        Ordering::{
            Acquire,
            Relaxed,
            Release, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// One of the two work queues of a QP.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Direction {
    /// The send queue.
    Send,
    /// The receive queue. If the QP has an SRQ, this queue only reports the SRQ's requests.
    Receive,
}

/// Identifies a live work queue, by the address of its QP's `send_cq` or `recv_cq` field.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct QueueKey(usize);

impl QueueKey {
    /// The key of a chain for an SRQ, which no [`Poster`] has.
    pub(crate) const SHARED: Self = Self(0);

    #[inline(always)]
    pub(crate) fn new(qp: *mut bindings::ib_qp, direction: Direction) -> Self {
        let offset = match direction {
            Direction::Send => core::mem::offset_of!(bindings::ib_qp, send_cq),
            Direction::Receive => core::mem::offset_of!(bindings::ib_qp, recv_cq),
        };
        Self(qp.addr().wrapping_add(offset))
    }
}

/// Identifies an SRQ. Unlike an address, a serial number is never reused.
pub(crate) type SrqSerial = NonZeroU64;

/// Where the requests of a queue come from, and where they complete.
#[derive(Clone, Copy)]
pub(crate) struct WqParams {
    pub(crate) qp: *mut bindings::ib_qp,
    pub(crate) key: QueueKey,
    pub(crate) cq: *mut bindings::ib_cq,
    pub(crate) srq: Option<SrqSerial>,
}

/// The `wr_id` of each outstanding request on a work queue.
///
/// # Invariants
///
/// `ids` has `mask + 1` entries, and `capacity` is no more. The entries from `tail` up to `head`
/// are of requests that were posted to this queue of `qp`, and have not been reported. `cq` is null
/// once that QP is being destroyed.
// Posting and polling use one cache line of it, which no other queue shares.
#[repr(C, align(64))]
pub(crate) struct WrIdRing {
    ids: KVVec<AtomicU64>,
    mask: u32,
    capacity: u32,
    head: AtomicU32,
    tail: AtomicU32,
    /// The CQ whose polls may report the requests, or null for none. Never dereferenced.
    cq: AtomicPtr<bindings::ib_cq>,
    /// Never dereferenced either.
    qp: AtomicPtr<bindings::ib_qp>,
    srq: Option<SrqSerial>,
    /// The number of times that the ring has been cleared.
    clears: AtomicU32,
}

impl WrIdRing {
    /// Creates an empty queue, and returns its two ends. They must not be used until it is in the
    /// QP's [`WorkQueues`].
    fn new_pair(params: WqParams, slots: u32, capacity: u32) -> Result<(Poster, Completer)> {
        let slots = slots.max(1);
        if !slots.is_power_of_two() || capacity > slots {
            return Err(EINVAL);
        }
        // Eight fill a cache line.
        let mut ids = KVVec::with_capacity(slots.max(8) as usize, GFP_KERNEL | __GFP_NOWARN)?;
        for _ in 0..slots {
            ids.push_within_capacity(AtomicU64::new(0))?;
        }
        // INVARIANT: The sizes have been checked, and the queue is empty.
        let ring = Self {
            ids,
            mask: slots - 1,
            capacity,
            head: AtomicU32::new(0),
            tail: AtomicU32::new(0),
            clears: AtomicU32::new(0),
            cq: AtomicPtr::new(params.cq),
            srq: params.srq,
            qp: AtomicPtr::new(params.qp),
        };
        let ring = Arc::new(ring, GFP_KERNEL)?;
        let poster = Poster {
            ring: ring.clone(),
            key: params.key,
            head: 0,
        };
        Ok((poster, Completer(ring)))
    }

    #[inline(always)]
    fn id(&self, counter: u32) -> &AtomicU64 {
        // SAFETY: By the invariant, the index is in range.
        unsafe { self.ids.get_unchecked((counter & self.mask) as usize) }
    }

    #[inline(always)]
    fn report(&self, slot: Slot<'_, '_>, wr_id: u64, wc: Wc) {
        slot.fill(self.cq.load(Relaxed), || self.qp.load(Relaxed), wr_id, wc);
    }

    /// Returns a number that each clearing of the ring changes, or `None` if the ring is empty.
    pub(crate) fn generation(&self) -> Option<u32> {
        let is_empty = self.head.load(Relaxed) == self.tail.load(Relaxed);
        (!is_empty).then(|| self.clears.load(Relaxed))
    }

    /// Keeps any request from being reported from now on.
    pub(crate) fn disable_completions(&self) {
        self.cq.store(core::ptr::null_mut(), Relaxed);
    }
}

/// The rings that the provider has made for a QP. They report nothing once this is dropped, as the
/// consumer expects no completions when it has begun to destroy the QP.
#[derive(Default)]
pub(crate) struct WorkQueues(Option<KBox<Rings>>);

/// Boxed, so that a QP fits an allocation of half the size.
pub(crate) type Rings = [Option<Arc<WrIdRing>>; 4];

impl WorkQueues {
    /// Adds an empty queue, and returns its two ends. `EBUSY` if there is no room for another.
    pub(crate) fn add(
        &mut self,
        params: WqParams,
        slots: u32,
        capacity: u32,
    ) -> Result<(Poster, Completer)> {
        let rings = match &mut self.0 {
            Some(rings) => rings,
            none => none.insert(KBox::new(Rings::default(), GFP_KERNEL)?),
        };
        let free = rings.iter_mut().find(|place| place.is_none());
        let free = free.ok_or(EBUSY)?;
        let (poster, completer) = WrIdRing::new_pair(params, slots, capacity)?;
        *free = Some(poster.ring.clone());
        Ok((poster, completer))
    }

    pub(crate) fn rings(&self) -> &Rings {
        self.0.as_deref().unwrap_or(const { &[const { None }; 4] })
    }
}

impl Drop for WorkQueues {
    fn drop(&mut self) {
        for ring in self.rings().iter().flatten() {
            ring.disable_completions();
        }
    }
}

/// The end of a work queue at which requests go in, from [`QpInit::work_queue`].
///
/// A request has a *counter*, which starts at zero and wraps, and whose low bits select its slot.
///
/// [`QpInit::work_queue`]: crate::qp::QpInit::work_queue
pub struct Poster {
    ring: Arc<WrIdRing>,
    key: QueueKey,
    /// Cached from `ring.head`, which only the poster changes, to save a load when posting.
    head: u32,
}

impl Poster {
    /// Returns the counter that the next request will get.
    #[inline(always)]
    pub fn head(&self) -> u32 {
        self.head
    }

    /// Returns the place for the next request, unless the queue is full.
    ///
    /// The completer's reads of that slot are ordered before this call, so it can be overwritten.
    #[inline(always)]
    pub fn reserve(&mut self) -> Option<Place<'_>> {
        let (ring, counter) = (&*self.ring, self.head);
        let outstanding = counter.wrapping_sub(ring.tail.load(Acquire));
        // INVARIANT: There is room.
        (outstanding < ring.capacity).then_some(Place {
            ring,
            key: &self.key,
            head: &mut self.head,
            counter,
        })
    }

    /// Forgets all requests and restarts the counters, if `completer` is this queue's other end.
    ///
    /// A QP's move to reset must do this.
    pub fn clear(&mut self, completer: &mut Completer) {
        if Arc::ptr_eq(&self.ring, &completer.0) {
            // INVARIANT: The queue is empty.
            self.head = 0;
            self.ring.head.store(0, Relaxed);
            self.ring.tail.store(0, Relaxed);
            self.ring.clears.fetch_add(1, Relaxed);
        }
    }
}

/// Room for one request, which [`SendWrs::post`] or [`RecvWrs::post`] fills.
///
/// # Invariants
///
/// The queue is not full.
///
/// [`SendWrs::post`]: crate::wr::SendWrs::post
/// [`RecvWrs::post`]: crate::wr::RecvWrs::post
pub struct Place<'a> {
    // The poster comes in parts, or the compiler would load them again after each write to a WQE.
    ring: &'a WrIdRing,
    key: &'a QueueKey,
    head: &'a mut u32,
    counter: u32,
}

impl Place<'_> {
    /// Returns the counter that the request will get.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.counter
    }

    /// Adds the request whose `wr_id` is returned by `take`, which is passed this queue's key.
    #[inline(always)]
    pub(crate) fn fill(self, take: impl FnOnce(QueueKey) -> Option<u64>) -> Result {
        // The compiler would spend an instruction of each post on loading an errno that it can see.
        let wr_id = take(*self.key).ok_or_else(|| black_box(EINVAL))?;
        let head = self.counter.wrapping_add(1);
        // INVARIANT: There is room, and the request is this queue's.
        self.ring.id(self.counter).store(wr_id, Relaxed);
        self.ring.head.store(head, Release);
        *self.head = head;
        Ok(())
    }
}

/// The end of a work queue at which requests come out. It shares no lock with the [`Poster`].
pub struct Completer(Arc<WrIdRing>);

impl Completer {
    /// Finds the request in slot `index`, of which only the low bits matter, or else the oldest.
    #[inline(always)]
    pub fn find(&mut self, index: Option<u32>) -> Option<Outstanding<'_>> {
        let ring = &*self.0;
        let (tail, head) = (ring.tail.load(Relaxed), ring.head.load(Acquire));
        let skipped = index.map_or(0, |index| index.wrapping_sub(tail) & ring.mask);
        // INVARIANT: The counter lies between the tail and the head.
        (skipped < head.wrapping_sub(tail)).then(|| Outstanding {
            ring,
            counter: tail.wrapping_add(skipped),
            index: index.unwrap_or(tail),
        })
    }

    /// Reports a request that the QP took from its SRQ. A request of another SRQ is dropped.
    #[inline(always)]
    pub fn report_shared(&self, slot: Slot<'_, '_>, request: SharedRequest, wc: Wc) {
        if self.0.srq == Some(request.srq) {
            self.0.report(slot, request.wr_id, wc);
        }
    }
}

/// A request on a work queue. It stays there if this is dropped.
///
/// Ending it also ends those before it, as an unsignalled send has no completion of its own.
///
/// # Invariants
///
/// `counter` lies between the queue's tail and head, and this has its [`Completer`] to itself.
pub struct Outstanding<'a> {
    ring: &'a WrIdRing,
    counter: u32,
    /// It has the same low bits, and is known sooner.
    index: u32,
}

impl Outstanding<'_> {
    /// Returns the request's counter.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.counter
    }

    /// Returns whether no request has been posted after this one.
    pub fn is_newest(&self) -> bool {
        self.ring.head.load(Acquire) == self.counter.wrapping_add(1)
    }

    /// Ends the request with no completion.
    #[inline(always)]
    pub fn retire(self) {
        // INVARIANT: The tail does not pass the head.
        self.ring.tail.store(self.counter.wrapping_add(1), Release);
    }

    /// Ends the request with a completion. `slot` stays free if the QP is being destroyed, or if it
    /// is not from a poll of this queue's CQ.
    #[inline(always)]
    pub fn report(self, slot: Slot<'_, '_>, wc: Wc) {
        let (ring, wr_id) = (self.ring, self.ring.id(self.index).load(Relaxed));
        self.retire();
        ring.report(slot, wr_id, wc);
    }
}

/// A request that has been posted to an SRQ, from [`RecvWrs::take`].
///
/// [`RecvWrs::take`]: crate::wr::RecvWrs::take
pub struct SharedRequest {
    pub(crate) wr_id: u64,
    pub(crate) srq: SrqSerial,
}
