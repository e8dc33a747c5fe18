// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A running lab.

use crate::build::{self, Image};
use crate::emulator::Emulator;
use crate::guest::{Agent, Guests};
use crate::process::{Health, Launch, Process};
use crate::qemu::{self, Machine};
use crate::run_dir::RunDir;
use crate::tail::{indented, last_lines, Tail};
use crate::{judge, Config, Finding, Input, Job, Kernel, Output, Stage};
use anyhow::{anyhow, ensure, Context, Result};
use mlxrs_lab_agent::Request;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// The limit on each of the lab's own steps. It only has to tell a hang from a busy host.
const STEP_TIMEOUT: Duration = Duration::from_secs(600);
/// The same for a guest's answer to a trivial request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

struct Consoles {
    tails: Vec<Tail>,
    checks: u64,
}

/// An emulator and its guests. Dropping it ends them all.
pub struct Lab {
    guests: Arc<Guests>,
    consoles: Mutex<Consoles>,
    kernel: Kernel,
    // Dropped in this order: QEMU uses the emulator, and both use the directory.
    _qemus: Vec<Process>,
    emulator: Option<Emulator>,
    run: RunDir,
}

impl Lab {
    /// Builds what is missing, and brings the guests up as far as `config.until`.
    ///
    /// Warnings from a boot that succeeds are left for the first [`Lab::check`].
    pub fn boot(config: &Config) -> Result<Self> {
        config.validate()?;
        let image = build::image(config.kernel)?;
        let run = RunDir::create(&build::project()?.join("build/lab"))?;
        let emulator = thread::scope(|scope| {
            let build = || build::program("mlxrs-emu", "mlxrs-emu");
            let emulator = config.hca.then(|| scope.spawn(build));
            run.stage_guest_files(config)?;
            run.make_initramfs(&image)?;
            let join = |builder: thread::ScopedJoinHandle<'_, _>| builder.join().unwrap();
            emulator.map(join).transpose()
        })?;

        let logs = format!("logs: {}", run.path.display());
        let lab = Self::launch(config, &image, emulator.as_deref(), run)
            .map_err(|error| anyhow!("{error:#}\n{logs}"))?;
        match lab.bring_up(config) {
            Ok(()) => Ok(lab),
            Err(error) => Err(anyhow!("{error:#}{}\n{logs}", lab.explain_failed_boot())),
        }
    }

    fn launch(config: &Config, image: &Image, program: Option<&Path>, run: RunDir) -> Result<Self> {
        let health = Health::default();
        let start = |program| Emulator::start(program, config, &run.path, health.clone());
        let emulator = program.map(start).transpose()?;
        if let Some(emulator) = &emulator {
            poll_until(&health, STEP_TIMEOUT, || Ok(emulator.is_ready()))?
                .context("the emulator did not become ready")?;
        }

        let share = config.share.as_deref().map(fs::canonicalize).transpose()?;
        let machine = Machine {
            config,
            image,
            debian_root: &build::environment_path("MLXRS_ROOT")?,
            share: share.as_deref(),
            kvm: qemu::kvm_is_usable(),
        };
        let (mut qemus, mut ports, mut tails) = (Vec::new(), Vec::new(), Vec::new());
        for guest in 0..config.guests.len() {
            tails.push(Tail::create(&run.path.join(qemu::console_log(guest)))?);
            let transcript = File::create(run.path.join(format!("guest{guest}.output.log")))?;
            let launch = Launch {
                program: qemu::PROGRAM.as_ref(),
                arguments: machine.arguments(guest),
                directory: &run.path,
                log: &run.path.join(format!("guest{guest}.qemu.log")),
            };
            let health = health.clone();
            let (process, stdin, stdout) = launch.start(move |how| {
                health.fail(format!(
                    "guest {guest} crashed or powered off; QEMU ended {how}"
                ));
            })?;
            qemus.push(process);
            ports.push((Agent::new(stdin, transcript), stdout));
        }
        Ok(Self {
            guests: Guests::connect(ports, health),
            consoles: Mutex::new(Consoles { tails, checks: 0 }),
            kernel: config.kernel,
            _qemus: qemus,
            emulator,
            run,
        })
    }

    fn bring_up(&self, config: &Config) -> Result<()> {
        let announce = |step: &str| {
            if config.progress {
                eprintln!("lab: {step}");
            }
        };
        announce(&format!("booting the {} kernel", config.kernel));
        let all_ready = || Ok(self.guests.agents.iter().all(Agent::is_ready));
        poll_until(&self.guests.health, STEP_TIMEOUT, all_ready)?
            .context("a guest did not boot")?;
        if config.until >= Stage::Driver {
            announce("loading the driver");
            self.run_everywhere(&["lab-up", "driver"])?;
        }
        // Only now, so that opensm's first sweep finds every port.
        if config.until >= Stage::Fabric {
            announce("starting opensm and IPoIB");
            self.run_everywhere(&["lab-up", "fabric"])?;
        }
        Ok(())
    }

