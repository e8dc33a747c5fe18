// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state space of a completion queue: where it starts, and who may act when.

use super::{
    bus::{self, Hardware, Schedules},
    device::{Chip, Device},
    driver::{Driver, Phase, Step},
    memory::Memory,
    Violation,
};
use crate::ring::{self, Protocol, Switcher};
use stateright::{Checker, Model, Property};
use std::{
    fmt::Debug,
    hash::Hash,
    marker::PhantomData,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// The finest steps that a resizer or a clean-up can take, and those that the driver takes.
const BUDGETS: [u32; 2] = [1, 32];

/// The longest poll takes all that is pending, and this many that arrive meanwhile. Each of those
/// can arrive at several points of a `peek`, which multiplies the schedules.
const LATE_ARRIVALS: u32 = 2;

/// Up to this many pending completions, clean-up removes every subset of them.
const EVERY_SUBSET_UP_TO: u8 = 3;

/// Between rings of up to this size, ConnectX may report a switch that comes late or never. Only a
/// marker lets software see through that.
const FALSE_SUCCESS_UP_TO: u32 = 8;

/// A protocol of `ring`, and the chip that it must work with.
pub trait Subject: Protocol + Clone + Debug + Eq + Hash + 'static {
    const CHIP: Chip;
}

impl Subject for ring::ConnectX {
    const CHIP: Chip = Chip::ConnectX;
}

impl Subject for ring::Arbel {
    const CHIP: Chip = Chip::Arbel;
}

impl Subject for ring::Tavor {
    const CHIP: Chip = Chip::Tavor;
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// Rings have every power of two of slots from 2 to this.
    pub largest: u32,
    /// The queue starts anywhere in the two laps before one of these counters, and traffic stops
    /// one lap after it. Laps are those of the largest ring.
    pub wraps: &'static [u32],
    pub schedules: Schedules,
    /// On rings larger than this, nothing comes between the steps of a clean-up.
    pub interleaves_clean_up_to: u32,
    /// Whether the driver is a faulty one, which does not reset the device after a timeout.
    pub skips_reset: bool,
    /// Whether the resizer is the provider, which learns of firmware only through a system call.
    pub in_library: bool,
}

impl Bounds {
    /// Rings of up to `largest` slots, across 2^24, 2^31 and 2^32.
    pub const fn up_to(largest: u32) -> Self {
        Self {
            largest,
            wraps: &[1 << 24, 1 << 31, 0],
            schedules: Schedules::Conflicting,
            interleaves_clean_up_to: 4,
            skips_reset: false,
            in_library: false,
        }
    }

    fn sizes(&self) -> impl Iterator<Item = u32> {
        (1..=self.largest.ilog2()).map(|log| 1 << log)
    }

