// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connects the user's input to a shell in guest 0.

use anyhow::Result;
use mlxrs_lab::{Control, Input, Job, JobControl, Lab, WindowSize};
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use std::io::{self, IsTerminal, Read};
use std::time::Duration;
use std::{env, thread};

const RESIZE_INTERVAL: Duration = Duration::from_millis(250);

/// Passes every key to the guest, Ctrl-C included, until it is dropped.
pub struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // Fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Starts the shell. If the input is no terminal, the shell reads it as a script.
pub fn start(lab: &Lab) -> Result<(Job, Option<RawTerminal>)> {
    if !io::stdin().is_terminal() {
        let job = lab.spawn_with_input(0, &["bash"], Input::Pipe)?;
        forward_input(job.control());
        return Ok((job, None));
    }

    eprintln!("lab: this is guest 0; `exit` ends the lab");
    let term = format!("TERM={}", env::var("TERM").as_deref().unwrap_or("vt100"));
    let mut size = window_size();
    let job = lab.spawn_with_input(0, &["env", &term, "bash"], Input::Terminal(size))?;
    let raw = RawTerminal::enter()?;
    forward_input(job.control());
    let control = job.control();
    thread::spawn(move || loop {
        thread::sleep(RESIZE_INTERVAL);
        if size != window_size() {
            size = window_size();
            control.send(Control::Resize(size));
        }
    });
    Ok((job, Some(raw)))
}

fn forward_input(control: JobControl) {
    thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let Ok(length @ 1..) = io::stdin().read(&mut bytes) {
            control.send(Control::Write(bytes[..length].to_vec()));
        }
        control.send(Control::CloseInput);
    });
}

fn window_size() -> WindowSize {
    let (rows, columns) = tcgetwinsize(io::stdin()).map_or((24, 80), |it| (it.ws_row, it.ws_col));
    WindowSize { rows, columns }
}
