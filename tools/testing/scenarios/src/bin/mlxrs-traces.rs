// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The comparison behind `Documentation/traces.md`.

use std::fs;
use std::process::ExitCode;

use anyhow::{ensure, Context, Result};
use clap::{Parser, ValueEnum};
use mlxrs_lab::{build, Driver};
use mlxrs_scenarios::runner::Jobs;
use mlxrs_scenarios::store::Store;
use mlxrs_scenarios::traces::compare::compare;
use mlxrs_scenarios::traces::record::{record, Subject};
use mlxrs_scenarios::traces::table::{Page, Row};

const PAGE: &str = "Documentation/traces.md";
const DRIVERS: [Driver; 2] = [Driver::C, Driver::Rust];

/// Runs one workload with the C drivers and with mlxrs, and compares what they give the firmware.
///
/// Fails unless Documentation/traces.md lists exactly those differences, each with a reason. The
/// latest traces are kept in build/traces, and stand in for a run that is left out.
#[derive(Parser)]
struct Options {
    /// The chips to run, or ConnectX with Ethernet ports. With no value, none.
    #[arg(long, num_args = 0..=1, value_delimiter = ',', default_values_t = Subject::value_variants().to_vec())]
    chip: Vec<Subject>,
    /// The drivers to run.
    #[arg(long, value_delimiter = ',', default_values_t = DRIVERS)]
    driver: Vec<Driver>,
    /// Rewrite the table. A new difference gets a row whose reason is left to fill in.
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    jobs: Jobs,
    /// Record the C drivers even if the cache has their traces.
    #[arg(long)]
    fresh: bool,
}

impl Options {
    fn record(&self, cache: &Store, chip: Subject, driver: Driver) -> Result<String> {
        let key = format!("trace of {chip}/{driver}");
        let record = || {
            println!("{chip}/{driver}: recording");
            record(chip, driver)
        };
        match driver {
            Driver::C if !self.fresh => cache.get_or_make(&key, record),
            _ => record(),
        }
    }

    fn run(&self) -> Result<()> {
        let project = build::project()?;
        let (file, directory) = (project.join(PAGE), project.join("build/traces"));
        let old = fs::read_to_string(&file).with_context(|| format!("cannot read {PAGE}"))?;
        let page = Page::parse(&old).context(PAGE)?;
        fs::create_dir_all(&directory)?;

        let log = |chip, driver| directory.join(format!("{chip}-{driver}.log"));
        let cache = Store::of_c_drivers()?;
        let of_chip = |&chip| self.driver.iter().map(move |&driver| (chip, driver));
        let labs: Vec<_> = self.chip.iter().flat_map(of_chip).collect();
        let recorded = self.jobs.map(&labs, |&(chip, driver)| {
            Ok(fs::write(
                log(chip, driver),
                self.record(&cache, chip, driver)?,
            )?)
        })?;
        recorded.into_iter().collect::<Result<()>>()?;

        let mut rows = Vec::new();
        for &chip in Subject::value_variants() {
            let [c, ours] = DRIVERS.map(|driver| {
                fs::read_to_string(log(chip, driver))
                    .with_context(|| format!("{chip}/{driver} has not been recorded"))
            });
            for (field, difference) in compare([&c?, &ours?]).context(chip)? {
                let row = page.explain(Row::new(&chip.to_string(), &field, &difference));
                if row.reason.is_empty() {
                    let [_, c, ours] = &row.cells;
                    println!("{chip}: {field} is {c} with C, and {ours} with mlxrs");
                    println!("    in {:?} of {:?}", difference.kinds, difference.steps);
                }
                rows.push(row);
            }
        }

        let (all, unexplained) = (
            rows.len(),
            rows.iter().filter(|row| row.reason.is_empty()).count(),
        );
        let new = page.with_rows(rows);
        if self.write {
            fs::write(&file, &new).with_context(|| format!("cannot write {PAGE}"))?;
        }
        ensure!(
            unexplained == 0,
            "{unexplained} differences have no reason in {PAGE}"
        );
        ensure!(
            self.write || new == old,
            "{PAGE} is out of date: use --write"
        );
        println!("{PAGE} explains all {all} differences");
        Ok(())
    }
}

fn main() -> ExitCode {
    mlxrs_scenarios::conclude(Options::parse().run())
}
