// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the driver or the provider does with a [`CompletionRing`], one hold of the queue's lock at a time.

use super::{
    bus::{self, Ring},
    device::Device,
    memory::Rank,
    Violation,
};
use crate::ring::{
    Carry, CompletionRing, Consumer, Look, Protocol, Refusal, Slots, Switcher, Verdict,
};

/// The most slot accesses that `offer`, or one unit of a budget, may make.
const ACCESSES_PER_UNIT: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The device writes a completion.
    Complete,
    /// The device changes rings.
    Switch,
    /// The poller takes up to this many completions.
    Poll(u32),
    /// The queue is armed, and then checked for missed events.
    Arm,
    /// A QP is reset, which owns this bit set of the pending completions.
    Doom(u64),
    /// They are removed with this budget.
    CleanUp(u32),
    /// The resizer offers a ring of this size, and issues the command.
    Offer(u32),
    Succeed,
    Refuse,
    /// The command times out, and the device is reset.
    TimeOut,
    /// Firmware refuses, or else times out, and a library hears only that its system call failed.
    Fail {
        times_out: bool,
    },
    /// That library carries with this budget, in case there was a switch.
    Doubt(u32),
    /// A faulty driver takes a timeout for a refusal.
    TimeOutWithoutReset,
    /// The resizer carries entries with this budget.
    Carry(u32),
    /// A later resize finds that both rings were kept.
    Retry,
    Reclaim,
}

/// Where the resizer stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Idle,
    Commanding,
    Carrying {
        /// Whether the device is known to have switched, as its reply claims.
        truthful: bool,
        /// Calls to `carry` since an entry or the poller last crossed the seam.
        fruitless: u8,
    },
    /// After [`Step::Fail`], with the budget that is left.
    Doubting(u8),
    /// A faulty device reported a switch that the rings do not show.
    KeepingBoth,
    Reclaiming,
}

/// A QP's clean-up. It has the resizer's mutex, so it only comes between resizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CleanUp {
    /// The bit set of its pending completions.
    doomed: u64,
    /// How many slots those that it has removed may still take up.
    removed: u8,
    calls: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Driver<P> {
    queue: CompletionRing<P, Ring>,
    pub phase: Phase,
    pub clean_up: Option<CleanUp>,
    /// The sum of the sizes of the rings that it has allocated and not freed.
    held: u32,
    /// Whether the rings were swapped since the offer.
    swapped: bool,
}

fn pending() -> Rank {
    bus::with(|bus| bus.hardware.memory.pending)
}

fn device<T>(f: impl FnOnce(&mut Device) -> T) -> Option<T> {
    bus::with(|bus| bus.hardware.device.as_mut().map(f))
}

fn allocate<P: Protocol>(size: u32) -> Ring {
    let mut ring = Ring(size);
    bus::with(|bus| bus.hardware.memory.map(size));
    Consumer::<P, Ring>::prepare(&mut ring);
    bus::with(|bus| bus.accesses = 0);
    ring
}

fn within_budget(units: u32) {
    Violation::OverBudget.unless(bus::with(|bus| bus.accesses) <= units * ACCESSES_PER_UNIT);
}

/// Renumbers a bit set of ranks, as [`Memory::renumber`](super::memory::Memory::renumber) does.
fn without(ranks: u64, gone: u64) -> u64 {
    let kept = (0..u64::BITS - ranks.leading_zeros()).filter(|rank| (gone >> rank) & 1 == 0);
    (0..)
        .zip(kept)
        .map(|(new, old)| ((ranks >> old) & 1) << new)
        .sum()
}

impl<P: Protocol> Driver<P> {
    pub fn new(size: u32, counter: u32) -> Self {
        Self {
            queue: CompletionRing::new(Consumer::new(allocate::<P>(size), counter)),
            phase: Phase::Idle,
            clean_up: None,
            held: size,
            swapped: false,
        }
    }

    pub fn size(&self) -> u32 {
        self.queue.slots().count()
    }

    /// The size of the larger of the rings that it holds.
    pub fn largest(&self) -> u32 {
        1 << self.held.ilog2()
    }

