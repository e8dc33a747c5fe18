// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When each queue of one kind next needs attention.

use std::collections::BTreeMap;
use std::time::Instant;

use rustc_hash::FxHashMap;

/// A time, and a serial number that serves equal times in turn.
type Turn = (Instant, u64);

/// Queue numbers in the order in which they are due. Each is there at most once.
#[derive(Default)]
pub(crate) struct Schedule {
    queue: BTreeMap<Turn, u32>,
    turns: FxHashMap<u32, Turn>,
    serial: u64,
}

impl Schedule {
    pub(crate) fn set(&mut self, number: u32, time: Instant) {
        self.cancel(number);
        self.serial += 1;
        self.queue.insert((time, self.serial), number);
        self.turns.insert(number, (time, self.serial));
    }

    /// A queue that is due by `time` keeps its place.
    pub(crate) fn set_unless_sooner(&mut self, number: u32, time: Instant) {
        if self.turns.get(&number).is_none_or(|turn| time < turn.0) {
            self.set(number, time);
        }
    }

    pub(crate) fn cancel(&mut self, number: u32) {
        if let Some(turn) = self.turns.remove(&number) {
            self.queue.remove(&turn);
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|(&(time, _), _)| time)
    }

    #[inline]
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<u32> {
        let number = self
            .queue
            .first_entry()
            .filter(|first| first.key().0 <= now)?
            .remove();
        self.turns.remove(&number);
        Some(number)
    }
}
