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

/// The layout in which an SRQ that now has `old` holds at least `max_wr` requests.
///
/// # Errors
///
/// - `EOPNOTSUPP`: the adapter cannot grow an SRQ, or may not.
/// - `EINVAL`: `max_wr` is below the current size or above the maximum, or `limit` is above the new
///   size.
pub fn plan_growth(hca: &Hca, old: &WqLayout, max_wr: u32, limit: Option<u32>) -> Result<WqLayout> {
    if !hca.caps.features.srq_growth {
        return Err(EOPNOTSUPP);
    }
    let new = queue::srq::grown(old, max_wr, hca.limits().max_srq_wr)?;
    match limit {
        Some(limit) if limit > new.capacity => Err(EINVAL),
        _ => Ok(new),
    }
}

/// Tells the adapter that the ring now has `layout`, and the MTT entries that `ring` names.
pub fn grow(hca: &Hca, srqn: u32, layout: &WqLayout, ring: RingAddress) -> Result {
    hca.model.srq.grow(&hca.cmd, &hca.caps, srqn, layout, ring)
}
