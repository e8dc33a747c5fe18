// SPDX-License-Identifier: GPL-2.0

//! The commands of a CQ.

use crate::{
    address::RingAddress,
    cmd::{
        Command,
        Failure, //
    },
    hal::blocks::CqParams,
    hca::Hca,
    undo::HwOwned, //
};
use hca::command::{
    Opcode,
    Status, //
};
use kernel::prelude::*;
use queue::layout::log2;

/// Hands a CQ to the adapter. `memory` holds its CQN, its ring and its doorbell records.
pub fn create<M>(hca: &Hca, params: &CqParams, memory: M) -> Result<HwOwned<M>> {
    Ok(HwOwned::new(hca.model.cq.sw2hw(&hca.cmd, params)?, memory))
}

/// Has the adapter go on in another `ring`. It refuses if the pending CQEs would not fit.
pub fn resize(hca: &Hca, cqn: u32, ring: RingAddress, slots: u32) -> Result<(), Failure> {
    let command = Command::on(Opcode::MODIFY_CQ, cqn).expecting(Status::BAD_SIZE);
    hca.model.cq.resize(&hca.cmd, command, ring, log2(slots))
}

/// Delays a CQ's events until `count` CQEs have come, or `period` microseconds have passed.
pub fn moderate(hca: &Hca, cqn: u32, count: u16, period: u16) -> Result {
    hca.model.cq.moderate(&hca.cmd, cqn, count, period)
}
