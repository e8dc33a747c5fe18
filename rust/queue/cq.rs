// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues: telling the adapter of progress, arming, and removing a QP's CQEs.
//!
//! Finding the next CQE, and changing rings, are the work of [`ring::CompletionRing`].

use crate::{
    cqe::{Cqe, Entries, Entry},
    memory::{Records, Ring, Slot, Uar},
    wq::WorkQueue,
};
use core::marker::PhantomData;
use ring::{CompletionRing, Progress};

/// How a chip's CQs work.
pub trait CqFormat {
    /// Who owns the slots of its CQs and EQs.
    type Protocol: ring::Protocol;
    /// Its CQEs.
    type Cqe: Cqe;

    /// Whether arming names the number of completion events so far.
    const HAS_ARM_SEQUENCE: bool;
    /// Whether a datagram's CQE says if its IP checksums are right.
    const VERIFIES_CHECKSUMS: bool;
    /// Whether a datagram can come by an Ethernet port.
    const HAS_ROCE: bool = false;

    /// The bits of a CQ's doorbells that never change, worked out ahead to keep arming short.
    fn doorbell_template(cqn: u32) -> [u32; 2];

    /// Tells the adapter that slots are free again.
    fn report(uar: &impl Uar, records: &impl Records, template: [u32; 2], progress: Progress);

    /// Asks for an event.
    fn arm(
        uar: &impl Uar,
        records: &impl Records,
        template: [u32; 2],
        sequence: u8,
        solicited_only: bool,
    );

    /// The CQE that an error also stands for, after that of the WQE at `counter`, which is not the
    /// newest of `wq`.
    #[inline]
    fn next_in_chain(_error: &Entry, _wq: &WorkQueue<impl Ring>, _counter: u32) -> Option<Entry> {
        None
    }
}

/// The consumer of a CQ whose memory is an `R`.
pub type CqRing<F, R> = CompletionRing<<F as CqFormat>::Protocol, Entries<R>>;

/// The means by which a CQ's consumer talks to the adapter.
pub struct CqDoorbell<F, U, D> {
    /// The page of doorbells.
    pub uar: U,
    records: D,
    template: [u32; 2],
    format: PhantomData<fn() -> F>,
}

impl<F: CqFormat, U: Uar, D: Records> CqDoorbell<F, U, D> {
    /// Creates the doorbell of CQ `cqn`.
    pub fn new(uar: U, records: D, cqn: u32) -> Self {
        Self {
            uar,
            records,
            template: F::doorbell_template(cqn),
            format: PhantomData,
        }
    }

    /// Gives the adapter the slots that `ring` has freed. Call it before letting go of the ring.
    #[inline(always)]
    pub fn report<R: Ring>(&self, ring: &mut CqRing<F, R>) {
        if let Some(progress) = ring.take_progress() {
            R::Slot::dma_release();
            F::report(&self.uar, &self.records, self.template, progress);
        }
    }

    /// Asks for an event, which comes at once if there are CQEs beyond the last report.
    ///
    /// `sequence` is one more than the completion events so far.
    #[inline(always)]
    pub fn arm(&self, sequence: u8, solicited_only: bool) {
        F::arm(
            &self.uar,
            &self.records,
            self.template,
            sequence,
            solicited_only,
        );
    }
}

/// Works towards removing the CQEs of QP `qpn`, as [`CompletionRing::clean`] does.
///
/// `free_receive` is given the position of each receive, so that an SRQ gets its slot back.
pub fn clean<F: CqFormat>(
    ring: &mut CqRing<F, impl Ring>,
    qpn: u32,
    budget: u32,
    mut free_receive: impl FnMut(u32),
) -> bool {
    ring.clean(budget, |entry| {
        let origin = F::Cqe::new(*entry).origin();
        if origin.qpn == qpn && !origin.is_send {
            free_receive(origin.position);
        }
        origin.qpn == qpn
    })
}
