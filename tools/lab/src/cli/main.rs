// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program behind `scripts/lab`.

mod command;
mod lines;
mod options;
mod shell;

use anyhow::Result;
use clap::{error::ErrorKind, CommandFactory, Parser};
use command::Outcome;
use mlxrs_lab::{summarize, BadOption, Config, Job, Lab};
use options::Options;
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

// As timeout(1) has them.
const TIMED_OUT: u8 = 124;
const LAB_FAILED: u8 = 125;

fn main() -> ExitCode {
    let options = Options::parse();
    let mut config = options.config().unwrap_or_else(|error| refuse(&error));
    config.progress = io::stderr().is_terminal();
    let status = match options.check {
        true => mlxrs_lab::check(&config).map(|()| 0),
        false => run(&options, &config),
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
    let (mut usage, cause) = (Options::command(), format!("{error:#}"));
    usage.error(ErrorKind::ValueValidation, cause).exit()
}

fn run(options: &Options, config: &Config) -> Result<u8> {
    let lab = Lab::boot(config)?;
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
    let (mut jobs, label, _terminal) = if options.command.is_empty() {
        let (job, terminal) = shell::start(lab)?;
        (vec![job], false, terminal)
    } else {
        let jobs = (0..lab.guests()).map(|guest| lab.spawn(guest, &options.command));
        let label = options.label || (lab.guests() > 1 && io::stdout().is_terminal());
        (jobs.collect::<Result<_>>()?, label, None)
    };
    Ok((command::follow(lab, &mut jobs, timeout, label), jobs))
}

/// Puts the stacks of tasks that are stuck in the kernel into its log, if the guest still can.
fn log_blocked_tasks(lab: &Lab, guest: usize) {
    let _ = lab
        .shell(guest, "echo w >/proc/sysrq-trigger")
        .and_then(|job| job.wait(Duration::from_secs(5)));
}
