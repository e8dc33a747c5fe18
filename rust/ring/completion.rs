// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A completion ring that can be replaced while the device fills it and a poller drains it.
//!
//! The device never moves an entry. It stops at some counter in the old ring and carries on in the
//! new one, so during a resize the completions form one stream with a seam in it:
//!
//! ```text
//!   old ring:  [consumer .. seam)        new ring:  [seam + shift .. producer)
//! ```
//!
//! The poller moves the consumer up to the seam. The resizer moves the seam down to the consumer,
//! by carrying the newest entries of the old ring over a few at a time. Whoever closes the gap
//! swaps the rings. The stream is whole between any two calls, so the caller may drop its lock
//! there, and no call that a resizer makes takes longer when more completions are pending.
//!
//! A resize is [`offer`], the firmware command, [`carry`] until it is finished, and [`reclaim`].
//!
//! [`offer`]: CompletionRing::offer
//! [`carry`]: CompletionRing::carry
//! [`reclaim`]: CompletionRing::reclaim

use crate::{
    Consumer,
    Progress,
    Protocol,
    Slots, //
};
use core::mem;

/// Why [`CompletionRing::offer`] turned a ring down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// More completions are pending than the new ring can hold.
    TooSmall,
    /// The ring left from an earlier resize has not been reclaimed.
    Busy,
}

/// What firmware has said about the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The command succeeded.
    Switched,
    /// Nothing yet, or nothing ever: only the rings can tell.
    Unknown,
}

/// The outcome of one call to [`CompletionRing::carry`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carry {
    /// The budget ran out. Call again.
    Unfinished,
    /// The new ring is the live one.
    Finished,
    /// The rings show no switch. The old ring is still the live one, and is intact.
    NoSwitch,
}

/// Who swapped the rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Switcher {
    /// The consumer reached the seam.
    Poller,
    /// The seam was carried down to the consumer.
    Resizer,
}

/// How a finished resize went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Report {
    /// Who swapped the rings.
    pub switcher: Switcher,
    /// Whether completions were pending at the offer, or had to be carried over.
    pub had_pending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Stage {
    /// Nothing is known of the seam.
    Offered,
    /// The old ring was seen to hold completions up to `seen`. Of the slots looked at, `looks` were
    /// after firmware's word that it had switched.
    Searching { seen: u32, looks: u32 },
    /// The old ring ends at `counter`, and the stream goes on at `counter + shift` in the new one.
    Carrying { counter: u32, shift: u32 },
    /// The new ring is the live one.
    Swapped(Switcher),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Resize<S> {
    /// The new ring until the swap, and the old one after it.
    spare: S,
    stage: Stage,
    had_pending: bool,
}

/// The consumer of a completion queue, with at most one resize in progress.
///
/// After any call that takes `&mut self`, pass [`CompletionRing::take_progress`] on to the device
/// before dropping the lock that guards this value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CompletionRing<P, S> {
    live: Consumer<P, S>,
    resize: Option<Resize<S>>,
}

impl<P: Protocol, S: Slots> CompletionRing<P, S> {
    /// Wraps the consumer of a queue's first ring.
    pub fn new(live: Consumer<P, S>) -> Self {
        Self { live, resize: None }
    }

    /// The ring being read.
    #[inline]
    pub fn slots(&self) -> &S {
        self.live.slots()
    }

    /// The next entry's counter in [`CompletionRing::slots`], crossing the seam if need be.
    ///
    /// A marker that no resize accounts for is returned like any other entry.
    #[inline]
    pub fn peek(&mut self) -> Option<u32> {
        match self.live.ready_tag(self.live.counter) {
            Some(tag) if !P::is_marker(tag) => Some(self.live.counter),
            None if P::HAS_MARKER || self.resize.is_none() => None,
            _ => self.peek_across_seam(),
        }
    }

    /// Like [`CompletionRing::peek`], but finds only a completion on this side of any seam.
    #[inline(always)]
    pub fn peek_near(&self) -> Option<u32> {
        let counter = self.live.counter;
        self.live.holds_completion(counter).then_some(counter)
    }

