// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `up`, and the commands that use the lab that it leaves running.

use crate::options::Setup;
use anyhow::Result;
use clap::{Args, Subcommand};
use mlxrs_lab::{Config, Name, Registry};
use mlxrs_lab_agent::{client, Call};
use std::ffi::OsString;

/// `scripts/lab` stops relaying the messages of `up` at a line that ends in this.
const READY: &str = "is up";

#[derive(Debug, Args)]
pub struct Which {
    /// The lab [default: the only one that is up, or else `default`]
    #[arg(long)]
    name: Option<Name>,
}

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Boot a lab and leave it running
    Up {
        /// What the other commands call it
        #[arg(long, default_value_t)]
        name: Name,
        #[command(flatten)]
        setup: Box<Setup>,
    },
    /// Run a command in one guest of a running lab
    Exec {
        #[command(flatten)]
        which: Which,
        #[arg(long, value_name = "N", default_value_t = 0)]
        guest: u16,
        /// A program and its arguments. For shell syntax, use: -- sh -c '...'
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Open a shell in one guest of a running lab
    Shell {
        #[command(flatten)]
        which: Which,
        #[arg(value_name = "N", default_value_t = 0)]
        guest: u16,
    },
    /// Rebuild the driver, the provider and your modules, and load them in every guest
    Reload(Which),
    /// Pull or plug a cable, fail a switch, or impair a link. See `fabric help`
    Fabric {
        #[command(flatten)]
        which: Which,
        #[arg(required = true, trailing_var_arg = true)]
        words: Vec<OsString>,
    },
    /// Show the running labs
    Status {
        #[command(flatten)]
        which: Which,
        /// Print a picture of one lab's fabric, with its link states and traffic
        #[arg(long)]
        svg: bool,
    },
    /// End a running lab. It fails if a kernel or the emulator ever complained
    Down(Which),
}

fn up(registry: Registry, name: &Name, mut config: Config) -> Result<u8> {
    config.progress = true;
    let claim = registry.claim(name)?;
    let announcement = format!("lab: `{name}` {READY}");
    mlxrs_lab::serve(config, claim, move || eprintln!("{announcement}"))?;
    Ok(0)
}

impl Which {
    fn call(&self, registry: Registry, call: &Call) -> Result<u8> {
        let lab = registry.connect(&registry.choose(self.name.as_ref())?)?;
        drop(registry);
        let status = client::call(lab.stream.try_clone()?, call)?;
        if *call == Call::Down {
            lab.await_end()?;
        }
        Ok(status)
    }

    /// Whether the lab is down already, so that `down` has nothing to do.
    fn has_ended(&self, registry: &Registry) -> bool {
        let name = self.name.clone().unwrap_or_default();
        registry.running.is_empty() || registry.cleared.contains(&name)
    }
}

pub fn run(verb: Verb) -> Result<u8> {
    let registry = Registry::open()?;
    for name in &registry.cleared {
        eprintln!("lab: cleared `{name}`, whose owner had died");
    }
    let (which, call) = match verb {
        Verb::Up { name, setup } => return up(registry, &name, setup.config()?),
        Verb::Exec {
            which,
            guest,
            command,
        } => (which, client::exec(guest, command)),
        Verb::Shell { which, guest } => (which, client::exec(guest, vec!["bash".into()])),
        Verb::Reload(which) => (which, Call::Reload),
        Verb::Fabric { which, words } => (which, Call::Fabric(words)),
        Verb::Status { which, svg: true } => {
            (which, Call::Fabric(vec!["show".into(), "--svg".into()]))
        }
        Verb::Status {
            which: Which { name: None },
            ..
        } => return status_of_all(registry),
        Verb::Status { which, .. } => (which, Call::Status),
        Verb::Down(which) if which.has_ended(&registry) => return Ok(0),
        Verb::Down(which) => (which, Call::Down),
    };
    which.call(registry, &call)
}

fn status_of_all(registry: Registry) -> Result<u8> {
    let labs = registry.running.iter().map(|name| registry.connect(name));
    let labs = labs.collect::<Result<Vec<_>>>()?;
    drop(registry);
    if labs.is_empty() {
        println!("no lab is up");
    }
    let status = |worst: u8, lab: mlxrs_lab::Connection| {
        Ok(worst.max(client::call(lab.stream, &Call::Status)?))
    };
    labs.into_iter().try_fold(0, status)
}
