// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The [`Slots`] that `ring` is given, which let the device act before any access.
//!
//! A step of software is run again and again, once for each thing that the device can do during
//! it. A device write commutes with accesses to other slots, which prunes most of those runs. It
//! can be put off until the next access to its own slot, or until after the step. And the first one
//! can be moved to before the step, unless the step has already touched its slot. What happens
//! between steps is explored anyway. [`Schedules::Every`] checks this reasoning.

use super::{
    device::{self, Device},
    memory::{Memory, Rank, LARGEST_RING},
    Violation,
};
use crate::ring::Slots;
use std::cell::RefCell;

/// More accesses than any step that ends can make.
const ACCESS_LIMIT: u32 = 16 * LARGEST_RING;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedules {
    /// The device acts during a step only where it could not as well act before or after it.
    Conflicting,
    /// Before an access, the device does anything that it can.
    Every,
}

/// Everything outside the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hardware {
    pub memory: Memory,
    /// `None` once it has been reset.
    pub device: Option<Device>,
}

/// What the device does before one access: completions, then perhaps the switch and more of them.
#[derive(Clone, Copy)]
struct Burst {
    before: u32,
    after_switch: Option<u32>,
}

/// One run of one step.
pub struct Bus {
    pub hardware: Hardware,
    pub accesses: u32,
    /// Whether an entry was copied into a ring other than the one that it was read from.
    pub carried: bool,
    schedules: Schedules,
    /// Whether the step has touched a slot that the device's next completion would write.
    raced_completion: bool,
    /// The same for a switch.
    raced_switch: bool,
    /// For each decision so far, the option taken and the last option. Turned like an odometer.
    decisions: Vec<(usize, usize)>,
    decided: usize,
    bursts: Vec<Burst>,
}

thread_local! {
    static BUS: RefCell<Bus> = RefCell::new(Bus {
        hardware: Hardware { memory: Memory::new(), device: None },
        accesses: 0,
        carried: false,
        schedules: Schedules::Conflicting,
        raced_completion: false,
        raced_switch: false,
        decisions: Vec::new(),
        decided: 0,
        bursts: Vec::new(),
    });
}

#[inline]
pub fn with<T>(f: impl FnOnce(&mut Bus) -> T) -> T {
    BUS.with_borrow_mut(f)
}

/// Calls `step` once for each way in which the device can interfere with it.
pub fn explore(hardware: &Hardware, schedules: Schedules, mut step: impl FnMut()) {
    loop {
        with(|bus| {
            bus.hardware = *hardware;
            bus.schedules = schedules;
            (bus.accesses, bus.carried, bus.decided) = (0, false, 0);
            (bus.raced_completion, bus.raced_switch) = (false, false);
        });
        step();
        if !with(Bus::next_schedule) {
            return;
        }
    }
}

impl Bus {
    fn next_schedule(&mut self) -> bool {
        while let Some((taken, last)) = self.decisions.pop() {
            if taken < last {
                self.decisions.push((taken + 1, last));
                return true;
            }
        }
        false
    }

    /// Picks what the device does before an access, if anything.
    fn decide(&mut self, device: Device, ring: u32, counter: u32) -> Option<Burst> {
        if !(self.raced_completion || self.raced_switch || self.schedules == Schedules::Every) {
            return None;
        }
        self.list_bursts(device, ring, counter);
        if self.bursts.is_empty() {
            return None;
        }
        if self.decided == self.decisions.len() {
            self.decisions.push((0, self.bursts.len()));
        }
        let (taken, _) = self.decisions[self.decided];
        self.decided += 1;
        taken.checked_sub(1).map(|index| self.bursts[index])
    }

    fn list_bursts(&mut self, device: Device, ring: u32, counter: u32) {
        self.bursts.clear();
        let every = self.schedules == Schedules::Every;
        let mut add = |before, after_switch| {
            let raced = match before {
                0 => self.raced_switch,
                _ => self.raced_completion,
            };
            if raced || every {
                self.bursts.push(Burst {
                    before,
                    after_switch,
                });
            }
        };
        if every {
            (device.burst() > 0).then(|| add(1, None));
            device.switched().inspect(|_| add(0, Some(0)));
            return;
        }

        let direct = device.burst_to(ring, counter);
        direct.inspect(|&count| add(count, None));
        if !device.owes_switch() {
            return;
        }
        for before in 0..direct.unwrap_or(device.burst() + 1) {
            let device = device.after(before);
            let Some(switched) = device.switched() else {
                break;
            };
            if device.switch_writes(ring, counter) {
                add(before, Some(0));
            } else if let Some(after) = switched.burst_to(ring, counter) {
                add(before, Some(after));
            }
        }
    }

    /// Lets the device act, and returns the memory for an access to `counter` in `ring`.
    fn access(&mut self, ring: u32, counter: u32) -> &mut Memory {
        self.accesses += 1;
        Violation::EndlessLoop.unless(self.accesses <= ACCESS_LIMIT);
        while let Some(mut device) = self.hardware.device {
            let Some(burst) = self.decide(device, ring, counter) else {
                self.raced_completion |= device.burst_to(ring, counter) == Some(1);
                self.raced_switch |= device.owes_switch() && device.switch_writes(ring, counter);
                break;
            };
            // Later actions cannot be moved past this one.
            (self.raced_completion, self.raced_switch) = (true, true);
            let memory = &mut self.hardware.memory;
            (0..burst.before).for_each(|_| device.complete(memory));
            if let Some(after) = burst.after_switch {
                device.switch(memory);
                (0..after).for_each(|_| device.complete(memory));
            }
            self.hardware.device = Some(device);
        }
        &mut self.hardware.memory
    }
}

/// The ring of this many slots.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ring(pub u32);

pub struct Entry {
    pub rank: Rank,
    ring: u32,
}

impl Slots for Ring {
    type Entry = Entry;

    fn count(&self) -> u32 {
        self.0
    }

    fn tag(&self, counter: u32) -> u8 {
        with(|bus| bus.access(self.0, counter).tag(self.0, counter))
    }

    fn set_tag(&mut self, counter: u32, tag: u8) {
        with(|bus| bus.access(self.0, counter).set_tag(self.0, counter, tag));
    }

    fn load(&self, counter: u32) -> Entry {
        with(|bus| {
            let memory = bus.access(self.0, counter);
            let rank = memory.rank(self.0, counter);
            let intact = device::is_completion(memory.tag(self.0, counter));
            Violation::Phantom.unless(rank.is_some() && intact);
            Entry {
                rank: rank.unwrap(),
                ring: self.0,
            }
        })
    }

    fn store(&mut self, counter: u32, entry: Entry, tag: u8) {
        with(|bus| {
            let memory = bus.access(self.0, counter);
            memory.relocate(entry.rank, self.0, counter, tag);
            bus.carried |= entry.ring != self.0;
        });
    }
}