    /// Whether [`CompletionRing::peek`] would find nothing, as far as one look can tell.
    #[inline(always)]
    pub fn is_settled_empty(&self) -> bool {
        self.live.peek().is_none() && (P::HAS_MARKER || self.resize.is_none())
    }

    /// Steps past the entry that was just peeked at.
    #[inline]
    pub fn consume(&mut self) {
        self.live.consume();
    }

    /// Returns what the caller must now tell the device, if anything.
    #[inline]
    #[must_use]
    pub fn take_progress(&mut self) -> Option<Progress> {
        self.live.take_progress()
    }

    /// Makes `next` known to pollers. Do this before firmware hears of it.
    ///
    /// The test for room is only advice: more completions may arrive, and firmware has the last
    /// word. A ring that is turned down is handed back, to be freed outside the caller's lock.
    pub fn offer(&mut self, next: S) -> Result<(), (Refusal, S)> {
        if self.resize.is_some() {
            return Err((Refusal::Busy, next));
        }

        let consumer = self.live.counter;
        let first_too_many = consumer.wrapping_add(next.count()).wrapping_sub(1);
        if next.count() <= self.slots().count() && self.live.holds_completion(first_too_many) {
            return Err((Refusal::TooSmall, next));
        }

        self.resize = Some(Resize {
            spare: next,
            stage: Stage::Offered,
            had_pending: self.live.holds_completion(consumer),
        });
        Ok(())
    }

    /// Works towards the swap, looking at or moving at most `budget` entries.
    ///
    /// With [`Verdict::Switched`], or a device that has stopped, a series of calls ends within a
    /// total budget of twice the old ring's size, however long the traffic goes on.
    pub fn carry(&mut self, verdict: Verdict, budget: u32) -> Carry {
        for _ in 0..budget {
            let next = match self.stage() {
                None => return Carry::NoSwitch,
                Some(Stage::Swapped(_)) => return Carry::Finished,
                Some(Stage::Offered) => self.search(self.live.counter, 0, verdict),
                Some(Stage::Searching { seen, looks }) => self.search(seen, looks, verdict),
                Some(Stage::Carrying { counter, shift }) => {
                    if counter == self.live.counter {
                        self.swap(shift, Switcher::Resizer);
                        return Carry::Finished;
                    }
                    let counter = counter.wrapping_sub(1);
                    self.carry_one(counter, shift);
                    Some(Stage::Carrying { counter, shift })
                }
            };
            self.set_stage(next.unwrap_or(Stage::Offered));
            if next.is_none() {
                return Carry::NoSwitch;
            }
        }
        Carry::Unfinished
    }

    /// Ends the resize, and returns the ring that is not in use.
    ///
    /// That is the old ring, with a report, once the rings have been swapped. Otherwise it is the
    /// offered one, so call this early only if the device is known never to write there.
    pub fn reclaim(&mut self) -> Option<(S, Option<Report>)> {
        let resize = self.resize.take()?;
        let report = match resize.stage {
            Stage::Swapped(switcher) => Some(Report {
                switcher,
                had_pending: resize.had_pending,
            }),
            _ => None,
        };
        Some((resize.spare, report))
    }

    /// Removes the pending completions that `unwanted` picks, keeping the order of the others.
    ///
    /// The device must have stopped producing unwanted ones.
    pub fn discard(&mut self, mut unwanted: impl FnMut(&S::Entry) -> bool) {
        // Should the device have changed rings, closing the seam leaves one ring to sweep.
        self.close_seam();

        let live = &mut self.live;
        let (start, count) = (live.counter, live.slots.count());
        let pending = (0..count)
            .find(|&n| !live.holds_completion(start.wrapping_add(n)))
            .unwrap_or(count);

        // Entries can only move towards the producer, which keeps its place.
        let mut gap = 0u32;
        for from in (0..pending).rev().map(|n| start.wrapping_add(n)) {
            let entry = live.slots.load(from);
            if unwanted(&entry) {
                gap = gap.wrapping_add(1);
            } else if gap != 0 {
                let to = from.wrapping_add(gap);
                let tag = P::ready_at(live.slots.tag(from), to, count);
                live.slots.store(to, entry, tag);
            }
        }
        for _ in 0..gap {
            live.consume();
        }
    }

