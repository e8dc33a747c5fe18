// SPDX-License-Identifier: GPL-2.0

//! The data path of the mem-free InfiniHost chips: Arbel in its native mode, and Sinai.

mod records;

use super::infinihost::objects::sw2hw_eq;
use crate::{
    address::RingAddress,
    cmd::Cmd,
    eq::EqHal,
    hca::Hca,
    records::{
        uar_context_page,
        QueueHal,
        QueueKind, //
    },
    undo::Undo, //
};
use hca::{
    infinihost::{
        self as wire,
        EqContext,
        RecordKind, //
    },
    registers::{
        bit_position,
        CONTROL_SIZE, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use queue::memory::{
    Record,
    Records, //
};
use records::{
    RecordEntry,
    RecordTable, //
};
use support::dma;

/// The kernel's doorbell records.
pub struct Queues(Arc<RecordTable>);

/// The doorbell records of one queue.
pub struct QueueRecords {
    /// By [`Record`]. An SRQ has only the first, so both are that.
    memory: [dma::Pair; 2],
    /// Boxed, to keep them out of the data path's cache lines.
    _entries: KBox<(RecordEntry, Option<RecordEntry>)>,
}

impl QueueRecords {
    #[inline(always)]
    fn get(&self, record: Record) -> &dma::Pair {
        match record {
            Record::Counter => &self.memory[0],
            Record::Doorbell => &self.memory[1],
        }
    }
}

impl Records for QueueRecords {
    #[inline(always)]
    fn counter(&self) -> u32 {
        self.get(Record::Counter).halves()[0].get()
    }

    #[inline(always)]
    fn write(&self, record: Record, word: usize, value: u32) {
        self.get(record).halves()[word % 2].set(value);
    }

    #[inline(always)]
    fn write_both(&self, record: Record, [first, second]: [u32; 2]) {
        self.get(record).set(dma::join(first, second));
    }
}

impl QueueHal for Queues {
    type Format = queue::Arbel;
    type Records = QueueRecords;

    fn new(hca: &Hca) -> Result<Self> {
        let address = uar_context_page(hca, hca.kernel_uar(), 0);
        RecordTable::new(
            &hca.cmd,
            address,
            hca.caps.features.uar_context_size as usize,
        )
        .map(Self)
    }

    fn alloc_records(&self, kind: QueueKind, number: u32) -> Result<(QueueRecords, [u64; 2])> {
        let (counter, doorbell) = match kind {
            QueueKind::Cq => (RecordKind::CQ_CONSUMER, Some(RecordKind::CQ_ARM)),
            QueueKind::Qp => (RecordKind::RECEIVE_QUEUE, Some(RecordKind::SEND_QUEUE)),
            QueueKind::Srq => (RecordKind::SRQ, None),
        };
        let counter = self.0.alloc(counter, number)?;
        let doorbell = doorbell
            .map(|kind| self.0.alloc(kind, number))
            .transpose()?;
        let names = [
            counter.index(),
            doorbell.as_ref().map_or(0, RecordEntry::index),
        ];
        let records = QueueRecords {
            memory: [&counter, doorbell.as_ref().unwrap_or(&counter)].map(|it| it.memory.clone()),
            _entries: KBox::new((counter, doorbell), GFP_KERNEL)?,
        };
        Ok((records, names))
    }
}

/// The registers of the EQs, which lie in the control BAR where QUERY_FW says.
pub struct Eqs {
    consumer_indices: usize,
    arm: usize,
    clear_interrupt: usize,
    cmd: Arc<Cmd>,
}

impl EqHal for Eqs {
    type Protocol = ring::Arbel;

    const SEPARATE_COMMAND_EQ: bool = true;
    const MAX_COMPLETION_EQS: u32 = 1;

    fn new(hca: &Hca) -> Result<Self> {
        // Firmware gives bus addresses, and a BAR is aligned to its size.
        let (fw, offset) = (&hca.caps.fw, |address: u64| address as usize % CONTROL_SIZE);
        Ok(Self {
            consumer_indices: offset(fw.eq_consumer_indices()),
            arm: offset(fw.eq_arm()),
            clear_interrupt: offset(fw.clear_interrupt()),
            cmd: hca.cmd.clone(),
        })
    }

    fn sw2hw(
        hca: &Hca,
        eqn: u8,
        ring: RingAddress,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo> {
        let context = EqContext::zeroed()
            .with_state(wire::ARBEL_EQ_ARMED)
            .with_log_size(log_size)
            .with_arbel_pd(ring.pd)
            .with_key(ring.key);
        sw2hw_eq(hca, eqn, context, vector)
    }

    #[inline]
    fn acknowledge(&self, eqn: u8, counter: u32, _slots: u32, arm: bool) {
        let (registers, own) = (
            self.cmd.registers(),
            usize::from(eqn) * wire::EQ_CONSUMER_INDEX_STRIDE,
        );
        registers.write32(self.consumer_indices + own, counter);
        if arm {
            let (offset, bit) = bit_position(eqn);
            registers.write32(self.arm + offset, bit);
        }
    }

    fn clear_intx(&self, hca: &Hca) -> bool {
        let (offset, bit) = bit_position(hca.board.inta_pin());
        self.cmd
            .registers()
            .write32(self.clear_interrupt + offset, bit);
        false
    }
}
