// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs commands and relays their input and output.

use crate::pace::Pace;
use crate::Reporter;
use mlxrs_lab_agent::{Control, Event, Input, JobId, Report, Stream, WindowSize};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::process::{kill_process_group, pidfd_open, Pid, PidfdFlags, Signal};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcsetwinsize, Winsize};
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{mpsc, Arc, Mutex};
use std::thread;

/// As much as a pipe holds.
const CHUNK_BYTES: usize = 64 << 10;

/// Enough reads to empty a pipe or a terminal, yet a bound on a background process that never
/// stops writing.
const READS_AFTER_EXIT: usize = 32;

struct Running {
    group: Pid,
    input: Option<mpsc::Sender<Vec<u8>>>,
    terminal: Option<File>,
    pace: Arc<Pace>,
}

/// The commands that have not exited.
#[derive(Clone)]
pub struct Jobs {
    running: Arc<Mutex<HashMap<JobId, Running>>>,
    reporter: Reporter,
}

impl Jobs {
    pub fn new(reporter: Reporter) -> Self {
        Self {
            running: Arc::default(),
            reporter,
        }
    }

    /// Starts `command`. If that fails, the job ends as it would in a shell.
    pub fn spawn(&self, id: JobId, command: &[OsString], input: Input) {
        if let Err(error) = self.try_spawn(id, command, input) {
            let (status, cause) = match error.kind() {
                ErrorKind::NotFound => (127, "command not found".to_owned()),
                _ => (126, error.to_string()),
            };
            let program = command.first().cloned().unwrap_or_default();
            let message = format!("{}: {cause}\n", program.to_string_lossy());
            self.report(id, Event::Output(Stream::Stderr, message.into_bytes()));
            self.report(id, Event::Exit(status));
        }
    }

    fn try_spawn(&self, id: JobId, command: &[OsString], input: Input) -> io::Result<()> {
        let (mut child, terminal) = match input {
            Input::Empty => (spawn_with_pipes(command, Stdio::null())?, None),
            Input::Pipe => (spawn_with_pipes(command, Stdio::piped())?, None),
            Input::Terminal(size) => {
                let (child, terminal) = spawn_on_terminal(command, size)?;
                (child, Some(terminal))
            }
        };
        let terminal_copy = || terminal.as_ref().map(File::try_clone).transpose();
        let stdin = child.stdin.take().map(file).or(terminal_copy()?);
        let stdout = child.stdout.take().map(file).or(terminal_copy()?);
        let stderr = child.stderr.take().map(file);
        let outputs = [(Stream::Stdout, stdout), (Stream::Stderr, stderr)]
            .into_iter()
            .filter_map(|(stream, source)| Some((stream, source?)))
            .collect();

        let group = Pid::from_child(&child);
        let exited = pidfd_open(group, PidfdFlags::empty())?;
        let pace = Arc::<Pace>::default();
        let running = Running {
            pace: pace.clone(),
            group,
            input: stdin.map(|stdin| self.feed(id, stdin)),
            terminal,
        };
        self.running.lock().unwrap().insert(id, running);
        let jobs = self.clone();
        thread::spawn(move || jobs.attend(id, child, &exited, outputs, &pace));
        Ok(())
    }

    /// Writes from a thread, so that a command that does not read cannot stall the agent.
    fn feed(&self, id: JobId, mut input: File) -> mpsc::Sender<Vec<u8>> {
        let ((sender, chunks), jobs) = (mpsc::channel::<Vec<u8>>(), self.clone());
        thread::spawn(move || {
            let mut write = |bytes: Vec<u8>| input.write_all(&bytes);
            chunks
                .iter()
                .try_for_each(|it| write(it).map(|()| jobs.report(id, Event::InputTaken)))
        });
        sender
    }

