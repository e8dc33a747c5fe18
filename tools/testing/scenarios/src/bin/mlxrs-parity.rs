// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command behind `make parity`.

use std::fs;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use clap::{Parser, ValueEnum};
use mlxrs_lab::{build, Chip, Driver, GuestConfig};
use mlxrs_scenarios::parity::objection;
use mlxrs_scenarios::parity::page::{self, Comparison};
use mlxrs_scenarios::parity::results::Results;
use mlxrs_scenarios::parity::suite::Suite;

const PAGE: &str = "Documentation/parity.md";

/// Runs rdma-core's test suite with the C drivers and with mlxrs, and fails if mlxrs does worse.
///
/// The latest outcome of each test is kept in build/parity, and stands in for a run that is left
/// out.
#[derive(Parser)]
struct Options {
    /// The chips to run.
    #[arg(long, value_delimiter = ',', default_values_t = Chip::value_variants().to_vec())]
    chip: Vec<Chip>,
    /// The drivers to run.
    #[arg(long, value_delimiter = ',', default_values_t = [Driver::C, Driver::Rust])]
    driver: Vec<Driver>,
    /// Run only tests whose MODULE.CLASS.TEST contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Rewrite the tables of Documentation/parity.md, if no outcome is missing or objected to.
    #[arg(long)]
    write: bool,
    /// Fail if --write would change the page.
    #[arg(long, conflicts_with = "write")]
    check: bool,
}

impl Options {
    fn choose<'a>(&self, suite: &'a Suite) -> Result<Vec<&'a str>> {
        let mut tests: Vec<_> = suite.tests.iter().map(String::as_str).collect();
        for text in &self.only {
            let matches = tests.iter().any(|test| test.contains(text));
            ensure!(matches, "no test's name contains {text:?}");
        }
        tests.retain(|test| self.only.is_empty() || self.only.iter().any(|it| test.contains(it)));
        Ok(tests)
    }

    /// Replaces the outcomes of `tests`. Returns how many of the labs failed.
    fn measure(&self, suite: &Suite, tests: &[&str], chip: &mut Comparison) -> Result<usize> {
        let Comparison { chip, c, ours } = chip;
        let mut faults = 0;
        for &driver in &self.driver {
            let results = match driver {
                Driver::C => &mut *c,
                Driver::Rust => &mut *ours,
            };
            let stays = |test: &String| suite.tests.contains(test) && !tests.contains(&&**test);
            results.outcomes.retain(|test, _| stays(test));
            results.save()?;
            println!("{chip}/{driver}: running {} tests", tests.len());
            let chip = *chip;
            // Outcomes from a lab that failed are shown, but not kept.
            match suite.run(GuestConfig { chip, driver }, tests, &mut results.outcomes) {
                Ok(()) => results.save()?,
                Err(error) => {
                    println!("{chip}/{driver}: {error:#}");
                    faults += 1;
                }
            }
            println!("{chip}/{driver}: {}", results.totals());
        }
        Ok(faults)
    }

    fn run(&self) -> Result<()> {
        let project = build::project()?;
        let directory = project.join("build/parity");
        fs::create_dir_all(&directory)?;
        let suite = Suite::unpack(&directory)?;
        let tests = self.choose(&suite)?;
        let whole_page = self.write || self.check;

        let (mut comparisons, mut faults) = (Vec::new(), 0);
        for &chip in Chip::value_variants() {
            let mut comparison = Comparison {
                chip,
                c: Results::load(&directory, chip, Driver::C)?,
                ours: Results::load(&directory, chip, Driver::Rust)?,
            };
            let chosen = self.chip.contains(&chip);
            if chosen {
                faults += self.measure(&suite, &tests, &mut comparison)?;
            }
            let judged = suite.tests.iter().map(String::as_str);
            let judged = judged.filter(|test| whole_page || chosen && tests.contains(test));
            faults += judged.filter(|test| report(&comparison, test)).count();
            comparisons.push(comparison);
        }
        ensure!(faults == 0, "{faults} objections");

        if whole_page {
            let file = project.join(PAGE);
            let old = fs::read_to_string(&file).with_context(|| format!("cannot read {PAGE}"))?;
            let new = page::rewrite(&old, &suite, &comparisons)?;
            if new != old {
                ensure!(self.write, "{PAGE} is out of date: run `make parity`");
                fs::write(&file, new).with_context(|| format!("cannot write {PAGE}"))?;
            }
            println!("{PAGE} has these outcomes");
        }
        Ok(())
    }
}

/// Prints the objection to a test's outcomes, and returns whether there is one.
fn report(Comparison { chip, c, ours }: &Comparison, test: &str) -> bool {
    let [c, ours] = [c, ours].map(|results| results.outcomes.get(test));
    let Some(objection) = objection(*chip, test, c, ours) else {
        return false;
    };
    println!("\n{chip}: {test} {objection}");
    for (driver, outcome) in [("C", c), ("mlxrs", ours)] {
        if let Some(outcome) = outcome {
            println!(
                "  {driver}: {}",
                outcome.to_string().replace('\n', "\n    ")
            );
        }
    }
    true
}

fn main() -> ExitCode {
    mlxrs_scenarios::conclude(Options::parse().run())
}
