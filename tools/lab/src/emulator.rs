// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The emulator process, which serves every guest's adapter.

use crate::process::{Health, Launch, Process};
use crate::run_dir::SCRATCH;
use crate::tail::Tail;
use crate::wiring::Wiring;
use crate::{build, BadOption, Config, Finding, Link, Source};
use anyhow::{anyhow, Context, Result};
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::ChildStdin;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

const VIOLATIONS: &str = "violations.log";
const CONTROL: &str = "scratch/control.sock";

/// Relative to the run directory, since a socket's path may have only 107 bytes.
pub(crate) fn socket(adapter: usize) -> String {
    format!("{SCRATCH}/hca{adapter}.sock")
}

/// The same for the port of the Ethernet switch to which a guest's virtio-net leads.
pub(crate) fn ethernet_socket(guest: usize) -> String {
    format!("{SCRATCH}/ethernet{guest}.sock")
}

/// Builds the emulator.
pub(crate) fn program() -> Result<PathBuf> {
    build::program("mlxrs-emu", "mlxrs-emu")
}

/// The emulator's arguments that describe the fabric.
pub(crate) fn fabric(config: &Config, wiring: &Wiring) -> Result<Vec<OsString>> {
    let mut arguments = Vec::new();
    if let Some(path) = &config.topology {
        arguments.extend(["--topology".into(), std::path::absolute(path)?.into()]);
    }
    for (index, adapter) in wiring.adapters.iter().enumerate() {
        let mut words = vec![config.guests[adapter.guest].chip.to_string()];
        let ethernet = (1..).zip(config.links).filter(|it| it.1 == Link::Ethernet);
        words.extend(ethernet.map(|(port, _)| format!("port{port}=eth")));
        // Soft-RoCE speaks only v2, which takes a ConnectX-3 Pro.
        if !config.rxe_guests.is_empty() {
            words.extend(["device=1007", "roce=on"].map(String::from));
        }
        words.extend_from_slice(&config.hca_options);
        words.push(format!("socket={}", socket(index)));
        arguments.extend(["--hca", &words.join(","), "--label", &adapter.label].map(Into::into));
        arguments.extend(adapter.node.iter().map(|id| format!("--node={id}").into()));
    }
    for &guest in &config.rxe_guests {
        arguments.extend(["--ethernet-socket".into(), ethernet_socket(guest).into()]);
    }
    Ok(arguments)
}

/// Has the emulator of the lab in `run` change or show its fabric, and returns what it says.
pub(crate) fn command(run: &Path, words: &[OsString]) -> Result<String> {
    let emulator = crate::socket::inside(run, CONTROL, UnixStream::connect);
    let mut emulator = emulator.context("the emulator does not answer")?;
    let words: Vec<_> = words.iter().flat_map(|it| [it.as_bytes(), b"\0"]).collect();
    emulator.write_all(&words.concat())?;
    emulator.shutdown(Shutdown::Write)?;
    match io::read_to_string(emulator)?.split_once('\n') {
        Some(("ok", text)) => Ok(text.to_owned()),
        Some((_, cause)) => Err(BadOption(anyhow!("{}", cause.trim_end())).into()),
        None => Err(anyhow!("the emulator does not answer")),
    }
}

/// What the emulator has cost the host.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Its time on any processor.
    pub processor: Duration,
    /// Its resident memory, without the guests' RAM.
    pub own_kib: u64,
}

pub(crate) struct Emulator {
    ready: Arc<OnceLock<()>>,
    violations: Mutex<Tail>,
    process: Process,
    _stdin: ChildStdin,
}

impl Emulator {
    pub fn start(
        program: &Path,
        config: &Config,
        wiring: &Wiring,
        run: &Path,
        health: Health,
    ) -> Result<Self> {
        let violations = Mutex::new(Tail::create(&run.join(VIOLATIONS))?);
        let mut arguments = fabric(config, wiring)?;
        arguments.extend(["--violations", VIOLATIONS, "--control", CONTROL].map(Into::into));
        if let Some(pcap) = &config.pcap {
            arguments.extend(["--pcap".into(), std::path::absolute(pcap)?.into()]);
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
            process,
            _stdin: stdin,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.ready.get().is_some()
    }

    pub fn usage(&self) -> Result<Usage> {
        let directory = Path::new("/proc").join(self.process.id.to_string());
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
        let mut nanoseconds = 0;
        for thread in fs::read_dir(directory.join("task"))? {
            let times = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += first_number(&times).context("a malformed schedstat")?;
        }
        let status = fs::read_to_string(directory.join("status"))?;
        let kib = |name| first_number(status.split_once(name)?.1);
        let own = kib("VmRSS:").zip(kib("RssShmem:"));
        Ok(Usage {
            processor: Duration::from_nanos(nanoseconds),
            own_kib: own
                .map(|(all, shared)| all - shared)
                .context("a malformed status")?,
        })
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
