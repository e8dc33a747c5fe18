// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Running one batch, and judging its scenarios.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::batch::Batch;
use super::report::{Origin, Outcome, Record, Verdict};
use crate::fabric::{Fabric, Hang};
use crate::setup::Setup;
use crate::suite::{self, Scenario};

/// The lab that the scenarios of a batch share.
struct Session<'a> {
    setup: &'a Setup,
    fabric: Option<Fabric>,
    boot_failed: bool,
    /// Spent on booting, and on the checks of the shutdown.
    overhead: Duration,
}

impl Session<'_> {
    fn timed<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = step();
        self.overhead += start.elapsed();
        result
    }

    fn fabric(&mut self) -> Result<Fabric> {
        anyhow::ensure!(!self.boot_failed, "the lab did not boot");
        if let Some(fabric) = self.fabric.take() {
            return Ok(fabric);
        }
        let setup = self.setup;
        let booted =
            self.timed(|| Fabric::boot_with(setup, false, suite::guest_files(setup.kernel)?));
        self.boot_failed = booted.is_err();
        booted
    }

    /// A test fails by its own result, and by what the kernels and the emulator logged meanwhile.
    fn run(&mut self, scenario: &Scenario, is_last: bool) -> Verdict {
        let fabric = match self.fabric() {
            Ok(fabric) => fabric,
            Err(error) => return Verdict::Failed(format!("{error:#}")),
        };
        let (outcome, logs) = ((scenario.run)(&fabric), fabric.logs());
        let (judgement, fabric) = match is_last {
            true => (self.timed(|| fabric.shutdown()), None),
            false => (fabric.check(), Some(fabric)),
        };
        let damages = |error: &anyhow::Error| scenario.disruptive || error.is::<Hang>();
        let is_whole = judgement.is_ok() && !outcome.as_ref().is_err_and(damages);

        let errors = [outcome, judgement].into_iter().filter_map(Result::err);
        let errors = Vec::from_iter(errors.map(|error| format!("{error:#}\n"))).concat();
        let symptom = scenario.defect(self.setup).map(|defect| defect.symptom);
        let verdict = judge(errors, symptom, &logs);
        self.fabric = fabric.filter(|_| is_whole || verdict == Verdict::FailedAsExpected);
        verdict
    }
}

/// `symptom` is that of the defect for which the test must fail.
fn judge(errors: String, symptom: Option<&str>, logs: &str) -> Verdict {
    let remark = match symptom {
        None if errors.is_empty() => return Verdict::Passed,
        Some(symptom) if errors.contains(symptom) => return Verdict::FailedAsExpected,
        None => String::new(),
        Some(_) if errors.is_empty() => {
            "it passed: either Linux has fixed its defect, or the test no longer finds it\n".into()
        }
        Some(symptom) => format!("it was to fail with {symptom:?}\n"),
    };
    Verdict::Failed(errors + &remark + logs)
}

pub(super) fn run(batch: &Batch<'_>) -> Record {
    let mut session = Session {
        setup: &batch.setup,
        fabric: None,
        boot_failed: false,
        overhead: Duration::ZERO,
    };
    let mut outcomes = Vec::new();
    for (number, scenario) in (1..).zip(&batch.scenarios) {
        let (start, overhead) = (Instant::now(), session.overhead);
        let verdict = session.run(scenario, number == batch.scenarios.len());
        let outcome = Outcome {
            scenario: scenario.name.clone(),
            time: start.elapsed().saturating_sub(session.overhead - overhead),
            verdict,
        };
        println!("test {}::{outcome}", batch.setup);
        outcomes.push(outcome);
    }
    Record {
        setup: batch.setup.to_string(),
        overhead: session.overhead,
        outcomes,
        origin: Origin::Run,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_defect_must_show_and_in_its_own_way() {
        let verdict = |errors: &str, symptom| judge(errors.to_owned(), symptom, "");
        assert_eq!(verdict("", None), Verdict::Passed);
        assert_eq!(
            verdict("got EBUSY", Some("EBUSY")),
            Verdict::FailedAsExpected
        );
        for (errors, symptom) in [
            ("got EIO", None),
            ("got EIO", Some("EBUSY")),
            ("", Some("EBUSY")),
        ] {
            assert!(matches!(verdict(errors, symptom), Verdict::Failed(_)));
        }
    }
}
