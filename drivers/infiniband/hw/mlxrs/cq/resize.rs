// SPDX-License-Identifier: GPL-2.0

//! Moving a CQ to a ring of another size while it is in use.
//!
//! `Documentation/resize.md` describes the protocols, which are in the `ring` crate.

use super::{
    kernel_cq::STEP_BUDGET,
    ring_size,
    Identity,
    KernelCq,
    UserCq,
    UserRing, //
};
use crate::{
    abi::User,
    chip::Chip,
    entries::Entries,
    firmware::{
        Command,
        Failure, //
    },
    log2, //
};
use hca::command::{
    Opcode,
    Status, //
};
use kernel::{
    fmt,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use ring::{
    Carry,
    Refusal,
    Report,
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

/// What a request that succeeded did.
enum Outcome {
    Unchanged,
    /// With a report for a kernel CQ.
    Moved(Option<Report>),
}

/// Counts of resizes.
pub(crate) struct Statistics {
    completed: Atomic<u64>,
    refused: Atomic<u64>,
    with_pending: Atomic<u64>,
    switched_by_poller: Atomic<u64>,
    switched_by_resizer: Atomic<u64>,
}

impl Statistics {
    pub(crate) fn new() -> Self {
        Self {
            completed: Atomic::new(0),
            refused: Atomic::new(0),
            with_pending: Atomic::new(0),
            switched_by_poller: Atomic::new(0),
            switched_by_resizer: Atomic::new(0),
        }
    }

    fn count(&self, outcome: &Result<Outcome>) {
        let report = match outcome {
            Ok(Outcome::Unchanged) => return,
            Err(_) => return self.refused.add(1, Relaxed),
            Ok(Outcome::Moved(report)) => report,
        };
        self.completed.add(1, Relaxed);
        if let Some(report) = report {
            self.with_pending.add(report.had_pending.into(), Relaxed);
            match report.switcher {
                Switcher::Poller => self.switched_by_poller.add(1, Relaxed),
                Switcher::Resizer => self.switched_by_resizer.add(1, Relaxed),
            }
        }
    }

    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [
            ("completed", &self.completed),
            ("refused", &self.refused),
            ("with_pending", &self.with_pending),
            ("switched_by_poller", &self.switched_by_poller),
            ("switched_by_resizer", &self.switched_by_resizer),
        ]
        .into_iter()
        .try_for_each(|(name, count)| writeln!(f, "{name} {}", count.load(Relaxed)))
    }
}

impl<C: Chip> Identity<C> {
    fn trace(&self, phase: &'static str, detail: (&'static str, u32)) {
        trace::resize(&*self.hardware, || trace::Step {
            what: phase,
            object: self.number.get(),
            detail: (detail.0, detail.1.into()),
        });
    }

    /// Runs a resize to `entries`, and records how it ends.
    fn accounting(
        &self,
        entries: u32,
        resize: impl FnOnce() -> Result<Outcome>,
    ) -> Result<Outcome> {
        self.trace("requested", ("entries", entries));
        let outcome = resize();
        self.totals.count(&outcome);
        match &outcome {
            Ok(Outcome::Unchanged) => self.trace("unchanged", ("entries", entries)),
            Ok(Outcome::Moved(_)) => self.trace("completed", ("entries", entries)),
            Err(error) => self.trace("refused", ("errno", error.to_errno().unsigned_abs())),
        }
        outcome
    }

    /// Has firmware switch rings. Only it can know whether the pending completions fit.
    fn switch(&self, context: &C::CqContext, slots: u32) -> Result<u64, Failure> {
        self.trace("switching", ("slots", slots));
        let command = Command::on(Opcode::MODIFY_CQ, self.number.get())
            .with_modifier(C::RESIZE_MODIFIER)
            .expecting(Status::BAD_SIZE);
        self.hardware.firmware.send(command, context)
    }
}

impl<C: Chip> UserCq<C> {
    /// The library carries the completions over, and takes success to mean exactly that size.
    pub(super) fn resize(&self, entries: u32, user: User<'_, C>) -> Result {
        self.identity
            .accounting(entries, || self.try_resize(entries, user))
            .map(drop)
    }

