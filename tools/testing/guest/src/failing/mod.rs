// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes each allocation or firmware command of an operation fail in turn.

mod fault;
mod frames;
#[expect(unsafe_code)]
mod interface;
mod objects;

use std::{
    cell::{Cell, RefCell},
    fs, io,
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::{usage::Usage, verbs};
use fault::{Fault, Kind};

/// The most that an adapter has.
const BARS: u32 = 3;

#[derive(clap::Args)]
pub struct Failing {
    /// What is to fail. For allocations, set up the kernel's fault injection first.
    kind: Kind,
    /// The adapter's PCI function in sysfs.
    function: PathBuf,
    /// Tries the probe of that function, which has no driver, and not the verbs.
    #[arg(long, group = "operation")]
    probe: bool,
    /// Tries the verbs of raw packet QPs, and not the others.
    #[arg(long, group = "operation")]
    frames: bool,
    /// Tries opening this network interface.
    #[arg(long, group = "operation", value_name = "INTERFACE")]
    open: Option<String>,
    /// Tries resizing the rings of this network interface.
    #[arg(long, group = "operation", value_name = "INTERFACE")]
    rings: Option<String>,
    /// Fails only every Nth, starting with the first.
    #[arg(long, value_name = "N", default_value = "1")]
    step: NonZeroUsize,
}

impl Failing {
    pub fn run(&self) -> Result<()> {
        let trial = Trial {
            fault: Fault::new(self.kind, &self.function)?,
            step: self.step,
            refused: Cell::new(0),
            tolerated: Cell::new(0),
            surprises: RefCell::default(),
        };
        if let Some(name) = &self.open {
            interface::set_up(name, false)?;
        }
        let before = Usage::now()?;
        match (&self.open, &self.rings) {
            (Some(name), _) => interface::open(&trial, name)?,
            (_, Some(name)) => interface::resize_rings(&trial, name)?,
            _ if self.probe => self.probe(&trial)?,
            _ if self.frames => frames::try_all(&trial)?,
            _ => objects::try_all(&trial)?,
        }
        // New rings have other numbers, whose contexts may take more chunks or fewer.
        if self.rings.is_none() {
            Usage::now()?.expect(&before)?;
        }
        let surprises = trial.surprises.take();
        ensure!(surprises.is_empty(), "{}", surprises.join("\n"));
        println!("refused {}", trial.refused.get());
        println!("tolerated {}", trial.tolerated.get());
        Ok(())
    }

    fn probe(&self, trial: &Trial) -> Result<()> {
        let address = self.function.file_name().context("no PCI address")?;
        let tell = |file: &str| {
            let file = format!("/sys/bus/pci/drivers/mlxrs/{file}");
            fs::write(file, address.as_encoded_bytes()).map_err(errno_of)
        };
        let mut bars = 0..BARS;
        let bind = || {
            trial.fault.keep_tables_small().map_err(|_| Errno::ENXIO)?;
            match tell("bind") {
                // The PCI core says so if it has no memory to reserve a BAR with.
                Err(Errno::EBUSY) if self.kind == Kind::Allocation && bars.next().is_some() => {
                    Err(Errno::ENOMEM)
                }
                result => result,
            }
        };
        trial.change("probe", bind, || Ok(tell("unbind")?))?;
        Ok(tell("unbind")?)
    }
}

fn errno_of(error: io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

struct Trial {
    fault: Fault,
    step: NonZeroUsize,
    refused: Cell<u32>,
    /// Attempts that succeeded in spite of the fault.
    tolerated: Cell<u32>,
    /// Failures with another errno than the fault's.
    surprises: RefCell<Vec<String>>,
}

impl Trial {
    /// Repeats `attempt` with the fault ever later, and returns what it makes once there is none.
    ///
    /// Each failure must have the fault's errno, and leave the adapter's tables as they were.
    fn repeat<T>(
        &self,
        name: &str,
        mut attempt: impl FnMut() -> verbs::Result<T>,
        undo: impl Fn(T) -> Result<()>,
    ) -> Result<T> {
        for nth in (1..).step_by(self.step.get()) {
            let before = Usage::now()?;
            let (result, struck) = self.fault.during(nth, &mut attempt)?;
            let context = || format!("{name}, with failure {nth}");
            let count = match result {
                result if !struck => return result.with_context(|| format!("{name}, unharmed")),
                Ok(made) => undo(made).map(|()| &self.tolerated)?,
                Err(errno) => {
                    if errno != self.fault.errno() {
                        let surprise = format!("{}: {errno}", context());
                        self.surprises.borrow_mut().push(surprise);
                    }
                    Usage::now()?.expect_tables(&before).with_context(context)?;
                    &self.refused
                }
            };
            count.set(count.get() + 1);
        }
        unreachable!()
    }

    fn create<T>(&self, name: &str, attempt: impl FnMut() -> verbs::Result<T>) -> Result<T> {
        self.repeat(name, attempt, |_made| Ok(()))
    }

    fn change(
        &self,
        name: &str,
        attempt: impl FnMut() -> verbs::Result<()>,
        undo: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.repeat(name, attempt, |()| undo())
    }
}