    /// Runs `step`, reports progress to the device, and checks what must hold between steps.
    ///
    /// Returns who had swapped the rings, if the step ended a resize that changed them.
    pub fn run(&mut self, step: Step) -> Option<Switcher> {
        let old_size = self.size();
        let mut gone = 0;
        let mut switcher = None;
        match step {
            Step::Complete | Step::Switch => bus::with(|bus| {
                let device = bus.hardware.device.as_mut().expect("the device is running");
                match step {
                    Step::Complete => device.complete(&mut bus.hardware.memory),
                    _ => device.switch(&mut bus.hardware.memory),
                }
            }),
            Step::Poll(limit) => gone = self.poll(limit),
            Step::Arm => self.arm(),
            Step::Doom(doomed) => {
                self.clean_up = Some(CleanUp {
                    doomed,
                    removed: 0,
                    calls: 0,
                })
            }
            Step::CleanUp(budget) => gone = self.clean(budget),
            Step::Offer(size) => self.offer(size),
            Step::Succeed | Step::Retry => self.start_carrying(),
            Step::Refuse => {
                device(Device::refuse);
                self.phase = Phase::Reclaiming;
            }
            Step::TimeOut => {
                bus::with(|bus| bus.hardware.device = None);
                self.start_carrying();
            }
            Step::Fail { times_out } => {
                device(Device::refuse);
                bus::with(|bus| bus.hardware.device.take_if(|_| times_out));
                self.phase = Phase::Doubting(self.queue.carry_limit() as u8);
            }
            Step::Doubt(budget) => self.doubt(budget),
            Step::TimeOutWithoutReset => self.phase = Phase::Reclaiming,
            Step::Carry(budget) => self.carry(budget),
            Step::Reclaim => switcher = self.reclaim(),
        }

        if let Some(progress) = self.queue.take_progress() {
            device(|device| device.hear(progress.counter, progress.freed));
        }
        bus::with(|bus| bus.hardware.memory.renumber(gone));
        if let Some(clean_up) = &mut self.clean_up {
            clean_up.doomed = without(clean_up.doomed, gone);
        }
        if self.size() != old_size {
            // The old ring is freed later, but nothing has any business there from now on.
            bus::with(|bus| bus.hardware.memory.unmap(old_size));
            self.swapped = true;
            self.note_fruit();
        }

        let taken = u32::from(pending() + self.clean_up.map_or(0, |clean_up| clean_up.removed));
        device(|device| Violation::FalseOverrun.unless(taken + device.room() >= device.ring() - 1));
        Violation::Leak.unless(self.phase != Phase::Idle || self.held == self.size());
        switcher
    }

    /// A poller that is told of an empty queue goes to sleep, so that must be the truth.
    fn peek(
        &mut self,
        delivered: Rank,
        look: fn(&mut CompletionRing<P, Ring>) -> Option<u32>,
    ) -> Option<u32> {
        let written = pending();
        let counter = look(&mut self.queue);
        Violation::LostWakeUp.unless(counter.is_some() || delivered == written);
        counter
    }

    /// A poll tries its two fast paths first.
    fn look_quickly(queue: &mut CompletionRing<P, Ring>) -> Option<u32> {
        if queue.look() == Look::Completion {
            return Some(queue.counter());
        }
        match queue.is_settled_empty() {
            true => None,
            false => queue.peek(),
        }
    }

    fn poll(&mut self, limit: u32) -> u64 {
        let mut delivered = 0;
        while u32::from(delivered) < limit {
            let Some(counter) = self.peek(delivered, Self::look_quickly) else {
                break;
            };
            let rank = self.queue.slots().load(counter).rank;
            Violation::Misordered.unless(rank == delivered);
            bus::with(|bus| bus.hardware.memory.wipe(rank));
            self.queue.consume();
            delivered += 1;
        }
        (1 << delivered) - 1
    }

    /// An armed device fires at its next completion, so only those already written can be missed.
    /// The doorbell takes no lock, but a counter that has gone stale can only add an event.
    fn arm(&mut self) {
        let fires_at_once = device(|device| device.occupied() != 0);
        Violation::LostWakeUp.unless(pending() == 0 || fires_at_once != Some(false));
        self.peek(0, CompletionRing::peek);
    }

