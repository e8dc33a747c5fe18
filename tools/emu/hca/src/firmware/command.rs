// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A command, its mailboxes and its result.

use hca::command::{Opcode, Status, MAILBOX_SIZE};
use hca::Layout;
use wire::Buffer;

use crate::device::Device;
use crate::memory::{Direction, ObjectKind};
use crate::trace::Tracer;
use crate::violation::{Checked, Rule, Violation};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Command {
    pub(crate) opcode: Opcode,
    pub(crate) modifier: u8,
    pub(crate) input: u64,
    pub(crate) input_modifier: u32,
    pub(crate) output: u64,
}

impl Command {
    /// The QPN, CQN, SRQN or EQN in the input modifier.
    pub(crate) fn number(&self) -> u32 {
        self.input_modifier & 0xff_ffff
    }

    /// Refuses any opcode modifier but these.
    pub(crate) fn check_modifier(&self, known: &[u8]) -> Checked {
        require!(
            known.contains(&self.modifier),
            UnknownCommand,
            "modifier {}",
            self.modifier
        );
        Ok(())
    }

    pub(crate) fn inbox(&self, device: &Device) -> Checked<Mailbox> {
        Mailbox::at(device, self.input, Direction::Read)
    }

    pub(crate) fn outbox(&self, device: &Device) -> Checked<Mailbox> {
        Mailbox::at(device, self.output, Direction::Write)
    }
}

/// Why a command failed. It has a violation only if the driver is to blame.
pub(crate) struct CommandError {
    pub(super) status: Status,
    pub(super) violation: Option<Violation>,
}

/// The immediate result of a command.
pub(crate) type Reply<T = u64> = Result<T, CommandError>;

impl CommandError {
    pub(crate) fn blaming(status: Status, violation: Violation) -> Self {
        Self {
            status,
            violation: Some(violation),
        }
    }
}

impl From<Status> for CommandError {
    fn from(status: Status) -> Self {
        Self {
            status,
            violation: None,
        }
    }
}

impl From<Violation> for CommandError {
    fn from(violation: Violation) -> Self {
        let status = match violation.rule {
            Rule::UnknownCommand => Status::BAD_OP,
            Rule::CommandOrder => Status::BAD_SYS_STATE,
            Rule::ObjectState => Status::BAD_RES_STATE,
            Rule::UnmappedDma => Status::INTERNAL_ERR,
            Rule::UnmappedContext => Status::ICM_ERROR,
            Rule::ContextInUse => Status::RESOURCE_BUSY,
            _ => Status::BAD_PARAM,
        };
        Self::blaming(status, violation)
    }
}

/// A command's page of input or output.
pub(crate) struct Mailbox {
    pub(super) memory: Buffer,
    tracer: Tracer,
}

impl Mailbox {
    fn at(device: &Device, address: u64, direction: Direction) -> Checked<Self> {
        let usable = address != 0 && address % MAILBOX_SIZE as u64 == 0;
        require!(usable, BadParameter, "mailbox at {address:#x}");
        Ok(Self {
            memory: device.memory.bus.buffer(address, MAILBOX_SIZE, direction)?,
            tracer: device.monitor.tracer,
        })
    }

    pub(crate) fn get<T: Layout>(&self) -> T {
        self.tracer.input(self.memory.load())
    }

    /// Like [`Self::get`], but without a trace.
    pub(crate) fn peek<T: Layout>(&self) -> T {
        self.memory.load()
    }

    /// What lies beyond the mailbox reads as zero.
    fn load_at<T: Layout>(&self, offset: usize) -> T {
        let mut bytes = vec![0; T::SIZE];
        self.memory.read(offset, &mut bytes);
        T::read_from(&bytes)
    }

    pub(crate) fn get_at<T: Layout>(&self, offset: usize) -> T {
        self.tracer.input(self.load_at(offset))
    }

    /// `count` entries from `offset` on. The trace leaves out those that are zero.
    pub(crate) fn get_table<T: Layout + PartialEq>(&self, offset: usize, count: usize) -> Vec<T> {
        let entries = (0..count).map(|index| self.load_at::<T>(offset + index * T::SIZE));
        let trace = |entry| self.tracer.only_if(entry != T::default()).input(entry);
        entries.map(trace).collect()
    }

    pub(crate) fn put_bytes(&self, bytes: &[u8]) {
        self.memory.write(0, bytes);
    }

    pub(crate) fn put<T: Layout>(&self, value: &T) -> Reply {
        self.tracer.output(value);
        self.memory.store(value);
        Ok(0)
    }
}

/// Refuses a command that names an object which does not exist.
pub(crate) fn existing<T>(kind: ObjectKind, object: Option<T>) -> Checked<T> {
    object.ok_or_else(|| violation!(ObjectState, "the {kind:?} does not exist"))
}
