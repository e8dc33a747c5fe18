// SPDX-License-Identifier: GPL-2.0

//! Turning an entry of a kernel CQ into the completion of a request.

use super::{
    kernel_cq::Ring,
    members::{
        Member,
        Members, //
    },
    status, //
};
use crate::{
    chip::Chip,
    entries::{
        self,
        Entry, //
    },
    qp::WorkQueue, //
};
use rdma::{
    wc::{
        Completions,
        Slot,
        Wc, //
    },
    wq::{
        Completer,
        Outstanding, //
    }, //
};
use support::rarely;

/// The request that `cqe` is for: the one that it names, or else the oldest.
#[inline(always)]
fn request<'a, C: Chip, const N: usize>(
    queue: &WorkQueue<N>,
    completer: &'a mut Option<Completer>,
    cqe: &Entry,
    named: bool,
) -> Option<Outstanding<'a>> {
    let index = named.then(|| C::slot_index(C::origin(cqe).position, &queue.geometry));
    completer.as_mut()?.find(index)
}

/// Moves the next completion to `slot` if it is a success on this side of any seam, and otherwise
/// changes nothing. It leaves all that is rare to [`Member::complete`].
#[inline(always)]
pub(super) fn take_success<C: Chip>(
    ring: &mut Ring<C>,
    qps: &mut Members<C>,
    slot: Slot<'_, '_>,
) -> Option<()> {
    // Reads of an entry cannot be dropped or delayed, so each is made only when it is needed.
    let entry = ring.slots().words(ring.peek_near()?);
    let Member { queues, ends } = qps.get(C::origin(&entries::read(entry, 1)).qpn)?;
    let cqe = entries::read(entry, C::CONNECTED_WORDS);
    // Each kind has a `report` of its own, which writes constants for the fields that it lacks.
    if C::is_successful_send(&cqe) {
        let wc = C::decode_send(&cqe)?;
        request::<C, _>(&queues.send, &mut ends.send, &cqe, true)?.report(slot, wc);
    } else if queues.has_plain_receives {
        let wc = C::decode_receive(&cqe)?;
        request::<C, _>(&queues.receive, &mut ends.receive, &cqe, C::NAMES_RECEIVES)?
            .report(slot, wc);
    } else {
        // Only so that the other two get the registers.
        rarely();
        let cqe = entries::read(entry, u8::MAX);
        let wc = C::decode_receive(&cqe)?;
        let wc = if queues.transport.is_connected() {
            wc
        } else {
            C::decode_datagram(&cqe, wc)
        };
        match &queues.srq {
            Some(srq) => {
                let end = ends.receive.as_ref()?;
                end.report_shared(slot, srq.complete(C::origin(&cqe).position)?, wc);
            }
            None => request::<C, _>(&queues.receive, &mut ends.receive, &cqe, C::NAMES_RECEIVES)?
                .report(slot, wc),
        }
    }
    ring.consume();
    Some(())
}

/// Reports `request`, and returns the entry that is to replace `cqe` if that stands for more.
fn report<C: Chip, const N: usize>(
    queue: &WorkQueue<N>,
    request: Outstanding<'_>,
    cqe: &Entry,
    (slot, wc): (Slot<'_, '_>, Wc),
) -> Option<Entry> {
    // The request is read before its slot is given back to the poster.
    let may_go_on = C::decode_error(cqe).is_some() && !request.is_newest();
    let next = may_go_on.then(|| C::next_in_chain(cqe, queue, request.counter()));
    request.report(slot, wc);
    next.flatten()
}

impl<C: Chip> Member<C> {
    /// Reports the request that `cqe` names, if there is one. Returns the entry that is to take the
    /// place of `cqe`, if that stands for more. `amend` is also told whether it is a send.
    pub(super) fn complete(
        &mut self,
        cqe: &Entry,
        slot: Slot<'_, '_>,
        amend: fn(Wc, bool) -> Wc,
    ) -> Option<Option<Entry>> {
        let (Self { queues, ends }, origin) = (self, C::origin(cqe));
        let wc = match C::decode_error(cqe) {
            Some(error) => status::failed(error, origin.is_send),
            None if origin.is_send => C::decode_send(cqe)?,
            None if queues.transport.is_connected() => C::decode_receive(cqe)?,
            None => C::decode_datagram(cqe, C::decode_receive(cqe)?),
        };
        let wc = amend(wc, origin.is_send);
        Some(match &queues.srq {
            _ if origin.is_send => {
                let request = request::<C, _>(&queues.send, &mut ends.send, cqe, true)?;
                report::<C, _>(&queues.send, request, cqe, (slot, wc))
            }
            None => {
                let request =
                    request::<C, _>(&queues.receive, &mut ends.receive, cqe, C::NAMES_RECEIVES)?;
                report::<C, _>(&queues.receive, request, cqe, (slot, wc))
            }
            Some(srq) => {
                let end = ends.receive.as_ref()?;
                end.report_shared(slot, srq.complete(origin.position)?, wc);
                None
            }
        })
    }

    /// Completes the requests that a stopped adapter never will.
    pub(super) fn flush(&mut self, out: &mut Completions<'_>) {
        if let Some(end) = &mut self.ends.send {
            while let Some((slot, request)) = out.slot().zip(self.queues.next_to_flush(end)) {
                request.report(slot, status::flushed(true));
            }
        }
        if let Some(end) = &mut self.ends.receive {
            while let Some((slot, request)) = out.slot().zip(end.find(None)) {
                request.report(slot, status::flushed(false));
            }
        }
    }
}
