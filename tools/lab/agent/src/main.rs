// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Serves the lab from inside a guest. Under the names of some `lab-` commands it is those.

mod barrier;
mod calls;
mod job;
mod pace;

use anyhow::{Context, Result};
use mlxrs_lab_agent::{raw_time, receive, send, Report, Request};
use nix::sys::socket::{setsockopt, sockopt::ReceiveTimestamp};
use std::fs::{self, File};
use std::io::BufReader;
use std::net::UdpSocket;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

/// The way to the lab, shared by all threads.
#[derive(Clone)]
struct Reporter(Arc<Mutex<File>>);

impl Reporter {
    fn report(&self, report: Report) {
        // A failure means that the lab has gone, which ends the main loop too.
        let _ = send(&*self.0.lock().unwrap(), &report);
    }
}

/// Keeps the kernel stamping packets for as long as the result lives.
///
/// Otherwise each `ping` makes it patch its receive path twice, under traffic. QEMU's emulated CPUs
/// can then keep a stale translation of the patch's breakpoint, and the guest dies of "Oops: int3".
fn hold_timestamps() -> Result<UdpSocket> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    setsockopt(&socket, ReceiveTimestamp, &true)?;
    Ok(socket)
}

fn serve(port: &Path) -> Result<()> {
    let _timestamps = hold_timestamps().context("cannot turn packet timestamps on")?;
    let port = File::options()
        .read(true)
        .write(true)
        .open(port)
        .with_context(|| format!("cannot open {}", port.display()))?;
    let reporter = Reporter(Arc::new(Mutex::new(port.try_clone()?)));
    let jobs = job::Jobs::new(reporter.clone());
    let waiters = barrier::Waiters::listen(reporter.clone())?;
    let tunnels = calls::listen(reporter.clone())?;
    reporter.report(Report::Ready);

    let mut requests = BufReader::new(port);
    loop {
        match receive(&mut requests).context("lost the lab")? {
            Request::Spawn(id, command, input) => jobs.spawn(id, &command, input),
            Request::Control(id, control) => jobs.control(id, control),
            Request::Release(ticket, outcome) => waiters.release(ticket, &outcome),
            Request::Log(line) => fs::write("/dev/kmsg", line + "\n")?,
            Request::Data(ticket, bytes) => tunnels.deliver(ticket, bytes),
            Request::Time => reporter.report(Report::Time(raw_time())),
        }
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    let name = arguments
        .first()
        .and_then(|path| Path::new(path).file_name());
    let name = name.unwrap_or_default().to_string_lossy();
    let outcome = match (name.as_ref(), arguments.as_slice()) {
        ("lab-barrier", [_, barrier]) => barrier::wait(&barrier.to_string_lossy()).map(|()| 0),
        ("lab-barrier", _) => Err(anyhow::anyhow!("usage: lab-barrier NAME")),
        ("lab-exec", [_, rest @ ..]) => calls::exec(rest),
        ("lab-rsh", [_, rest @ ..]) => calls::rsh(rest),
        ("lab-fabric", [_, rest @ ..]) => calls::fabric(rest),
        (_, [_, port]) => serve(Path::new(port)).map(|()| 0),
        _ => Err(anyhow::anyhow!("usage: {name} PORT")),
    };
    match outcome {
        Ok(status) => status.into(),
        Err(error) => {
            eprintln!("{name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}
