// SPDX-License-Identifier: GPL-2.0

//! Commands that run on drop, to take back what an earlier command gave the adapter.

use crate::cmd::{
    Cmd,
    Command,
    Failure, //
};
use core::ops::Deref;
use hca::{
    command::Status,
    Layout, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Takes back, when dropped, what an earlier command gave the adapter.
///
/// Declare it before the memory in question. That memory is then freed only once the adapter has
/// let go of it or has been reset.
pub struct Undo {
    cmd: Arc<Cmd>,
    /// The command to run, until it has run.
    command: Option<Command>,
}

impl Undo {
    pub(crate) fn new(cmd: &Arc<Cmd>, command: Command) -> Self {
        Self {
            cmd: cmd.clone(),
            command: Some(command),
        }
    }

    /// Gives the adapter a `context` by the command `sw2hw`, until `hw2sw` runs on drop.
    pub(crate) fn sw2hw(
        cmd: &Arc<Cmd>,
        sw2hw: Command,
        context: &impl Layout,
        hw2sw: Command,
    ) -> Result<Self> {
        cmd.send(sw2hw, context)?;
        Ok(Self::new(cmd, hw2sw))
    }

    /// Runs the command now. If firmware answers `refusal`, the command stays due. After any
    /// refusal that is not expected, only a reset can take the memory away from the adapter.
    pub(crate) fn run_unless(&mut self, refusal: Status) -> Result<(), Failure> {
        if let Some(command) = self.command.map(|command| command.expecting(refusal)) {
            match self.cmd.run(command) {
                Err(failure @ Failure::Refused(status)) if command.expects(status) => {
                    return Err(failure)
                }
                Err(Failure::Refused(_)) => self.cmd.abandon(),
                Ok(_) | Err(Failure::Dead) => {}
            }
        }
        self.command = None;
        Ok(())
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        // `OK` is no refusal, so only an optional command can fail.
        let _ = self.run_unless(Status::OK);
    }
}

/// A context that the hardware owns, with the `memory` that it names. Dropping this takes the
/// context back, and only then drops the memory.
pub struct HwOwned<M> {
    _hw2sw: Undo,
    memory: M,
}

impl<M> HwOwned<M> {
    pub(crate) fn new(hw2sw: Undo, memory: M) -> Self {
        Self {
            _hw2sw: hw2sw,
            memory,
        }
    }
}

impl<M> Deref for HwOwned<M> {
    type Target = M;

    #[inline(always)]
    fn deref(&self) -> &M {
        &self.memory
    }
}
