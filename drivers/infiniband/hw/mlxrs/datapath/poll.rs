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
        DmaSlot,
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
use ring::Look;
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

/// Moves completions to `out` until it is full or the ring is empty. It gives `None` as soon as the
/// next is not a success on this side of any seam, and so leaves all that is rare to [`complete`].
///
/// With `PLAIN`, every QP [has plain receives](super::qp::Queues::has_plain_receives).
#[inline(always)]
pub(super) fn take_successes<Q: QueueHal, const PLAIN: bool>(
    ring: &mut Consumer<Q>,
    qps: &mut Members<Q>,
    out: &mut Completions<'_>,
) -> Option<()> {
    // Gives the next CQE, and a copy of just its first word, or returns.
    macro_rules! next {
        () => {{
            let entry = ring.slots().0.slot(ring.counter());
            match ring.look() {
                Look::Completion => (entry, cqe::read(entry, 1)),
                Look::Empty => return Some(()),
                Look::Unsettled => return None,
            }
        }};
    }

    let (mut entry, mut start) = next!();
    loop {
        // Completions of one QP tend to come together, and that word has the QPN.
        let (member, [first, ..]) = (qps.get(CqeOf::<Q>::new(start).origin().qpn)?, start);
        while start[0] == first {
            report_success::<Q, PLAIN>(member, entry, out.slot()?)?;
            cqe::release::<<Q::Format as CqFormat>::Protocol>(entry);
            ring.step_past_released();
            if out.room() == 0 {
                return Some(());
            }
            (entry, start) = next!();
        }
    }
}

/// Reports the request that `entry` names if that has succeeded, and otherwise changes nothing.
#[inline(always)]
fn report_success<Q: QueueHal, const PLAIN: bool>(
    Member { queues, ends }: &mut Member<Q>,
    entry: DmaSlot<'_>,
    out: Slot<'_, '_>,
) -> Option<()> {
    // The compiler cannot drop or delay a read of a CQE, so each word is read only if it is needed.
    let cqe = CqeOf::<Q>::new(cqe::read(entry, CqeOf::<Q>::CONNECTED_WORDS));
    let (send, receive) = (&queues.send.wq.layout, &queues.receive.wq.layout);
    let named = CqeOf::<Q>::NAMES_RECEIVES;

    // Each branch has a `report` of its own, which writes constants for the fields that it lacks.
    if cqe.is_successful_send() {
        if let Some(wc) = wc::sent_message(&cqe) {
            request(send, &mut ends.send, &cqe, true)?.report(out, wc);
        } else {
            let wc = wc::sent(&cqe)?;
            request(send, &mut ends.send, &cqe, true)?.report(out, wc);
        }
    } else if PLAIN || queues.has_plain_receives {
        let wc = wc::received(&cqe)?;
        request(receive, &mut ends.receive, &cqe, named)?.report(out, wc);
    } else if queues.srq.is_none() && !wc::is_on_roce(queues) {
        let cqe = CqeOf::<Q>::new(cqe::read(entry, u8::MAX));
        let wc = wc::received_datagram::<Q>(&cqe)?;
        request(receive, &mut ends.receive, &cqe, named)?.report(out, wc);
    } else {
        // RoCE and SRQs are not rare, but this gives the other branches the registers.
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