    fn stage(&self) -> Option<Stage> {
        self.resize.as_ref().map(|resize| resize.stage)
    }

    fn set_stage(&mut self, stage: Stage) {
        if let Some(resize) = &mut self.resize {
            resize.stage = stage;
        }
    }

    /// Swaps the rings if they show a switch. If not, the resizer's search keeps its place.
    fn close_seam(&mut self) {
        if let Some(stage) = self.stage() {
            if self.carry(Verdict::Unknown, u32::MAX) != Carry::Finished {
                self.set_stage(stage);
            }
        }
    }

    #[cold]
    fn peek_across_seam(&mut self) -> Option<u32> {
        if let Some(shift) = self.seam_at(self.live.counter) {
            self.swap(shift, Switcher::Poller);
        }
        self.live.peek()
    }

    /// The shift to the new ring, if the rings prove that the old one ends at `counter`.
    fn seam_at(&self, counter: u32) -> Option<u32> {
        let resize = self.resize.as_ref()?;
        match resize.stage {
            Stage::Offered | Stage::Searching { .. } => {}
            Stage::Carrying { counter: at, shift } => return (at == counter).then_some(shift),
            Stage::Swapped(_) => return None,
        }

        let shift = P::shift(counter, self.slots().count());
        let found = if P::HAS_MARKER {
            self.live.ready_tag(counter).is_some_and(P::is_marker)
        } else {
            // An entry in the new ring proves the switch, but not where it was: the old ring may
            // have gained entries since it was seen empty. So look at it again, afterwards.
            let (next, there) = (&resize.spare, counter.wrapping_add(shift));
            P::is_ready(next.tag(there), there, next.count())
                && self.live.ready_tag(counter).is_none()
        };
        found.then_some(shift)
    }

    /// Looks at one more slot for the seam. Returns `None` if there is no seam to be found.
    fn search(&self, seen: u32, looks: u32, verdict: Verdict) -> Option<Stage> {
        let old_count = self.slots().count();
        // The poller may have overtaken the search.
        let counter = if self.live.distance(seen) > old_count {
            self.live.counter
        } else {
            seen
        };

        // At a switch, fewer completions are pending than either ring has slots. The looks are
        // counted too: a device that only claims to have switched goes on filling the old ring,
        // and the search could follow it round for as long as the poller keeps up.
        let switched = verdict == Verdict::Switched;
        let limit = old_count.min(self.resize.as_ref()?.spare.count());
        if self.live.distance(counter) >= limit || (switched && looks >= limit) {
            return None;
        }

        if let Some(shift) = self.seam_at(counter) {
            Some(Stage::Carrying { counter, shift })
        } else if self.live.holds_completion(counter) {
            Some(Stage::Searching {
                seen: counter.wrapping_add(1),
                looks: looks.wrapping_add(switched.into()),
            })
        } else if switched && !P::HAS_MARKER {
            let shift = P::shift(counter, old_count);
            Some(Stage::Carrying { counter, shift })
        } else {
            None
        }
    }

    /// Moves the newest entry of the old ring, at `counter`, to the other side of the seam.
    ///
    /// The device counts its place in the new ring as taken, so it does not write there.
    fn carry_one(&mut self, counter: u32, shift: u32) {
        let Some(resize) = &mut self.resize else {
            return;
        };
        let (old, next) = (&mut self.live.slots, &mut resize.spare);
        let there = counter.wrapping_add(shift);
        let tag = P::ready_at(old.tag(counter), there, next.count());
        next.store(there, old.load(counter), tag);
        old.set_tag(counter, P::end_at(counter, old.count()));
        resize.had_pending = true;
    }

    fn swap(&mut self, shift: u32, switcher: Switcher) {
        let Some(resize) = &mut self.resize else {
            return;
        };
        mem::swap(&mut self.live.slots, &mut resize.spare);
        resize.stage = Stage::Swapped(switcher);
        self.live.counter = self.live.counter.wrapping_add(shift);
        // A marker is a slot freed, which the device must hear of. Any other shift only renames
        // the position.
        if !P::HAS_MARKER {
            self.live.reported = self.live.reported.wrapping_add(shift);
        }
    }
}
