// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state space of a shared receive queue that grows.
//!
//! The device reads only the links of posted slots, and software is checked never to write one of
//! those. So the two commute, and each hold of the queue's lock is a single step.

use crate::ring::shared::{FreeList, Slot};
use stateright::{Checker, Model, Property};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    /// A request went into a slot other than the one where the device will look for it.
    WrongSlot,
    /// The device would follow a link that is unwritten, in use, or outside its ring.
    BadLink,
    /// A post failed although the queue has room, or succeeded although it is full.
    WrongCapacity,
    /// A completion returned another request's ID, or one for an idle slot had an effect.
    WrongCompletion,
}

fn require(holds: bool, violation: Violation) -> Result<(), Violation> {
    holds.then_some(()).ok_or(violation)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Post,
    /// The device takes the next request.
    Consume,
    /// The poller reads a completion that names this slot.
    Complete(u32),
    /// A command to grow to this size is issued.
    Command(u32),
    /// The device adopts the larger ring, whose head is the old one.
    Adopt,
    /// The command is refused, or times out whether or not it took effect.
    Fail,
    Extend,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Queue {
    list: FreeList,
    slots: Vec<Slot<u64>>,
    /// The links in device memory. One that has been followed is wiped, to catch its reuse.
    links: Vec<Option<u8>>,
    /// The slots that the device has yet to take, oldest first.
    posted: Vec<u8>,
    /// The slots that it has taken, and whose completions have not been read, oldest first.
    taken: Vec<u8>,
    /// Where the device looks for the next request.
    next: u8,
    device_size: u32,
    growing_to: Option<u32>,
}

/// No two requests in flight share a slot, so this tells them apart.
fn wr_id(slot: u8) -> u64 {
    !u64::from(slot)
}

impl Queue {
    fn new(size: u32) -> Self {
        let mut slots = vec![Slot::Free(0); size as usize];
        let mut links = vec![None; size as usize];
        let list = FreeList::new(&mut slots, |from, to| links[from as usize] = Some(to as u8));
        Self {
            list,
            slots,
            links,
            posted: Vec::new(),
            taken: Vec::new(),
            next: 0,
            device_size: size,
            growing_to: None,
        }
    }

    fn in_flight(&self, slot: u32) -> bool {
        let mut slots = self.posted.iter().chain(&self.taken);
        slots.any(|&busy| u32::from(busy) == slot)
    }

    fn write_links(&mut self, links: Vec<(u32, u32)>) -> Result<(), Violation> {
        for (from, to) in links {
            let inside = from.max(to) < self.device_size.min(self.links.len() as u32);
            require(inside && !self.in_flight(from), Violation::BadLink)?;
            self.links[from as usize] = Some(to as u8);
        }
        Ok(())
    }

    fn post(&mut self) -> Result<(), Violation> {
        let expected = match self.posted.last() {
            Some(&last) => self.links[usize::from(last)].ok_or(Violation::BadLink)?,
            None => self.next,
        };
        let has_room = self.posted.len() + self.taken.len() < self.slots.len() - 1;
        let slot = self.list.post(&mut self.slots, |_| Some(wr_id(expected)));
        require(slot.is_some() == has_room, Violation::WrongCapacity)?;
        if let Some(slot) = slot {
            let right = slot == u32::from(expected) && !self.in_flight(slot);
            require(right, Violation::WrongSlot)?;
            self.posted.push(expected);
        }
        Ok(())
    }

    fn consume(&mut self) -> Result<(), Violation> {
        let slot = self.posted.remove(0);
        require(slot == self.next, Violation::WrongSlot)?;
        self.next = (self.links[usize::from(slot)].take()).ok_or(Violation::BadLink)?;
        self.taken.push(slot);
        Ok(())
    }

    fn complete(&mut self, slot: u32) -> Result<(), Violation> {
        let before = (self.list.clone(), self.slots.clone());
        let mut links = Vec::new();
        let link = |from, to| links.push((from, to));
        let id = self.list.complete(&mut self.slots, slot, link);
        if !self.in_flight(slot) {
            let unchanged = (&self.list, &self.slots) == (&before.0, &before.1);
            let ignored = id.is_none() && links.is_empty() && unchanged;
            return require(ignored, Violation::WrongCompletion);
        }
        require(id == Some(wr_id(slot as u8)), Violation::WrongCompletion)?;
        self.taken.retain(|&taken| u32::from(taken) != slot);
        self.write_links(links)
    }

    fn extend(&mut self) -> Result<(), Violation> {
        let size = self.growing_to.take().expect("a command was issued") as usize;
        let first = self.slots.len() as u32;
        self.slots.resize(size, Slot::Free(0));
        self.links.resize(size, None);
        let mut links = Vec::new();
        let link = |from, to| links.push((from, to));
        self.list.extend(&mut self.slots, first, link);
        self.write_links(links)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// The queue starts at, and grows to, every power of two from 2 to this.
    pub largest: u32,
    /// Whether completions are read in any order, or only in the order of their requests.
    pub any_order: bool,
    /// Whether the driver is a faulty one, which does not wait for the command before it extends.
    pub extends_early: bool,
}

impl Bounds {
    pub const fn up_to(largest: u32) -> Self {
        Self {
            largest,
            any_order: true,
            extends_early: false,
        }
    }

    fn sizes(&self) -> impl Iterator<Item = u32> {
        (1..=self.largest.ilog2()).map(|log| 1 << log)
    }

    /// Returns the number of states, or a violation and a shortest path to it.
    pub fn check(self) -> Result<usize, (Violation, Vec<Step>)> {
        let checker = self.checker().spawn_bfs().join();
        match checker.discovery(PROPERTY) {
            Some(path) => Err((path.last_state().clone().unwrap_err(), path.into_actions())),
            None => Ok(checker.unique_state_count()),
        }
    }
}

const PROPERTY: &str = "no violation";

impl Model for Bounds {
    type State = Result<Queue, Violation>;
    type Action = Step;

    fn init_states(&self) -> Vec<Self::State> {
        self.sizes().map(Queue::new).map(Ok).collect()
    }

    fn actions(&self, state: &Self::State, steps: &mut Vec<Step>) {
        let Ok(queue) = state else {
            return;
        };
        let size = queue.slots.len() as u32;
        steps.push(Step::Post);
        steps.extend(queue.posted.first().map(|_| Step::Consume));
        let readable = if self.any_order { usize::MAX } else { 1 };
        let taken = queue.taken.iter().take(readable).map(|&slot| slot.into());
        // A faulty device may also name an idle slot, or one past the end.
        let idle = (0..=size).filter(|&slot| !queue.in_flight(slot));
        steps.extend(taken.chain(idle).map(Step::Complete));

        match queue.growing_to {
            None => steps.extend(self.sizes().filter(|&s| s > size).map(Step::Command)),
            Some(target) => {
                let adopted = queue.device_size == target;
                steps.push(Step::Fail);
                steps.extend((!adopted).then_some(Step::Adopt));
                steps.extend((adopted || self.extends_early).then_some(Step::Extend));
            }
        }
    }

    fn next_state(&self, state: &Self::State, step: Step) -> Option<Self::State> {
        let mut queue = state.clone().ok()?;
        let mut verdict = Ok(());
        match step {
            Step::Post => verdict = queue.post(),
            Step::Consume => verdict = queue.consume(),
            Step::Complete(slot) => verdict = queue.complete(slot),
            Step::Command(size) => queue.growing_to = Some(size),
            Step::Adopt => queue.device_size = queue.growing_to?,
            Step::Fail => queue.growing_to = None,
            Step::Extend => verdict = queue.extend(),
        }
        if self.any_order {
            queue.taken.sort_unstable();
        }
        Some(verdict.map(|()| queue))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(PROPERTY, |_, state: &Self::State| {
            state.is_ok()
        })]
    }
}
