// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `lab-exec`, `lab-rsh` and `lab-fabric`, and the socket by which they reach the lab.

use crate::Reporter;
use anyhow::{bail, Context, Result};
use mlxrs_lab_agent::{client, Call, Input, Report, Tunnels};
use std::ffi::OsString;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("mlxrs-lab-calls")
}

/// Passes each connection on to the lab.
pub fn listen(reporter: Reporter) -> io::Result<Tunnels> {
    let listener = UnixListener::bind_addr(&address()?)?;
    let tunnels = Tunnels::default();
    let shared = tunnels.clone();
    thread::spawn(move || {
        for (ticket, client) in (0..).zip(listener.incoming().flatten()) {
            let lab = reporter.clone();
            lab.report(Report::Open(ticket));
            shared.open(ticket, client, move |it| {
                lab.report(Report::Data(ticket, it))
            });
        }
    });
    Ok(tunnels)
}

fn call(call: &Call) -> Result<u8> {
    let agent = UnixStream::connect_addr(&address()?).context("not in a lab guest")?;
    client::call(agent, call)
}

/// Reads `1`, `guest1` or `192.0.2.2`.
fn guest(name: &OsString) -> Result<u16> {
    let name = name.to_string_lossy().to_lowercase();
    let number = match name.strip_prefix("192.0.2.") {
        Some(host) => host.parse::<u16>().ok().and_then(|it| it.checked_sub(1)),
        None => name.trim_start_matches("guest").parse().ok(),
    };
    number.with_context(|| format!("`{name}` is no guest: expected a number, guestN or an address"))
}

/// Runs a program in another guest, with its arguments as they are.
pub fn exec(arguments: &[OsString]) -> Result<u8> {
    let command = match arguments {
        [_, dashes, command @ ..] if dashes == "--" => command,
        _ => arguments.get(1..).unwrap_or_default(),
    };
    if command.is_empty() {
        bail!("usage: lab-exec GUEST PROGRAM [ARGUMENT...]");
    }
    call(&client::exec(guest(&arguments[0])?, command.to_vec()))
}

/// Gives its words to a shell in another guest, as ssh would.
pub fn rsh(arguments: &[OsString]) -> Result<u8> {
    let Some((host, words @ [_, ..])) = arguments.split_first() else {
        bail!("usage: lab-rsh GUEST SHELL_COMMAND...");
    };
    let script = words.join(" ".as_ref());
    let command = vec!["sh".into(), "-c".into(), script];
    call(&Call::Exec(guest(host)?, command, Input::Pipe))
}

pub fn fabric(arguments: &[OsString]) -> Result<u8> {
    call(&Call::Fabric(arguments.to_vec()))
}
