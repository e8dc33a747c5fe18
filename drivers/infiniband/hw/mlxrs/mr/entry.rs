// SPDX-License-Identifier: GPL-2.0

//! An entry of the memory protection table, which is either a region or a window.

use super::Pd;
use crate::{
    chip::Chip,
    firmware::{
        Command,
        Undo, //
    },
    hardware::Hardware,
    numbers::Number, //
};
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode,
        Status, //
    },
    memory::Mpt, //
};
use kernel::prelude::*;

/// Declare it before the memory and the PD that it names.
pub(super) struct Entry {
    /// Set while the entry is the adapter's.
    lent: Option<Undo>,
    number: Number,
}

impl Entry {
    /// Gives the adapter a new entry, which is `mpt` but for its key.
    pub(super) fn new<C: Chip>(hardware: &Hardware<C>, mpt: Mpt) -> Result<Self> {
        let mut entry = Self {
            lent: None,
            number: hardware.tables.mpts.take()?,
        };
        entry.lend(hardware, mpt)?;
        Ok(entry)
    }

    /// The key as requests give it.
    pub(super) fn key<C: Chip>(&self, hardware: &Hardware<C>) -> u32 {
        C::keys(hardware, self.number.name()).1
    }

    /// Replaces the entry by `mpt`, under the same key.
    ///
    /// After `EBUSY` it is as it was. After any other error its key reaches nothing.
    pub(super) fn replace<C: Chip>(
        &mut self,
        hardware: &Hardware<C>,
        bindable_in: Option<&Pd>,
        mpt: Mpt,
    ) -> Result {
        self.take_back(bindable_in)?;
        self.lend(hardware, mpt)
    }

    /// Makes the key reach nothing. `EBUSY` while a window is bound to the region.
    ///
    /// A process binds windows without the kernel, so only the adapter knows of them. It is not
    /// believed unless the PD has any, as a region that can never go would hold up unbinding.
    pub(super) fn take_back(&mut self, bindable_in: Option<&Pd>) -> Result {
        // Held throughout, so that no window is made and bound meanwhile.
        let windows = bindable_in.map(|pd| pd.0.windows.lock());
        let may_be_bound = windows.as_deref().is_some_and(|&count| count != 0);
        if let Some(lent) = self.lent.as_mut().filter(|_| may_be_bound) {
            lent.run_unless(Status::REG_BOUND)?;
        }
        self.lent = None;
        Ok(())
    }

    fn lend<C: Chip>(&mut self, hardware: &Hardware<C>, mpt: Mpt) -> Result {
        let (firmware, index) = (&hardware.firmware, self.number.get());
        let (table_key, _) = C::keys(hardware, self.number.name());
        firmware.send(
            Command::on(Opcode::SW2HW_MPT, index),
            &mpt.with_key(table_key),
        )?;
        let take_back = Command::on(Opcode::HW2SW_MPT, index).with_modifier(NO_OUTPUT);
        self.lent = Some(Undo::new(firmware, take_back));
        Ok(())
    }
}
