// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps a lab running for the clients of `scripts/lab up`.

use crate::registry::Claim;
use crate::service::Caller;
use crate::tail::Tail;
use crate::{address, build::Build, summarize, Config, Finding, Lab};
use anyhow::{anyhow, bail, ensure, Result};
use mlxrs_lab_agent::{receive, Call, Stream};
use std::fs::File;
use std::sync::{mpsc, Arc, Mutex, RwLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

/// In the run directory. It takes the server's standard error, and with it the builds' messages.
const LOG: &str = "lab.log";
const RELAY_INTERVAL: Duration = Duration::from_millis(100);
const LISTING_INTERVAL: Duration = Duration::from_secs(2);
/// How long `down` waits for a `reload`, or for a question to a guest that has stopped.
const DOWN_PATIENCE: Duration = Duration::from_secs(10);

enum State {
    Starting,
    Up(Box<Lab>),
    Ended,
}

/// What the kernels and the emulator have complained of. `down` reports it all again.
#[derive(Default)]
struct Findings {
    all: Vec<Finding>,
    /// How many of them have failed a command.
    reported: usize,
}

struct Server {
    state: RwLock<State>,
    config: Config,
    heading: String,
    started: Instant,
    findings: Mutex<Findings>,
    reloading: Mutex<()>,
    /// Held by `down` until its caller has the verdict.
    ending: Mutex<()>,
}

/// Boots a lab and serves it until a client ends it. `ready` is the last that can print.
///
/// The caller must then exit, which ends the processes of a lab that is still starting or is stuck.
pub fn serve(config: Config, claim: Claim, ready: impl FnOnce() + Send + 'static) -> Result<()> {
    let server = Arc::new(Server {
        heading: format!("{}: {} kernel", claim.name, Build::of(&config)),
        state: RwLock::new(State::Starting),
        config,
        started: Instant::now(),
        findings: Mutex::default(),
        reloading: Mutex::default(),
        ending: Mutex::default(),
    });
    let (ending, ended) = mpsc::channel();
    let (shared, failing) = (server.clone(), ending.clone());
    thread::spawn(move || shared.boot(ready).map_err(|error| failing.send(Err(error))));

    let (listener, shared) = (claim.listener.try_clone()?, server.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, caller, ending) = (shared.clone(), Caller(client), ending.clone());
            thread::spawn(move || {
                let Ok(call) = receive(&caller.0) else { return };
                let down = (call == Call::Down).then(|| server.ending.lock().unwrap());
                let outcome = server.answer(&caller, call);
                caller.finish(outcome);
                if down.is_some() {
                    let is_early =
                        matches!(server.state.try_read().as_deref(), Ok(State::Starting));
                    let early = is_early.then(|| anyhow!("`down` ended the lab before it was up"));
                    let _ = ending.send(early.map_or(Ok(()), Err));
                }
            });
        }
    });
    loop {
        match ended.recv_timeout(LISTING_INTERVAL) {
            Ok(outcome) => return outcome,
            Err(_) if claim.is_listed() => {}
            Err(_) => return server.take_lab().map(drop),
        }
    }
}

impl Server {
    fn boot(&self, ready: impl FnOnce()) -> Result<()> {
        let lab = Lab::boot(&self.config)?;
        let log = File::create(lab.log_dir().join(LOG))?;
        let mut state = self.state.write().unwrap();
        ready();
        rustix::stdio::dup2_stderr(log)?;
        *state = State::Up(Box::new(lab));
        Ok(())
    }

    fn with<T>(&self, action: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
        match &*self.state.read().unwrap() {
            State::Starting => bail!("the lab is still starting"),
            State::Up(lab) => action(lab),
            State::Ended => bail!("the lab has ended"),
        }
    }

    /// Does not queue for the lock, since every other call would then have to queue behind it.
    fn take_lab(&self) -> Result<Option<Box<Lab>>> {
        let start = Instant::now();
        while start.elapsed() < DOWN_PATIENCE {
            if let Ok(mut state) = self.state.try_write() {
                return Ok(match mem::replace(&mut *state, State::Ended) {
                    State::Up(lab) => Some(lab),
                    other => {
                        *state = other;
                        None
                    }
                });
            }
            thread::sleep(RELAY_INTERVAL);
        }
        bail!("the lab was stuck in another command, so it was ended without a last check")
    }

