// SPDX-License-Identifier: GPL-2.0

//! The doorbell records and the EQs of a ConnectX.

use super::{
    objects::sw2hw,
    ring_pages, //
};
use crate::{
    address::RingAddress,
    eq::EqHal,
    hca::Hca,
    records::{
        QueueHal,
        QueueKind, //
    },
    undo::Undo, //
};
use hca::{
    command::Opcode,
    connectx::{
        eq_doorbell,
        EqContext,
        EqDoorbell,
        EQ_ARMED, //
    },
    registers::{
        bit_position,
        UAR_BAR, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use queue::memory::{
    Record,
    Records, //
};
use support::{
    dma,
    pci::Registers, //
};

/// A CQ's record has two words and a receive queue's one. Each gets a cache line, or CPUs that have
/// no queue in common would take it from each other.
const RECORD_WORDS: usize = 16;

/// The kernel's doorbell records.
pub struct Queues(Arc<dma::Pool<RECORD_WORDS>>);

/// The one doorbell record of a queue, which is its [`Record::Counter`].
pub struct QueueRecord(dma::Block<RECORD_WORDS>);

impl Records for QueueRecord {
    #[inline(always)]
    fn counter(&self) -> u32 {
        self.0.words()[0].get()
    }

    #[inline(always)]
    fn write(&self, _record: Record, word: usize, value: u32) {
        self.0.words()[word % 2].set(value);
    }

    fn write_both(&self, _record: Record, words: [u32; 2]) {
        dma::store(self.0.words(), &words);
    }
}

impl QueueHal for Queues {
    type Format = queue::ConnectX;
    type Records = QueueRecord;

    fn new(hca: &Hca) -> Result<Self> {
        dma::Pool::new(hca.function(), c"mlxrs_records").map(Self)
    }

    fn alloc_records(&self, _kind: QueueKind, _number: u32) -> Result<(QueueRecord, [u64; 2])> {
        let block = self.0.as_arc_borrow().alloc(true)?;
        let address = block.address();
        Ok((QueueRecord(block), [address, 0]))
    }
}

/// The registers of the EQs.
pub struct Eqs {
    doorbells: Registers,
    clear_interrupt: Registers,
}

impl EqHal for Eqs {
    type Protocol = ring::ConnectX;

    const SEPARATE_COMMAND_EQ: bool = false;
    const MAX_COMPLETION_EQS: u32 = 64;

    fn new(hca: &Hca) -> Result<Self> {
        let (function, fw) = (hca.function(), &hca.caps.fw);
        let eq_pages = hca.limits().uars.start as usize * PAGE_SIZE;
        let clear_bar = u32::from(fw.clear_interrupt_bar()) * 2;
        Ok(Self {
            doorbells: Registers::map(function, UAR_BAR.into(), 0, eq_pages)?,
            clear_interrupt: Registers::map(
                function,
                clear_bar,
                fw.clear_interrupt().try_into()?,
                8,
            )
            .inspect_err(|_| dev_err!(function, "cannot map the interrupt register\n"))?,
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
            .with_state(EQ_ARMED)
            .with_log_size(log_size)
            .with_vector(vector.unwrap_or(0).into())
            .with_pages(ring_pages(ring.mtt));
        sw2hw(
            &hca.cmd,
            [Opcode::SW2HW_EQ, Opcode::HW2SW_EQ],
            eqn.into(),
            &context,
        )
    }

    #[inline]
    fn acknowledge(&self, eqn: u8, counter: u32, _slots: u32, arm: bool) {
        let [doorbell] = *EqDoorbell::zeroed()
            .with_arm(arm)
            .with_consumer_index(counter)
            .words();
        self.doorbells
            .write32(eq_doorbell(eqn), u32::from_be(doorbell));
    }

    fn clear_intx(&self, hca: &Hca) -> bool {
        let (offset, bit) = bit_position(hca.board.inta_pin());
        self.clear_interrupt.write32(offset, bit);
        false
    }
}
