// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `NAME COUNT` lines, as the driver's debugfs files, `verbs-check` and the test ULP print them.

use std::collections::BTreeMap;

use anyhow::{ensure, Context, Result};

/// The ways in which a numbered completion can go wrong.
pub const FAULTS: [&str; 4] = ["lost", "repeated", "reordered", "corrupt"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    /// Adds up the counts in `text`, and ignores its other lines.
    pub fn parse(text: &str) -> Self {
        let mut counts = BTreeMap::new();
        for (name, count) in text.lines().filter_map(|line| line.split_once(' ')) {
            if let Ok(count) = count.trim().parse::<u64>() {
                *counts.entry(name.to_owned()).or_default() += count;
            }
        }
        Self(counts)
    }

    /// A count that was not reported is an error, never a zero.
    pub fn get(&self, name: &str) -> Result<u64> {
        let count = self.0.get(name).copied();
        count.with_context(|| format!("no count of `{name}` in {:?}", self.0))
    }

    /// How much each count has risen since `before`.
    pub fn since(&self, before: &Self) -> Result<Self> {
        let rises = self.0.iter().map(|(name, now)| {
            let rise = now.checked_sub(before.get(name)?);
            Ok((
                name.clone(),
                rise.with_context(|| format!("`{name}` fell"))?,
            ))
        });
        Ok(Self(rises.collect::<Result<_>>()?))
    }

    pub fn least(&self) -> Result<u64> {
        self.0.values().min().copied().context("nothing is counted")
    }

    pub fn expect(&self, name: &str, wanted: u64) -> Result<()> {
        let count = self.get(name)?;
        ensure!(count == wanted, "`{name}` is {count}, not {wanted}");
        Ok(())
    }

    pub fn expect_at_least(&self, name: &str, least: u64) -> Result<()> {
        let count = self.get(name)?;
        ensure!(count >= least, "`{name}` is {count}, below {least}");
        Ok(())
    }

    /// Checks that there were completions, and that none went wrong.
    pub fn expect_no_faults(&self) -> Result<()> {
        self.expect_at_least("completions", 1)?;
        FAULTS.iter().try_for_each(|fault| self.expect(fault, 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "completions 9\nlost 0\nrepeated 0\nreordered 0\ncorrupt 0\npass\n";

    #[test]
    fn reports_add_up() {
        let counts = Counts::parse(&CLEAN.repeat(2));
        assert_eq!(counts.get("completions").unwrap(), 18);
        assert!(counts.expect_no_faults().is_ok());
    }

    #[test]
    fn each_fault_fails_whether_counted_or_unreported() {
        for fault in FAULTS {
            let counted = Counts::parse(&format!("{CLEAN}{fault} 1\n"));
            assert!(counted.expect_no_faults().is_err());
            let unreported = Counts::parse(&CLEAN.replace(fault, "other"));
            assert!(unreported.expect_no_faults().is_err());
        }
    }

    #[test]
    fn a_run_with_no_completions_fails() {
        let idle = Counts::parse(&CLEAN.replace('9', "0"));
        assert!(idle.expect_no_faults().is_err());
    }

    #[test]
    fn counts_only_rise() {
        let (early, late) = (Counts::parse("completed 2"), Counts::parse("completed 7"));
        assert_eq!(late.since(&early).unwrap(), Counts::parse("completed 5"));
        assert!(early.since(&late).is_err());
    }
}
