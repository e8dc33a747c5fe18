// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What came of a run, for a person and as JUnit XML.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::{Deserialize, Serialize};

/// How many of the slowest tests are listed.
const SLOWEST: usize = 10;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Verdict {
    Passed,
    /// A C driver showed the defect that it is known to have.
    FailedAsExpected,
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    pub scenario: String,
    pub time: Duration,
    pub verdict: Verdict,
}

impl Outcome {
    fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({:.1} s) ... ",
            self.scenario,
            self.time.as_secs_f32()
        )?;
        match &self.verdict {
            Verdict::Passed => f.write_str("ok"),
            Verdict::FailedAsExpected => f.write_str("failed as expected"),
            Verdict::Failed(why) => write!(f, "FAILED\n{why}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    Run,
    Cached,
    Resumed,
}

impl Origin {
    fn words(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Cached => "from the cache",
            Self::Resumed => "from the interrupted run",
        }
    }
}

/// The outcomes of one batch.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub setup: String,
    /// Spent on booting, and on the checks of the shutdown.
    pub overhead: Duration,
    pub outcomes: Vec<Outcome>,
    pub origin: Origin,
}

impl Record {
    pub fn passed(&self) -> bool {
        !self.outcomes.iter().any(Outcome::has_failed)
    }

    fn to_junit(&self) -> TestSuite {
        let mut suite = TestSuite::new(&*self.setup);
        let times = self.outcomes.iter().map(|outcome| outcome.time);
        suite.set_time(times.sum::<Duration>() + self.overhead);
        suite.add_property(("origin", self.origin.words()));
        for outcome in &self.outcomes {
            let mut status = TestCaseStatus::success();
            if let Verdict::Failed(why) = &outcome.verdict {
                status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_description(&**why);
            }
            let mut case = TestCase::new(&*outcome.scenario, status);
            case.set_classname(&*self.setup).set_time(outcome.time);
            if outcome.verdict == Verdict::FailedAsExpected {
                case.add_property(("failed", "as expected"));
            }
            suite.add_test_case(case);
        }
        suite
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, origin) = (self.outcomes.len(), self.origin.words());
        write!(f, "{}: {count} results {origin}", self.setup)
    }
}

pub struct Report {
    pub(super) records: Vec<Record>,
    pub(super) elapsed: Duration,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.records.iter().all(Record::passed)
    }

    pub fn to_junit(&self) -> Result<String> {
        let mut report = quick_junit::Report::new("mlxrs-scenarios");
        report.set_time(self.elapsed);
        report.add_test_suites(self.records.iter().map(Record::to_junit));
        Ok(report.to_string()?)
    }

    fn tests(&self) -> impl Iterator<Item = (&Record, &Outcome)> {
        let records = self.records.iter();
        records.flat_map(|record| record.outcomes.iter().map(move |it| (record, it)))
    }
}

/// Ends with a line like libtest's, which `scripts/test` adds up.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut run: Vec<_> = self.tests().collect();
        run.retain(|(record, _)| record.origin == Origin::Run);
        run.sort_by_key(|(_, outcome)| Reverse(outcome.time));
        writeln!(f, "\nslowest:")?;
        for (Record { setup, .. }, Outcome { scenario, time, .. }) in run.iter().take(SLOWEST) {
            writeln!(f, "{:8.1} s {setup}::{scenario}", time.as_secs_f32())?;
        }
        let booted = self.records.iter().filter(|it| it.origin == Origin::Run);
        let overhead: Duration = booted.clone().map(|record| record.overhead).sum();
        let (seconds, labs) = (overhead.as_secs_f32(), booted.count());
        writeln!(f, "{seconds:8.1} s to start and end {labs} labs")?;

        let failures: Vec<_> = self.tests().filter(|(_, it)| it.has_failed()).collect();
        for (record, outcome) in &failures {
            writeln!(f, "\n{}::{outcome}", record.setup)?;
        }
        let from = |origin| self.tests().filter(|(it, _)| it.origin == origin).count();
        let expected = self
            .tests()
            .filter(|(_, it)| it.verdict == Verdict::FailedAsExpected);
        write!(
            f,
            "\n{} failed as expected, {} came from the cache and {} from an interrupted run\n\
             test result: {}. {} passed; {} failed; finished in {} s",
            expected.count(),
            from(Origin::Cached),
            from(Origin::Resumed),
            if self.passed() { "ok" } else { "FAILED" },
            self.tests().count() - failures.len(),
            failures.len(),
            self.elapsed.as_secs(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_of_an_interrupted_run_fails_the_report_and_its_xml() {
        let outcome = |scenario: &str, verdict| Outcome {
            scenario: scenario.to_owned(),
            time: Duration::from_millis(1500),
            verdict,
        };
        let record = Record {
            setup: "tavor/c/stock".to_owned(),
            overhead: Duration::ZERO,
            outcomes: vec![
                outcome("good", Verdict::Passed),
                outcome("known", Verdict::FailedAsExpected),
                outcome("bad", Verdict::Failed("1 < 2\0".to_owned())),
            ],
            origin: Origin::Resumed,
        };
        let report = Report {
            records: vec![record],
            elapsed: Duration::ZERO,
        };
        assert!(!report.passed());
        assert!(report.to_string().contains("FAILED. 2 passed; 1 failed;"));
        let xml = report.to_junit().unwrap();
        for part in [
            r#"name="bad" classname="tavor/c/stock" time="1.500""#,
            ">1 &lt; 2</failure>",
            r#"failures="1""#,
        ] {
            assert!(xml.contains(part), "{part} in {xml}");
        }
    }
}
