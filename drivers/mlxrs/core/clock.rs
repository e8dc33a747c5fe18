// SPDX-License-Identifier: GPL-2.0

//! The adapter's free-running clock, with which it can stamp completions.

use crate::cmd::{
    Cmd,
    Command, //
};
use hca::{
    command::Opcode,
    firmware::InitHca, //
};
use support::Volatile;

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
