// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The HCR, and the commands that the chips share.
//!
//! Each command's function is named after its opcode. A chip's own commands come first, so
//! that a chip can also replace or wrap one of these.

mod command;
mod dispatch;
mod hal;
mod hcr;
pub(crate) mod icm;
mod init_hca;
mod mcg;
mod mpt;
pub(crate) mod ports;
pub(crate) mod qp;
pub(crate) mod query;
pub(crate) mod queues;
mod state;

pub(crate) use self::command::{existing, Command, Mailbox, Reply};
pub(crate) use self::dispatch::ChipCommands;
pub(crate) use self::hal::{ContextHal, Hal, StartHal};
pub(crate) use self::hcr::CommandQueue;
pub(crate) use self::state::{Firmware, Handler, Hca, Stage, ANY_STAGE, OPEN, RUNNING_OR_OPEN};
