// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unpacks rdma-core's test suite, and runs it in a guest.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use mlxrs_lab::{build, summarize, Config, Event, Lab};

use super::results::Outcomes;
use super::subject::Run;
use super::transcript;

/// A test that prints nothing for this long has hung.
const SILENCE: Duration = Duration::from_secs(120);

/// Leaves out the tests for other hardware, and compiles the rest, which a guest does slowly.
/// Listing them ends with the status for "no tests ran".
const UNPACK: &str = r#"rm -rf tests; cp -r /usr/share/doc/rdma-core/tests .; cd tests
    gunzip ./*.gz; rm test_mlx5_* test_efa* test_cuda_*; python3 -m compileall -q .
    python3 "$PWD/run_tests.py" --list-tests || [ $? = 5 ]"#;

/// Runs the tests that its arguments name.
const RUN: &str = r#"echo 16 >/proc/sys/vm/nr_hugepages && cd /share/tests && exec python3 -uc "
import gc, random, runpy, unittest
# The collector would crash a later test by freeing the objects of a closed context.
gc.disable()
# Random flags decide some skips, so a test draws the same whatever ran before it, and whatever
# the device's limits.
run = unittest.TestCase.run
unittest.TestCase.run = lambda test, result: random.seed(test.id()) or run(test, result)
random.randint = lambda low, high: low + int(random.random() * (high - low + 1))
runpy.run_path('$PWD/run_tests.py', run_name='__main__')" --verbose "$@" 2>&1"#;

pub struct Suite {
    directory: PathBuf,
    /// Each is `MODULE.CLASS.TEST`.
    pub tests: Vec<String>,
    pub version: String,
}

fn on_host(directory: &Path, script: &str) -> Result<String> {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory);
    let output = shell.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{script}` failed:\n{errors}");
    Ok(String::from_utf8(output.stdout)?)
}

impl Suite {
    pub fn unpack(directory: &Path) -> Result<Self> {
        build::packages(&["pyverbs"])?;
        let listing = on_host(directory, UNPACK).context("cannot unpack rdma-core's tests")?;
        let tests = listing.lines().filter_map(|it| it.strip_prefix("tests."));
        let tests: Vec<_> = tests.map(str::to_owned).collect();
        ensure!(!tests.is_empty(), "rdma-core lists no tests");
        let query = "dpkg-query --show --showformat '${source:Upstream-Version}' python3-pyverbs";
        Ok(Self {
            directory: directory.to_owned(),
            tests,
            version: on_host(directory, query)?,
        })
    }

    /// Fails on a kernel warning or a violation.
    pub fn run(&self, run: Run, tests: &[&str]) -> Result<Outcomes> {
        let setup = run.setup();
        let lab = Lab::boot(&Config {
            guests: setup.guests()[..1].to_vec(),
            hca_options: setup.hca_options(),
            links: setup.links(),
            module_params: setup.module_params()?,
            share: Some(self.directory.clone()),
            // The tests count on an adapter that is faster than Python: `test_resize_cq` takes the
            // sends that it has just posted to be complete.
            posted_writes: false,
            ..Config::default()
        })?;
        let logs = format!("logs: {}", lab.log_dir().display());
        let outcome = run_in(&lab, tests.to_vec());
        let judgement = lab.shutdown().and_then(|findings| {
            ensure!(findings.is_empty(), "{}", summarize(&findings));
            outcome
        });
        judgement.map_err(|error| anyhow::anyhow!("{error:#}\n{logs}"))
    }
}

/// Starts the suite again after each test that crashes or hangs it.
fn run_in(lab: &Lab, mut tests: Vec<&str>) -> Result<Outcomes> {
    let mut outcomes = Outcomes::new();
    while !tests.is_empty() {
        let job = lab.spawn(0, &[&["sh", "-c", RUN, "sh"], &tests[..]].concat())?;
        let mut printed = Vec::new();
        let ending = loop {
            match job.next_event(SILENCE)? {
                Some(Event::Output(_, bytes)) => printed.extend(bytes),
                Some(Event::InputTaken) => {}
                Some(Event::Exit(status)) => break format!("Python exited with status {status}"),
                None => break format!("no end after {} s", SILENCE.as_secs()),
            }
        };
        let printed = String::from_utf8_lossy(&printed);
        let new = transcript::parse(&printed, &ending);
        let before = tests.len();
        tests.retain(|test| !new.contains_key(*test));
        ensure!(tests.len() < before, "no test ran; {ending}:\n{printed}");
        outcomes.extend(new);
    }
    Ok(outcomes)
}
