// SPDX-License-Identifier: GPL-2.0

//! Firmware that has been started, and the memory in which it runs.

use crate::{
    cmd::{
        Cmd,
        Command, //
    },
    icm::memory::{
        affordable,
        IcmMemory,
        Purpose, //
    },
    undo::Undo, //
};
use core::ops::Range;
use hca::{
    command::Opcode,
    firmware::QueryFw, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The part of a card's own memory that is free for tables.
pub(crate) struct CardMemory {
    pub(crate) range: Range<u64>,
    /// The BAR that shows it, unless it is hidden.
    pub(crate) bar: Option<u8>,
}

/// Firmware that has been started. Dropping this stops it.
pub struct Firmware {
    pub(crate) info: QueryFw,
    /// Where the tables go, if that is on the card and not in the ICM.
    pub(crate) card_memory: Option<CardMemory>,
    pub(crate) _area: Option<IcmMemory>,
    pub(crate) _disable: Option<Undo>,
}

impl Firmware {
    /// Gives firmware the memory that it asks for, and runs it there.
    pub(crate) fn in_host_memory(
        cmd: &Arc<Cmd>,
        info: QueryFw,
        disable: Option<Undo>,
    ) -> Result<Self> {
        let size = affordable(cmd, u64::from(info.pages()) * hca::PAGE_SIZE as u64)?;
        let firmware = Self {
            info,
            card_memory: None,
            _area: Some(IcmMemory::new(cmd, Purpose::Firmware, size)?),
            _disable: disable,
        };
        cmd.run(Command::new(Opcode::RUN_FW))?;
        Ok(firmware)
    }
}
