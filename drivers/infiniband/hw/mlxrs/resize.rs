// SPDX-License-Identifier: GPL-2.0

//! Moving a CQ to a ring of another size while it is in use.
//!
//! `Documentation/resize.md` describes the protocols, which are in the `ring` crate.

use crate::{
    abi::{
        UserAbi,
        UserRing, //
    },
    context::Caller,
    datapath::cq::{
        CqCommon,
        KernelCq,
        STEP_BUDGET, //
    },
    statistics::Outcome, //
};
use kernel::{
    prelude::*,
    sync::Mutex, //
};
use mlxrs_core::{
    address::RingAddress,
    cmd::Failure,
    records::QueueHal,
    rings, //
};
use queue::cq::CqFormat;
use ring::{
    Carry,
    Refusal,
    Switcher,
    Verdict, //
};
use support::system;

/// Who wants a kernel CQ resized.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Requester {
    /// The ULP that created it.
    Owner,
    /// Somebody who must leave the owner the room that it counts on.
    Operator,
}

fn trace(cq: &CqCommon, phase: &'static str, (name, value): (&'static str, u32)) {
    trace::resize(&*cq.hca, || trace::Step {
        what: phase,
        object: cq.cqn.get(),
        detail: (name, value.into()),
    });
}

/// Traces and counts the end of a resize to `entries`.
fn account(cq: &CqCommon, entries: u32, outcome: Result<Outcome>) -> Result {
    cq.totals.count(&outcome);
    match &outcome {
        Ok(Outcome::Unchanged) => trace(cq, "unchanged", ("entries", entries)),
        Ok(Outcome::Moved(_)) => trace(cq, "completed", ("entries", entries)),
        Err(error) => trace(cq, "refused", ("errno", error.to_errno().unsigned_abs())),
    }
    outcome.map(drop)
}

/// Has firmware switch rings. Only firmware can know whether the pending CQEs fit.
fn switch(cq: &CqCommon, ring: RingAddress, slots: u32) -> Result<(), Failure> {
    trace(cq, "switching", ("slots", slots));
    mlxrs_core::cq::resize(&cq.hca, cq.cqn.get(), ring, slots)
}

/// The ring of a user CQ.
pub(crate) struct SizedRing {
    pub(crate) ring: UserRing,
    pub(crate) slots: u32,
}

/// Resizes a user CQ. The library carries the CQEs over, and takes success to mean exactly that size.
pub(crate) fn user<A: UserAbi>(
    cq: &CqCommon,
    ring: &Mutex<SizedRing>,
    entries: u32,
    caller: &dyn Caller,
) -> Result {
    let resize = || {
        let slots = cq.hca.limits().cq_slots(entries)?;
        let mut current = ring.lock();
        if slots == current.slots {
            return Ok(Outcome::Unchanged);
        }
        let size = u64::from(slots) * u64::from(cq.hca.caps.cqe_size());
        let ring = A::resized_cq(&cq.hca, caller, size, &current.ring)?;
        switch(cq, ring.address(), slots)?;
        *current = SizedRing { ring, slots };
        cq.listener.handler.0.set_cqe(slots - 1)?;
        Ok(Outcome::Moved(None))
    };
    trace(cq, "requested", ("entries", entries));
    account(cq, entries, resize())
}

/// Makes a kernel CQ hold at least `entries` completions, in the smallest ring that does.
///
/// # Errors
///
/// After any of these but `EIO`, the CQ is as it was.
///
/// - `EINVAL`: zero, above the maximum, too few for what is pending, or from an operator and below
///   what the owner asked for.
/// - `EBUSY`: the CQ is in ib_core's pool, whose users have claimed more.
/// - `ENOMEM`.
/// - `EIO`: the CQ or the adapter has failed.
pub(crate) fn kernel<Q: QueueHal>(cq: &KernelCq<Q>, entries: u32, requester: Requester) -> Result {
    let mut requested = cq.requested.lock();
    trace(&cq.common, "requested", ("entries", entries));
    let outcome = match requester {
        Requester::Operator if entries < *requested => Err(EINVAL),
        _ => change_rings(cq, entries),
    };
    if requester == Requester::Owner && outcome.is_ok() {
        *requested = entries;
    }
    cq.statistics.count(&outcome);
    account(&cq.common, entries, outcome)
}

fn change_rings<Q: QueueHal>(cq: &KernelCq<Q>, entries: u32) -> Result<Outcome> {
    let (hca, handle) = (&*cq.common.hca, &cq.common.listener.handler.0);
    let slots = hca.limits().cq_slots(entries)?;
    if slots - 1 == cq.capacity() {
        return Ok(Outcome::Unchanged);
    }
    let advertised = handle.lower_cqe(slots - 1)?;
    let next =
        rings::entries::<<Q::Format as CqFormat>::Protocol>(hca, slots, hca.caps.cqe_size())?;
    let address = next.0.map.address();
    match cq.with_ring(|ring| ring.offer(next)) {
        Ok(()) => {}
        Err((Refusal::TooSmall, _next)) => return Err(EINVAL),
        Err((Refusal::Busy, _next)) => return Err(EIO),
    }

    let answer = switch(&cq.common, address, slots);
    match answer {
        Ok(()) if carry(cq, Verdict::Switched) == Carry::NoSwitch => {
            // The adapter may be writing to either ring, so both stay until the CQ goes.
            let cqn = cq.common.cqn.get();
            hca.cmd
                .warn_ratelimited(fmt!("CQ {}: the old ring shows no end after a resize", cqn));
            handle.error_event();
            return Err(EIO);
        }
        // The adapter has been stopped, but may have used the new ring before that.
        Err(Failure::Dead) => drop(carry(cq, Verdict::Unknown)),
        _ => {}
    }

    let spare = cq.with_ring(|ring| ring.reclaim());
    let report = spare.and_then(|(_ring, report)| report);
    if let Some(report) = report {
        let by_poller = report.switcher == Switcher::Poller;
        trace(&cq.common, "swapped", ("by_poller", by_poller.into()));
        advertised.commit(slots - 1);
    }
    answer?;
    Ok(Outcome::Moved(report))
}

/// Moves the pending CQEs to the new ring, a few in each hold of the CQ's lock.
fn carry<Q: QueueHal>(cq: &KernelCq<Q>, verdict: Verdict) -> Carry {
    trace(&cq.common, "carrying", ("budget", STEP_BUDGET));
    loop {
        match cq.with_ring(|ring| ring.carry(verdict, STEP_BUDGET)) {
            Carry::Unfinished => system::yield_if_needed(),
            end => return end,
        }
    }
}
