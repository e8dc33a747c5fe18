// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Dividing scenarios among boots of the lab, and those among machines.

use std::cmp::Reverse;
use std::str::FromStr;

use mlxrs_lab::Driver;

use crate::setup::Setup;
use crate::suite::{Scenario, Tier};

/// Scenarios that share one boot. The leak check at its end judges them all, so a batch is also the
/// unit that is cached or resumed.
pub struct Batch<'a> {
    pub setup: Setup,
    pub scenarios: Vec<&'a Scenario>,
}

/// A guess at the seconds that it takes. Every machine must guess the same, for shards to agree.
fn cost(scenario: &Scenario) -> usize {
    match scenario.tier {
        Tier::Quick => 2,
        Tier::Full => 15,
        Tier::Soak => 600,
    }
}

impl<'a> Batch<'a> {
    /// Each scenario that spoils its lab ends a batch. The others fill those evenly, in their order.
    pub fn divide(setup: &Setup, scenarios: Vec<&'a Scenario>) -> Vec<Self> {
        let (spoilers, others): (Vec<_>, Vec<_>) =
            scenarios.into_iter().partition(|it| it.spoils(setup));
        let mut lists = vec![Vec::new(); spoilers.len().max(1)];
        let total: usize = others.iter().copied().map(cost).sum();
        let mut before = 0;
        for scenario in others {
            let index = before * lists.len() / total;
            lists[index].push(scenario);
            before += cost(scenario);
        }
        for (list, spoiler) in lists.iter_mut().zip(spoilers) {
            list.push(spoiler);
        }
        lists.retain(|list| !list.is_empty());
        let batch = |scenarios| Self {
            setup: setup.clone(),
            scenarios,
        };
        lists.into_iter().map(batch).collect()
    }

    pub fn names(&self) -> impl Iterator<Item = String> + '_ {
        self.scenarios.iter().map(|it| it.name_in(&self.setup))
    }

    pub(super) fn key(&self) -> String {
        Vec::from_iter(self.names()).join(" ")
    }

    fn cost(&self) -> usize {
        const BOOT: usize = 25;
        let slowness = if self.setup.is_debug() { 3 } else { 1 };
        slowness * (BOOT + self.scenarios.iter().copied().map(cost).sum::<usize>())
    }
}

/// One of several equal shares of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (number, count) = text.split_once('/')?;
            let (number, count): (usize, u16) = (number.parse().ok()?, count.parse().ok()?);
            let (index, count) = (number.checked_sub(1)?, count.into());
            (index < count).then_some(Self { index, count })
        };
        parse().ok_or("expected K/N, with K from 1 to N")
    }
}

impl Shard {
    /// Its batches, in the order to run them. The longest come first, so that short ones even out
    /// the end. The C drivers' come last, as they show no mistake in mlxrs.
    pub fn select(self, mut batches: Vec<Batch<'_>>) -> Vec<Batch<'_>> {
        batches.sort_by_key(|batch| Reverse(batch.cost()));
        let mut loads = vec![0; self.count];
        batches.retain(|batch| {
            let lightest = (0..self.count).min_by_key(|&index| loads[index]);
            let lightest = lightest.expect("there is a shard");
            loads[lightest] += batch.cost();
            lightest == self.index
        });
        batches.sort_by_key(|Batch { setup, .. }| setup.drivers == [Driver::C]);
        batches
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{plan, suite};

    fn full(scenarios: &[Scenario]) -> Vec<Batch<'_>> {
        let divide = |setup| {
            let chosen = scenarios
                .iter()
                .filter(|s| plan::runs(Tier::Full, &setup, s));
            Batch::divide(&setup, chosen.collect())
        };
        plan::setups().into_iter().flat_map(divide).collect()
    }

    #[test]
    fn the_shards_together_run_each_test_once() {
        let scenarios = suite::all();
        let mut planned = Vec::new();
        for setup in plan::setups() {
            let chosen = scenarios
                .iter()
                .filter(|s| plan::runs(Tier::Full, &setup, s));
            planned.extend(chosen.map(|scenario| scenario.name_in(&setup)));
        }
        planned.sort();
        for count in [1, 3] {
            let shards =
                (0..count).flat_map(|index| Shard { index, count }.select(full(&scenarios)));
            let mut run: Vec<_> = shards.flat_map(|it| Vec::from_iter(it.names())).collect();
            run.sort();
            assert_eq!(run, planned);
        }
    }

    #[test]
    fn nothing_runs_in_a_spoiled_lab() {
        for Batch { setup, scenarios } in full(&suite::all()) {
            let (_, earlier) = scenarios.split_last().unwrap();
            assert!(!earlier.iter().any(|it| it.spoils(&setup)), "{setup}");
        }
    }

    #[test]
    fn shards_count_from_one() {
        assert_eq!("3/3".parse(), Ok(Shard { index: 2, count: 3 }));
        for text in [
            "0/3",
            "4/3",
            "1/0",
            "1",
            "/",
            "1/2/3",
            "-1/2",
            "1/99999999999",
        ] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }
}
