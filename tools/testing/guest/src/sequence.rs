// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accounts for completions that should be numbered 0, 1, 2 and so on.

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Numbers that never arrived.
    pub lost: u64,
    /// Arrivals of a number that had arrived before.
    pub repeated: u64,
    /// Numbers that arrived after a higher one.
    pub reordered: u64,
    /// Arrivals of a number that was never issued.
    pub unknown: u64,
}

#[derive(Default)]
pub struct Sequence {
    next: u64,
    skipped: BTreeSet<u64>,
    faults: Faults,
}

impl Sequence {
    /// Records the arrival of `number`, at a time when `issued` numbers have been given out.
    pub fn observe(&mut self, number: u64, issued: u64) {
        if number >= issued {
            self.faults.unknown += 1;
        } else if number >= self.next {
            self.skipped.extend(self.next..number);
            self.next = number + 1;
        } else if self.skipped.remove(&number) {
            self.faults.reordered += 1;
        } else {
            self.faults.repeated += 1;
        }
    }

    /// One more than the highest number seen.
    pub fn reached(&self) -> u64 {
        self.next
    }

    /// The faults, given that `due` numbers should have arrived by now.
    pub fn faults(&self, due: u64) -> Faults {
        Faults {
            lost: self.skipped.len() as u64 + due.saturating_sub(self.next),
            unknown: self.faults.unknown + self.next.saturating_sub(due),
            ..self.faults
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lost, repeated, reordered and unknown, when five numbers were issued.
    fn faults(arrivals: &[u64]) -> [u64; 4] {
        let mut sequence = Sequence::default();
        for &number in arrivals {
            sequence.observe(number, 5);
        }
        let faults = sequence.faults(5);
        [
            faults.lost,
            faults.repeated,
            faults.reordered,
            faults.unknown,
        ]
    }

    #[test]
    fn a_perfect_run_has_no_faults() {
        assert_eq!(faults(&[0, 1, 2, 3, 4]), [0, 0, 0, 0]);
    }

    #[test]
    fn loss_is_caught_at_the_start_middle_and_end() {
        assert_eq!(faults(&[1, 2, 3, 4]), [1, 0, 0, 0]);
        assert_eq!(faults(&[0, 3, 4]), [2, 0, 0, 0]);
        assert_eq!(faults(&[0, 1, 2, 3]), [1, 0, 0, 0]);
        assert_eq!(faults(&[]), [5, 0, 0, 0]);
    }

    #[test]
    fn repeats_are_caught_near_and_far() {
        assert_eq!(faults(&[0, 1, 1, 2, 3, 4, 0]), [0, 2, 0, 0]);
    }

    #[test]
    fn a_late_arrival_is_reordered_and_not_lost() {
        assert_eq!(faults(&[0, 2, 3, 1, 4]), [0, 0, 1, 0]);
    }

    #[test]
    fn a_repeat_does_not_hide_a_loss() {
        assert_eq!(faults(&[0, 1, 1, 3, 4]), [1, 1, 0, 0]);
    }

    #[test]
    fn a_late_arrival_can_also_repeat() {
        assert_eq!(faults(&[1, 0, 0, 2, 3, 4]), [0, 1, 1, 0]);
    }

    #[test]
    fn a_wild_number_is_unknown_and_disturbs_nothing() {
        assert_eq!(faults(&[0, 1, u64::MAX, 2, 3, 4]), [0, 0, 0, 1]);
    }

    #[test]
    fn more_arrivals_than_were_due_are_unknown() {
        let mut sequence = Sequence::default();
        sequence.observe(0, 5);
        sequence.observe(1, 5);
        assert_eq!(sequence.faults(1).unknown, 1);
    }
}
