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
//! Removing a QP's completions with [`clean`] is done in steps too. It works from the newest entry
//! to the oldest, moving those that stay towards the producer, and so leaves one gap in the stream
//! that travels towards the consumer. Whoever gets there first steps over it.
//!
//! [`clean`]: CompletionRing::clean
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

/// What one look at the consumer's slot shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// The next completion.
    Completion,
    /// The end of the stream.
    Empty,
    /// Perhaps a seam or a gap, so only [`CompletionRing::peek`] can tell.
    Unsettled,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Cleaning {
    /// The ring was seen to hold completions up to `seen`, in this many `looks`.
    Seeking { seen: u32, looks: u32 },
    /// The entries before `counter` have yet to be judged, and `gap` slots from there on are empty.
    Compacting { counter: u32, gap: u32 },
}

/// The consumer of a completion queue, with at most one resize in progress.
///
/// After any call that takes `&mut self`, pass [`CompletionRing::take_progress`] on to the device
/// before dropping the lock that guards this value.
// In this order, what each poll reads lies together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct CompletionRing<P, S> {
    live: Consumer<P, S>,
    cleaning: Option<Cleaning>,
    resize: Option<Resize<S>>,
}

impl<P: Protocol, S: Slots> CompletionRing<P, S> {
    /// Wraps the consumer of a queue's first ring.
    pub fn new(live: Consumer<P, S>) -> Self {
        Self {
            live,
            resize: None,
            cleaning: None,
        }
    }

    /// The ring being read.
    #[inline]
    pub fn slots(&self) -> &S {
        self.live.slots()
    }

    /// The counter of the consumer's slot.
    #[inline(always)]
    pub fn counter(&self) -> u32 {
        self.live.counter
    }

    /// The next entry's counter in [`CompletionRing::slots`], crossing a seam or a gap if need be.
    ///
    /// A marker that no resize accounts for is returned like any other entry.
    #[inline]
    pub fn peek(&mut self) -> Option<u32> {
        match self.look() {
            Look::Completion => Some(self.live.counter),
            Look::Empty => None,
            Look::Unsettled => self.peek_across_seam(),
        }
    }

    /// Reads the tag of the consumer's slot, once.
    #[inline(always)]
    pub fn look(&self) -> Look {
        match self.live.ready_tag(self.live.counter) {
            Some(tag) if !P::is_marker(tag) => Look::Completion,
            None if self.ends_where_empty() => Look::Empty,
            _ => Look::Unsettled,
        }
    }

    /// Whether [`CompletionRing::peek`] would find nothing, as far as one look can tell.
    #[inline(always)]
    pub fn is_settled_empty(&self) -> bool {
        self.look() == Look::Empty
    }

    /// Whether an empty slot is sure to be the end of the stream, and not a seam or a gap.
    #[inline(always)]
    fn ends_where_empty(&self) -> bool {
        P::HAS_MARKER || (self.resize.is_none() && self.cleaning.is_none())
    }

    /// Steps past the entry that was just peeked at.
    #[inline]
    pub fn consume(&mut self) {
        self.live.consume();
    }

