// SPDX-License-Identifier: GPL-2.0

//! Polling and arming a kernel CQ.

use super::{
    status,
    Identity,
    Statistics, //
};
use crate::{
    chip::Chip,
    entries::{
        Entries,
        Entry, //
    },
    qp::Queues, //
};
use hca::{
    connectx::ArmCommand,
    wqe::Syndrome, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        new_mutex,
        new_spinlock_irq,
        Arc,
        Mutex,
        SpinLockIrq, //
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
    Consumer,
    Slots, //
};
use support::{
    barrier::dma_release,
    dma, //
};

pub(super) type Ring<C> = CompletionRing<<C as crate::mr::Memory>::Protocol, Entries<C>>;

/// The QPs that complete on a CQ, by number.
type Qps<C> = RBTree<u32, Arc<Queues<C>>>;

struct Locked<C: Chip> {
    ring: Ring<C>,
    qps: Qps<C>,
}

#[pin_data]
pub(crate) struct KernelCq<C: Chip> {
    #[pin]
    locked: SpinLockIrq<Locked<C>>,
    /// The size that the owner last asked for. Also serialises resizes.
    #[pin]
    pub(super) requested: Mutex<u32>,
    pub(crate) statistics: Statistics,
    records: C::Records,
    pub(super) identity: Identity<C>,
}

