// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries `lab-barrier` calls to the lab, which decides when they end.

use crate::Reporter;
use anyhow::{Context, Result};
use mlxrs_lab_agent::{receive, send, Report, Ticket};
use std::collections::HashMap;
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread;

fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("mlxrs-lab-barrier")
}

/// Waits until every guest has reached the barrier `name`.
pub fn wait(name: &str) -> Result<()> {
    let agent = UnixStream::connect_addr(&address()?).context("not in a lab guest")?;
    send(&agent, &name)?;
    receive::<Result<(), String>>(&agent)?.map_err(anyhow::Error::msg)
}

/// The processes of this guest that wait at a barrier.
#[derive(Clone, Default)]
pub struct Waiters(Arc<Mutex<HashMap<Ticket, UnixStream>>>);

impl Waiters {
    pub fn listen(reporter: Reporter) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&address()?)?;
        let waiters = Self::default();
        let shared = waiters.clone();
        thread::spawn(move || {
            for (ticket, client) in (0..).zip(listener.incoming().flatten()) {
                let (waiters, reporter) = (shared.clone(), reporter.clone());
                thread::spawn(move || waiters.attend(ticket, client, &reporter));
            }
        });
        Ok(waiters)
    }

    fn attend(&self, ticket: Ticket, mut client: UnixStream, lab: &Reporter) -> io::Result<()> {
        let name = receive(&client)?;
        self.0.lock().unwrap().insert(ticket, client.try_clone()?);
        lab.report(Report::Arrive(ticket, name));
        // Returns when the client exits, whether it was released or killed.
        let _ = client.read(&mut [0]);
        if self.0.lock().unwrap().remove(&ticket).is_some() {
            lab.report(Report::Leave(ticket));
        }
        Ok(())
    }

    pub fn release(&self, ticket: Ticket, outcome: &Result<(), String>) {
        if let Some(client) = self.0.lock().unwrap().remove(&ticket) {
            // The client may have been killed just now.
            let _ = send(client, outcome);
        }
    }
}
