// SPDX-License-Identifier: GPL-2.0

//! What a command says, and how it can fail.

use hca::command::{
    Hcr,
    HcrControl,
    Opcode,
    Status, //
};
use kernel::{
    device::Device,
    fmt,
    prelude::*,
    time::Delta, //
};

/// How firmware ended a command, and its immediate result.
pub(super) type Answer = (Status, u64);

/// A firmware command, without the contents of its mailboxes.
#[derive(Clone, Copy)]
pub struct Command {
    opcode: Opcode,
    modifier: u8,
    object: u32,
    parameter: u64,
    output_mailbox: bool,
    expected: Status,
    optional: bool,
}

impl Command {
    pub(crate) const fn new(opcode: Opcode) -> Self {
        Self::on(opcode, 0)
    }

    /// A command with an input modifier, which is mostly the number of an object.
    pub const fn on(opcode: Opcode, object: u32) -> Self {
        Self {
            opcode,
            modifier: 0,
            object,
            parameter: 0,
            output_mailbox: false,
            expected: Status::OK,
            optional: false,
        }
    }

    /// Sets the opcode modifier.
    pub const fn with_modifier(mut self, modifier: u8) -> Self {
        self.modifier = modifier;
        self
    }

    /// Sets the immediate input of a command that has no input mailbox.
    pub(crate) const fn with_parameter(mut self, parameter: u64) -> Self {
        self.parameter = parameter;
        self
    }

    /// Gives firmware somewhere to write, whether or not anybody reads it.
    pub(crate) const fn with_output_mailbox(mut self) -> Self {
        self.output_mailbox = true;
        self
    }

    /// Names a refusal that the caller deals with, and that is not worth a message.
    pub const fn expecting(mut self, status: Status) -> Self {
        self.expected = status;
        self
    }

    /// Makes every refusal one that is expected.
    pub(crate) const fn optional(mut self) -> Self {
        self.optional = true;
        self
    }

    pub(crate) fn expects(&self, status: Status) -> bool {
        self.optional || status == self.expected
    }

    pub(super) fn timeout(&self) -> Delta {
        // NOP is the test of whether interrupts arrive, and takes firmware no time.
        Delta::from_secs(if self.opcode == Opcode::NOP { 10 } else { 60 })
    }

    fn step(&self, detail: (&'static str, u64)) -> trace::Step<'static> {
        trace::Step {
            what: self.opcode.name().unwrap_or("?"),
            object: self.object,
            detail,
        }
    }

    pub(super) fn trace_start(&self, device: &impl AsRef<Device>) {
        trace::command(device, || self.step(("modifier", self.modifier.into())));
    }

    pub(super) fn trace_end(&self, device: &impl AsRef<Device>, answer: Result<Answer, Failure>) {
        trace::answer(device, || {
            self.step(match answer {
                Ok((status, output)) => (status.name().unwrap_or("?"), output),
                Err(_) => ("UNANSWERED", 0),
            })
        });
    }

    pub(super) fn encode(&self, input_mailbox: Option<u64>, output_mailbox: u64) -> Hcr {
        let control = HcrControl::zeroed()
            .with_opcode(self.opcode)
            .with_modifier(self.modifier);
        Hcr::zeroed()
            .with_input(input_mailbox.unwrap_or(self.parameter))
            .with_input_modifier(self.object)
            .with_output(if self.output_mailbox {
                output_mailbox
            } else {
                0
            })
            .with_control(control)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({:#x})", self.opcode, self.object)
    }
}

/// Why a command did not succeed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Firmware did not carry it out.
    Refused(Status),
    /// Nobody knows whether it was carried out, but the adapter has been stopped since.
    Dead,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let Failure::Refused(status) = failure else {
            return EIO;
        };
        match status {
            Status::BAD_PARAM
            | Status::BAD_QP_STATE
            | Status::BAD_PKT
            | Status::BAD_SEG_PARAM
            | Status::BAD_SIZE => EINVAL,
            Status::BAD_OP => EOPNOTSUPP,
            Status::EXCEED_LIM => ENOMEM,
            Status::RESOURCE_BUSY | Status::REG_BOUND => EBUSY,
            Status::MULTI_FUNC_REQ => EACCES,
            _ => EIO,
        }
    }
}
