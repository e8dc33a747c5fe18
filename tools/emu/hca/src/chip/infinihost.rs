// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost: Tavor, and the mem-free Arbel and Sinai.
//!
//! The two share their HALs, each of which has a `mem_free` flag that is set for Arbel.

mod caps;
mod chain;
mod commands;
mod contexts;
mod cqe;
mod ddr;
mod qp;
mod registers;
mod start;

use hca::memory::{key_to_index, Mpt};
use hca::PAGE_SHIFT;

use self::contexts::Contexts;
use self::ddr::{DDR_SIZE, DDR_START};
use self::qp::Qps;
use self::registers::Registers;
use self::start::Start;
use super::hal::Chip;
use crate::firmware::Hal;
use crate::memory::MemoryHal;

pub(super) static TAVOR: Chip = Chip {
    registers: &Registers { mem_free: false },
    caps: caps::tavor,
    commands: commands::tavor,
    firmware: Hal {
        start: &Start { mem_free: false },
        contexts: &Contexts { mem_free: false },
        qp: &Qps { mem_free: false },
    },
    memory: MemoryHal {
        key_to_index: |key| key,
        page_shift,
        ddr: Some((DDR_START, DDR_SIZE)),
    },
};

pub(super) static ARBEL: Chip = Chip {
    registers: &Registers { mem_free: true },
    caps: caps::arbel,
    commands: commands::arbel,
    firmware: Hal {
        start: &Start { mem_free: true },
        contexts: &Contexts { mem_free: true },
        qp: &Qps { mem_free: true },
    },
    memory: MemoryHal {
        key_to_index,
        page_shift,
        ddr: None,
    },
};

fn page_shift(mpt: &Mpt) -> u32 {
    u32::from(mpt.log_page_size() + PAGE_SHIFT)
}
