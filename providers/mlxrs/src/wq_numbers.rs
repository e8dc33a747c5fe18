// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps the numbers of a context's receive work queues in aligned runs, as a table needs them.
//!
//! The kernel sets a range aside when it is asked to, and numbers queues from it until it is used up
//! or has lost a queue. mlx4 refuses to start another before that, so this follows its state.

use std::ops::Range;

/// Each number takes context memory, even if no queue gets it.
const LONGEST_RUN: u32 = 128;

#[derive(Default)]
pub struct WqNumbers {
    range: Range<u32>,
    next: u32,
}

impl WqNumbers {
    /// The size of range to ask for with the next queue, on an adapter with such tables.
    pub fn wanted(&self, max_table_size: u32) -> u32 {
        match self.range.contains(&self.next) {
            true => 1,
            false => max_table_size.clamp(1, LONGEST_RUN),
        }
    }

    /// Notes the `number` that came of asking for a range of `size`.
    pub fn created(&mut self, number: u32, size: u32) {
        if size != 1 || number != self.next {
            self.range = number..number + size;
        }
        self.next = number + 1;
    }

    pub fn destroyed(&mut self, number: u32) {
        if self.range.contains(&number) {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_asked_for_only_once_the_last_is_full_or_has_lost_a_queue() {
        let mut numbers = WqNumbers::default();
        let sizes = [8, 9, 10, 11, 16, 17].map(|number| {
            let size = numbers.wanted(4);
            numbers.created(number, size);
            size
        });
        assert_eq!(sizes, [4, 1, 1, 1, 4, 1]);
        numbers.destroyed(9);
        assert_eq!(numbers.wanted(4), 1);
        numbers.destroyed(16);
        assert_eq!(numbers.wanted(4), 4);
    }
}
