// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The emulator process, which serves every guest's adapter.

use crate::process::{Health, Launch, Process};
use crate::run_dir::SCRATCH;
use crate::tail::Tail;
use crate::{Config, Finding, Source};
use anyhow::Result;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::ChildStdin;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

const VIOLATIONS: &str = "violations.log";

/// Relative to the run directory, since a socket's path may have only 107 bytes.
pub(crate) fn socket(guest: usize) -> String {
    format!("{SCRATCH}/hca{guest}.sock")
}

pub(crate) struct Emulator {
    ready: Arc<OnceLock<()>>,
    violations: Mutex<Tail>,
    _process: Process,
    _stdin: ChildStdin,
}

impl Emulator {
    pub fn start(program: &Path, config: &Config, run: &Path, health: Health) -> Result<Self> {
        let violations = Mutex::new(Tail::create(&run.join(VIOLATIONS))?);
        let mut arguments = vec!["--violations".into(), VIOLATIONS.into()];
        for (index, guest) in config.guests.iter().enumerate() {
            let mut words = vec![guest.chip.to_string()];
            words.extend_from_slice(&config.hca_options);
            words.push(format!("socket={}", socket(index)));
            arguments.extend(["--hca".into(), words.join(",").into()]);
        }
        let launch = Launch {
            program: program.as_os_str(),
            arguments,
            directory: run,
            log: &run.join("emulator.log"),
        };
        let (process, stdin, stdout) =
            launch.start(move |how| health.fail(format!("the emulator stopped {how}")))?;

        let ready = Arc::new(OnceLock::new());
        let announcement = ready.clone();
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                if line == "ready" {
                    announcement.get_or_init(|| ());
                }
            }
        });
        Ok(Self {
            ready,
            violations,
            _process: process,
            _stdin: stdin,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.ready.get().is_some()
    }

    pub fn new_violations(&self) -> io::Result<Vec<Finding>> {
        let finding = |message| Finding {
            source: Source::Emulator,
            message,
            detail: Vec::new(),
        };
        let lines = self.violations.lock().unwrap().new_lines()?;
        Ok(lines.into_iter().map(finding).collect())
    }
}
