// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program behind `scripts/lab`.

mod command;
mod lines;
mod options;
mod verbs;

use anyhow::Result;
use clap::{error::ErrorKind, Parser};
use command::Outcome;
use mlxrs_lab::{summarize, BadOption, Config, Input, Job, Lab, LAB_FAILED};
use mlxrs_lab_agent::terminal::{self, Forwarding};
use options::Setup;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;
use verbs::Verb;

/// As timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// Boots QEMU guests on an emulated InfiniBand fabric, and runs COMMAND in each as root.
///
/// Guest n has LAB_GUEST=n, and the address 192.0.2.(n+1) on ib0. With no COMMAND, guest 0 gives
/// a shell. For a lab that stays up, see the commands below.
///
/// The exit status is that of the first COMMAND to fail; otherwise 124 after a timeout, and 125
/// after a kernel warning, an emulator violation or a failure of the lab itself. A bad option gives 2.
#[derive(Debug, Parser)]
#[command(name = "mlxrs-lab", version, args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    verb: Option<Verb>,

    #[command(flatten)]
    setup: Setup,

    /// Only check the options, and the host's set-up for --passthrough
    #[arg(long)]
    check: bool,

    /// Fail if COMMAND runs longer than this; building and booting do not count
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,

    /// Start each line of output with its guest's number, as is done on a terminal
    #[arg(long)]
    label: bool,

    /// A program and its arguments. For shell syntax, use: -- sh -c '...'
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    let status = match options.verb.take() {
        Some(verb) => verbs::run(verb),
        None => run(&options),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        if error.is::<BadOption>() {
            refuse(&error);
        }
        eprintln!("lab: {error:#}");
        LAB_FAILED
    }))
}

/// Exits with status 2, as for an option that does not parse.
fn refuse(error: &anyhow::Error) -> ! {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{error:#}\n")).exit()
}

fn run(options: &Options) -> Result<u8> {
    let config = Config {
        progress: io::stderr().is_terminal(),
        ..options.setup.config()?
    };
    if options.check {
        return mlxrs_lab::check(&config).map(|()| 0);
    }
    let lab = Lab::boot(&config)?;
    let log_dir = lab.log_dir().to_owned();
    let (outcome, _jobs) = run_command(&lab, options)?;

    for (guest, status) in &outcome.failures {
        eprintln!("lab: the command exited with status {status} in guest {guest}");
    }
    let timed_out = outcome.error.is_none() && !outcome.running.is_empty();
    if timed_out {
        let seconds = options.timeout.unwrap_or_default();
        for &guest in &outcome.running {
            eprintln!("lab: timeout: the command still ran in guest {guest} after {seconds} s");
            log_blocked_tasks(&lab, guest);
        }
    }

    // A leak scan means little while commands still run.
    let verdict = if outcome.running.is_empty() {
        lab.shutdown()
    } else {
        lab.check()
    };
    let complaint = match (verdict, outcome.error) {
        (Ok(findings), _) if !findings.is_empty() => Some(summarize(&findings)),
        (Err(error), _) | (_, Some(error)) => Some(format!("{error:#}")),
        (Ok(_), None) => None,
    };
    if let Some(complaint) = &complaint {
        eprintln!("lab: {complaint}");
    }

    let status = match outcome.failures.first() {
        Some(&(_, status)) => status,
        None if timed_out => TIMED_OUT,
        None if complaint.is_some() => LAB_FAILED,
        None => return Ok(0),
    };
    eprintln!("lab: logs: {}", log_dir.display());
    Ok(status)
}

fn run_command(lab: &Lab, options: &Options) -> Result<(Outcome, Vec<Job>)> {
    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let timeout = options.timeout.map_or(Duration::MAX, seconds);
    let (mut jobs, label, input) = if options.command.is_empty() {
        let (job, input) = start_shell(lab)?;
        (vec![job], false, Some(input))
    } else {
        let jobs = (0..lab.guests()).map(|guest| lab.spawn(guest, &options.command));
        let label = options.label || (lab.guests() > 1 && io::stdout().is_terminal());
        (jobs.collect::<Result<_>>()?, label, None)
    };
    Ok((command::follow(lab, &mut jobs, timeout, label, input), jobs))
}

/// Starts a shell in guest 0. If the input is no terminal, the shell reads it as a script.
fn start_shell(lab: &Lab) -> Result<(Job, Forwarding)> {
    let input = terminal::input();
    if input != Input::Pipe {
        eprintln!("lab: this is guest 0; `exit` ends the lab");
    }
    let job = lab.spawn_with_input(0, &terminal::with_term(input, vec!["bash".into()]), input)?;
    let control = job.control();
    Ok((job, Forwarding::start(input, move |it| control.send(it))?))
}

/// Puts the stacks of tasks that are stuck in the kernel into its log, if the guest still can.
fn log_blocked_tasks(lab: &Lab, guest: usize) {
    let _ = lab
        .shell(guest, "echo w >/proc/sysrq-trigger")
        .and_then(|job| job.wait(Duration::from_secs(5)));
}