    /// See [`Consumer::step_past_released`].
    #[inline(always)]
    pub fn step_past_released(&mut self) {
        self.live.step_past_released();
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
    /// With [`Verdict::Switched`], or a device that has stopped, a series of calls ends however long
    /// the traffic goes on.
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

    /// The most budget that carrying needs once the device has stopped.
    pub fn carry_limit(&self) -> u32 {
        self.slots().count().saturating_mul(2)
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

    /// Works towards removing the pending completions that `unwanted` picks, looking at or moving at
    /// most `budget` entries. Returns `true` once none is left. The others keep their order.
    ///
    /// The device must have stopped producing unwanted ones. Until this returns `true`, a poller
    /// may still get some, and no call may be made for a resize or for another clean-up. The total
    /// budget needed is within four times the size of the larger ring.
    pub fn clean(&mut self, budget: u32, mut unwanted: impl FnMut(&S::Entry) -> bool) -> bool {
        for _ in 0..budget {
            let (consumer, count) = (self.live.counter, self.slots().count());
            self.cleaning = match self.cleaning {
                // Should the device have changed rings, closing the seam leaves one ring to sweep.
                None => self.close_seam().then_some(Cleaning::Seeking {
                    seen: self.live.counter,
                    looks: 0,
                }),
                Some(Cleaning::Seeking { seen, looks }) => {
                    // The poller may have overtaken the search.
                    let overtaken = self.live.distance(seen) > count;
                    Some(self.seek(if overtaken { consumer } else { seen }, looks))
                }
                Some(Cleaning::Compacting { counter, gap })
                    if (1..=count).contains(&self.live.distance(counter)) =>
                {
                    Some(self.compact(counter.wrapping_sub(1), gap, &mut unwanted))
                }
                Some(Cleaning::Compacting { .. }) => {
                    self.cross_gap();
                    self.cleaning = None;
                    return true;
                }
            };
        }
        false
    }

    /// Looks at one more slot for the newest entry. Those that come a lap later are all wanted.
    fn seek(&self, counter: u32, looks: u32) -> Cleaning {
        if looks < self.slots().count() && self.live.holds_completion(counter) {
            Cleaning::Seeking {
                seen: counter.wrapping_add(1),
                looks: looks.wrapping_add(1),
            }
        } else {
            Cleaning::Compacting { counter, gap: 0 }
        }
    }

    /// Adds the entry at `counter` to the `gap` that follows it, or moves it to the far end of that.
    fn compact(
        &mut self,
        counter: u32,
        gap: u32,
        unwanted: impl FnOnce(&S::Entry) -> bool,
    ) -> Cleaning {
        let slots = &mut self.live.slots;
        let (entry, count) = (slots.load(counter), slots.count());
        let gap = if unwanted(&entry) {
            gap.wrapping_add(1)
        } else if gap == 0 {
            return Cleaning::Compacting { counter, gap };
        } else {
            let to = counter.wrapping_add(gap);
            slots.store(to, entry, P::ready_at(slots.tag(counter), to, count));
            gap
        };
        slots.set_tag(counter, P::end_at(counter, count));
        Cleaning::Compacting { counter, gap }
    }

    /// Steps over a gap that the consumer has reached, whose slots have been released already.
    fn cross_gap(&mut self) -> bool {
        match self.cleaning {
            Some(Cleaning::Compacting { counter, gap })
                if gap != 0 && counter == self.live.counter =>
            {
                self.live.counter = counter.wrapping_add(gap);
                self.end_cleaning_here();
                true
            }
            _ => false,
        }
    }

    fn end_cleaning_here(&mut self) {
        let counter = self.live.counter;
        self.cleaning = self
            .cleaning
            .map(|_| Cleaning::Compacting { counter, gap: 0 });
    }

    fn stage(&self) -> Option<Stage> {
        self.resize.as_ref().map(|resize| resize.stage)
    }

    fn set_stage(&mut self, stage: Stage) {
        if let Some(resize) = &mut self.resize {
            resize.stage = stage;
        }
    }

    /// Takes one step towards swapping the rings if they show a switch. Returns `true` at the end.
    fn close_seam(&mut self) -> bool {
        // With a marker the verdict only limits the search, which could otherwise follow traffic.
        let verdict = match P::HAS_MARKER {
            true => Verdict::Switched,
            false => Verdict::Unknown,
        };
        self.carry(verdict, 1) != Carry::Unfinished
    }

    #[cold]
    fn peek_across_seam(&mut self) -> Option<u32> {
        if self.cross_gap() {
            // What follows may be the seam. There is no second gap, so this recurses once.
            return self.peek();
        }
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
        // A clean-up that is past the seam's closing had all of its entries in the old ring.
        self.end_cleaning_here();
        // A marker is a slot freed, which the device must hear of. Any other shift only renames
        // the position.
        if !P::HAS_MARKER {
            self.live.reported = self.live.reported.wrapping_add(shift);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tavor;

    const READY: u8 = 0;
    const FREE: u8 = 0x80;

    /// A ring of this many entries, which are nothing but their tags.
    struct Tags([u8; 8], u32);

    impl Slots for Tags {
        type Entry = ();

        fn count(&self) -> u32 {
            self.1
        }

        fn tag(&self, counter: u32) -> u8 {
            self.0[(counter % self.1) as usize]
        }

        fn set_tag(&mut self, counter: u32, tag: u8) {
            self.0[(counter % self.1) as usize] = tag;
        }

        fn load(&self, _: u32) {}

        fn store(&mut self, counter: u32, (): (), tag: u8) {
            self.set_tag(counter, tag);
        }
    }

    /// Four slots, with one completion at the start of the second lap.
    fn one_pending() -> CompletionRing<Tavor, Tags> {
        let mut slots = Tags([FREE; 8], 4);
        slots.set_tag(4, READY);
        let consumer = Consumer::new(slots, 4);
        assert_eq!(consumer.counter(), 4);
        CompletionRing::new(consumer)
    }

    /// The proof shows that the fast path is never wrong. This shows that it is taken.
    #[test]
    fn one_look_is_enough_without_a_resize() {
        let mut ring = one_pending();
        assert_eq!(ring.look(), Look::Completion);
        assert!(!ring.is_settled_empty());
        ring.consume();
        assert_eq!(ring.look(), Look::Empty);
        assert!(ring.is_settled_empty());
    }

    /// Tavor's counters change at the seam, so the clean-up's place would lie among empty slots.
    #[test]
    fn a_clean_up_ends_when_the_poller_crosses_the_seam() {
        let mut ring = one_pending();
        assert!(ring.offer(Tags([FREE; 8], 8)).is_ok());
        while ring.cleaning.is_none() {
            assert!(!ring.clean(1, |()| true));
        }
        if let Some(resize) = &mut ring.resize {
            resize.spare.set_tag(1, READY);
        }
        ring.consume();
        assert_eq!(ring.peek(), Some(1));

        assert!(ring.clean(100, |()| true));
        assert_eq!(ring.peek(), Some(1));
    }
}
