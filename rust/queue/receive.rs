// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receive queue of a QP.
//!
//! To post a chain, start a [`Batch`]. [Write](ReceiveQueue::write) and
//! [commit](ReceiveQueue::commit) each request, then [ring](ReceiveQueue::ring) the batch.

use crate::{
    error::cold_path,
    memory::{Records, Ring, Slot, Uar},
    segment::SgList,
    wq::{Batch, Doorbells, WorkQueue},
};
use core::marker::PhantomData;

/// How a chip takes receive WQEs.
pub trait ReceiveFormat {
    /// The most WQEs that one doorbell announces, on an SRQ too, if there is a limit.
    const RECEIVES_PER_DOORBELL: Option<u32>;

    /// Makes the queue and its doorbell record empty.
    fn reset_rq(wq: &WorkQueue<impl Ring>, records: &impl Records);

    /// Writes the WQE for `counter`, and returns the number of its data segments.
    fn put_receive<R: Ring>(wq: &WorkQueue<R>, counter: u32, sges: impl SgList) -> usize;

    /// Announces a batch, which knows the number of data segments in its first WQE.
    fn ring_rq(
        wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<usize>,
    );
}

/// The receive queue of a QP.
pub struct ReceiveQueue<F, R> {
    /// Its memory.
    pub wq: WorkQueue<R>,
    format: PhantomData<fn() -> F>,
}

impl<F: ReceiveFormat, R: Ring> ReceiveQueue<F, R> {
    /// Wraps memory, which must be [reset](Self::reset) before the adapter hears of it.
    pub fn new(wq: WorkQueue<R>) -> Self {
        Self {
            wq,
            format: PhantomData,
        }
    }

    /// Makes the queue empty. The QP must be in the reset state.
    pub fn reset(&self, records: &impl Records) {
        F::reset_rq(&self.wq, records);
    }

    /// Writes the WQE for `counter`, and returns the number of its data segments.
    #[inline(always)]
    pub fn write(&self, counter: u32, sges: impl SgList) -> usize {
        F::put_receive(&self.wq, counter, sges)
    }

    /// Adds the WQE that was just written, with its number of `segments`, to `batch`.
    #[inline(always)]
    pub fn commit(
        &self,
        batch: &mut Batch<usize>,
        segments: usize,
        doorbells: &Doorbells<impl Uar, impl Records>,
    ) {
        if batch.push(segments, F::RECEIVES_PER_DOORBELL) {
            cold_path();
            self.ring(batch, doorbells);
        }
    }

    /// Announces the WQEs that have been committed to `batch`, if there are any.
    #[inline(always)]
    pub fn ring(&self, batch: &mut Batch<usize>, doorbells: &Doorbells<impl Uar, impl Records>) {
        if batch.count != 0 {
            R::Slot::dma_wmb();
            F::ring_rq(&self.wq, doorbells, batch);
            batch.restart();
        }
    }
}