impl<C: Chip> KernelCq<C> {
    pub(super) fn new(
        identity: Identity<C>,
        entries: Entries<C>,
        records: C::Records,
        requested: u32,
    ) -> Result<Arc<Self>> {
        let locked = Locked {
            ring: CompletionRing::new(Consumer::new(entries, 0)),
            qps: RBTree::new(),
        };
        let queue = pin_init!(Self {
            locked <- new_spinlock_irq!(locked),
            requested <- new_mutex!(requested),
            statistics: Statistics::new(),
            records,
            identity,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    /// Runs `step` under the lock, and tells the adapter of the slots that it freed.
    #[inline(always)]
    pub(super) fn with_ring<R>(&self, step: impl FnOnce(&mut Ring<C>, &mut Qps<C>) -> R) -> R {
        let mut locked = self.locked.lock();
        let Locked { ring, qps } = &mut *locked;
        let result = step(ring, qps);
        if let Some(progress) = ring.take_progress() {
            dma_release();
            let identity = &self.identity;
            C::report(
                &identity.hardware,
                identity.number.get(),
                &self.records,
                progress,
            );
        }
        result
    }

    /// How many completions it holds.
    pub(crate) fn capacity(&self) -> u32 {
        self.with_ring(|ring, _| ring.slots().count() - 1)
    }

    #[inline]
    pub(crate) fn poll(&self, out: &mut Completions<'_>) -> Result {
        if self.identity.hardware.firmware.is_stopped() {
            return self.poll_stopped(out);
        }
        self.with_ring(|ring, qps| self.take_entries(ring, qps, out, |wc, _| wc))
    }

    /// Only receives still succeed, since they hold data. After a failed attempt to reconnect,
    /// `ib_srp` would take a send's success to free its buffer a second time.
    #[cold]
    #[inline(never)]
    fn poll_stopped(&self, out: &mut Completions<'_>) -> Result {
        let flush_send = |wc: Wc, is_send| match wc.status {
            WcStatus::Success if is_send => flushed(wc.wr_id, is_send),
            _ => wc,
        };
        self.with_ring(|ring, qps| {
            self.take_entries(ring, qps, out, flush_send)?;
            self.flush(qps, out);
            Ok(())
        })
    }

    /// Fills `out` until the ring is empty. `amend` is also told whether a completion is a send's.
    #[inline(always)]
    fn take_entries(
        &self,
        ring: &mut Ring<C>,
        qps: &Qps<C>,
        out: &mut Completions<'_>,
        amend: impl Fn(Wc, bool) -> Wc,
    ) -> Result {
        let mut last: Option<&Queues<C>> = None;
        while let Some(slot) = out.slot() {
            let Some(counter) = ring.peek() else {
                break;
            };
            let cqe = ring.slots().load(counter);
            let origin = C::origin(&cqe);
            last = last
                .filter(|queues| queues.qpn == origin.qpn)
                .or_else(|| qps.get(&origin.qpn).map(|queues| &**queues));

            let Some((queues, (wc, next))) = last.and_then(|qp| Some((qp, retire(qp, &cqe)?)))
            else {
                ring.consume();
                return Err(self.reject(&cqe));
            };
            slot.fill(&queues.handle, amend(wc, origin.is_send));
            match next.zip(ring.slots().words(counter)) {
                Some((next, words)) => dma::store(words, &next),
                None => ring.consume(),
            }
        }
        Ok(())
    }

    /// Completes the requests that the adapter never will.
    fn flush(&self, qps: &Qps<C>, out: &mut Completions<'_>) {
        for queues in qps.values() {
            for (queue, is_send) in [(&queues.send, true), (&queues.receive, false)] {
                if queue.cqn != Some(self.identity.number.get()) {
                    continue;
                }
                while let Some((counter, wr_id)) = queue.find(None) {
                    let Some(slot) = out.slot() else {
                        return;
                    };
                    queue.retire(counter);
                    slot.fill(&queues.handle, flushed(wr_id, is_send));
                }
            }
        }
    }

    #[cold]
    fn reject(&self, cqe: &Entry) -> Error {
        self.identity.hardware.firmware.complain(fmt!(
            "CQ {}: dropped a completion that matches no request: {:08x?}",
            self.identity.number.get(),
            cqe.map(u32::from_be),
        ));
        EIO
    }

    /// Returns whether completions are waiting, if that was asked.
    #[inline]
    pub(crate) fn arm(&self, notify: Notify) -> bool {
        let identity = &self.identity;
        let command = if notify.solicited_only {
            ArmCommand::SOLICITED
        } else {
            ArmCommand::NEXT
        };
        // CAST: Only the low two bits are used.
        let sequence = identity.listener.arm() as u8;
        C::arm(
            &identity.hardware,
            identity.number.get(),
            &self.records,
            sequence,
            command,
        );
        notify.report_missed && self.with_ring(|ring, _| ring.peek().is_some())
    }

    /// Lets the CQ find `queues`, until the result is dropped.
    pub(crate) fn attach(self: &Arc<Self>, queues: &Arc<Queues<C>>) -> Result<Attachment<C>> {
        let node = RBTreeNode::new(queues.qpn, queues.clone(), GFP_KERNEL)?;
        let _replaced = self.with_ring(|_, qps| qps.insert(node));
        Ok(Attachment {
            cq: self.clone(),
            queues: queues.clone(),
        })
    }
}

fn flushed(wr_id: u64, is_send: bool) -> Wc {
    let wc = status::failed(Syndrome::FLUSHED, 0, is_send);
    Wc { wr_id, ..wc }
}

/// Ends the request that `cqe` names. Returns its completion, and the entry that is to take the
/// place of `cqe` if that stands for more.
#[inline(always)]
fn retire<C: Chip>(queues: &Queues<C>, cqe: &Entry) -> Option<(Wc, Option<Entry>)> {
    let origin = C::origin(cqe);
    let wc = C::decode(cqe, origin.is_send)?;
    let (queue, named) = match (origin.is_send, &queues.srq) {
        (true, _) => (&queues.send, true),
        (false, None) => (&queues.receive, C::NAMES_RECEIVES),
        (false, Some(srq)) => {
            let wr_id = srq.complete(origin.position)?;
            return Some((Wc { wr_id, ..wc }, None));
        }
    };

    let index = named.then(|| C::slot_index(origin.position, &queue.geometry));
    let (counter, wr_id) = queue.find(index)?;
    // The slot is read before it is given back to the poster.
    let next = (wc.status != WcStatus::Success)
        .then(|| C::next_in_chain(cqe, queues, queue, counter))
        .flatten();
    queue.retire(counter);
    Some((Wc { wr_id, ..wc }, next))
}

/// A kernel QP's use of a CQ. Drop it once the QP is in reset, and before its number is freed.
pub(crate) struct Attachment<C: Chip> {
    cq: Arc<KernelCq<C>>,
    queues: Arc<Queues<C>>,
}

impl<C: Chip> Attachment<C> {
    /// Removes the completions of the QP, which is in reset.
    pub(crate) fn sweep(&self) {
        let queues = &self.queues;
        self.cq.with_ring(|ring, _| {
            ring.discard(|cqe| {
                let origin = C::origin(cqe);
                let ours = origin.qpn == queues.qpn;
                if let Some(srq) = queues.srq.as_ref().filter(|_| ours && !origin.is_send) {
                    srq.complete(origin.position);
                }
                ours
            });
        });
    }
}

impl<C: Chip> Drop for Attachment<C> {
    fn drop(&mut self) {
        self.sweep();
        let _node = self
            .cq
            .with_ring(|_, qps| qps.remove_node(&self.queues.qpn));
    }
}
