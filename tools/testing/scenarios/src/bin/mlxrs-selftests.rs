// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of `make parity` that runs Linux's tests of network drivers.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{ensure, Result};
use clap::Parser;
use mlxrs_lab::{summarize, Driver};
use mlxrs_scenarios::parity::page::{self, Publishing};
use mlxrs_scenarios::selftests::{self, Program, PROGRAMS};

/// Runs Linux's drivers/net self-tests, and fails unless mlxrs passes all that mlx4_en does.
///
/// The latest outcomes and output of each program are kept in build/selftests, and stand in for a
/// run that is left out.
#[derive(Parser)]
struct Options {
    /// The drivers to run. They take turns, since many cases depend on timing.
    #[arg(long, value_delimiter = ',', default_values_t = [Driver::C, Driver::Rust])]
    driver: Vec<Driver>,
    /// Run only programs whose name contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    publishing: Publishing,
}

impl Options {
    fn has_chosen(&self, program: Program) -> bool {
        self.only.is_empty() || self.only.iter().any(|it| program.name().contains(it))
    }

    /// Returns how many of the programs broke.
    fn measure(&self, driver: Driver, icount: bool) -> Result<usize> {
        let mut programs = PROGRAMS.to_vec();
        programs.retain(|&it| self.has_chosen(it) && it.needs_icount() == icount);
        if programs.is_empty() {
            return Ok(0);
        }
        let (lab, mut broken) = (selftests::boot(driver, icount)?, 0);
        println!("{driver}: logs in {}", lab.log_dir().display());
        for program in programs {
            let start = Instant::now();
            let outcome = program.run(&lab, driver).unwrap_or_else(|error| {
                broken += 1;
                format!("{error:#}")
            });
            let seconds = start.elapsed().as_secs();
            println!("{driver}: {} ({seconds} s): {outcome}", program.name());
        }
        let findings = lab.shutdown()?;
        ensure!(findings.is_empty(), "{}", summarize(&findings));
        Ok(broken)
    }

    fn run(&self) -> Result<()> {
        for text in &self.only {
            let matches = PROGRAMS.iter().any(|it| it.name().contains(text));
            ensure!(matches, "no program's name contains {text:?}");
        }
        let mut faults = 0;
        for &driver in &self.driver {
            faults += self.measure(driver, false)? + self.measure(driver, true)?;
        }

        let whole_page = self.publishing.is_wanted();
        let judged = PROGRAMS.iter();
        let judged = judged.filter(|&&it| whole_page || self.has_chosen(it));
        let comparisons = judged.map(|it| it.compare()).collect::<Result<Vec<_>>>()?;
        for comparison in &comparisons {
            let directory = comparison.program.directory()?;
            let place = directory.display();
            if !comparison.is_complete() {
                println!("{place}: has not run with both drivers");
                faults += usize::from(whole_page);
                continue;
            }
            for case in comparison.shortfalls() {
                println!("{place}: {case} passes with mlx4_en, but not with mlxrs");
                faults += 1;
            }
        }
        ensure!(faults == 0, "{faults} objections");
        if whole_page {
            let table = selftests::summary(&comparisons);
            page::publish("mlxrs-selftests", &table, self.publishing)?;
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    mlxrs_scenarios::conclude(Options::parse().run())
}
