// SPDX-License-Identifier: GPL-2.0

//! A CQ for contexts that must name one, and on which nothing ever completes.

use super::Setup;
use crate::{
    chip::Chip,
    entries::Entries,
    firmware::Undo,
    log2,
    numbers::Number,
    records::Queue,
    verbs::Verbs, //
};
use hca::command::Opcode;
use kernel::prelude::*;

/// It is no verbs object, and is never armed or polled. The fields are in the order of teardown.
pub(crate) struct IdleCq<C: Chip> {
    _lent: Undo,
    _entries: Entries<C>,
    _records: C::Records,
    number: Number,
}

impl<C: Chip> IdleCq<C> {
    pub(crate) fn new(verbs: &Verbs<C>) -> Result<Self> {
        let hardware = &*verbs.hardware;
        let number = hardware.tables.cqs.take()?;
        let (cqn, slots) = (number.get(), hardware.limits().cq_slots(1)?);
        let entries = Entries::new(hardware, slots, C::cqe_size(hardware))?;
        let records = C::records(hardware, Queue::Cq, cqn)?;
        let context = C::cq_context(&Setup {
            cqn,
            map: &entries.map,
            log_size: log2(slots),
            doorbells: hardware.kernel_doorbells(&records),
            eqn: *verbs.eqs.completion.first().ok_or(EINVAL)?,
            error_eqn: verbs.eqs.asynchronous,
            timestamps: false,
        });
        Ok(Self {
            _lent: hardware.lend([Opcode::SW2HW_CQ, Opcode::HW2SW_CQ], cqn, &context)?,
            _entries: entries,
            _records: records,
            number,
        })
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }
}
