// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs the user's command and prints its output.

use crate::lines::Lines;
use anyhow::{Context, Result};
use mlxrs_lab::{Control, Event, Job, Lab, Stream};
use mlxrs_lab_agent::{client::print, terminal::Forwarding};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// How soon a guest's printer notices that the run is over.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// How the commands ended.
#[derive(Default)]
pub struct Outcome {
    /// Guest and status, in the order of exit.
    pub failures: Vec<(usize, u8)>,
    /// The guests whose commands have not exited.
    pub running: Vec<usize>,
    /// Why the run ended early.
    pub error: Option<anyhow::Error>,
}

/// Prints the output of `jobs`, which belong to guests 0 and up, until all have exited or
/// `timeout` has passed. The caller keeps the jobs, so that it can look at those that hang.
pub fn follow(
    lab: &Lab,
    jobs: &mut [Job],
    timeout: Duration,
    label: bool,
    input: Option<Forwarding>,
) -> Outcome {
    let input = Mutex::new(input);
    let start = Instant::now();
    let several = jobs.len() > 1;
    let outcome = Mutex::new(Outcome {
        running: (0..jobs.len()).collect(),
        ..Outcome::default()
    });
    let follow_one = |guest: usize, job: &Job, printer: &mut Printer| loop {
        match job.next_event(CHECK_INTERVAL)? {
            Some(Event::Output(stream, bytes)) => {
                printer.print(stream, &bytes)?;
                job.control().send(Control::OutputTaken);
            }
            Some(Event::Exit(status)) => {
                printer.finish()?;
                let mut outcome = outcome.lock().unwrap();
                outcome.running.retain(|&other| other != guest);
                if status != 0 {
                    outcome.failures.push((guest, status));
                }
                if several {
                    lab.retire(guest);
                }
            }
            Some(Event::InputTaken) => input.lock().unwrap().iter().for_each(Forwarding::taken),
            None => {}
        }
        let outcome = outcome.lock().unwrap();
        if outcome.running.is_empty() || outcome.error.is_some() || start.elapsed() > timeout {
            return Ok(());
        }
    };
    thread::scope(|scope| {
        for (guest, job) in jobs.iter_mut().enumerate() {
            let (follow_one, outcome) = (&follow_one, &outcome);
            scope.spawn(move || {
                job.control().send(Control::Pace);
                let mut printer = Printer::new(label.then_some(guest), several);
                let result: Result<()> = follow_one(guest, job, &mut printer);
                if let Err(error) = result.and(printer.finish()) {
                    outcome.lock().unwrap().error.get_or_insert(error);
                }
            });
        }
    });
    outcome.into_inner().unwrap()
}

/// Prints one guest's output: untouched if it is alone and has no label, otherwise by lines.
struct Printer(Option<[Lines; 2]>);

impl Printer {
    fn new(label: Option<usize>, several: bool) -> Self {
        let lines = || Lines::new(label.map_or(String::new(), |guest| format!("[{guest}] ")));
        Self((several || label.is_some()).then(|| [lines(), lines()]))
    }

    fn print(&mut self, stream: Stream, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Some(lines) => write(stream, &lines[stream as usize].push(bytes)),
            None => write(stream, bytes),
        }
    }

    fn finish(&mut self) -> Result<()> {
        if let Some([stdout, stderr]) = &mut self.0 {
            write(Stream::Stdout, &stdout.finish())?;
            write(Stream::Stderr, &stderr.finish())?;
        }
        Ok(())
    }
}

fn write(stream: Stream, bytes: &[u8]) -> Result<()> {
    print(stream, bytes).context("cannot print the command's output")
}
