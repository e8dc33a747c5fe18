// SPDX-License-Identifier: GPL-2.0

//! Turning a CQE of a kernel CQ into the completion of a request.

use super::{
    members::{
        Member,
        Members, //
    },
    wc, //
};
use mlxrs_core::{
    records::QueueHal,
    rings::{
        DmaRing,
        EntryRing, //
    }, //
};
use queue::{
    cq::{
        CqFormat,
        CqRing, //
    },
    cqe::{
        self,
        Cqe,
        Entry, //
    },
    layout::WqLayout,
    memory::Ring,
    wq::WorkQueue, //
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
use support::cold_path;

/// The consumer of a kernel CQ.
pub(crate) type Consumer<Q> = CqRing<<Q as QueueHal>::Format, EntryRing>;

/// A chip's CQE.
pub(super) type CqeOf<Q> = <<Q as QueueHal>::Format as CqFormat>::Cqe;

/// The request that `cqe` is for: the one that it names, or else the oldest.
#[inline(always)]
fn request<'a, E: Cqe>(
    layout: &WqLayout,
    completer: &'a mut Option<Completer>,
    cqe: &E,
    named: bool,
) -> Option<Outstanding<'a>> {
    let index = named.then(|| E::slot_index(cqe.origin().position, layout));
    completer.as_mut()?.find(index)
}

/// Moves the next completion to `out` if it is a success on this side of any seam, and otherwise
/// changes nothing. It leaves all that is rare to [`complete`].
#[inline(always)]
pub(super) fn take_success<Q: QueueHal>(
    ring: &mut Consumer<Q>,
    qps: &mut Members<Q>,
    out: Slot<'_, '_>,
) -> Option<()> {
    // The compiler cannot drop or delay a read of a CQE, so each word is read only if it is needed.
    let entry = ring.slots().0.slot(ring.peek_near()?);
    let qpn = CqeOf::<Q>::new(cqe::read(entry, 1)).origin().qpn;
    let Member { queues, ends } = qps.get(qpn)?;
    let cqe = CqeOf::<Q>::new(cqe::read(entry, CqeOf::<Q>::CONNECTED_WORDS));
    let (receive, named) = (&queues.receive.wq.layout, CqeOf::<Q>::NAMES_RECEIVES);

    // Each branch has a `report` of its own, which writes constants for the fields that it lacks.
    if cqe.is_successful_send() {
        let wc = wc::sent(&cqe)?;
        request(&queues.send.wq.layout, &mut ends.send, &cqe, true)?.report(out, wc);
    } else if queues.has_plain_receives {
        let wc = wc::received(&cqe)?;
        request(receive, &mut ends.receive, &cqe, named)?.report(out, wc);
    } else {
        // Datagrams and SRQs are not rare, but this gives the other two branches the registers.
        cold_path();
        let cqe = CqeOf::<Q>::new(cqe::read(entry, u8::MAX));
        let wc = wc::received_on(&cqe, queues)?;
        match &queues.srq {
            Some(srq) => {
                let end = ends.receive.as_ref()?;
                end.report_shared(out, srq.complete(cqe.origin().position)?, wc);
            }
            None => request(receive, &mut ends.receive, &cqe, named)?.report(out, wc),
        }
    }
    ring.consume();
    Some(())
}

/// Reports the request of `wq` that `entry` is for. Returns as [`complete`] does.
fn report<Q: QueueHal, const N: usize>(
    wq: &WorkQueue<DmaRing<N>>,
    completer: &mut Option<Completer>,
    entry: &Entry,
    out: Slot<'_, '_>,
    wc: Wc,
) -> Option<Option<Entry>> {
    let cqe = CqeOf::<Q>::new(*entry);
    let named = cqe.origin().is_send || CqeOf::<Q>::NAMES_RECEIVES;
    let request = request(&wq.layout, completer, &cqe, named)?;
    // The WQE is read before its slot is given back to the poster.
    let may_go_on = cqe.error().is_some() && !request.is_newest();
    let next = may_go_on.then(|| Q::Format::next_in_chain(entry, wq, request.counter()));
    request.report(out, wc);
    Some(next.flatten())
}

/// Reports the request that `entry` names, or returns `None` if there is no such request.
///
/// If the CQE stands for more requests, the result holds the CQE that is to take its place. `amend`
/// can change the completion, and is told whether it is a send's.
pub(super) fn complete<Q: QueueHal>(
    Member { queues, ends }: &mut Member<Q>,
    entry: &Entry,
    out: Slot<'_, '_>,
    amend: fn(Wc, bool) -> Wc,
) -> Option<Option<Entry>> {
    let cqe = CqeOf::<Q>::new(*entry);
    let origin = cqe.origin();
    let wc = match cqe.error() {
        Some(error) => wc::failed(error, origin.is_send),
        None if origin.is_send => wc::sent(&cqe)?,
        None => wc::received_on(&cqe, queues)?,
    };
    let wc = amend(wc, origin.is_send);
    match &queues.srq {
        _ if origin.is_send => report::<Q, _>(&queues.send.wq, &mut ends.send, entry, out, wc),
        None => report::<Q, _>(&queues.receive.wq, &mut ends.receive, entry, out, wc),
        Some(srq) => {
            let end = ends.receive.as_ref()?;
            end.report_shared(out, srq.complete(origin.position)?, wc);
            Some(None)
        }
    }
}

/// Completes the requests that a stopped adapter never will.
pub(super) fn flush<Q: QueueHal>(
    Member { queues, ends }: &mut Member<Q>,
    out: &mut Completions<'_>,
) {
    if let Some(end) = &mut ends.send {
        while let Some((slot, request)) = out.slot().zip(queues.next_to_flush(end)) {
            request.report(slot, wc::flushed(true));
        }
    }
    if let Some(end) = &mut ends.receive {
        while let Some((slot, request)) = out.slot().zip(end.find(None)) {
            request.report(slot, wc::flushed(false));
        }
    }
}
