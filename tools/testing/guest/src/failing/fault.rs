// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Asking the kernel, or the emulator, for one failure.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result};
use nix::errno::Errno;

/// The emulator's fault console in configuration space.
const CONSOLE: u64 = 0xb0;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Allocation,
    Command,
}

pub struct Fault {
    kind: Kind,
    control: File,
    offset: u64,
}

impl Fault {
    pub fn new(kind: Kind, function: &Path) -> Result<Self> {
        let (path, offset) = match kind {
            Kind::Allocation => ("/proc/thread-self/fail-nth".into(), 0),
            Kind::Command => (function.join("config"), CONSOLE),
        };
        let control = File::options().read(true).write(true).open(&path);
        Ok(Self {
            kind,
            control: control.with_context(|| format!("cannot open {}", path.display()))?,
            offset,
        })
    }

    fn say(&self, line: &str) -> Result<()> {
        let line = format!("{line}\n");
        Ok(self.control.write_all_at(line.as_bytes(), self.offset)?)
    }

    fn answers(&self, line: &str) -> Result<bool> {
        let mut answer = [0; 8];
        self.control.read_at(&mut answer, self.offset)?;
        Ok(answer.starts_with(line.as_bytes()))
    }

    /// Spares the next probe most of its context memory, and so most of its commands.
    pub fn keep_tables_small(&self) -> Result<()> {
        match self.kind {
            Kind::Allocation => Ok(()),
            // The end of each trial clears every rule.
            Kind::Command => self.say("few-objects"),
        }
    }

    /// Has the next MAP_ICM fail, and says whether this kind of fault can do that.
    pub fn refuse_next_mapping(&self) -> Result<bool> {
        match self.kind {
            Kind::Allocation => Ok(false),
            Kind::Command => self
                .say("refuse:status=INTERNAL_ERR:command=MAP_ICM")
                .map(|()| true),
        }
    }

    /// Runs `body`, whose `nth` allocation or command fails. Also tells whether it had that many.
    pub fn during<T>(&self, nth: u32, body: impl FnOnce() -> T) -> Result<(T, bool)> {
        match self.kind {
            Kind::Allocation => {
                self.say(&nth.to_string())?;
                let result = body();
                let struck = self.answers("0\n")?;
                self.say("0").map(|()| (result, struck))
            }
            Kind::Command => {
                // A driver can only answer a refused teardown with a reset.
                let skip = nth - 1;
                self.say(&format!(
                    "refuse:status=INTERNAL_ERR:except=teardown:skip={skip}"
                ))?;
                let result = body();
                self.say("count")?;
                let struck = self.answers("ok 1\n")?;
                self.say("clear").map(|()| (result, struck))
            }
        }
    }

    /// What a call must give if the fault makes it fail.
    pub fn errno(&self) -> Errno {
        match self.kind {
            Kind::Allocation => Errno::ENOMEM,
            Kind::Command => Errno::EIO,
        }
    }
}
