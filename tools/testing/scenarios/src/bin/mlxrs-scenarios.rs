// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the guest tests.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use clap::Parser;
use mlxrs_scenarios::plan;
use mlxrs_scenarios::runner::{self, Batch, Jobs, Shard};
use mlxrs_scenarios::setup::Setup;
use mlxrs_scenarios::suite::{self, Scenario, Tier};

#[derive(Parser)]
#[command(
    about = "Runs the guest tests, which are named CHIPS[+OPTION]/DRIVERS/KERNEL::SCENARIO.",
    long_about = None
)]
struct Options {
    /// Run only tests whose name contains one of these. They choose from the whole matrix, unless
    /// --full is given.
    filters: Vec<String>,
    /// Run the tests of `make test-full`.
    #[arg(long, conflicts_with = "soak")]
    full: bool,
    /// Run the whole matrix, with the long scenarios.
    #[arg(long)]
    soak: bool,
    /// Run only scenarios whose own name contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Leave out tests whose name contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    skip: Vec<String>,
    /// Print the names, and run nothing.
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    jobs: Jobs,
    /// Run the Kth of N equal shares.
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    /// Take no result from the cache, or from an interrupted run. FILTERS and --only imply it.
    #[arg(long)]
    fresh: bool,
    /// Write the results there, as JUnit XML.
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

impl Options {
    fn tier(&self) -> Tier {
        match self {
            Self { full: true, .. } => Tier::Full,
            _ if self.soak || !self.filters.is_empty() => Tier::Soak,
            _ => Tier::Quick,
        }
    }

    fn selects(&self, setup: &Setup, scenario: &Scenario) -> bool {
        let has_any = |name: &str, texts: &[String]| texts.iter().any(|text| name.contains(text));
        let name = scenario.name_in(setup);
        (self.filters.is_empty() || has_any(&name, &self.filters))
            && (self.only.is_empty() || has_any(&scenario.name, &self.only))
            && !has_any(&name, &self.skip)
            && plan::runs(self.tier(), setup, scenario)
    }

    fn run(&self) -> Result<()> {
        let (scenarios, mut batches) = (suite::all(), Vec::new());
        for setup in plan::setups() {
            let chosen = scenarios.iter().filter(|it| self.selects(&setup, it));
            batches.extend(Batch::divide(&setup, chosen.collect()));
        }
        ensure!(
            !batches.is_empty(),
            "no test matches; --soak --list shows them all"
        );
        let batches = self.shard.select(batches);
        ensure!(
            !batches.is_empty(),
            "there are more shards than labs to boot"
        );
        if self.list {
            let mut names = batches.iter().flat_map(Batch::names);
            // The reader may have seen enough.
            let _ = names.try_for_each(|name| writeln!(io::stdout(), "{name}"));
            return Ok(());
        }

        let cannot_write = |path: &PathBuf| format!("cannot write {}", path.display());
        let create = |path| fs::File::create(path).with_context(|| cannot_write(path));
        let junit = self.junit.as_ref().map(create).transpose()?;
        let reuse = !self.fresh && self.filters.is_empty() && self.only.is_empty();
        let report = runner::run(&batches, self.jobs, reuse)?;
        println!("{report}");
        if let Some(mut file) = junit {
            file.write_all(report.to_junit()?.as_bytes())?;
        }
        ensure!(report.passed(), "see the tests above");
        Ok(())
    }
}

fn main() -> ExitCode {
    mlxrs_scenarios::conclude(Options::parse().run())
}
