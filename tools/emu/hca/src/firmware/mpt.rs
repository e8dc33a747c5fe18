// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about the MPT and the MTT.

use hca::command::{modifier, Status, MAILBOX_SIZE};
use hca::memory::{Mpt, Mtt, WriteMtt};

use super::command::{existing, Command, Reply};
use super::state::Hca;
use crate::memory::{Direction, ObjectKind};

pub(super) fn sw2hw_mpt(hca: &mut Hca, command: &Command) -> Reply {
    let mpt: Mpt = command.inbox(&hca.device)?.get();
    hca.check_free(ObjectKind::Mpt, command.input_modifier)?;
    hca.hal.contexts.check_key(&hca.device, &mpt)?;
    let device = &hca.device;
    require!(
        mpt.pd() >= device.params.caps.reserved_pds().into(),
        ObjectState,
        "PD {} is reserved",
        mpt.pd()
    );
    require!(
        mpt.region() || hca.hal.contexts.windows_enabled(device),
        BadParameter,
        "windows are not enabled"
    );
    hca.device.memory.sw2hw_mpt(command.input_modifier, mpt)?;
    Ok(0)
}

pub(super) fn hw2sw_mpt(hca: &mut Hca, command: &Command) -> Reply {
    let (mpt, slot) = existing(
        ObjectKind::Mpt,
        hca.device.memory.owned_mpt(command.input_modifier)?,
    )?;
    if mpt.window_count() > 0 {
        return Err(Status::REG_BOUND.into());
    }
    if command.modifier & modifier::NO_OUTPUT == 0 {
        command.outbox(&hca.device)?.put(&mpt)?;
    }
    hca.device
        .memory
        .hw2sw_mpt(command.input_modifier, mpt, &slot)?;
    Ok(0)
}

pub(super) fn query_mpt(hca: &mut Hca, command: &Command) -> Reply {
    let (mpt, _) = existing(
        ObjectKind::Mpt,
        hca.device.memory.owned_mpt(command.input_modifier)?,
    )?;
    command.outbox(&hca.device)?.put(&mpt)
}

pub(super) fn sync_tpt(hca: &mut Hca, _: &Command) -> Reply {
    hca.device.memory.sync_tpt()?;
    Ok(0)
}

pub(super) fn write_mtt(hca: &mut Hca, command: &Command) -> Reply {
    let count = command.input_modifier as usize;
    require!(
        count <= (MAILBOX_SIZE - WriteMtt::SIZE) / Mtt::SIZE,
        BadParameter,
        "that many entries"
    );
    require!(count % 2 == 0, BadParameter, "entries come in pairs");
    let mailbox = command.inbox(&hca.device)?;
    let target = hca.device.memory.mtt(
        mailbox.get::<WriteMtt>().mtt_address(),
        0,
        count,
        Direction::Write,
    )?;
    target.write(0, &mailbox.memory.to_vec()[WriteMtt::SIZE..]);
    Ok(0)
}
