// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the guest tests, booting the lab once for each setup.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{anyhow, Result};
use clap::Parser;
use libtest_mimic::{Arguments, Trial};
use mlxrs_lab::build;
use mlxrs_scenarios::fabric::{Fabric, Hang};
use mlxrs_scenarios::plan;
use mlxrs_scenarios::setup::Setup;
use mlxrs_scenarios::suite::{self, Scenario};

#[derive(Parser)]
#[command(
    about = "Runs the guest tests, which are named CHIPS[+OPTION]/DRIVERS/KERNEL::SCENARIO.",
    long_about = None
)]
struct Options {
    /// Run the whole matrix. A FILTER chooses from all of it too.
    #[arg(long)]
    full: bool,
    /// Run only scenarios whose own name contains one of these.
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,
    /// Print how long each test took, and each failure as it comes.
    #[arg(long)]
    times: bool,
    #[command(flatten)]
    harness: Arguments,
}

/// The lab that the tests of one setup share.
struct Session {
    setup: Setup,
    fabric: Option<Fabric>,
    boot_failed: bool,
    tests_left: usize,
}

impl Session {
    fn fabric(&mut self) -> Result<Fabric> {
        match self.fabric.take() {
            Some(fabric) => Ok(fabric),
            None if self.boot_failed => Err(anyhow!("the lab did not boot")),
            None => suite::guest_files()
                .and_then(|files| Fabric::boot_with(&self.setup, false, files))
                .inspect_err(|_| self.boot_failed = true),
        }
    }

    /// A test fails by its own result, and by what the kernels and the emulator logged meanwhile.
    fn run(&mut self, scenario: &Scenario) -> Result<()> {
        self.tests_left -= 1;
        let fabric = self.fabric()?;
        let outcome = (scenario.run)(&fabric);
        let logs = fabric.logs();
        let judgement = if self.tests_left == 0 || scenario.spoils_lab {
            fabric.shutdown()
        } else {
            let judgement = fabric.check();
            // The next test gets a new lab if this one may have been damaged.
            let damaged = |error: &anyhow::Error| scenario.disruptive || error.is::<Hang>();
            if judgement.is_ok() && !outcome.as_ref().is_err_and(damaged) {
                self.fabric = Some(fabric);
            }
            judgement
        };
        match (outcome, judgement) {
            (Ok(()), Ok(())) => Ok(()),
            (Err(error), Ok(())) | (Ok(()), Err(error)) => Err(anyhow!("{error:#}\n{logs}")),
            (Err(error), Err(finding)) => Err(anyhow!("{error:#}\n{finding:#}\n{logs}")),
        }
    }
}

impl Options {
    fn selects(&self, setup: &Setup, scenario: &Scenario) -> bool {
        let planned = match self.full || self.harness.filter.is_some() {
            true => plan::in_full(setup, scenario),
            false => plan::in_quick(setup, scenario),
        };
        let wanted = self.only.iter().any(|text| scenario.name.contains(text));
        let named = Trial::test(name(setup, scenario), || Ok(()));
        planned && (wanted || self.only.is_empty()) && !self.harness.is_filtered_out(&named)
    }
}

fn name(setup: &Setup, scenario: &Scenario) -> String {
    format!("{setup}::{}", scenario.name)
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    options.harness.test_threads = Some(1);
    let scenarios: &[Scenario] = suite::all().leak();
    let times = options.times;

    let (mut trials, mut packages) = (Vec::new(), BTreeSet::new());
    for setup in plan::setups() {
        let chosen = scenarios.iter().filter(|s| options.selects(&setup, s));
        packages.extend(chosen.clone().flat_map(|s| s.packages.iter().copied()));
        let session = Arc::new(Mutex::new(Session {
            setup: setup.clone(),
            fabric: None,
            boot_failed: false,
            tests_left: chosen.clone().count(),
        }));
        trials.extend(chosen.map(|scenario| {
            let session = session.clone();
            Trial::test(name(&setup, scenario), move || {
                let start = Instant::now();
                let outcome = session.lock()?.run(scenario);
                if times {
                    print!("{:5.1} s ", start.elapsed().as_secs_f32());
                }
                // The harness keeps failures for the end, which may be hours away.
                if let (true, Err(error)) = (times, &outcome) {
                    println!("\n{error}");
                }
                Ok(outcome?)
            })
        }));
    }
    if trials.is_empty() {
        eprintln!("no test matches; --full --list shows them all");
        return ExitCode::FAILURE;
    }
    if !options.harness.list {
        if let Err(error) = build::packages(&Vec::from_iter(packages)) {
            eprintln!("{error:#}");
            return ExitCode::FAILURE;
        }
    }
    libtest_mimic::run(&options.harness, trials).exit_code()
}
