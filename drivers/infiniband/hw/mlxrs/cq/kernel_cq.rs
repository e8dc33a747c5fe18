// SPDX-License-Identifier: GPL-2.0

//! Polling and arming a kernel CQ.

use super::{
    completion::take_success,
    members::Members,
    status,
    Identity,
    Statistics, //
};
use crate::{
    chip::Chip,
    entries::Entries,
    firmware::Firmware, //
};
use hca::connectx::ArmCommand;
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
            WcStatus::Success if is_send => status::flushed(is_send),
            _ => wc,
        };
        self.with_ring(|ring, qps| {
            self.take_any(ring, qps, out, flush_send)?;
            // Only then is the ring empty. Until it is, the requests may have entries there.
            if out.room() != 0 {
                qps.iter().for_each(|member| member.flush(out));
            }
            Ok(())
        })
    }

    /// Fills `out` until the ring is empty. `amend` is also told whether a completion is a send's.
    #[cold]
    #[inline(never)]
    fn take_any(
        &self,
        ring: &mut Ring<C>,
        qps: &mut Members<C>,
        out: &mut Completions<'_>,
        amend: fn(Wc, bool) -> Wc,
    ) -> Result {
        while let Some(slot) = out.slot() {
            let Some(counter) = ring.peek() else {
                break;
            };
            let cqe = ring.slots().load(counter);
            let origin = C::origin(&cqe);
            let member = qps.get(origin.qpn);
            let Some(next) = member.and_then(|member| member.complete(&cqe, slot, amend)) else {
                ring.consume();
                return Err(self.reject(origin.qpn, origin.position));
            };
            match next {
                Some(next) => ring.slots().overwrite(counter, next),
                None => ring.consume(),
            }
        }
        Ok(())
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
}
