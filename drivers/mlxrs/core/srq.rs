// SPDX-License-Identifier: GPL-2.0

//! The commands of an SRQ.

use crate::{
    address::RingAddress,
    cmd::Command,
    hal::blocks::SrqParams,
    hca::Hca,
    undo::HwOwned, //
};
use hca::command::Opcode;
use kernel::prelude::*;
use queue::layout::WqLayout;

/// Hands an SRQ to the adapter. `memory` holds its SRQN, its ring and its doorbell record.
pub fn create<M>(hca: &Hca, params: &SrqParams, memory: M) -> Result<HwOwned<M>> {
    Ok(HwOwned::new(hca.model.srq.sw2hw(&hca.cmd, params)?, memory))
}

/// Asks for an event once fewer than `limit` requests are left.
pub fn arm(hca: &Hca, srqn: u32, limit: u32) -> Result {
    hca.cmd
        .run(Command::on(Opcode::ARM_SRQ, srqn).with_parameter(limit.into()))?;
    Ok(())
}

/// The limit at which the SRQ is armed, or zero.
pub fn limit(hca: &Hca, srqn: u32) -> Result<u16> {
    hca.model
        .srq
        .limit(&hca.cmd, Command::on(Opcode::QUERY_SRQ, srqn))
}

/// Tells the adapter that the ring now has `layout`, and the MTT entries that `ring` names.
pub fn grow(hca: &Hca, srqn: u32, layout: &WqLayout, ring: RingAddress) -> Result {
    hca.model.srq.grow(&hca.cmd, &hca.caps, srqn, layout, ring)
}
