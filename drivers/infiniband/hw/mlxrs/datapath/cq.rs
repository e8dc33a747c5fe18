// SPDX-License-Identifier: GPL-2.0

//! Polling and arming a kernel CQ, and the QPs that join and leave it.

use super::{
    members::{
        Member,
        Members, //
    },
    poll::{
        self,
        Consumer,
        CqeOf, //
    },
    qp::{
        Completers,
        Queues, //
    },
    wc, //
};
use crate::{
    events::CqHandler,
    statistics::Statistics, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    events::CqListener,
    hca::Hca,
    id::allocator::Id,
    records::{
        KernelUar,
        QueueHal, //
    },
    rings::EntryRing, //
};
use queue::{
    cq::{
        CqDoorbell,
        CqFormat, //
    },
    cqe::{
        Cqe,
        Entries, //
    }, //
};
use rdma::{
    cq::Notify,
    wc::{
        Completions,
        Wc,
        WcStatus, //
    }, //
};
use ring::{
    CompletionRing,
    Slots, //
};
use support::{
    new_irq_lock,
    rcu,
    system,
    IrqLock, //
};

/// The most CQEs that a resize or a clean handles at a time with interrupts off.
pub(crate) const STEP_BUDGET: u32 = 16;

/// What kernel and user CQs have alike. The fields are in the order of teardown.
pub(crate) struct CqCommon {
    pub(crate) listener: Arc<rcu::Entry<CqListener<CqHandler>>>,
    /// The resizes of all the adapter's CQs.
    pub(crate) totals: Arc<Statistics>,
    pub(crate) _listing: rcu::Listing<CqListener<CqHandler>>,
    pub(crate) cqn: Id,
    pub(crate) hca: Arc<Hca>,
}

#[repr(C)]
struct Locked<Q: QueueHal> {
    qps: Members<Q>,
    ring: Consumer<Q>,
}

// What polling and arming use comes first, in few cache lines.
#[pin_data]
#[repr(C)]
pub(crate) struct KernelCq<Q: QueueHal> {
    /// That of `common`. Here it saves arming a cache line.
    listener: Arc<rcu::Entry<CqListener<CqHandler>>>,
    doorbell: CqDoorbell<Q::Format, KernelUar, Q::Records>,
    #[pin]
    locked: IrqLock<Locked<Q>>,
    /// The size that the owner last asked for. Its lock also serialises resizes and cleans.
    #[pin]
    pub(crate) requested: Mutex<u32>,
    pub(crate) statistics: Statistics,
    pub(crate) common: CqCommon,
}

impl<Q: QueueHal> KernelCq<Q> {
    pub(crate) fn new(
        common: CqCommon,
        entries: Entries<EntryRing>,
        doorbell: CqDoorbell<Q::Format, KernelUar, Q::Records>,
        requested: u32,
    ) -> Result<Arc<Self>> {
        let locked = Locked {
            ring: CompletionRing::new(ring::Consumer::new(entries, 0)),
            qps: Members::with_room(0)?,
        };
        let cq = pin_init!(Self {
            listener: common.listener.clone(),
            locked <- new_irq_lock!(locked),
            requested <- new_mutex!(requested),
            statistics: Statistics::new(),
            doorbell,
            common,
        });
        Arc::pin_init(cq, GFP_KERNEL)
    }

    /// Runs `step` under the CQ's lock, and tells the adapter of the slots that it freed.
    #[inline(always)]
    fn locked<R>(&self, step: impl FnOnce(&mut Consumer<Q>, &mut Members<Q>) -> R) -> R {
        self.locked.with(
            #[inline(always)]
            |Locked { ring, qps }| {
                let result = step(ring, qps);
                self.doorbell.report(ring);
                result
            },
        )
    }

    /// Runs one `step` of a resize.
    pub(crate) fn with_ring<R>(&self, step: impl FnOnce(&mut Consumer<Q>) -> R) -> R {
        self.locked(|ring, _| step(ring))
    }

    /// How many completions it holds.
    pub(crate) fn capacity(&self) -> u32 {
        self.with_ring(|ring| ring.slots().count() - 1)
    }

    #[inline(always)]
    pub(crate) fn poll(&self, out: &mut Completions<'_>) -> Result {
        if self.doorbell.uar.is_stopped() {
            return out.lend(|out| self.poll_stopped(out));
        }
        self.locked(
            #[inline(always)]
            |ring, qps| {
                let done = match qps.are_plain() {
                    true => poll::take_successes::<Q, true>(ring, qps, out),
                    false if ring.is_settled_empty() => Some(()),
                    false => out.lend(|out| Self::take_mixed_successes(ring, qps, out)),
                };
                match done {
                    Some(()) => Ok(()),
                    None => out.lend(|out| self.take_any(ring, qps, out, |wc, _| wc)),
                }
            },
        )
    }

    #[inline(never)]
    fn take_mixed_successes(
        ring: &mut Consumer<Q>,
        qps: &mut Members<Q>,
        out: &mut Completions<'_>,
    ) -> Option<()> {
        poll::take_successes::<Q, false>(ring, qps, out)
    }

