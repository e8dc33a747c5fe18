// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The latest outcome of each test, kept from run to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::subject::Run;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Pass,
    /// With the suite's reason.
    Skip(String),
    /// With what the test printed, and its traceback.
    Fail(String),
}

impl Outcome {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Skip(_) => "skip",
            Self::Fail(_) => "fail",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass => f.write_str("pass"),
            Self::Skip(reason) => write!(f, "skip: {reason}"),
            Self::Fail(detail) => write!(f, "fail\n{detail}"),
        }
    }
}

/// Outcomes by `MODULE.CLASS.TEST`.
pub type Outcomes = BTreeMap<String, Outcome>;

/// The outcomes of one run.
pub struct Results {
    file: PathBuf,
    pub outcomes: Outcomes,
}

impl Results {
    pub fn load(directory: &Path, run: Run) -> Result<Self> {
        let Run {
            subject,
            driver,
            provider,
        } = run;
        let file = directory.join(format!("{subject}-{driver}-{provider}.json"));
        let outcomes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Outcomes::new()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let outcomes = outcomes.with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Self { file, outcomes })
    }

    pub fn save(&self) -> Result<()> {
        let draft = self.file.with_extension("new");
        fs::write(&draft, serde_json::to_vec_pretty(&self.outcomes)?)
            .and_then(|()| fs::rename(&draft, &self.file))
            .with_context(|| format!("cannot write {}", self.file.display()))
    }

    pub fn totals(&self) -> String {
        totals(self.outcomes.values())
    }
}

/// How many tests passed, were skipped and failed.
pub fn totals<'a>(outcomes: impl Iterator<Item = &'a Outcome> + Clone) -> String {
    let count = |word| outcomes.clone().filter(|o| o.word() == word).count();
    let totals = ["pass", "skip", "fail"].map(|word| format!("{} {word}", count(word)));
    totals.join(", ")
}
