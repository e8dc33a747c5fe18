// SPDX-License-Identifier: GPL-2.0

//! The adapter's free-running clock, with which it can stamp completions.

use crate::cmd::{
    Cmd,
    Command, //
};
use hca::{
    command::Opcode,
    firmware::{
        InitHca,
        QueryFw, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::{
    pci::Registers,
    Volatile, //
};

/// A clock whose frequency is known.
pub struct Clock {
    mhz: Volatile<u32>,
}

fn query_mhz(cmd: &Cmd) -> Option<u32> {
    let state: InitHca = cmd.query(Command::new(Opcode::QUERY_HCA)).ok()?;
    Some(state.clock_mhz().into()).filter(|&mhz| mhz != 0)
}

impl Clock {
    /// Asks firmware for the frequency, which it knows once INIT_HCA has run.
    pub(crate) fn new(cmd: &Cmd) -> Option<Self> {
        query_mhz(cmd).map(|mhz| Self {
            mhz: Volatile::<u32>::new(mhz),
        })
    }

    /// Asks again. Firmware may change the frequency when it opens a port.
    pub(crate) fn recalibrate(&self, cmd: &Cmd) {
        if let Some(mhz) = query_mhz(cmd) {
            self.mhz.set(mhz);
        }
    }

    /// The frequency.
    pub fn khz(&self) -> u64 {
        u64::from(self.mhz.get()) * 1000
    }
}

/// The register that shows the clock's count.
pub struct ClockRegister {
    halves: Registers,
    cmd: Arc<Cmd>,
}

impl ClockRegister {
    /// Maps it, for an adapter that has a [`Clock`].
    pub fn map(cmd: &Arc<Cmd>, fw: &QueryFw) -> Result<Self> {
        let (bar, offset) = (u32::from(fw.clock_bar()) * 2, fw.clock().try_into()?);
        Ok(Self {
            halves: Registers::map(cmd.function(), bar, offset, size_of::<u64>())?,
            cmd: cmd.clone(),
        })
    }

    /// Reads the count, unless the adapter has stopped or vanished. Does not sleep.
    pub fn read(&self) -> Option<u64> {
        let read = || {
            let [high, low, high_again] = [0, 4, 0].map(|offset| self.halves.read32(offset));
            // After a carry, the low half will not wrap again for seconds.
            let low = if high == high_again {
                low
            } else {
                self.halves.read32(4)
            };
            u64::from(high_again) << 32 | u64::from(low)
        };
        self.cmd
            .while_running(|_| read())
            .filter(|&count| count != u64::MAX)
    }
}
