// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Shared receive queues. On every chip a WQE is one unit that links to the next, then a scatter list.

use crate::{
    error::cold_path,
    layout::{log2, WqLayout, WqParams},
    memory::{Records, Ring, Slot, Uar},
    receive::ReceiveFormat,
    segment::{self, SgList},
    wq::{Doorbells, WorkQueue},
    Error, Result,
};
use core::{marker::PhantomData, mem, ops::DerefMut};
use hca::wqe::UNIT;
use ring::shared::{FreeList, Slot as SlotState};

/// The fewest units in the slot of an SRQ: the link, and one data segment.
pub const MIN_SRQ_UNITS: usize = 2;

/// How a chip takes the WQEs of an SRQ.
pub trait SrqFormat: ReceiveFormat {
    /// The smallest slot, in bytes.
    const MIN_SRQ_STRIDE: u32;
    /// Whether the adapter needs the number of slots to be a power of two.
    const ROUNDS_SRQS: bool;
    /// Whether [`SrqFormat::chain`] does anything.
    const CHAINS_SRQ_WQES: bool = false;

    /// Makes the slot with the index `next` follow `slot` in the free list.
    fn link(slot: impl Slot, layout: &WqLayout, next: u32);

    /// Completes the header of a new WQE, and that of the one which was posted before it.
    #[inline(always)]
    fn chain<S: Slot>(_slot: S, _previous: S) {}

    /// Announces `count` WQEs, of which the first lies at `address`. `total` counts all ever posted.
    fn ring_srq(
        doorbells: &Doorbells<impl Uar, impl Records>,
        address: u32,
        count: u32,
        total: u16,
    );
}

/// Lays out an SRQ. One that is `for_library` has no more slots than the adapter needs.
pub fn layout<F: SrqFormat>(params: WqParams, for_library: bool) -> WqLayout {
    // The last slot of the free list is never posted.
    let mut slots = params.max_wr + 1;
    if F::ROUNDS_SRQS || !for_library {
        slots = slots.next_power_of_two();
    }
    let stride = ((1 + params.max_sge) * UNIT as u32).next_power_of_two();
    WqLayout {
        offset: 0,
        slots,
        log_stride: log2(stride.max(F::MIN_SRQ_STRIDE)),
        capacity: slots - 1,
        max_sge: params.max_sge,
    }
}

/// The layout after growing to hold `max_wr` requests, which is from the present size up to `most`.
pub fn grown(old: &WqLayout, max_wr: u32, most: u32) -> Result<WqLayout> {
    if !(old.capacity..=most).contains(&max_wr) {
        return Err(Error::Invalid);
    }
    let slots = (max_wr + 1).next_power_of_two();
    Ok(WqLayout {
        slots,
        capacity: slots - 1,
        ..*old
    })
}

/// A chain of receive requests that is being posted.
pub trait ReceiveChain {
    /// What the SRQ keeps of a request, and returns at its completion.
    type Id;

    /// The scatter list of the first request that has not been posted.
    fn first(&self) -> Option<impl SgList>;

    /// Removes that request.
    fn pop(&mut self) -> Option<Self::Id>;
}

/// An SRQ, with the state of each slot in `S`.
pub struct Srq<F, R, S> {
    wq: WorkQueue<R>,
    states: S,
    free: FreeList,
    last_posted: u32,
    total: u16,
    format: PhantomData<fn() -> F>,
}

/// Returns what writes a link between two slots of `wq`.
#[inline(always)]
fn linker<F: SrqFormat>(wq: &WorkQueue<impl Ring>) -> impl Fn(u32, u32) + '_ {
    move |from, to| F::link(wq.slot(from), &wq.layout, to)
}

impl<F: SrqFormat, R: Ring, T, S: DerefMut<Target = [SlotState<T>]>> Srq<F, R, S> {
    /// Links all slots of `wq` into the free list. `states` has an element for each.
    pub fn new(wq: WorkQueue<R>, mut states: S) -> Self {
        let free = FreeList::new(&mut states, linker::<F>(&wq));
        Self {
            free,
            last_posted: wq.layout.mask(),
            total: 0,
            wq,
            states,
            format: PhantomData,
        }
    }

    /// The present layout.
    #[inline(always)]
    pub fn layout(&self) -> &WqLayout {
        &self.wq.layout
    }

    /// Posts the requests of `chain`, up to the first that does not fit.
    #[inline(always)]
    pub fn post(
        &mut self,
        chain: &mut impl ReceiveChain<Id = T>,
        doorbells: &Doorbells<impl Uar, impl Records>,
    ) -> Result {
        let (mut first, mut count) = (self.free.next(), 0u32);
        let mut result = Ok(());
        while let Some(sges) = chain.first().map(|sges| sges.entries().len()) {
            if sges > self.wq.layout.max_sge as usize {
                cold_path();
                result = Err(Error::Invalid);
                break;
            }
            if Some(count) == F::RECEIVES_PER_DOORBELL {
                cold_path();
                self.ring(first, mem::take(&mut count), doorbells);
                first = self.free.next();
            }
            if self.put(chain).is_none() {
                cold_path();
                result = Err(Error::Full);
                break;
            }
            count = count.wrapping_add(1);
        }
        if count != 0 {
            self.ring(first, count, doorbells);
        }
        result
    }

    /// Moves the first request of `chain` into the next free slot, if there is one.
    #[inline(always)]
    fn put(&mut self, chain: &mut impl ReceiveChain<Id = T>) -> Option<u32> {
        self.free.post(
            &mut self.states,
            #[inline(always)]
            |index| {
                let slot = self.wq.slot(index);
                segment::scatter(slot, 1, chain.first()?);
                if F::CHAINS_SRQ_WQES {
                    F::chain(
                        slot,
                        self.wq.slot(mem::replace(&mut self.last_posted, index)),
                    );
                }
                chain.pop()
            },
        )
    }

    #[inline(always)]
    fn ring(&mut self, first: u32, count: u32, doorbells: &Doorbells<impl Uar, impl Records>) {
        // CAST: The total wraps.
        let total = self.total.wrapping_add(count as u16);
        let address = self.wq.layout.address(first);
        self.total = total;
        R::Slot::dma_wmb();
        F::ring_srq(doorbells, address, count, total);
    }

    /// Frees the slot that a CQE names, and returns its request. `None` if it holds none.
    #[inline(always)]
    pub fn complete(&mut self, index: u32) -> Option<T> {
        self.free
            .complete(&mut self.states, index, linker::<F>(&self.wq))
    }

    /// Moves to a larger `wq` that starts with the same memory, and frees its new slots.
    ///
    /// Returns the old values, so that the caller can free them outside its lock.
    pub fn grow(&mut self, wq: WorkQueue<R>, mut states: S) -> (WorkQueue<R>, S) {
        for (new, old) in states.iter_mut().zip(self.states.iter_mut()) {
            mem::swap(new, old);
        }
        let old = (
            mem::replace(&mut self.wq, wq),
            mem::replace(&mut self.states, states),
        );
        self.free
            .extend(&mut self.states, old.0.layout.slots, linker::<F>(&self.wq));
        old
    }
}
