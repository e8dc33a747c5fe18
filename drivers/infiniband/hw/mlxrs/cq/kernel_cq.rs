// SPDX-License-Identifier: GPL-2.0

//! Polling and arming a kernel CQ.

use super::{
    members::Members,
    status,
    Identity,
    Statistics, //
};
use crate::{
    chip::Chip,
    entries::{
        self,
        Entries,
        Entry, //
    },
    firmware::Firmware,
    qp::{
        Queues,
        WorkQueue, //
    }, //
};
use hca::{
    connectx::ArmCommand,
    wqe::Syndrome, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::{
    cq::Notify,
    wc::{
        Completions,
        Slot,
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
    new_irq_lock,
    rarely,
    system,
    IrqLock, //
};

/// The most entries that a resize or a QP's clean-up handles with interrupts off at a time.
pub(super) const STEP_BUDGET: u32 = 16;

pub(super) type Ring<C> = CompletionRing<<C as crate::mr::Memory>::Protocol, Entries<C>>;

struct Locked<C: Chip> {
    ring: Ring<C>,
    qps: Members<C>,
}

#[pin_data]
pub(crate) struct KernelCq<C: Chip> {
    #[pin]
    locked: IrqLock<Locked<C>>,
    /// The size that the owner last asked for. Also serialises resizes and clean-ups.
    #[pin]
    pub(super) requested: Mutex<u32>,
    pub(crate) statistics: Statistics,
    records: C::Records,
    /// That of `identity`, one load nearer.
    firmware: Arc<Firmware>,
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
            qps: Members::with_room(0)?,
        };
        let queue = pin_init!(Self {
            locked <- new_irq_lock!(locked),
            requested <- new_mutex!(requested),
            statistics: Statistics::new(),
            records,
            firmware: identity.hardware.firmware.clone(),
            identity,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    /// Runs `step` under the lock, and tells the adapter of the slots that it freed.
    #[inline(always)]
    pub(super) fn with_ring<R>(&self, step: impl FnOnce(&mut Ring<C>, &mut Members<C>) -> R) -> R {
        self.locked.with(|Locked { ring, qps }| {
            let result = step(ring, qps);
            if let Some(progress) = ring.take_progress() {
                dma_release();
                C::report(&self.firmware, &self.records, progress);
            }
            result
        })
    }

    /// How many completions it holds.
    pub(crate) fn capacity(&self) -> u32 {
        self.with_ring(|ring, _| ring.slots().count() - 1)
    }

    #[inline(always)]
    pub(crate) fn poll(&self, out: &mut Completions<'_>) -> Result {
        if self.firmware.is_stopped() {
            return out.lend(|out| self.poll_stopped(out));
        }
        self.with_ring(|ring, qps| {
            while let Some(slot) = out.slot() {
                if take_success(ring, qps, slot).is_some() {
                    continue;
                }
                if ring.is_settled_empty() {
                    break;
                }
                return out.lend(|out| self.take_any(ring, qps, out, |wc, _| wc));
            }
            Ok(())
        })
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
            self.take_any(ring, qps, out, flush_send)?;
            self.flush(qps, out);
            Ok(())
        })
    }

    /// Fills `out` until the ring is empty. `amend` is also told whether a completion is a send's.
    #[cold]
    #[inline(never)]
    fn take_any(
        &self,
        ring: &mut Ring<C>,
        qps: &Members<C>,
        out: &mut Completions<'_>,
        amend: fn(Wc, bool) -> Wc,
    ) -> Result {
        while let Some(slot) = out.slot() {
            let Some(counter) = ring.peek() else {
                break;
            };
            let cqe = ring.slots().load(counter);
            let origin = C::origin(&cqe);
            let retired = |queues| Some((queues, retire(queues, &cqe, origin.is_send)?));
            let Some((queues, (wc, next))) = qps.get(origin.qpn).and_then(retired) else {
                ring.consume();
                return Err(self.reject(origin.qpn, origin.position));
            };
            slot.fill(&queues.handle, amend(wc, origin.is_send));
            match next {
                Some(next) => ring.slots().overwrite(counter, next),
                None => ring.consume(),
            }
        }
        Ok(())
    }

    /// Completes the requests that the adapter never will.
    fn flush(&self, qps: &Members<C>, out: &mut Completions<'_>) {
        for queues in qps.iter() {
            self.flush_queue(queues, &queues.send, true, out);
            self.flush_queue(queues, &queues.receive, false, out);
        }
    }

    fn flush_queue<const N: usize>(
        &self,
        queues: &Queues<C>,
        queue: &WorkQueue<N>,
        is_send: bool,
        out: &mut Completions<'_>,
    ) {
        if queue.cqn != Some(self.identity.number.get()) {
            return;
        }
        while let Some((slot, (counter, wr_id))) = out.slot().zip(queue.find(None)) {
            queue.retire(counter);
            slot.fill(&queues.handle, flushed(wr_id, is_send));
        }
    }

    #[cold]
    #[inline(never)]
    fn reject(&self, qpn: u32, position: u32) -> Error {
        self.firmware.complain(fmt!(
            "CQ {}: dropped a completion that matches no request: QP {}, position {:#x}",
            self.identity.number.get(),
            qpn,
            position,
        ));
        EIO
    }

    /// Returns whether completions are waiting, if that was asked.
    #[inline(always)]
    pub(crate) fn arm(&self, notify: Notify) -> bool {
        let listener = &*self.identity.listener;
        let command = match notify.solicited_only {
            true => ArmCommand::SOLICITED,
            false => ArmCommand::NEXT,
        };
        listener.note_armed();
        // CAST: Only the low two bits are used.
        let sequence = || listener.arm_sequence() as u8;
        C::arm(
            &self.firmware,
            self.identity.number.get(),
            &self.records,
            sequence,
            command,
        );
        notify.report_missed && self.with_ring(|ring, _| ring.peek().is_some())
    }

    /// Lets the CQ find `queues`, until the result is dropped.
    pub(crate) fn attach(self: &Arc<Self>, queues: &Arc<Queues<C>>) -> Result<Attachment<C>> {
        let mut spare = Members::with_room(0)?;
        while let Err(room) = self.with_ring(|_, qps| qps.insert(queues, &mut spare)) {
            spare = Members::with_room(room)?;
        }
        Ok(Attachment {
            cq: self.clone(),
            queues: queues.clone(),
        })
    }
}

fn flushed(wr_id: u64, is_send: bool) -> Wc {
    let wc = status::failed((Syndrome::FLUSHED, 0), is_send);
    Wc { wr_id, ..wc }
}

/// The counter and ID of the request that `cqe` is for: the one it names, or else the oldest.
#[inline(always)]
fn request<C: Chip, const N: usize>(
    queue: &WorkQueue<N>,
    cqe: &Entry,
    named: bool,
) -> Option<(u32, u64)> {
    queue.find(named.then(|| C::slot_index(C::origin(cqe).position, &queue.geometry)))
}

/// Moves the next completion to `slot` if it is a success on this side of any seam, and otherwise
/// changes nothing. It leaves all that is rare to [`KernelCq::take_any`].
#[inline(always)]
fn take_success<C: Chip>(ring: &mut Ring<C>, qps: &Members<C>, slot: Slot<'_, '_>) -> Option<()> {
    // Reads of an entry cannot be dropped or delayed, so each is made only when it is needed.
    let entry = ring.slots().words(ring.peek_near()?);
    let queues = qps.get(C::origin(&entries::read(entry, 1)).qpn)?;
    let cqe = entries::read(entry, C::CONNECTED_WORDS);
    // Each kind has a `fill` of its own, which writes constants for the fields that it lacks.
    if C::is_successful_send(&cqe) {
        let wc = C::decode_send(&cqe)?;
        let (counter, wr_id) = request::<C, _>(&queues.send, &cqe, true)?;
        queues.send.retire(counter);
        ring.consume();
        slot.fill(&queues.handle, Wc { wr_id, ..wc });
    } else if queues.has_plain_receives {
        let wc = C::decode_receive(&cqe)?;
        let (counter, wr_id) = request::<C, _>(&queues.receive, &cqe, C::NAMES_RECEIVES)?;
        queues.receive.retire(counter);
        ring.consume();
        slot.fill(&queues.handle, Wc { wr_id, ..wc });
    } else {
        // Only so that the other two get the registers.
        rarely();
        let cqe = entries::read(entry, u8::MAX);
        let wc = C::decode_receive(&cqe)?;
        let wr_id = match &queues.srq {
            Some(srq) => srq.complete(C::origin(&cqe).position)?,
            None => {
                let (counter, wr_id) = request::<C, _>(&queues.receive, &cqe, C::NAMES_RECEIVES)?;
                queues.receive.retire(counter);
                wr_id
            }
        };
        let wc = Wc { wr_id, ..wc };
        let wc = if queues.transport.is_connected() {
            wc
        } else {
            C::decode_datagram(&cqe, wc)
        };
        ring.consume();
        slot.fill(&queues.handle, wc);
    }
    Some(())
}

/// Ends the request that `cqe` names. Returns its completion, and the entry that is to take the
/// place of `cqe` if that stands for more.
fn retire<C: Chip>(queues: &Queues<C>, cqe: &Entry, is_send: bool) -> Option<(Wc, Option<Entry>)> {
    let wc = match C::decode_error(cqe) {
        Some(error) => status::failed(error, is_send),
        None if is_send => C::decode_send(cqe)?,
        None if queues.transport.is_connected() => C::decode_receive(cqe)?,
        None => C::decode_datagram(cqe, C::decode_receive(cqe)?),
    };
    let (wr_id, next) = match &queues.srq {
        _ if is_send => retire_from::<C, _>(&queues.send, cqe, true)?,
        None => retire_from::<C, _>(&queues.receive, cqe, C::NAMES_RECEIVES)?,
        Some(srq) => (srq.complete(C::origin(cqe).position)?, None),
    };
    Some((Wc { wr_id, ..wc }, next))
}

fn retire_from<C: Chip, const N: usize>(
    queue: &WorkQueue<N>,
    cqe: &Entry,
    named: bool,
) -> Option<(u64, Option<Entry>)> {
    let (counter, wr_id) = request::<C, N>(queue, cqe, named)?;
    // The slot is read before it is given back to the poster.
    let next = C::decode_error(cqe).and_then(|_| C::next_in_chain(cqe, queue, counter));
    queue.retire(counter);
    Some((wr_id, next))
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
        let is_ours = |cqe: &Entry| {
            let origin = C::origin(cqe);
            let ours = origin.qpn == queues.qpn;
            if let Some(srq) = queues.srq.as_ref().filter(|_| ours && !origin.is_send) {
                srq.complete(origin.position);
            }
            ours
        };
        let _no_resize = self.cq.requested.lock();
        while !self
            .cq
            .with_ring(|ring, _| ring.clean(STEP_BUDGET, is_ours))
        {
            system::yield_if_needed();
        }
    }
}

impl<C: Chip> Drop for Attachment<C> {
    fn drop(&mut self) {
        self.sweep();
        let _queues = self.cq.with_ring(|_, qps| qps.remove(self.queues.qpn));
    }
}
