// SPDX-License-Identifier: GPL-2.0

//! The free-running clock of a ConnectX, with which it can stamp completions.

use crate::{
    firmware::{
        Command,
        Firmware, //
    },
    hardware::Description, //
};
use hca::{
    command::Opcode,
    firmware::InitHca, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};
use rdma::user::{
    Caching,
    Mmap, //
};
use support::Shared;

pub(super) struct Clock {
    mhz: Shared<u32>,
    /// The register's BAR and offset, if firmware says that its page holds nothing private.
    public: Option<(u32, u64)>,
}

impl Clock {
    /// Finds the clock, if there is one. INIT_HCA has run.
    pub(super) fn new(firmware: &Firmware, about: &Description) -> Option<Self> {
        let (caps, info) = (&about.caps, &about.info);
        let mhz = caps.timestamps().then(|| measure(firmware)).flatten()?;
        Some(Self {
            mhz: Shared::<u32>::new(mhz),
            public: caps
                .user_clock()
                .then(|| (u32::from(info.clock_bar()) * 2, info.clock())),
        })
    }

    /// Firmware may change the frequency when it opens a port.
    pub(super) fn recalibrate(&self, firmware: &Firmware) {
        if let Some(mhz) = measure(firmware) {
            self.mhz.set(mhz);
        }
    }

    pub(super) fn khz(&self) -> u64 {
        u64::from(self.mhz.get()) * 1000
    }

    /// Where the register lies in the page that [`Self::map`] gives, if it gives one.
    pub(super) fn offset_in_page(&self) -> Option<u64> {
        self.public.map(|(_, offset)| offset % PAGE_SIZE as u64)
    }

    /// Lets a process read the clock's page.
    pub(super) fn map(&self, request: Mmap<'_>) -> Result {
        let (bar, offset) = self.public.ok_or(EOPNOTSUPP)?;
        let page = offset - offset % PAGE_SIZE as u64;
        request
            .read_only()?
            .map_bar(bar, page, PAGE_SIZE, Caching::Uncached)
    }
}

fn measure(firmware: &Firmware) -> Option<u32> {
    let state: InitHca = firmware.query(Command::new(Opcode::QUERY_HCA)).ok()?;
    Some(state.clock_mhz().into()).filter(|&mhz| mhz != 0)
}
