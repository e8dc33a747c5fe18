// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connects this process's input to a command in a guest.

use crate::protocol::{Control, Input, WindowSize};
use rustix::termios::{tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use std::{env, thread};

const RESIZE_INTERVAL: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 64 << 10;
/// How many chunks may wait in a guest for a command that does not read.
const WINDOW: usize = 8;

/// The input that suits this process's own.
pub fn input() -> Input {
    match io::stdin().is_terminal() {
        true => Input::Terminal(window_size()),
        false => Input::Pipe,
    }
}

/// Tells `command` what kind of terminal it has, if it has one.
pub fn with_term(input: Input, command: Vec<OsString>) -> Vec<OsString> {
    let term = format!("TERM={}", env::var("TERM").as_deref().unwrap_or("vt100"));
    match input {
        // A shell runs it, since `env` would take a program with `=` in its name for a variable.
        Input::Terminal(_) => {
            let prefix = ["env", &term, "sh", "-c", r#"exec "$@""#, "sh"];
            prefix.into_iter().map(Into::into).chain(command).collect()
        }
        _ => command,
    }
}

/// Passes the input on. On a terminal that is every key, Ctrl-C included, until this is dropped.
pub struct Forwarding {
    saved: Option<Termios>,
    unread: Receiver<()>,
}

impl Forwarding {
    pub fn start(
        input: Input,
        send: impl Fn(Control) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (window, unread) = mpsc::sync_channel(WINDOW);
        let mut saved = None;
        if let Input::Terminal(size) = input {
            let mut raw = saved.insert(tcgetattr(io::stdin())?).clone();
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
            let send = send.clone();
            thread::spawn(move || follow_window(size, send));
        }
        if input != Input::Empty {
            thread::spawn(move || forward(&window, send));
        }
        Ok(Self { saved, unread })
    }

    /// Takes an [`Event::InputTaken`](crate::Event::InputTaken).
    pub fn taken(&self) {
        let _ = self.unread.try_recv();
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        if let Some(saved) = &self.saved {
            // Fails only if the terminal has gone.
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, saved);
        }
    }
}

fn forward(window: &SyncSender<()>, send: impl Fn(Control)) {
    let mut bytes = vec![0; CHUNK_BYTES];
    while let (Ok(()), Ok(length @ 1..)) = (window.send(()), io::stdin().read(&mut bytes)) {
        send(Control::Write(bytes[..length].to_vec()));
    }
    send(Control::CloseInput);
}

fn follow_window(mut size: WindowSize, send: impl Fn(Control)) {
    loop {
        thread::sleep(RESIZE_INTERVAL);
        if size != window_size() {
            size = window_size();
            send(Control::Resize(size));
        }
    }
}

fn window_size() -> WindowSize {
    let (rows, columns) = tcgetwinsize(io::stdin()).map_or((24, 80), |it| (it.ws_row, it.ws_col));
    WindowSize { rows, columns }
}
