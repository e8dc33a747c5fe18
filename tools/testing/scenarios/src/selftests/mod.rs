// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Linux's tests of network drivers under `mlx4_en` and under mlxrs, and how the two compare.

mod transcript;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Result};
use mlxrs_lab::{
    build, summarize, Chip, Config, Driver, GuestConfig, Kernel, Lab, Provider, Status,
};

use crate::parity::page::table;
use crate::parity::results::{totals, Outcome, Outcomes, Results};
use crate::parity::subject::{Run, Subject};
use crate::setup::{Setup, ETHERNET, FLOW_RULES};

const TIME_LIMIT: Duration = Duration::from_secs(900);

/// A path under `tools/testing/selftests/drivers/net`, and any arguments.
#[derive(Clone, Copy)]
pub struct Program(&'static str);

/// `Documentation/parity.md` says why the others are left out.
pub const PROGRAMS: &[Program] = &[
    Program("gro.py -t test.sw_ipv4_* -t test.sw_ipv6_*"),
    Program("napi_id.py"),
    Program("napi_threaded.py"),
    Program("ping.py"),
    Program("queues.py"),
    Program("ring_reconfig.py"),
    Program("stats.py"),
    Program("xdp.py"),
    Program("hw/csum.py"),
    Program("hw/irq.py"),
    Program("hw/loopback.sh"),
    Program("hw/nic_timestamp.py"),
    Program("hw/nk_netns.py"),
    Program("hw/rss_api.py"),
    Program("hw/rss_ctx.py"),
    Program("hw/toeplitz.py"),
    Program("hw/xdp_metadata.py"),
];

fn guest(driver: Driver) -> GuestConfig {
    GuestConfig {
        driver,
        ..GuestConfig::default()
    }
}

/// Boots one guest, whose two ports are each other's peers.
pub fn boot(driver: Driver, icount: bool) -> Result<Lab> {
    let setup = Setup {
        options: &[ETHERNET, FLOW_RULES],
        ..Setup::new(&[Chip::Connectx3], &[driver], Kernel::Stock)
    };
    let script = build::project()?.join("tools/testing/scenarios/guest/selftest");
    Lab::boot(&Config {
        guests: vec![guest(driver)],
        links: setup.links(),
        module_params: setup.module_params()?,
        files: vec![build::selftests()?, script],
        icount,
        // Keeps a busy host from making the adapter slow by the guest's clock.
        posted_writes: !icount,
        ..Config::default()
    })
}

impl Program {
    pub fn name(self) -> &'static str {
        self.0.split_once(' ').map_or(self.0, |(name, _)| name)
    }

    /// Whether its deadlines are too short for an emulated CPU, unless time is counted in
    /// instructions. The others do without, since that leaves one CPU and so one queue.
    pub fn needs_icount(self) -> bool {
        let hurried = ["gro", "ring_reconfig", "xdp", "hw/csum", "hw/toeplitz"];
        hurried.contains(&self.name().trim_end_matches(".py"))
    }

    /// Holds its latest outcomes, and what it printed.
    pub fn directory(self) -> Result<PathBuf> {
        Ok(build::project()?.join("build/selftests").join(self.name()))
    }

    fn results(self, driver: Driver) -> Result<Results> {
        let run = Run {
            subject: Subject::Connectx3,
            driver,
            provider: Provider::Stock,
        };
        Results::load(&self.directory()?, run)
    }

    /// Replaces its kept outcomes, and returns their totals. After an error it has none.
    pub fn run(self, lab: &Lab, driver: Driver) -> Result<String> {
        let directory = self.directory()?;
        fs::create_dir_all(&directory)?;
        let mut results = self.results(driver)?;
        results.outcomes.clear();
        results.save()?;

        let command: Vec<_> = ["selftest"].into_iter().chain(self.0.split(' ')).collect();
        let output = lab.spawn(0, &command)?.wait(TIME_LIMIT)?;
        fs::write(directory.join(format!("{driver}.log")), &output.stdout)?;
        let findings = lab.check()?;
        ensure!(findings.is_empty(), "{}", summarize(&findings));
        ensure!(output.status != Status::TimedOut, "{}", output.status);
        results.outcomes = transcript::parse(&output.stdout)?;
        results.save()?;
        Ok(results.totals())
    }

    pub fn compare(self) -> Result<Comparison> {
        Ok(Comparison {
            program: self,
            c: self.results(Driver::C)?.outcomes,
            ours: self.results(Driver::Rust)?.outcomes,
        })
    }
}

/// A program's kept outcomes with both drivers.
pub struct Comparison {
    pub program: Program,
    c: Outcomes,
    ours: Outcomes,
}

impl Comparison {
    pub fn is_complete(&self) -> bool {
        !self.c.is_empty() && !self.ours.is_empty()
    }

    /// The cases that pass with `mlx4_en`, but not with mlxrs.
    pub fn shortfalls(&self) -> impl Iterator<Item = &String> {
        let passes = |outcomes: &Outcomes, case| outcomes.get(case) == Some(&Outcome::Pass);
        (self.c.keys()).filter(move |&case| passes(&self.c, case) && !passes(&self.ours, case))
    }

    fn row(&self) -> Vec<String> {
        let cases: BTreeSet<_> = self.c.keys().chain(self.ours.keys()).collect();
        let differences = cases.into_iter().filter_map(|case| {
            let word = |outcomes: &Outcomes| outcomes.get(case).map_or("absent", Outcome::word);
            let (c, ours) = (word(&self.c), word(&self.ours));
            (c != ours).then(|| format!("{}: {c}, **{ours}**", case.trim_start_matches("test_")))
        });
        vec![
            format!("`{}`", self.program.name()),
            totals(self.c.values()),
            totals(self.ours.values()),
            differences.collect::<Vec<_>>().join("; "),
        ]
    }
}

/// The table of `Documentation/parity.md`.
pub fn summary(all: &[Comparison]) -> String {
    let sum = vec![
        "All".to_owned(),
        totals(all.iter().flat_map(|it| it.c.values())),
        totals(all.iter().flat_map(|it| it.ours.values())),
        String::new(),
    ];
    let heading = ["Program", "`mlx4_en`", "mlxrs", "Cases that differ"].map(String::from);
    table(&heading, all.iter().map(Comparison::row).chain([sum]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mlxrs_must_pass_what_c_passes() {
        let c = "ok 1 x.same\nok 2 x.skips\nok 3 x.fails\nok 4 x.lost\nnot ok 5 x.better";
        let ours = "ok 1 x.same\nok 2 x.skips # SKIP\nnot ok 3 x.fails\nok 4 x.better";
        let [c, ours] = [c, ours].map(|it| transcript::parse(it).unwrap());
        let program = Program("x.py");
        let comparison = Comparison { program, c, ours };
        assert!(comparison.shortfalls().eq(["fails", "lost", "skips"]));
        assert!(comparison.row()[3].starts_with("better: fail, **pass**; fails: pass, **fail**"));
    }
}
