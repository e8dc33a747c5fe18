// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The connections to the guests' agents.

use crate::barrier::{Barriers, Release};
use crate::process::Health;
use anyhow::{Context, Result};
use mlxrs_lab_agent::{receive, send, Event, Input, JobId, Report, Request, Ticket, Tunnels};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::process::{ChildStdin, ChildStdout};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// The lab's end of one agent's port.
pub(crate) struct Agent {
    requests: Sender<Request>,
    ready: AtomicBool,
    next_job: AtomicU64,
    jobs: Mutex<HashMap<JobId, Sender<Event>>>,
    /// Takes the answer to the latest [`Request::Time`].
    time: Mutex<Option<Sender<Duration>>>,
    tunnels: Tunnels,
    /// Records every command and all output.
    transcript: File,
}

impl Agent {
    pub fn new(mut port: ChildStdin, transcript: File) -> Self {
        // A thread writes, so that a hung guest cannot block the caller past its timeout.
        let (requests, queue) = mpsc::channel();
        thread::spawn(move || queue.iter().try_for_each(|it| send(&mut port, &it)));
        Self {
            requests,
            ready: AtomicBool::new(false),
            next_job: AtomicU64::new(0),
            jobs: Mutex::default(),
            time: Mutex::default(),
            tunnels: Tunnels::default(),
            transcript,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn forget(&self) {
        self.ready.store(false, Ordering::Relaxed);
    }

    /// Does nothing if the guest has died, which [`Health`] reports.
    pub fn request(&self, request: Request) {
        let _ = self.requests.send(request);
    }

    /// Reads the guest's clock.
    pub fn time(&self, timeout: Duration) -> Result<Duration> {
        let (sender, answer) = mpsc::channel();
        *self.time.lock().unwrap() = Some(sender);
        self.request(Request::Time);
        let time = answer.recv_timeout(timeout).ok();
        time.context("the guest does not answer")
    }

    pub fn spawn(&self, command: Vec<OsString>, input: Input) -> Result<(JobId, Receiver<Event>)> {
        let id = self.next_job.fetch_add(1, Ordering::Relaxed);
        (&self.transcript).write_all(format!("--- job {id}: {command:?}\n").as_bytes())?;
        let (sender, events) = mpsc::channel();
        self.jobs.lock().unwrap().insert(id, sender);
        self.request(Request::Spawn(id, command, input));
        Ok((id, events))
    }

    fn open(&self, ticket: Ticket, callers: &Sender<UnixStream>) {
        let requests = self.requests.clone();
        let forward = move |bytes| drop(requests.send(Request::Data(ticket, bytes)));
        match UnixStream::pair() {
            Ok((near, far)) => {
                self.tunnels.open(ticket, near, forward);
                let _ = callers.send(far);
            }
            Err(_) => forward(Vec::new()),
        }
    }

    fn deliver(&self, id: JobId, event: Event) {
        // A full disk should not hide the result.
        let _ = match &event {
            Event::Output(_, bytes) => (&self.transcript).write_all(bytes),
            Event::InputTaken => Ok(()),
            Event::Exit(status) => writeln!(&self.transcript, "--- job {id}: status {status}"),
        };
        let mut jobs = self.jobs.lock().unwrap();
        if jobs.get(&id).is_some_and(|job| job.send(event).is_err()) {
            jobs.remove(&id);
        }
    }
}

/// All agents of a lab, and the barriers between them.
pub(crate) struct Guests {
    pub agents: Vec<Agent>,
    pub health: Health,
    barriers: Mutex<Barriers>,
}

impl Guests {
    /// `callers` gets each connection that a program in a guest makes to the lab.
    pub fn connect(
        ports: Vec<(Agent, ChildStdout)>,
        health: Health,
        callers: &Sender<UnixStream>,
    ) -> Arc<Self> {
        let (agents, reports): (Vec<_>, Vec<_>) = ports.into_iter().unzip();
        let guests = Arc::new(Self {
            barriers: Mutex::new(Barriers::new(agents.len())),
            agents,
            health,
        });
        for (guest, port) in reports.into_iter().enumerate() {
            let (guests, callers) = (guests.clone(), callers.clone());
            thread::spawn(move || {
                guests.listen(guest, port, &callers);
                guests.agents[guest].tunnels.close_all();
            });
        }
        guests
    }

    pub fn retire(&self, guest: usize) {
        self.release(self.barriers.lock().unwrap().retire(guest));
    }

    fn listen(&self, guest: usize, port: ChildStdout, callers: &Sender<UnixStream>) {
        let agent = &self.agents[guest];
        let mut port = BufReader::new(port);
        loop {
            match receive(&mut port) {
                Ok(Report::Ready) => agent.ready.store(true, Ordering::Relaxed),
                Ok(Report::Job(id, event)) => agent.deliver(id, event),
                Ok(Report::Arrive(ticket, name)) => {
                    self.release(self.barriers.lock().unwrap().arrive(guest, ticket, name));
                }
                Ok(Report::Leave(ticket)) => self.barriers.lock().unwrap().leave(guest, ticket),
                Ok(Report::Time(time)) => {
                    if let Some(asker) = agent.time.lock().unwrap().take() {
                        let _ = asker.send(time);
                    }
                }
                Ok(Report::Open(ticket)) => agent.open(ticket, callers),
                Ok(Report::Data(ticket, bytes)) => agent.tunnels.deliver(ticket, bytes),
                // QEMU has exited, and its status says more.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return,
                Err(error) => return self.health.fail(format!("guest {guest}: {error}")),
            }
        }
    }

    fn release(&self, releases: Vec<Release>) {
        for release in releases {
            self.agents[release.guest].request(Request::Release(release.ticket, release.outcome));
        }
    }
}