    fn explain_failed_boot(&self) -> String {
        let findings = self
            .read_findings()
            .map_or(Vec::new(), |(findings, _)| findings);
        if !findings.is_empty() {
            return format!("\n{}", judge::summarize(&findings));
        }
        let ending = |guest| {
            let lines = last_lines(&self.run.path.join(qemu::console_log(guest)), 12);
            format!("\nthe kernel log of guest {guest} ends:{lines}")
        };
        (0..self.guests()).map(ending).collect()
    }

    /// Runs one of the lab's own commands in all guests at once.
    fn run_everywhere(&self, command: &[&str]) -> Result<Vec<Output>> {
        let jobs = (0..self.guests()).map(|guest| self.spawn(guest, command));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        let finish = |(guest, job): (usize, Job)| {
            let output = job.wait(STEP_TIMEOUT)?;
            ensure!(
                output.status.success(),
                "`{}` {} in guest {guest}{}",
                command.join(" "),
                output.status,
                indented(&output.stderr.lines().collect::<Vec<_>>())
            );
            Ok(output)
        };
        jobs.into_iter().enumerate().map(finish).collect()
    }

    /// The number of guests.
    pub fn guests(&self) -> usize {
        self.guests.agents.len()
    }

    /// What the emulator has cost the host so far.
    pub fn emulator_usage(&self) -> Result<crate::Usage> {
        self.emulator.as_ref().context("no emulator runs")?.usage()
    }

    /// Holds each guest's kernel log and output, and the emulator's log. It outlasts the lab.
    pub fn log_dir(&self) -> &Path {
        &self.run.path
    }

    /// Starts a program as root in `/tmp`, with no input. Its arguments arrive as they are.
    pub fn spawn(&self, guest: usize, command: &[impl AsRef<OsStr>]) -> Result<Job> {
        self.spawn_with_input(guest, command, Input::Empty)
    }

    /// Starts `sh -c script`.
    pub fn shell(&self, guest: usize, script: &str) -> Result<Job> {
        self.spawn(guest, &["sh", "-c", script])
    }

    /// Like [`Lab::spawn`], with input that [`Job::control`] supplies.
    pub fn spawn_with_input(
        &self,
        guest: usize,
        command: &[impl AsRef<OsStr>],
        input: Input,
    ) -> Result<Job> {
        ensure!(guest < self.guests(), "there is no guest {guest}");
        self.guests.health.check()?;
        let command = command.iter().map(|word| word.as_ref().into()).collect();
        Job::start(self.guests.clone(), guest, command, input)
    }

    /// Makes every `lab-barrier` that waits for `guest` fail, now and later.
    pub fn retire(&self, guest: usize) {
        self.guests.retire(guest);
    }

    /// Returns the kernel warnings and emulator violations since the last check.
    ///
    /// If a guest or the emulator has died or hangs, the error says so and lists them.
    pub fn check(&self) -> Result<Vec<Finding>> {
        let (findings, alive) = self.read_findings()?;
        match alive {
            Ok(()) => Ok(findings),
            Err(error) if findings.is_empty() => Err(error),
            Err(error) => Err(anyhow!("{error:#}\n{}", judge::summarize(&findings))),
        }
    }

    /// Has each guest log a mark, and reads up to it, since the console lags behind the kernel.
    fn read_findings(&self) -> Result<(Vec<Finding>, Result<()>)> {
        let mut consoles = self.consoles.lock().unwrap();
        consoles.checks += 1;
        let mark = format!("lab: check {}.", consoles.checks);
        for agent in self.guests.agents.iter().filter(|agent| agent.is_ready()) {
            agent.request(Request::Log(mark.clone()));
        }

        let mut findings = Vec::new();
        let mut alive = Ok(());
        for (guest, tail) in consoles.tails.iter_mut().enumerate() {
            let mut lines = Vec::new();
            if alive.is_ok() && self.guests.agents[guest].is_ready() {
                let marked = poll_until(&self.guests.health, ANSWER_TIMEOUT, || {
                    let seen = lines.len();
                    lines.extend(tail.new_lines()?);
                    Ok(lines[seen..].iter().any(|line| line.contains(&mark)))
                });
                alive = marked.and_then(|it| it.context(format!("guest {guest} does not answer")));
            }
            lines.extend(tail.new_lines()?);
            lines.retain(|line| !line.contains(&mark));
            findings.extend(judge::kernel_log(guest, &lines));
        }
        if let Some(emulator) = &self.emulator {
            findings.extend(emulator.new_violations()?);
        }
        Ok((findings, alive.and_then(|()| self.guests.health.check())))
    }

    /// Scans for leaked memory on the debug kernel, makes a last [`Lab::check`], and ends the lab.
    pub fn shutdown(self) -> Result<Vec<Finding>> {
        let reports = match self.kernel {
            Kernel::Debug => self.run_everywhere(&["lab-leaks"]),
            Kernel::Stock => Ok(Vec::new()),
        };
        let mut findings = self.check()?;
        for (guest, report) in reports?.iter().enumerate() {
            findings.extend(judge::leaks(guest, &report.stdout));
        }
        Ok(findings)
    }
}

/// Returns `None` if `done` stays false for `timeout`.
fn poll_until(
    health: &Health,
    timeout: Duration,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<Option<()>> {
    let start = Instant::now();
    while !done()? {
        health.check()?;
        if start.elapsed() > timeout {
            return Ok(None);
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(Some(()))
}
