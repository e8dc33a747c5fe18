// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Writes CQEs, and raises the events of CQs.

use hca::event::{CqError, Eqe, EventType};

use crate::device::Device;
use crate::injection::{Effect, Occasion};
use crate::memory::AccessError;
use crate::ports::TransportError;
use crate::queue::{check_uar, Completion, Cq, Notification};
use crate::violation::Checked;

/// The QPN of the `stray-qp` fault. It is near the end of the table, which drivers fill last.
const STRAY_QPN: u32 = 0xff_fffe;

/// Writes a CQE, and says whether the CQ took it.
pub(crate) fn write(device: &mut Device, cqn: u32, completion: Completion) -> bool {
    try_write(device, cqn, completion).unwrap_or_else(|error| {
        device.report(error);
        fail(device, cqn, CqError::ACCESS_VIOLATION);
        false
    })
}

fn try_write(device: &mut Device, cqn: u32, completion: Completion) -> Result<bool, AccessError> {
    let (timestamp, qpn) = (device.timestamp(), completion.qpn);
    let cq = device.queues.cqs.get_mut(cqn);
    let cq = cq.ok_or_else(|| violation!(ObjectState, "QP {qpn:#x} outlived CQ {cqn:#x}"))?;
    if cq.failed {
        return Ok(false);
    }
    if cq.is_full(&device.memory)? {
        device.ports.errors.count(0, TransportError::CqOverrun);
        fail(device, cqn, CqError::OVERRUN);
        return Ok(false);
    }

    let with_faults = || match device.monitor.injector.strike(Occasion::Completion) {
        Some(Effect::StrayQp) => Completion {
            qpn: STRAY_QPN,
            ..completion
        },
        Some(_) => Completion {
            wqe: u32::MAX,
            ..completion
        },
        None => completion,
    };
    let fresh = cq.push(&device.memory, timestamp, with_faults)?;
    let notification = cq.notification(fresh);
    notify(device, cqn, notification);
    Ok(true)
}

fn fail(device: &mut Device, cqn: u32, error: CqError) {
    if let Some(cq) = device.queues.cqs.get_mut(cqn) {
        cq.failed = true;
        log::info!("hca{}: CQ {cqn:#x} failed: {error}", device.monitor.index);
        let event = Eqe::zeroed().with_kind(EventType::CQ_ERROR);
        device.raise(event.with_object(cqn).with_cq_error(error));
    }
}

fn notify(device: &mut Device, cqn: u32, notification: Notification) {
    match notification {
        Notification::None => {}
        Notification::Now => raise_event(device, cqn),
        Notification::After(period) => device.queues.cq_timers.set(cqn, device.clock.now + period),
    }
}

fn raise_event(device: &mut Device, cqn: u32) {
    let Some(cq) = device.queues.cqs.get_mut(cqn) else {
        return;
    };
    if cq.count_event() {
        device.queues.cq_timers.cancel(cqn);
    }
    let (eqn, event) = (cq.eqn, Eqe::zeroed().with_kind(EventType::COMPLETION));
    device.post_event(eqn, event.with_object(cqn));
}

/// Raises the completion events whose moderation period is over.
pub(crate) fn release_held_events(device: &mut Device) {
    while let Some(cqn) = device.queues.cq_timers.pop_due(device.clock.now) {
        raise_event(device, cqn);
    }
}

/// The CQ that a doorbell names, if the doorbell came through the CQ's own UAR.
pub(crate) fn cq_for_doorbell(device: &mut Device, uar: u32, cqn: u32) -> Checked<&mut Cq> {
    let cq = device.queues.cqs.get_mut(cqn);
    let cq = cq.ok_or_else(|| violation!(BadDoorbell, "CQ {cqn:#x} does not exist"))?;
    check_uar(cqn, cq.uar, uar)?;
    Ok(cq)
}

/// Takes an arm doorbell. `arm` applies it and returns the number of pending CQEs, which raise an
/// event as new ones would. It returns `None` for a doorbell that is ignored.
pub(crate) fn arm(
    device: &mut Device,
    uar: u32,
    cqn: u32,
    arm: impl FnOnce(&mut Cq) -> Option<u32>,
) -> Checked {
    // mlx4_en's handler may arm a CQ between HW2SW_CQ and the driver's wait for that handler.
    if device.queues.cqs.get(cqn).is_none() && device.queues.retired_cqs.contains(&cqn) {
        return Ok(());
    }
    let cq = cq_for_doorbell(device, uar, cqn)?;
    if let Some(pending) = arm(cq) {
        let notification = cq.notification_on_arming(pending);
        notify(device, cqn, notification);
    }
    Ok(())
}
