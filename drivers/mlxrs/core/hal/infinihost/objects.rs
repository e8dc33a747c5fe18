// SPDX-License-Identifier: GPL-2.0

//! The regions, CQs, SRQs and EQs of an InfiniHost.

use super::InfiniHost;
use crate::{
    address::RingAddress,
    caps::Caps,
    cmd::{
        Cmd,
        Command,
        Failure, //
    },
    hal::blocks::{
        CqHal,
        CqParams,
        MptHal,
        SrqHal,
        SrqParams, //
    },
    hca::Hca,
    undo::Undo, //
};
use hca::{
    command::Opcode,
    infinihost::{
        modifier,
        ArbelSrqContext,
        CqContext,
        EqContext,
        TavorSrqContext,
        FIRST_MSIX_INTERRUPT, //
    },
    memory::{
        index_to_key,
        Mpt, //
    },
    qp::LOG_STRIDE_BASE,
    Layout, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use queue::layout::{
    log2,
    WqLayout, //
};

const SMALLEST_HUGE_PAGE: u64 = 2 << 20;
const LARGEST_HUGE_PAGE: u64 = 1 << 30;

/// Keeps each of Tavor's keys from being the one that ends a scatter list.
const TAVOR_KEY_TAG: u32 = 1 << 31;

/// Gives the adapter the `context` of queue `number`, until the result is dropped.
fn sw2hw(
    cmd: &Arc<Cmd>,
    [sw2hw, hw2sw]: [Opcode; 2],
    number: u32,
    context: &impl Layout,
) -> Result<Undo> {
    let hw2sw = Command::on(hw2sw, number).with_output_mailbox();
    Undo::sw2hw(cmd, Command::on(sw2hw, number), context, hw2sw)
}

/// Hands an EQ to the adapter. `context` has the fields that Tavor and Arbel place differently.
pub(in crate::hal) fn sw2hw_eq(
    hca: &Hca,
    eqn: u8,
    context: EqContext,
    vector: Option<u8>,
) -> Result<Undo> {
    let interrupt = vector.map_or(hca.board.inta_pin(), |vector| FIRST_MSIX_INTERRUPT | vector);
    let context = context
        .with_hardware_owned(true)
        .with_translated(true)
        .with_interrupt(interrupt);
    sw2hw(
        &hca.cmd,
        [Opcode::SW2HW_EQ, Opcode::HW2SW_EQ],
        eqn.into(),
        &context,
    )
}

impl MptHal for InfiniHost {
    /// Small regions, which all rings of ordinary size are, keep to the pages of the host.
    fn page_sizes(&self, length: u64) -> usize {
        match length {
            ..SMALLEST_HUGE_PAGE => PAGE_SIZE,
            _ => PAGE_SIZE | (2 * LARGEST_HUGE_PAGE - SMALLEST_HUGE_PAGE) as usize,
        }
    }

    fn keys(&self, name: u32) -> (u32, u32) {
        let key = match self {
            Self::Tavor => return (name | TAVOR_KEY_TAG, name | TAVOR_KEY_TAG),
            Self::Arbel => name,
            // Sinai wants bit 3 of the index repeated in bit 23.
            Self::Sinai => name | (name >> 3 & 1) << 23,
        };
        (key, index_to_key(key))
    }

    fn amend(&self, mpt: Mpt, page_shift: u8) -> Mpt {
        mpt.with_log_page_size(page_shift.saturating_sub(hca::PAGE_SHIFT))
    }
}

fn cq_ring(ring: RingAddress, log_size: u8) -> CqContext {
    CqContext::zeroed()
        .with_log_size(log_size)
        .with_key(ring.key)
}

impl CqHal for InfiniHost {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &CqParams) -> Result<Undo> {
        let [consumer_record, arm_record] = params.doorbells.records;
        let context = cq_ring(params.ring, log2(params.slots))
            .with_translated(true)
            .with_uar(params.doorbells.uar)
            .with_error_eqn(params.error_eqn)
            .with_eqn(params.eqn)
            .with_pd(params.ring.pd)
            .with_cqn(params.cqn)
            .with_consumer_record(consumer_record.try_into()?)
            .with_arm_record(arm_record.try_into()?);
        sw2hw(
            cmd,
            [Opcode::SW2HW_CQ, Opcode::HW2SW_CQ],
            params.cqn,
            &context,
        )
    }

    fn resize(
        &self,
        cmd: &Cmd,
        modify_cq: Command,
        ring: RingAddress,
        log_size: u8,
    ) -> Result<(), Failure> {
        let command = modify_cq.with_modifier(modifier::RESIZE_CQ);
        cmd.send(command, &cq_ring(ring, log_size)).map(drop)
    }
}

impl SrqHal for InfiniHost {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &SrqParams) -> Result<Undo> {
        let opcodes = [Opcode::SW2HW_SRQ, Opcode::HW2SW_SRQ];
        let log_stride = params.layout.log_stride - LOG_STRIDE_BASE;
        if !self.is_mem_free() {
            let context = TavorSrqContext::zeroed()
                .with_stride(1 << log_stride)
                .with_pd(params.pd)
                .with_key(params.ring.key)
                .with_uar(params.doorbells.uar);
            return sw2hw(cmd, opcodes, params.srqn, &context);
        }
        let context = ArbelSrqContext::zeroed()
            .with_log_size(log2(params.layout.slots))
            .with_srqn(params.srqn)
            .with_key(params.ring.key)
            .with_record(params.doorbells.records[0].try_into()?)
            .with_log_stride(log_stride)
            .with_uar(params.doorbells.uar)
            .with_eqn(params.eqn)
            .with_pd(params.pd);
        sw2hw(cmd, opcodes, params.srqn, &context)
    }

    fn limit(&self, cmd: &Cmd, query_srq: Command) -> Result<u16> {
        Ok(match self.is_mem_free() {
            true => cmd.query::<ArbelSrqContext>(query_srq)?.limit(),
            false => cmd.query::<TavorSrqContext>(query_srq)?.limit(),
        })
    }

    /// Tavor's context has no size: the ring ends where its region does.
    fn grow(
        &self,
        cmd: &Cmd,
        caps: &Caps,
        _srqn: u32,
        layout: &WqLayout,
        ring: RingAddress,
    ) -> Result {
        let command = Command::on(Opcode::MODIFY_MPT, ring.key % caps.limits.mpts.end)
            .with_modifier(modifier::RESIZE_REGION);
        let mpt = Mpt::zeroed()
            .with_length(layout.size().next_multiple_of(PAGE_SIZE as u32).into())
            .with_mtt_address(ring.mtt);
        cmd.send(command, &mpt)?;
        Ok(())
    }
}
