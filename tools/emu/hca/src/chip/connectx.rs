// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX-2 and ConnectX-3.

mod caps;
mod commands;
mod contexts;
mod cqe;
mod diagnostics;
mod ethernet;
mod fast_register;
mod phy;
mod qp;
mod registers;
mod send_queue;
mod start;
mod steering;
mod uar;

use hca::memory::{key_to_index, Mpt};

use super::hal::Chip;
use crate::firmware::Hal;
use crate::memory::MemoryHal;

pub(super) static CONNECTX: Chip = Chip {
    registers: &registers::Registers,
    caps: caps::caps,
    commands: commands::handler,
    firmware: Hal {
        start: &start::Start,
        contexts: &contexts::Contexts,
        qp: &qp::Qps,
    },
    memory: MemoryHal {
        key_to_index,
        page_shift: Mpt::page_shift,
        ddr: None,
    },
};