    /// Polls the CQ of an adapter that has been stopped.
    ///
    /// Only receives still succeed, since they hold data. After a failed attempt to reconnect,
    /// `ib_srp` would take a send's success to free its buffer a second time.
    #[cold]
    #[inline(never)]
    fn poll_stopped(&self, out: &mut Completions<'_>) -> Result {
        let flush_send = |wc: Wc, is_send| match wc.status {
            WcStatus::Success if is_send => wc::flushed(is_send),
            _ => wc,
        };
        self.locked(|ring, qps| {
            self.take_any(ring, qps, out, flush_send)?;
            // Room left over shows that the ring is empty, so no request still has a CQE there.
            if out.room() != 0 {
                qps.iter().for_each(|member| poll::flush(member, out));
            }
            Ok(())
        })
    }

    /// Fills `out` until the ring is empty, whatever the CQEs say. See [`poll::complete`].
    #[cold]
    #[inline(never)]
    fn take_any(
        &self,
        ring: &mut Consumer<Q>,
        qps: &mut Members<Q>,
        out: &mut Completions<'_>,
        amend: fn(Wc, bool) -> Wc,
    ) -> Result {
        while let Some(slot) = out.slot() {
            let Some(counter) = ring.peek() else {
                break;
            };
            let entry = ring.slots().load(counter);
            let origin = CqeOf::<Q>::new(entry).origin();
            let member = qps.get(origin.qpn);
            match member.and_then(|member| poll::complete(member, &entry, slot, amend)) {
                Some(Some(next)) => ring.slots().overwrite(counter, next),
                Some(None) => ring.consume(),
                None => {
                    ring.consume();
                    self.doorbell.uar.warn_ratelimited(fmt!(
                        "CQ {}: dropped a completion that matches no request: QP {}, position {:#x}",
                        self.common.cqn.get(),
                        origin.qpn,
                        origin.position,
                    ));
                    return Err(EIO);
                }
            }
        }
        Ok(())
    }

    /// Returns whether completions are waiting, if that was asked.
    #[inline(always)]
    pub(crate) fn arm(&self, notify: Notify) -> bool {
        let listener = &**self.listener;
        listener.note_armed();
        // CAST: Only the low two bits are used.
        let sequence = if Q::Format::HAS_ARM_SEQUENCE {
            listener.arm_sequence() as u8
        } else {
            0
        };
        self.doorbell.arm(sequence, notify.solicited_only);
        notify.report_missed
            && !self.locked.with(|locked| locked.ring.is_settled_empty())
            && self.has_completions()
    }

    #[cold]
    #[inline(never)]
    fn has_completions(&self) -> bool {
        self.with_ring(|ring| ring.peek().is_some())
    }

    /// Lets the CQ complete the requests of `queues` through `ends`, until the result is dropped.
    pub(crate) fn attach(
        self: &Arc<Self>,
        queues: &Arc<Queues<Q>>,
        ends: Completers,
    ) -> Result<Attachment<Q>> {
        let mut member = Some(Member {
            queues: queues.clone(),
            ends,
        });
        let mut spare = Members::with_room(0)?;
        while let Err(room) = self.locked(|_, qps| qps.insert(&mut member, &mut spare)) {
            spare = Members::with_room(room)?;
        }
        Ok(Attachment {
            cq: self.clone(),
            queues: queues.clone(),
        })
    }
}

/// A kernel QP's use of a CQ. Drop it once the QP is in reset, and before its QPN is freed.
pub(crate) struct Attachment<Q: QueueHal> {
    cq: Arc<KernelCq<Q>>,
    queues: Arc<Queues<Q>>,
}

impl<Q: QueueHal> Attachment<Q> {
    /// Forgets the CQEs and the requests of the QP, which is in reset.
    pub(crate) fn reset(&self) {
        self.cq_clean();
        // The CQ's lock keeps out a poll of a stopped adapter, which may be flushing those requests.
        self.cq.locked(|_, qps| {
            if let Some(member) = qps.get(self.queues.qpn()) {
                self.queues.forget(&mut member.ends);
            }
        });
    }

    /// Removes the CQEs of the QP, which is in reset.
    fn cq_clean(&self) {
        let (qpn, srq) = (self.queues.qpn(), self.queues.srq.as_ref());
        // Each CQE is of a request that has not come out, so a QP that was drained has none.
        let is_idle =
            |_: &mut _, qps: &mut Members<Q>| qps.get(qpn).is_some_and(|it| it.ends.are_idle());
        if srq.is_none() && self.cq.locked(is_idle) {
            return;
        }
        let free_receive = |position| {
            let _never_reported = srq.and_then(|srq| srq.complete(position));
        };
        let _no_resize = self.cq.requested.lock();
        while !self
            .cq
            .with_ring(|ring| queue::cq::clean::<Q::Format>(ring, qpn, STEP_BUDGET, free_receive))
        {
            system::yield_if_needed();
        }
    }
}

impl<Q: QueueHal> Drop for Attachment<Q> {
    fn drop(&mut self) {
        self.cq_clean();
        let _freed_without_the_lock = self.cq.locked(|_, qps| qps.remove(self.queues.qpn()));
    }
}
