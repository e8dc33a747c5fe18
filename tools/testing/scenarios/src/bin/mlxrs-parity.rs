// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of `make parity` that runs rdma-core's tests.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use clap::{Parser, ValueEnum};
use mlxrs_lab::{build, Driver, Provider};
use mlxrs_scenarios::parity::page::{self, Comparison, Publishing};
use mlxrs_scenarios::parity::results::Results;
use mlxrs_scenarios::parity::subject::{Run, Subject};
use mlxrs_scenarios::parity::suite::Suite;
use mlxrs_scenarios::parity::{objection, objection_to_provider};
use mlxrs_scenarios::runner::Jobs;
use mlxrs_scenarios::store::Store;

/// Runs rdma-core's test suite with each driver and each provider, and fails if ours do worse.
///
/// The latest outcome of each test is kept in build/parity, and stands in for a run that is left
/// out.
#[derive(Parser)]
struct Options {
    /// The chips to run, or ConnectX with Ethernet ports.
    #[arg(long, value_delimiter = ',', default_values_t = Subject::value_variants().to_vec())]
    chip: Vec<Subject>,
    /// The drivers to run.
    #[arg(long, value_delimiter = ',', default_values_t = [Driver::C, Driver::Rust])]
    driver: Vec<Driver>,
    /// The providers to run.
    #[arg(long, value_delimiter = ',', default_values_t = [Provider::Stock, Provider::Rust])]
    provider: Vec<Provider>,
    /// Run only tests whose MODULE.CLASS.TEST contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    publishing: Publishing,
    #[command(flatten)]
    jobs: Jobs,
    /// Run the C drivers even if the cache has their outcomes. --only implies it.
    #[arg(long)]
    fresh: bool,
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

    /// Replaces the kept outcomes of `tests`. Returns how many of the labs failed.
    fn measure(&self, suite: &Suite, tests: &[&str], directory: &Path) -> Result<usize> {
        let cache = Store::of_c_drivers()?;
        let mut labs = Vec::new();
        for &subject in &self.chip {
            for &driver in &self.driver {
                labs.extend(self.provider.iter().map(|&provider| Run {
                    subject,
                    driver,
                    provider,
                }));
            }
        }
        let results = self.jobs.map(
            &labs,
            |&lab @ Run {
                 subject,
                 driver,
                 provider,
             }| {
                let name = format!("{subject}/{driver}+provider={provider}");
                let mut results = Results::load(directory, lab)?;
                let stays = |test: &String| suite.tests.contains(test) && !tests.contains(&&**test);
                results.outcomes.retain(|test, _| stays(test));
                results.save()?;
                let run = || {
                    println!("{name}: running {} tests", tests.len());
                    suite.run(lab, tests)
                };
                let outcomes = match (driver, provider) == (Driver::C, Provider::Stock)
                    && self.only.is_empty()
                    && !self.fresh
                {
                    true => cache.get_or_make(&format!("parity of {name}"), run),
                    false => run(),
                };
                results
                    .outcomes
                    .extend(outcomes.with_context(|| name.clone())?);
                println!("{name}: {}", results.totals());
                results.save()
            },
        )?;
        let errors = results.into_iter().filter_map(Result::err);
        Ok(errors.inspect(|error| println!("{error:#}")).count())
    }

    fn run(&self) -> Result<()> {
        let directory = build::project()?.join("build/parity");
        fs::create_dir_all(&directory)?;
        let suite = Suite::unpack(&directory)?;
        let tests = self.choose(&suite)?;
        let whole_page = self.publishing.is_wanted();

        let mut faults = self.measure(&suite, &tests, &directory)?;
        let mut comparisons = Vec::new();
        for &subject in Subject::value_variants() {
            let load = |driver, provider| {
                Results::load(
                    &directory,
                    Run {
                        subject,
                        driver,
                        provider,
                    },
                )
            };
            let comparison = Comparison {
                subject,
                c: load(Driver::C, Provider::Stock)?,
                ours: load(Driver::Rust, Provider::Stock)?,
                provider_on_c: load(Driver::C, Provider::Rust)?,
                provider_on_ours: load(Driver::Rust, Provider::Rust)?,
            };
            let chosen = self.chip.contains(&subject);
            let judged = suite.tests.iter().map(String::as_str);
            let judged = judged.filter(|test| whole_page || chosen && tests.contains(test));
            faults += judged.filter(|test| report(&comparison, test)).count();
            comparisons.push(comparison);
        }
        ensure!(faults == 0, "{faults} objections");

        if whole_page {
            let tables = page::tables(&suite, &comparisons)?;
            page::publish("mlxrs-parity", &tables, self.publishing)?;
        }
        Ok(())
    }
}

/// Prints the objection to a test's outcomes, and returns whether there is one.
fn report(all: &Comparison, test: &str) -> bool {
    let [c, ours, provider, both] = [&all.c, &all.ours, &all.provider_on_c, &all.provider_on_ours]
        .map(|results| results.outcomes.get(test));
    let subject = all.subject;
    let objection = objection(subject, test, c, ours)
        .or_else(|| objection_to_provider(subject, test, c, provider))
        .or_else(|| objection_to_provider(subject, test, ours, both));
    let Some(objection) = objection else {
        return false;
    };
    println!("\n{subject}: {test} {objection}");
    for (driver, outcome) in [
        ("C", c),
        ("mlxrs", ours),
        ("C with libmlxrs", provider),
        ("mlxrs with libmlxrs", both),
    ] {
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