    fn answer(&self, caller: &Caller, call: Call) -> Result<u8> {
        match call {
            Call::Status if matches!(*self.state.read().unwrap(), State::Starting) => {
                caller.say(Stream::Stdout, &format!("{}, starting\n", self.heading));
            }
            Call::Status => caller.say(Stream::Stdout, &self.with(|lab| self.status(lab))?),
            Call::Reload => {
                self.with(|lab| self.reload(lab, caller))?;
                self.judge()?;
            }
            Call::Down => self.down()?,
            Call::Fabric(_) => return self.with(|lab| Ok(lab.service()))?.answer(caller, call),
            Call::Exec(..) => {
                let outcome = self.with(|lab| Ok(lab.service()))?.answer(caller, call);
                return match (outcome, self.judge()) {
                    (Ok(status @ 1..), Err(error)) => {
                        caller.say(Stream::Stderr, &format!("lab: {error:#}\n"));
                        Ok(status)
                    }
                    (outcome, verdict) => verdict.and(outcome),
                };
            }
        }
        Ok(0)
    }

    /// Fails if a kernel or the emulator has complained since the last call.
    fn judge(&self) -> Result<()> {
        self.with(|lab| {
            let logs = lab.log_dir().display();
            let new = lab
                .check()
                .map_err(|error| anyhow!("{error:#}\nlab: logs: {logs}"))?;
            let Findings { all, reported } = &mut *self.findings.lock().unwrap();
            all.extend(new);
            let new = &all[mem::replace(reported, all.len())..];
            ensure!(new.is_empty(), "{}\nlab: logs: {logs}", summarize(new));
            Ok(())
        })
    }

    fn status(&self, lab: &Lab) -> Result<String> {
        let (minutes, logs) = (
            self.started.elapsed().as_secs() / 60,
            lab.log_dir().display(),
        );
        let mut lines = vec![format!(
            "{}, up for {minutes} min, logs in {logs}",
            self.heading
        )];
        for (index, guest) in self.config.guests.iter().enumerate() {
            lines.push(format!(
                "guest{index}: {}, {}, driver {}, provider {}",
                address(index),
                self.config.chip_name(index),
                guest.driver,
                guest.provider
            ));
        }
        let checked = lab.check();
        let findings = &mut self.findings.lock().unwrap().all;
        match checked {
            Ok(new) => findings.extend(new),
            Err(error) => lines.push(format!("broken: {error:#}")),
        }
        lines.extend((!findings.is_empty()).then(|| summarize(findings)));
        let fabric = lab.fabric(&["show"]).unwrap_or_default();
        Ok(lines.join("\n  ")
            + &fabric
                .lines()
                .flat_map(|it| ["\n  ", it])
                .collect::<String>()
            + "\n")
    }

    fn reload(&self, lab: &Lab, caller: &Caller) -> Result<()> {
        let _alone = self.reloading.lock().unwrap();
        let mut log = Tail::open(&lab.log_dir().join(LOG))?;
        log.new_lines()?;
        thread::scope(|scope| {
            let reloading = scope.spawn(|| lab.reload(&self.config));
            loop {
                thread::sleep(RELAY_INTERVAL);
                let is_done = reloading.is_finished();
                for line in log.new_lines()? {
                    caller.say(Stream::Stderr, &format!("{line}\n"));
                }
                if is_done {
                    return reloading.join().unwrap();
                }
            }
        })
    }

    fn down(&self) -> Result<()> {
        let Some(lab) = self.take_lab()? else {
            return Ok(());
        };
        let logs = lab.log_dir().display().to_string();
        let last = lab
            .shutdown()
            .map_err(|error| anyhow!("{error:#}\nlab: logs: {logs}"))?;
        let findings = &mut self.findings.lock().unwrap().all;
        findings.extend(last);
        ensure!(
            findings.is_empty(),
            "{}\nlab: logs: {logs}",
            summarize(findings)
        );
        Ok(())
    }
}