    pub fn control(&self, id: JobId, control: Control) {
        let mut running = self.running.lock().unwrap();
        let Some(job) = running.get_mut(&id) else {
            return;
        };
        // Each of these fails only if the command is exiting.
        match (control, &job.input, &job.terminal) {
            (Control::Write(bytes), Some(input), _) => drop(input.send(bytes)),
            (Control::CloseInput, ..) => job.input = None,
            (Control::Resize(size), _, Some(terminal)) => drop(resize(terminal, size)),
            (Control::Pace, ..) => job.pace.enforce(true),
            (Control::OutputTaken, ..) => job.pace.taken(),
            (Control::Kill, ..) => {
                job.pace.enforce(false);
                let _ = kill_process_group(job.group, Signal::KILL);
            }
            (Control::Write(_) | Control::Resize(_), ..) => {}
        }
    }

    /// Reports the exit without waiting for the output to close, which a server left in the
    /// background would prevent.
    fn attend(
        &self,
        id: JobId,
        mut child: Child,
        exited: &OwnedFd,
        mut outputs: Outputs,
        pace: &Pace,
    ) {
        loop {
            let seen = self.relay(id, &mut outputs, Some(exited), None);
            if seen.exited {
                break;
            }
            pace.sent(seen.chunks);
        }
        for _ in 0..READS_AFTER_EXIT {
            if self
                .relay(id, &mut outputs, None, Some(&Timespec::default()))
                .chunks
                == 0
            {
                break;
            }
        }
        self.running.lock().unwrap().remove(&id);
        let status = child.wait().ok();
        let code = status.and_then(|status| status.code().or(status.signal().map(|n| 128 + n)));
        self.report(id, Event::Exit(code.map_or(u8::MAX, |code| code as u8)));
        while !outputs.is_empty() {
            self.relay(id, &mut outputs, None, None);
        }
    }

    /// Waits for output or for `exited`, passes on one read of each stream, and drops closed ones.
    fn relay(
        &self,
        id: JobId,
        outputs: &mut Outputs,
        exited: Option<&OwnedFd>,
        timeout: Option<&Timespec>,
    ) -> Seen {
        let streams = outputs
            .iter()
            .map(|(_, file)| PollFd::new(file, PollFlags::IN));
        let exit = exited.map(|fd| PollFd::new(fd, PollFlags::IN));
        let mut watched: Vec<_> = streams.chain(exit).collect();
        while poll(&mut watched, timeout) == Err(rustix::io::Errno::INTR) {}
        let ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();

        let mut ready = ready.into_iter();
        let mut chunks = 0;
        outputs.retain_mut(|(stream, source)| {
            if ready.next() != Some(true) {
                return true;
            }
            let mut bytes = vec![0; CHUNK_BYTES];
            // A terminal reports its end as an error.
            let Ok(length @ 1..) = source.read(&mut bytes) else {
                return false;
            };
            bytes.truncate(length);
            self.report(id, Event::Output(*stream, bytes));
            chunks += 1;
            true
        });
        Seen {
            chunks,
            exited: ready.next() == Some(true),
        }
    }

    fn report(&self, id: JobId, event: Event) {
        self.reporter.report(Report::Job(id, event));
    }
}

type Outputs = Vec<(Stream, File)>;

struct Seen {
    chunks: usize,
    exited: bool,
}

fn file(pipe: impl Into<OwnedFd>) -> File {
    File::from(pipe.into())
}

fn spawn_with_pipes(command: &[OsString], stdin: Stdio) -> io::Result<Child> {
    let (program, arguments) = command.split_first().ok_or(ErrorKind::NotFound)?;
    Command::new(program)
        .args(arguments)
        .process_group(0)
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
}

fn spawn_on_terminal(command: &[OsString], size: WindowSize) -> io::Result<(Child, File)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = file(openpt(flags)?);
    unlockpt(&terminal)?;
    resize(&terminal, size)?;
    let peer = ioctl_tiocgptpeer(&terminal, flags)?;
    let child = Command::new("setsid")
        .arg("--ctty")
        .args(command)
        .stdin(peer.try_clone()?)
        .stdout(peer.try_clone()?)
        .stderr(peer)
        .spawn()?;
    Ok((child, terminal))
}

fn resize(terminal: &File, size: WindowSize) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}
