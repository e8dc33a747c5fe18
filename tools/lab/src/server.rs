// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeps a lab running for the clients of `scripts/lab up`.

use crate::registry::Claim;
use crate::service::Caller;
use crate::tail::Tail;
use crate::{address, build::Build, summarize, Config, Finding, Lab};
use anyhow::{anyhow, bail, ensure, Context, Result};
use mlxrs_lab_agent::{receive, Call, Stream};
use std::fs::File;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, RwLock};
use std::thread;
use std::time::{Duration, Instant};

/// In the run directory. It takes the server's standard error, and with it the builds' messages.
const LOG: &str = "lab.log";
const RELAY_INTERVAL: Duration = Duration::from_millis(100);
const LISTING_INTERVAL: Duration = Duration::from_secs(2);

struct Server {
    /// Empty once the lab is down.
    lab: RwLock<Option<Lab>>,
    config: Config,
    heading: String,
    started: Instant,
    /// All that has been found so far, which `down` reports again.
    findings: Mutex<Vec<Finding>>,
    reloading: Mutex<()>,
}

/// Serves `lab` until a client ends it. `ready` is called first, and is the last that can print.
pub fn serve(lab: Lab, config: Config, claim: Claim, ready: impl FnOnce()) -> Result<()> {
    let log = File::create(lab.log_dir().join(LOG))?;
    let server = Arc::new(Server {
        heading: format!("{}: {} kernel", claim.name, Build::of(&config)),
        lab: RwLock::new(Some(lab)),
        config,
        started: Instant::now(),
        findings: Mutex::default(),
        reloading: Mutex::default(),
    });
    let (listener, shared) = (claim.listener.try_clone()?, server.clone());
    ready();
    rustix::stdio::dup2_stderr(log)?;

    let (ending, ended) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, caller, ending) = (shared.clone(), Caller(client), ending.clone());
            thread::spawn(move || {
                let Ok(call) = receive(&caller.0) else { return };
                let is_down = call == Call::Down;
                let outcome = server.answer(&caller, call);
                caller.finish(outcome);
                if is_down {
                    let _ = ending.send(());
                }
            });
        }
    });
    while ended.recv_timeout(LISTING_INTERVAL) == Err(RecvTimeoutError::Timeout)
        && claim.is_listed()
    {}
    drop(server.lab.write().unwrap().take());
    Ok(())
}

impl Server {
    fn with<T>(&self, action: impl FnOnce(&Lab) -> Result<T>) -> Result<T> {
        action(
            self.lab
                .read()
                .unwrap()
                .as_ref()
                .context("the lab has ended")?,
        )
    }

    fn answer(&self, caller: &Caller, call: Call) -> Result<u8> {
        match call {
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
            let summary = (!new.is_empty()).then(|| summarize(&new));
            self.findings.lock().unwrap().extend(new);
            summary.map_or(Ok(()), |summary| bail!("{summary}\nlab: logs: {logs}"))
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
                guest.chip,
                guest.driver,
                guest.provider
            ));
        }
        let mut findings = self.findings.lock().unwrap();
        match lab.check() {
            Ok(new) => findings.extend(new),
            Err(error) => lines.push(format!("broken: {error:#}")),
        }
        lines.extend((!findings.is_empty()).then(|| summarize(&findings)));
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
        let lab = self
            .lab
            .write()
            .unwrap()
            .take()
            .context("the lab has ended")?;
        let logs = lab.log_dir().display().to_string();
        let last = lab
            .shutdown()
            .map_err(|error| anyhow!("{error:#}\nlab: logs: {logs}"))?;
        let mut findings = self.findings.lock().unwrap();
        findings.extend(last);
        ensure!(
            findings.is_empty(),
            "{}\nlab: logs: {logs}",
            summarize(&findings)
        );
        Ok(())
    }
}
