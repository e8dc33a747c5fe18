// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A running lab.

use crate::build::{self, Build, Image};
use crate::emulator::{self, Emulator};
use crate::guest::{Agent, Guests};
use crate::process::{Health, Launch, Process, STEP_TIMEOUT};
use crate::qemu::{self, Machine, Start};
use crate::run_dir::{self, RunDir, SYMBOLS};
use crate::service::Service;
use crate::symbols::Objects;
use crate::tail::{indented, last_lines, Tail};
use crate::wiring::Wiring;
use crate::{
    clock, debugger, judge, params, snapshot, variables, Config, Driver, Finding, Input, Job,
    Kernel, Output, Stage,
};
use anyhow::{anyhow, ensure, Context, Result};
use mlxrs_lab_agent::Request;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::{mpsc, Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

/// The limit on a guest's answer to a trivial request.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

struct Consoles {
    tails: Vec<Tail>,
    checks: u64,
}

/// An emulator and its guests. Dropping it ends them all.
pub struct Lab {
    guests: Arc<Guests>,
    consoles: Mutex<Consoles>,
    finds_leaks: bool,
    /// A guest may stand still in a debugger.
    patient: bool,
    objects: Objects,
    /// The files of the user's modules, in the order of loading.
    modules: Mutex<Vec<OsString>>,
    // Dropped in this order: QEMU uses the emulator, and both use the directory.
    /// Each with a mark that is set if it has been killed on purpose.
    qemus: Vec<(Process, Arc<OnceLock<()>>)>,
    emulator: Option<Emulator>,
    run: RunDir,
}

impl Lab {
    /// Builds what is missing, and brings the guests up as far as `config.until`.
    ///
    /// Warnings from a boot that succeeds are left for the first [`Lab::check`].
    pub fn boot(config: &Config) -> Result<Self> {
        crate::check(config)?;
        build::named_packages(&config.packages)?;
        let image = build::image(Build::of(config))?;
        let root = build::guest_root(config.kernel)?;
        let run = RunDir::create(&build::project()?.join("build/lab"))?;
        let path = run.path.clone();
        let logs = format!("logs: {}", path.display());
        // The guests need the modules only once they are up.
        let (lab, modules) = thread::scope(|scope| {
            let modules = scope.spawn(|| run_dir::stage_builds(config, &path, ""));
            let launch = || {
                run.stage_tools(config.kernel)?;
                run.make_initramfs(&image, &root)?;
                let emulator = config.hca.then(emulator::program).transpose()?;
                Self::launch(config, &image, &root, emulator.as_deref(), run)
                    .map_err(|error| anyhow!("{error:#}\n{logs}"))
            };
            anyhow::Ok((launch()?, modules.join().unwrap()?))
        })?;
        match lab.bring_up(config, &modules) {
            Ok(()) => Ok(lab),
            Err(error) => Err(anyhow!("{error:#}{}\n{logs}", lab.explain_failed_boot())),
        }
    }

    fn launch(
        config: &Config,
        image: &Image,
        debian_root: &Path,
        program: Option<&Path>,
        run: RunDir,
    ) -> Result<Self> {
        let health = Health::default();
        let wiring = &Wiring::of(config)?;
        let start = |program| Emulator::start(program, config, wiring, &run.path, health.clone());
        let emulator = program.map(start).transpose()?;
        if let Some(emulator) = &emulator {
            health
                .poll_until(STEP_TIMEOUT, || Ok(emulator.is_ready()))?
                .context("the emulator did not become ready")?;
        }

        let share = config.share.as_deref().map(fs::canonicalize).transpose()?;
        let share_rw = config
            .share_rw
            .as_deref()
            .map(fs::canonicalize)
            .transpose()?;
        let machine = Machine {
            config,
            image,
            debian_root,
            wiring,
            share: share.as_deref(),
            share_rw: share_rw.as_deref(),
            kvm: config.kernel != Kernel::Arm64 && qemu::kvm_is_usable(),
            host_tsc_khz: clock::host_tsc_khz(),
        };
        let (mut qemus, mut started, mut tails) = (Vec::new(), Vec::new(), Vec::new());
        for guest in 0..config.guests.len() {
            let console = run.path.join(qemu::console_log(guest));
            tails.push(Tail::create(&console)?);
            let snapshot = snapshot::obtain(&machine, guest, &run.path)?;
            let start = match &snapshot {
                Some(snapshot) => {
                    fs::write(&console, &snapshot.console)?;
                    Start::Snapshot(&snapshot.file)
                }
                None => Start::Cold,
            };
            let transcript = File::create(run.path.join(format!("guest{guest}.output.log")))?;
            let launch = Launch {
                program: machine.program().as_ref(),
                arguments: machine.arguments(guest, start),
                directory: &run.path,
                log: &run.path.join(format!("guest{guest}.qemu.log")),
            };
            let (health, killed) = (health.clone(), Arc::new(OnceLock::new()));
            let mark = killed.clone();
            let (process, stdin, stdout) = launch.start(move |how| {
                if killed.get().is_none() {
                    health.fail(format!(
                        "guest {guest} crashed or powered off; QEMU ended {how}"
                    ));
                }
            })?;
            qemus.push((process, mark));
            started.push((stdin, stdout, transcript, snapshot));
        }
        let mut ports = Vec::new();
        for (guest, (mut stdin, stdout, transcript, snapshot)) in started.into_iter().enumerate() {
            if snapshot.is_some() {
                snapshot::resume(&machine, guest, &run.path, &health)?;
            }
            // If QEMU has ended, `health` says why.
            let _ = stdin.write_all(variables::of_guest(config, wiring, guest).as_bytes());
            ports.push((Agent::new(stdin, transcript), stdout));
        }
        let (callers, calls) = mpsc::channel();
        let lab = Self {
            guests: Guests::connect(ports, health, &callers),
            modules: Mutex::default(),
            consoles: Mutex::new(Consoles { tails, checks: 0 }),
            finds_leaks: matches!(Build::of(config), Build::Lab(Kernel::Debug)),
            patient: config.gdb,
            objects: Objects {
                vmlinux: image.vmlinux.clone(),
                own_modules: run.path.join(SYMBOLS),
            },
            qemus,
            emulator,
            run,
        };
        lab.service().serve_guests(calls);
        Ok(lab)
    }

    pub(crate) fn service(&self) -> Service {
        Service {
            guests: Arc::downgrade(&self.guests),
            run: self.emulator.as_ref().map(|_| self.run.path.clone()),
        }
    }

    /// Changes or shows the fabric, with the words that `scripts/lab fabric` takes.
    pub fn fabric(&self, words: &[impl AsRef<OsStr>]) -> Result<String> {
        let words: Vec<_> = words.iter().map(|word| word.as_ref().into()).collect();
        self.service().fabric(&words)
    }

    /// Builds what has changed, and loads the driver and the user's modules anew.
    ///
    /// `config` is that of the boot. If a build fails, the guests are left as they are.
    pub fn reload(&self, config: &Config) -> Result<()> {
        let (directory, modules) = self.run.stage_again(config)?;
        let old = self.modules.lock().unwrap().clone();
        let old: Vec<_> = old
            .iter()
            .rev()
            .map(|it| params::module_name(it.as_ref()))
            .collect();
        let mut unload = vec!["lab-up", "unload", &directory];
        unload.extend(old.iter().map(String::as_str));
        let advice = "cannot unload, which may leave the fabric down until a `reload` succeeds";
        self.run_everywhere(&unload).context(advice)?;
        if config.until >= Stage::Driver {
            self.run_everywhere(&["lab-up", "driver"])?;
            let path = |file| Path::new(&directory).join(file).into();
            self.load_modules(config, &modules.iter().map(path).collect::<Vec<_>>())?;
        }
        if config.until >= Stage::Fabric {
            self.run_everywhere(&["lab-up", "fabric"])?;
        }
        Ok(())
    }

    fn bring_up(&self, config: &Config, modules: &[OsString]) -> Result<()> {
        let announce = |step: &str| {
            if config.progress {
                eprintln!("lab: {step}");
            }
        };
        announce(&format!("booting the {} kernel", Build::of(config)));
        let all_ready = || Ok(self.guests.agents.iter().all(Agent::is_ready));
        self.guests
            .health
            .poll_until(STEP_TIMEOUT, all_ready)?
            .context("a guest did not boot")?;
        // A probe mostly waits, which leaves time to check the clocks.
        thread::scope(|scope| {
            // An instruction count has no fixed relation to the host's time.
            let clocks = (!config.icount).then(|| scope.spawn(|| self.check_clocks()));
            let mut loaded = Ok(());
            if config.until >= Stage::Driver {
                announce("loading the driver");
                loaded = self.load_driver(config, modules);
            }
            clocks.map_or(Ok(()), |it| it.join().unwrap()).and(loaded)
        })?;
        // Only now, so that opensm's first sweep finds every port.
        if config.until >= Stage::Fabric {
            announce("joining the fabric");
            self.run_everywhere(&["lab-up", "fabric"])?;
        }
        Ok(())
    }

    fn load_driver(&self, config: &Config, modules: &[OsString]) -> Result<()> {
        let holds_probe = config.gdb && config.guests[0].driver == Driver::Rust;
        if holds_probe {
            self.run_in(0, &["lab-up", "unbound"])?;
        }
        self.run_everywhere(&["lab-up", "driver"])?;
        self.load_modules(config, modules)?;
        if config.gdb {
            self.await_debugger()?;
        }
        if holds_probe {
            self.run_in(0, &["lab-up", "bind"])?;
        }
        Ok(())
    }

    fn check_clocks(&self) -> Result<()> {
        thread::scope(|scope| {
            let start = |(guest, agent)| {
                scope.spawn(move || {
                    clock::check(|| Agent::time(agent, ANSWER_TIMEOUT))
                        .with_context(|| format!("the clock of guest {guest} failed its check"))
                })
            };
            let checks: Vec<_> = self.guests.agents.iter().enumerate().map(start).collect();
            checks.into_iter().try_for_each(|it| it.join().unwrap())
        })
    }

    fn load_modules(&self, config: &Config, files: &[OsString]) -> Result<()> {
        *self.modules.lock().unwrap() = files.to_vec();
        for file in files.iter().map(|file| file.to_string_lossy()) {
            let name = params::module_name(Path::new(&*file));
            for guest in 0..self.guests() {
                let command = ["lab-up", "module", &file]
                    .into_iter()
                    .chain(config.params_of(&name, guest));
                self.run_in(guest, &command.collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }

    fn await_debugger(&self) -> Result<()> {
        let run = &self.run.path;
        let sections = self
            .run_in(0, &["sh", "-c", debugger::LIST_SECTIONS])?
            .stdout;
        let script = run.join(debugger::SCRIPT);
        fs::write(
            &script,
            debugger::script(run, &self.objects.vmlinux, &sections),
        )?;
        let quoted = |path: &Path| path.to_string_lossy().replace('\'', r"'\''");
        eprintln!(
            "lab: waiting for a debugger. In another terminal, set breakpoints and `continue` in:\n\
             '{}' gdb -q -x '{}'",
            quoted(&build::project()?.join("scripts/env")),
            quoted(&script)
        );
        let attached = || Ok(run.join(debugger::ATTACHED).exists());
        self.guests
            .health
            .poll_until(Duration::MAX, attached)
            .map(drop)
    }

    fn limit(&self, usual: Duration) -> Duration {
        if self.patient {
            Duration::MAX
        } else {
            usual
        }
    }

    /// Ends a guest at once, as a power failure would. The lab goes on without it.
    pub fn kill(&self, guest: usize) -> Result<()> {
        let (qemu, mark) = self.qemus.get(guest).context("there is no such guest")?;
        mark.get_or_init(|| ());
        self.guests.agents[guest].forget();
        self.retire(guest);
        qemu.kill();
        Ok(())
    }

    /// Waits until `text` is in a guest's kernel log, even if the guest runs no more commands.
    pub fn await_kernel_log(&self, guest: usize, text: &str, timeout: Duration) -> Result<()> {
        ensure!(guest < self.guests(), "there is no guest {guest}");
        let mut tail = Tail::open(&self.run.path.join(qemu::console_log(guest)))?;
        let logged = || Ok(tail.new_lines()?.iter().any(|line| line.contains(text)));
        self.guests
            .health
            .poll_until(self.limit(timeout), logged)?
            .with_context(|| format!("guest {guest} did not log `{text}` in {timeout:?}"))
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

    fn finish(&self, guest: usize, command: &[&str], job: Job) -> Result<Output> {
        let output = job.wait(self.limit(STEP_TIMEOUT))?;
        ensure!(
            output.status.success(),
            "`{}` {} in guest {guest}{}",
            command.join(" "),
            output.status,
            indented(&output.stderr.lines().collect::<Vec<_>>())
        );
        Ok(output)
    }

    /// Runs one of the lab's own commands.
    fn run_in(&self, guest: usize, command: &[&str]) -> Result<Output> {
        self.finish(guest, command, self.spawn(guest, command)?)
    }

    /// The same in all living guests at once.
    fn run_everywhere(&self, command: &[&str]) -> Result<Vec<(usize, Output)>> {
        let living = (0..self.guests()).filter(|&guest| self.guests.agents[guest].is_ready());
        let jobs = living.map(|guest| Ok((guest, self.spawn(guest, command)?)));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        let finish = |(guest, job)| Ok((guest, self.finish(guest, command, job)?));
        jobs.into_iter().map(finish).collect()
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
                let marked = self
                    .guests
                    .health
                    .poll_until(self.limit(ANSWER_TIMEOUT), || {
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
        // Only the first is shown in full, and this takes a while.
        if let Some(first) = findings.first_mut() {
            for line in first.detail.iter_mut().chain([&mut first.message]) {
                *line = self.objects.decode(line);
            }
        }
        if let Some(emulator) = &self.emulator {
            findings.extend(emulator.new_violations()?);
        }
        Ok((findings, alive.and_then(|()| self.guests.health.check())))
    }

    /// Scans for leaked memory on the debug kernel, makes a last [`Lab::check`], and ends the lab.
    pub fn shutdown(mut self) -> Result<Vec<Finding>> {
        self.patient = false;
        let reports = match self.finds_leaks {
            true => self.run_everywhere(&["lab-leaks"]),
            false => Ok(Vec::new()),
        };
        let mut findings = self.check()?;
        for (guest, report) in reports? {
            findings.extend(judge::leaks(guest, &report.stdout));
        }
        Ok(findings)
    }
}
