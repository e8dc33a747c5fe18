// SPDX-License-Identifier: GPL-2.0

//! The data path of Tavor, on which everything is announced by doorbell.

use super::infinihost::objects::sw2hw_eq;
use crate::{
    address::RingAddress,
    eq::EqHal,
    hca::Hca,
    records::{
        KernelUar,
        QueueHal,
        QueueKind, //
    },
    undo::Undo, //
};
use hca::{
    infinihost::{
        self as wire,
        EqCommand,
        EqContext,
        EqDoorbell, //
    },
    registers::bit_position, //
};
use kernel::prelude::*;
use queue::memory::Uar;

/// Tavor's queues have no doorbell records.
pub struct Queues;

impl QueueHal for Queues {
    type Format = queue::Tavor;
    type Records = ();

    fn new(_hca: &Hca) -> Result<Self> {
        Ok(Self)
    }

    fn alloc_records(&self, _kind: QueueKind, _number: u32) -> Result<((), [u64; 2])> {
        Ok(((), [0; 2]))
    }
}

/// The doorbell of the EQs.
pub struct Eqs(KernelUar);

impl Eqs {
    #[inline(always)]
    fn ring(&self, command: EqCommand, eqn: u8, parameter: u32) {
        let doorbell = EqDoorbell::zeroed()
            .with_command(command)
            .with_eqn(eqn)
            .with_parameter(parameter);
        self.0.ring64(wire::EQ_DOORBELL, doorbell.words());
    }
}

impl EqHal for Eqs {
    type Protocol = ring::Tavor;

    const SEPARATE_COMMAND_EQ: bool = true;
    const MAX_COMPLETION_EQS: u32 = 1;

    fn new(hca: &Hca) -> Result<Self> {
        Ok(Self(KernelUar::new(hca)))
    }

    fn sw2hw(
        hca: &Hca,
        eqn: u8,
        ring: RingAddress,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo> {
        let context = EqContext::zeroed()
            .with_state(wire::TAVOR_EQ_ARMED)
            .with_log_size(log_size)
            .with_uar(hca.kernel_uar())
            .with_tavor_pd(ring.pd)
            .with_key(ring.key);
        sw2hw_eq(hca, eqn, context, vector)
    }

    #[inline]
    fn acknowledge(&self, eqn: u8, counter: u32, slots: u32, arm: bool) {
        self.ring(
            EqCommand::SET_CONSUMER_INDEX,
            eqn,
            counter & slots.wrapping_sub(1),
        );
        if arm {
            self.ring(EqCommand::ARM, eqn, 0);
        }
    }

    #[inline]
    fn completion_seen(&self, eqn: u8, cqn: u32) {
        self.ring(EqCommand::DISARM_CQ, eqn, cqn);
    }

    fn clear_intx(&self, hca: &Hca) -> bool {
        let registers = hca.cmd.registers();
        let (offset, bit) = bit_position(hca.board.inta_pin());
        registers.write32(wire::CLEAR_INTERRUPT + offset, bit);
        let (first_eqs, _) = bit_position(0);
        let causes = registers.read32(wire::EVENT_CAUSE + first_eqs);
        registers.write32(wire::CLEAR_EVENT_CAUSE + first_eqs, causes);
        causes != 0 && causes != u32::MAX
    }
}