    fn try_resize(&self, entries: u32, user: User<'_, C>) -> Result<Outcome> {
        let hardware = &self.identity.hardware;
        let slots = hardware.limits().cq_slots(entries)?;
        let mut ring = self.ring.lock();
        if slots == ring.slots {
            return Ok(Outcome::Unchanged);
        }

        let map = C::resized_user_cq(hardware, user, ring_size(hardware, slots), &ring.map)?;
        self.identity
            .switch(&C::resize_context(&map, log2(slots)), slots)?;
        *ring = UserRing { map, slots };
        self.identity.listener.handle.set_cqe(slots - 1)?;
        Ok(Outcome::Moved(None))
    }
}

impl<C: Chip> KernelCq<C> {
    /// Makes the CQ hold at least `entries` completions, in the smallest ring that does.
    ///
    /// # Errors
    ///
    /// After any of these but `EIO`, the CQ is as it was.
    ///
    /// - `EINVAL`: zero, above the maximum, too few for what is pending, or from an operator and
    ///   below what the owner asked for.
    /// - `EBUSY`: the CQ is in ib_core's pool, whose users have claimed more.
    /// - `ENOMEM`.
    /// - `EIO`: the CQ or the adapter has failed.
    pub(crate) fn resize(&self, entries: u32, requester: Requester) -> Result {
        let mut requested = self.requested.lock();
        let outcome = self.identity.accounting(entries, || match requester {
            Requester::Operator if entries < *requested => Err(EINVAL),
            _ => self.try_resize(entries),
        });
        if requester == Requester::Owner && outcome.is_ok() {
            *requested = entries;
        }
        self.statistics.count(&outcome);
        outcome.map(drop)
    }

    pub(super) fn wait_for_resize(&self) {
        drop(self.requested.lock());
    }

    fn try_resize(&self, entries: u32) -> Result<Outcome> {
        let (hardware, handle) = (&self.identity.hardware, &self.identity.listener.handle);
        let slots = hardware.limits().cq_slots(entries)?;
        if slots - 1 == self.capacity() {
            return Ok(Outcome::Unchanged);
        }

        let advertised = handle.lower_cqe(slots - 1)?;
        let next = Entries::new(hardware, slots, C::cqe_size(hardware))?;
        let context = C::resize_context(&next.map, log2(slots));
        match self.with_ring(|ring, _| ring.offer(next)) {
            Ok(()) => {}
            Err((Refusal::TooSmall, _next)) => return Err(EINVAL),
            Err((Refusal::Busy, _next)) => return Err(EIO),
        }

        let answer = self.identity.switch(&context, slots);
        match answer {
            Ok(_) if self.carry(Verdict::Switched) == Carry::NoSwitch => {
                // The adapter may be writing to either ring, so both stay until the CQ goes.
                let cqn = self.identity.number.get();
                hardware
                    .firmware
                    .complain(fmt!("CQ {}: the old ring shows no end after a resize", cqn));
                handle.error_event();
                return Err(EIO);
            }
            // The adapter has been stopped, but may have used the new ring before that.
            Err(Failure::Dead) => drop(self.carry(Verdict::Unknown)),
            _ => {}
        }

        let spare = self.with_ring(|ring, _| ring.reclaim());
        let report = spare.and_then(|(_ring, report)| report);
        if let Some(report) = report {
            let by_poller = report.switcher == Switcher::Poller;
            self.identity
                .trace("swapped", ("by_poller", by_poller.into()));
            advertised.commit(slots - 1);
        }
        answer?;
        Ok(Outcome::Moved(report))
    }

    fn carry(&self, verdict: Verdict) -> Carry {
        self.identity.trace("carrying", ("budget", STEP_BUDGET));
        loop {
            match self.with_ring(|ring, _| ring.carry(verdict, STEP_BUDGET)) {
                Carry::Unfinished => system::yield_if_needed(),
                end => return end,
            }
        }
    }
}