    /// Explores every state, or stops at the first violation of one of the `sought` kinds.
    pub fn check<P: Subject>(self, sought: &[Violation]) -> Outcome {
        let model = Queue::<P> {
            bounds: self,
            sought: sought.to_vec(),
            switchers: Default::default(),
            protocol: PhantomData,
        };
        let checker = model.checker().spawn_bfs().join();
        let counterexample = checker.discovery(PROPERTY).map(|path| {
            let last = path.last_state().clone();
            let mut text = String::new();
            for (state, transition) in path.into_vec() {
                text += &format!("{state:x?}\n");
                if let Some(transition) = transition {
                    text += &format!("  {:?}\n", transition.step);
                }
            }
            (last.expect_err("the path ends in a violation"), text)
        });
        Outcome {
            states: checker.unique_state_count(),
            transitions: checker.state_count(),
            both_switched: checker.model().switchers.iter().all(|s| s.load(Relaxed)),
            counterexample,
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub states: usize,
    pub transitions: usize,
    /// Whether the poller and the resizer each got to swap the rings.
    pub both_switched: bool,
    /// A violation, and a shortest path to it.
    pub counterexample: Option<(Violation, String)>,
}

const PROPERTY: &str = "no violation";

type State<P> = Result<(Driver<P>, Hardware), Violation>;

/// The device's choices come to light only by running a step, so an action carries its result.
#[derive(Clone, Debug, PartialEq)]
struct Transition<P> {
    step: Step,
    next: State<P>,
}

struct Queue<P> {
    bounds: Bounds,
    sought: Vec<Violation>,
    switchers: [AtomicBool; 2],
    protocol: PhantomData<fn() -> P>,
}

/// The sets of pending completions that a destroyed QP may own.
fn doomed_sets(pending: u8) -> Vec<u64> {
    let all = (1 << pending) - 1;
    if pending <= EVERY_SUBSET_UP_TO {
        return (0..=all).collect();
    }
    let (oldest, newest, alternate) = (1, 1 << (pending - 1), all & 0xaaaa_aaaa);
    vec![0, oldest, newest, alternate, all]
}

impl<P: Subject> Queue<P> {
    fn steps(&self, driver: &Driver<P>, hardware: &Hardware) -> Vec<Step> {
        if driver.clean_up.is_some() && driver.largest() > self.bounds.interleaves_clean_up_to {
            return vec![Step::CleanUp(4 * self.bounds.largest)];
        }
        let mut steps = Vec::with_capacity(24);
        steps.push(Step::Arm);
        let longest = u32::from(hardware.memory.pending) + LATE_ARRIVALS;
        steps.extend([1, 2, longest].map(Step::Poll));

        let device = hardware.device;
        steps.extend(device.filter(|d| d.burst() > 0).map(|_| Step::Complete));
        steps.extend(device.and_then(Device::switched).map(|_| Step::Switch));
        if driver.clean_up.is_some() {
            steps.extend(BUDGETS.map(Step::CleanUp));
            return steps;
        }
        if matches!(driver.phase, Phase::Idle | Phase::KeepingBoth) {
            let doomed = doomed_sets(hardware.memory.pending);
            steps.extend(doomed.into_iter().map(Step::Doom));
        }
        match driver.phase {
            Phase::Idle if device.is_none() => {}
            Phase::Idle => {
                let others = self.bounds.sizes().filter(|&size| size != driver.size());
                steps.extend(others.map(Step::Offer));
            }
            Phase::Commanding if self.bounds.in_library => {
                let owes_switch = device.is_some_and(|device| device.owes_switch());
                steps.push(Step::Fail { times_out: true });
                steps.push(match owes_switch {
                    true => Step::Fail { times_out: false },
                    false => Step::Succeed,
                });
            }
            Phase::Doubting(_) => steps.extend(BUDGETS.map(Step::Doubt)),
            Phase::Commanding => {
                let owes_switch = device.is_some_and(|device| device.owes_switch());
                let may_lie = P::CHIP == Chip::ConnectX && driver.largest() <= FALSE_SUCCESS_UP_TO;
                // Firmware may refuse for any reason.
                steps.extend(owes_switch.then_some(Step::Refuse));
                steps.extend((!owes_switch || may_lie).then_some(Step::Succeed));
                steps.push(match self.bounds.skips_reset {
                    true => Step::TimeOutWithoutReset,
                    false => Step::TimeOut,
                });
            }
            Phase::Carrying { .. } => steps.extend(BUDGETS.map(Step::Carry)),
            Phase::KeepingBoth => steps.push(Step::Retry),
            Phase::Reclaiming => steps.push(Step::Reclaim),
        }
        steps
    }

    fn start(&self, size: u32, wrap: u32, lead: u32) -> State<P> {
        let lap = self.bounds.largest;
        let counter = wrap.wrapping_sub(lead);
        let device = Device::new(P::CHIP, size, counter, lead + lap, 2 * lap);
        let mut hardware = Hardware {
            memory: Memory::new(),
            device: None,
        };
        bus::with(|bus| (bus.hardware, bus.accesses) = (hardware, 0));
        let driver = Driver::new(size, counter);
        hardware.memory = bus::with(|bus| bus.hardware.memory);
        device.initialise(&mut hardware.memory);
        hardware.device = Some(device);
        Ok((driver, hardware))
    }
}

impl<P: Subject> Model for Queue<P> {
    type State = State<P>;
    type Action = Transition<P>;

    fn init_states(&self) -> Vec<State<P>> {
        let mut states = Vec::new();
        for size in self.bounds.sizes() {
            for &wrap in self.bounds.wraps {
                let leads = 1..=2 * self.bounds.largest;
                states.extend(leads.map(|lead| self.start(size, wrap, lead)));
            }
        }
        states
    }

    fn actions(&self, state: &State<P>, transitions: &mut Vec<Transition<P>>) {
        let Ok((driver, hardware)) = state else {
            return;
        };
        for step in self.steps(driver, hardware) {
            bus::explore(hardware, self.bounds.schedules, || {
                let mut driver = driver.clone();
                let next = Violation::catch(|| driver.run(step)).map(|switcher| {
                    if let Some(switcher) = switcher {
                        self.switchers[usize::from(switcher == Switcher::Poller)]
                            .store(true, Relaxed);
                    }
                    (driver, bus::with(|bus| bus.hardware))
                });
                if next != *state {
                    transitions.push(Transition { step, next });
                }
            });
        }
    }

    fn next_state(&self, _: &State<P>, transition: Transition<P>) -> Option<State<P>> {
        Some(transition.next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(
            PROPERTY,
            |queue: &Self, state| !matches!(state, Err(violation) if queue.sought.contains(violation)),
        )]
    }
}