    fn clean(&mut self, budget: u32) -> u64 {
        let largest = self.largest();
        let clean_up = self.clean_up.as_mut().expect("a QP has been reset");
        let mut removed = 0u64;
        let finished = self.queue.clean(budget, |entry| {
            let unwanted = clean_up.doomed & (1 << entry.rank) != 0;
            if unwanted {
                removed |= 1 << entry.rank;
                bus::with(|bus| bus.hardware.memory.wipe(entry.rank));
            }
            unwanted
        });
        within_budget(budget);
        clean_up.removed += removed.count_ones() as u8;
        clean_up.calls += 1;
        Violation::EndlessLoop.unless(u32::from(clean_up.calls) <= 4 * largest);
        if finished {
            Violation::SurvivedCleanUp.unless(removed == clean_up.doomed);
            self.clean_up = None;
        }
        removed
    }

    fn offer(&mut self, size: u32) {
        let could_fit = u32::from(pending()) < size;
        let ring = allocate::<P>(size);
        self.held += size;
        match self.queue.offer(ring) {
            Ok(()) => {
                Violation::WrongOutcome.unless(could_fit);
                device(|device| device.command(size));
                self.phase = Phase::Commanding;
            }
            Err((refusal, ring)) => {
                let too_many = u32::from(pending()) >= size;
                Violation::WrongOutcome.unless(refusal == Refusal::TooSmall && too_many);
                self.free(ring);
            }
        }
        within_budget(1);
    }

    fn start_carrying(&mut self) {
        self.phase = Phase::Carrying {
            truthful: device(|device| device.owes_switch()) == Some(false),
            fruitless: 0,
        };
    }

    /// The rings are swapped once and hold few entries, so this cannot happen for ever.
    fn note_fruit(&mut self) {
        if let Phase::Carrying { fruitless, .. } = &mut self.phase {
            *fruitless = 0;
        }
    }

    fn carry(&mut self, budget: u32) {
        let running = device(|_| ()).is_some();
        let verdict = match running {
            true => Verdict::Switched,
            false => Verdict::Unknown,
        };
        let outcome = self.queue.carry(verdict, budget);
        within_budget(budget);

        let largest = self.largest();
        let Phase::Carrying {
            truthful,
            fruitless,
        } = &mut self.phase
        else {
            unreachable!("the resizer is carrying");
        };
        match outcome {
            Carry::Unfinished if bus::with(|bus| bus.carried) => self.note_fruit(),
            Carry::Unfinished => {
                *fruitless += 1;
                Violation::EndlessLoop.unless(u32::from(*fruitless) <= largest + 1);
            }
            Carry::NoSwitch if running => {
                Violation::WrongOutcome.unless(!*truthful);
                self.phase = Phase::KeepingBoth;
            }
            Carry::NoSwitch | Carry::Finished => self.phase = Phase::Reclaiming,
        }
    }

    fn doubt(&mut self, budget: u32) {
        let outcome = self.queue.carry(Verdict::Unknown, budget);
        within_budget(budget);
        self.phase = match self.phase {
            Phase::Doubting(left) if outcome == Carry::Unfinished && u32::from(left) > budget => {
                Phase::Doubting(left - budget as u8)
            }
            _ => Phase::Reclaiming,
        };
    }

    fn reclaim(&mut self) -> Option<Switcher> {
        let reclaimed = self.queue.reclaim();
        within_budget(0);
        self.phase = Phase::Idle;
        let swapped = std::mem::take(&mut self.swapped);
        let (ring, report) = reclaimed?;
        self.free(ring);
        Violation::WrongOutcome.unless(report.is_some() == swapped);
        report.map(|report| report.switcher)
    }

    fn free(&mut self, Ring(size): Ring) {
        Violation::UseAfterFree.unless(device(|device| device.may_write_to(size)) != Some(true));
        bus::with(|bus| bus.hardware.memory.unmap(size));
        self.held -= size;
    }
}
