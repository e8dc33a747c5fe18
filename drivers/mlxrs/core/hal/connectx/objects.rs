// SPDX-License-Identifier: GPL-2.0

//! The regions, CQs and SRQs of a ConnectX.

use super::{
    ring_pages,
    ConnectX,
    LOG_PAGES_PER_HOST_PAGE, //
};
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
    undo::Undo, //
};
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode, //
    },
    connectx::{
        modifier,
        CqContext,
        SrqContext, //
    },
    memory::{
        index_to_key,
        Mpt, //
    },
    qp::LOG_STRIDE_BASE,
    Layout, //
};
use kernel::{
    page::PAGE_MASK,
    prelude::*,
    sync::Arc, //
};
use queue::layout::{
    log2,
    WqLayout, //
};

/// Gives the adapter the `context` of queue `number`, until the result is dropped.
pub(super) fn sw2hw(
    cmd: &Arc<Cmd>,
    [sw2hw, hw2sw]: [Opcode; 2],
    number: u32,
    context: &impl Layout,
) -> Result<Undo> {
    let hw2sw = Command::on(hw2sw, number).with_modifier(NO_OUTPUT);
    Undo::sw2hw(cmd, Command::on(sw2hw, number), context, hw2sw)
}

impl MptHal for ConnectX {
    fn page_sizes(&self, _length: u64) -> usize {
        PAGE_MASK & u32::MAX as usize
    }

    fn keys(&self, name: u32) -> (u32, u32) {
        (name, index_to_key(name))
    }

    fn amend(&self, mpt: Mpt, page_shift: u8) -> Mpt {
        mpt.with_local_invalidate(true)
            .with_remote_invalidate(true)
            .with_page_shift(page_shift.into())
    }
}

fn cq_ring(ring: RingAddress, log_size: u8) -> CqContext {
    CqContext::zeroed()
        .with_log_size(log_size)
        .with_pages(ring_pages(ring.mtt))
}

impl CqHal for ConnectX {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &CqParams) -> Result<Undo> {
        let context = cq_ring(params.ring, log2(params.slots))
            .with_uar(params.doorbells.uar << LOG_PAGES_PER_HOST_PAGE)
            .with_eqn(params.eqn)
            .with_timestamps(params.timestamps)
            .with_record(params.doorbells.records[0]);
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

    fn moderate(&self, cmd: &Cmd, cqn: u32, count: u16, period: u16) -> Result {
        let command = Command::on(Opcode::MODIFY_CQ, cqn).with_modifier(modifier::MODERATE_CQ);
        let context = CqContext::zeroed()
            .with_moderation_count(count)
            .with_moderation_period(period);
        cmd.send(command, &context)?;
        Ok(())
    }
}

fn srq_ring(ring: RingAddress, layout: &WqLayout) -> SrqContext {
    SrqContext::zeroed()
        .with_log_size(log2(layout.slots))
        .with_log_stride(layout.log_stride - LOG_STRIDE_BASE)
        .with_pages(ring_pages(ring.mtt))
}

impl SrqHal for ConnectX {
    fn sw2hw(&self, cmd: &Arc<Cmd>, params: &SrqParams) -> Result<Undo> {
        let (xrcd, cqn) = params.xrc.unwrap_or_default();
        let context = srq_ring(params.ring, &params.layout)
            .with_srqn(params.srqn)
            .with_xrcd(xrcd)
            .with_cqn(cqn)
            .with_pd(params.pd)
            .with_record(params.doorbells.records[0]);
        sw2hw(
            cmd,
            [Opcode::SW2HW_SRQ, Opcode::HW2SW_SRQ],
            params.srqn,
            &context,
        )
    }

    fn limit(&self, cmd: &Cmd, query_srq: Command) -> Result<u16> {
        Ok(cmd.query::<SrqContext>(query_srq)?.limit())
    }

    fn grow(
        &self,
        cmd: &Cmd,
        _caps: &Caps,
        srqn: u32,
        layout: &WqLayout,
        ring: RingAddress,
    ) -> Result {
        cmd.send(
            Command::on(Opcode::RESIZE_SRQ, srqn),
            &srq_ring(ring, layout),
        )?;
        Ok(())
    }
}
