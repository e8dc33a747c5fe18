// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: it starts send WQEs, and sends their packets for the first time or again.

use hca::qp::QpState;
use wire::{Burst, Psn};

use super::acknowledgement::{abort, ack_timeout, acknowledge, retry, succeed};
use super::outstanding::{fetches, Request, Timer};
use super::qp::Qp;
use super::{frame_sender, send_wqe};
use crate::device::Device;
use crate::memory::AccessError;
use crate::ports::TransportError;
use crate::queue::Wqe;

/// How many requests a QP has in flight at most.
const MAX_REQUESTS: usize = 1024;
/// No request starts while this many packets are in flight, so that no PSN is ambiguous.
const MAX_PACKETS: u32 = 1 << 22;

/// The next packets that a QP has to send, if it may send any now.
pub(super) fn next_burst(qp: &mut Qp, device: &mut Device) -> Result<Option<Burst>, AccessError> {
    complete_unreliable(qp, device);
    match qp.outstanding.timer {
        _ if !is_sending(qp) => {}
        Some(Timer::Rnr(end)) if end > device.clock.now => return Ok(None),
        Some(Timer::Rnr(_)) => (qp.outstanding.timer, qp.has_work) = (None, true),
        Some(Timer::Ack(end)) if end <= device.clock.now => {
            device
                .ports
                .errors
                .count(qp.port(), TransportError::AckTimeout);
            retry(qp, device)?;
        }
        _ => {}
    }
    match qp.state() {
        QpState::SQ_ERROR | QpState::ERROR => return qp.flush(device).map(|()| None),
        _ if !is_sending(qp) => qp.has_work = false,
        _ if !qp.has_work || qp.may_send_at(device) > device.clock.now => {}
        _ if qp.is_ethernet() => frame_sender::send(qp, device)?,
        _ => return send(qp, device),
    }
    Ok(None)
}

fn is_sending(qp: &Qp) -> bool {
    matches!(qp.state(), QpState::RTS | QpState::SQ_DRAINING)
}

/// An unreliable request is done once its packets have left, and with them its data.
pub(super) fn complete_unreliable(qp: &mut Qp, device: &mut Device) {
    if !qp.is_reliable() && is_sending(qp) {
        acknowledge(qp, device, qp.outstanding.next);
    }
}

/// Keeps the time that the last burst waits for its link from counting against its acknowledgement.
pub(super) fn allow_for_queueing(qp: &mut Qp, device: &Device) {
    let (free, timeout) = (qp.may_send_at(device), ack_timeout(qp));
    if let Some(timeout) = timeout {
        qp.outstanding.leaves_at(free);
        qp.outstanding.await_departure(timeout);
    }
}

fn send(qp: &mut Qp, device: &mut Device) -> Result<Option<Burst>, AccessError> {
    if qp.outstanding.place_of_next().is_none() {
        start(qp, device)?;
    }
    let Some(place) = qp.outstanding.place_of_next().filter(|_| is_sending(qp)) else {
        return Ok(None);
    };
    let request = &qp.outstanding.requests[place];
    match send_wqe::burst(qp, device, request, qp.outstanding.next - request.psn) {
        Ok(burst) => {
            qp.outstanding.sent(burst.next_psn());
            if qp.outstanding.timer.is_none() {
                qp.outstanding.timer = ack_timeout(qp).map(|it| Timer::Ack(device.clock.now + it));
            }
            return Ok(Some(burst));
        }
        Err(syndrome) if place == 0 => abort(qp, device, syndrome)?,
        Err(syndrome) => {
            qp.outstanding.requests[place].work = Err(syndrome);
            (qp.has_work, qp.outstanding.blocked) = (false, true);
        }
    }
    Ok(None)
}

fn must_wait(qp: &Qp, wqe: &Wqe) -> bool {
    let outstanding = &qp.outstanding;
    let allowed_fetches = match (wqe.fence, fetches(wqe.opcode)) {
        (true, _) => 1,
        (false, true) => 1 << qp.context.log_initiator_depth(),
        (false, false) => usize::MAX,
    };
    outstanding.fetches >= allowed_fetches
        || outstanding.requests.len() >= MAX_REQUESTS
        || outstanding.unsent - outstanding.unacked >= MAX_PACKETS
        || send_wqe::is_local(wqe.opcode) && !outstanding.requests.is_empty()
}

/// Gives the next WQE its PSNs, or carries it out if it needs none.
fn start(qp: &mut Qp, device: &mut Device) -> Result<(), AccessError> {
    let may_start = qp.state() == QpState::RTS;
    let sq = qp.resources.sq.as_mut().filter(|_| may_start);
    let wqe = sq.map(|sq| sq.peek(&device.memory)).transpose()?.flatten();
    qp.outstanding.blocked = wqe.as_ref().is_some_and(|wqe| must_wait(qp, wqe));
    let Some(wqe) = wqe.filter(|_| !qp.outstanding.blocked) else {
        qp.has_work = false;
        return Ok(());
    };
    device.monitor.tracer.line(format_args!(
        "request {} {} qpn={:#x} size={:#x} fence={:#x} big_header={:#x}",
        qp.context.service(),
        wqe.opcode,
        qp.number,
        wqe.body.len(),
        u8::from(wqe.fence),
        u8::from(wqe.big_header)
    ));
    device.monitor.tracer.input(wqe.flags);

    let work = send_wqe::prepare(qp, device, &wqe).transpose();
    let mut ends_doorbell = false;
    if let Some(sq) = &mut qp.resources.sq {
        let announced = sq.posted(&device.memory)?;
        sq.advance(&device.memory)?;
        ends_doorbell = sq.posted(&device.memory)? < announced;
    }
    let Some(work) = work else {
        succeed(qp, device, &wqe, 0);
        return Ok(());
    };
    let (packets, length) = work
        .as_ref()
        .map_or((1, 0), |work| send_wqe::size(qp, work));
    let psn = Psn::new(qp.context.send_psn());
    qp.context = qp.context.with_send_psn((psn + packets).get());
    qp.outstanding.push(Request {
        wqe,
        ends_doorbell,
        psn,
        packets,
        length,
        work,
    });
    Ok(())
}
