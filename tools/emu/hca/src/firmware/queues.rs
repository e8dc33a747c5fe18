// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about EQs, CQs and SRQs.

use hca::command::{input_modifier, modifier, Opcode, Status};

use super::command::{existing, Command, Reply};
use super::state::Hca;
use crate::memory::{Memory, ObjectKind};
use crate::queue::{Cq, EntryRing};

const LOG_MAX_EQ_SIZE: u8 = 22;

pub(super) fn sw2hw_eq(hca: &mut Hca, command: &Command) -> Reply {
    let eqn = command.input_modifier;
    require!(
        eqn >> hca.device.memory.layout.log_entries(ObjectKind::Eq) == 0,
        BadParameter,
        "the table is not that long"
    );
    hca.hal.contexts.check_eqn(&hca.device, eqn)?;
    hca.check_free(ObjectKind::Eq, eqn)?;
    let mailbox = command.inbox(&hca.device)?;
    let eq = hca.hal.contexts.decode_eq(&hca.device, &mailbox)?;
    eq.entries.check_size(LOG_MAX_EQ_SIZE)?;
    eq.entries.poison(&hca.device.memory)?;
    hca.device.queues.eqs.table.insert(eqn, eq);
    Ok(0)
}

pub(super) fn map_eq(hca: &mut Hca, command: &Command) -> Reply {
    let (eqs, eqn) = (&mut hca.device.queues.eqs, command.number());
    existing(ObjectKind::Eq, eqs.table.get(eqn))?;
    let wanted = command.input_modifier & input_modifier::UNMAP_EVENTS == 0;
    eqs.route(command.input, eqn, wanted);
    Ok(0)
}

/// HW2SW_EQ, HW2SW_CQ and HW2SW_SRQ. The context is not written back, since no driver reads it.
pub(super) fn hw2sw_queue(hca: &mut Hca, command: &Command) -> Reply {
    if command.modifier & modifier::NO_OUTPUT == 0 {
        command.outbox(&hca.device)?;
    }
    let (device, number) = (&mut hca.device, command.number());
    let existed = match command.opcode {
        Opcode::HW2SW_CQ => device.queues.remove_cq(number),
        Opcode::HW2SW_SRQ => device.queues.srqs.remove(number).is_some(),
        _ => {
            device.queues.eqs.route(u64::MAX, number, false);
            device.queues.eqs.table.remove(number).is_some()
        }
    };
    require!(existed, ObjectState, "the queue does not exist");
    Ok(0)
}

pub(super) fn sw2hw_cq(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0])?;
    let cqn = command.number();
    hca.check_free(ObjectKind::Cq, cqn)?;
    let (device, hal) = (&mut hca.device, hca.hal.contexts);
    let cq = hal.decode_cq(device, &command.inbox(device)?, cqn)?;
    cq.entries
        .check_size(device.params.caps.log_max_cq_size())?;
    existing(ObjectKind::Eq, device.queues.eqs.table.get(cq.eqn))?;
    cq.entries.adopt(&device.memory, 0)?;
    device.queues.cqs.insert(cqn, cq);
    Ok(0)
}

/// Checks that MODIFY_CQ can move a CQ to the ring `new`, and returns the number of pending CQEs.
pub(crate) fn check_resize(cq: &Cq, memory: &Memory, new: &EntryRing, log_max: u8) -> Reply<u32> {
    new.check_size(log_max)?;
    if cq.failed {
        return Err(Status::BAD_RES_STATE.into());
    }
    let pending = cq.pending(memory)?;
    if pending >= new.count().min(cq.entries.count()) {
        return Err(Status::BAD_SIZE.into());
    }
    Ok(pending)
}

pub(super) fn sw2hw_srq(hca: &mut Hca, command: &Command) -> Reply {
    let srqn = command.number();
    hca.check_free(ObjectKind::Srq, srqn)?;
    let (device, hal) = (&mut hca.device, hca.hal.contexts);
    let srq = hal.decode_srq(device, &command.inbox(device)?, srqn)?;
    device.queues.srqs.insert(srqn, srq);
    Ok(0)
}

pub(super) fn query_srq(hca: &mut Hca, command: &Command) -> Reply {
    let device = &hca.device;
    let srq = existing(ObjectKind::Srq, device.queues.srqs.get(command.number()))?;
    let posted = srq.queue.posted(&device.memory)?;
    hca.hal
        .contexts
        .encode_srq(srq, posted as u16, &command.outbox(device)?)
}

pub(super) fn arm_srq(hca: &mut Hca, command: &Command) -> Reply {
    let srq = hca.device.queues.srqs.get_mut(command.number());
    existing(ObjectKind::Srq, srq)?.limit = command.input as u16;
    Ok(0)
}
