// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decides when the callers of `lab-barrier` go on.

use mlxrs_lab_agent::Ticket;
use std::collections::BTreeSet;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Release {
    pub guest: usize,
    pub ticket: Ticket,
    pub outcome: Result<(), String>,
}

struct Waiter {
    guest: usize,
    ticket: Ticket,
    name: String,
}

pub(crate) struct Barriers {
    guests: usize,
    /// In order of arrival.
    waiters: Vec<Waiter>,
    retired: BTreeSet<usize>,
}

impl Barriers {
    pub fn new(guests: usize) -> Self {
        Self {
            guests,
            waiters: Vec::new(),
            retired: BTreeSet::new(),
        }
    }

    /// Releases one waiter from each guest, once each has one for `name`.
    pub fn arrive(&mut self, guest: usize, ticket: Ticket, name: String) -> Vec<Release> {
        self.waiters.push(Waiter {
            guest,
            ticket,
            name: name.clone(),
        });
        let earliest = |guest| Some((guest, self.earliest(guest, &name)?.ticket));
        match (0..self.guests).map(earliest).collect::<Option<Vec<_>>>() {
            Some(party) => party
                .into_iter()
                .map(|(guest, ticket)| self.release(guest, ticket, Ok(())))
                .collect(),
            None => self.release_hopeless(),
        }
    }

    pub fn leave(&mut self, guest: usize, ticket: Ticket) {
        self.waiters
            .retain(|waiter| (waiter.guest, waiter.ticket) != (guest, ticket));
    }

    /// Notes that `guest` will reach no more barriers.
    pub fn retire(&mut self, guest: usize) -> Vec<Release> {
        self.retired.insert(guest);
        self.release_hopeless()
    }

    fn earliest(&self, guest: usize, name: &str) -> Option<&Waiter> {
        let mut waiters = self.waiters.iter();
        waiters.find(|waiter| waiter.guest == guest && waiter.name == name)
    }

    fn release_hopeless(&mut self) -> Vec<Release> {
        let hopeless = |waiter: &Waiter| {
            let name = &waiter.name;
            let mut retired = self.retired.iter();
            let absent = retired.find(|&&guest| self.earliest(guest, name).is_none())?;
            let cause = format!("guest {absent} finished without reaching '{name}'");
            Some((waiter.guest, waiter.ticket, cause))
        };
        let hopeless: Vec<_> = self.waiters.iter().filter_map(hopeless).collect();
        hopeless
            .into_iter()
            .map(|(guest, ticket, cause)| self.release(guest, ticket, Err(cause)))
            .collect()
    }

    fn release(&mut self, guest: usize, ticket: Ticket, outcome: Result<(), String>) -> Release {
        self.leave(guest, ticket);
        Release {
            guest,
            ticket,
            outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(releases: Vec<Release>) -> Vec<(usize, Ticket)> {
        assert!(releases.iter().all(|release| release.outcome.is_ok()));
        releases.iter().map(|it| (it.guest, it.ticket)).collect()
    }

    #[test]
    fn a_barrier_needs_every_guest_and_can_be_used_again() {
        let mut barriers = Barriers::new(2);
        assert_eq!(barriers.arrive(0, 1, "a".into()), []);
        assert_eq!(barriers.arrive(0, 2, "a".into()), []);
        assert_eq!(barriers.arrive(1, 1, "b".into()), []);
        assert_eq!(passed(barriers.arrive(1, 2, "a".into())), [(0, 1), (1, 2)]);
        assert_eq!(passed(barriers.arrive(1, 3, "a".into())), [(0, 2), (1, 3)]);
        assert_eq!(barriers.arrive(1, 4, "a".into()), []);
    }

    #[test]
    fn a_waiter_that_left_does_not_count() {
        let mut barriers = Barriers::new(2);
        barriers.arrive(0, 1, "a".into());
        barriers.leave(0, 1);
        assert_eq!(barriers.arrive(1, 1, "a".into()), []);
    }

    #[test]
    fn waiting_for_a_finished_guest_fails() {
        let refusal = |ticket| Release {
            guest: 0,
            ticket,
            outcome: Err("guest 1 finished without reaching 'a'".into()),
        };
        let mut barriers = Barriers::new(2);
        barriers.arrive(0, 1, "a".into());
        assert_eq!(barriers.retire(1), [refusal(1)]);
        assert_eq!(barriers.arrive(0, 2, "a".into()), [refusal(2)]);
    }
}
