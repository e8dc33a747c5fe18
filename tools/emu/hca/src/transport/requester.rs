// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requester: it starts each send WQE, and retries or completes it as the response says.

use std::time::Duration;

use hca::qp::QpState;
use hca::wqe::Syndrome;
use wire::{Message, Response};

use super::migration::{follow_peer, migrate, Route};
use super::qp::{Qp, SendProgress};
use super::send_wqe::{prepare, OnSuccess};
use crate::device::Device;
use crate::memory::AccessError;
use crate::ports::TransportError;
use crate::queue::{Outcome, Wqe};

/// The RNR retry count that never runs out.
const RETRY_FOR_EVER: u8 = 7;
/// Shorter RNR waits would only keep the host busy.
const SHORTEST_RNR_WAIT: Duration = Duration::from_micros(100);

/// A send WQE whose message is on its way.
pub struct Request {
    /// The port by which the message leaves.
    pub port: u8,
    pub(crate) qpn: u32,
    wqe: Wqe,
    on_success: OnSuccess,
}

fn rnr_wait(code: u8) -> Duration {
    // Each code is about 1.4 times the one before it, and 0 comes after 31.
    let step = if code == 0 { 32 } else { code };
    SHORTEST_RNR_WAIT.max(Duration::from_micros(
        (10 + 5 * u64::from(step % 2)) << (step / 2),
    ))
}

/// Gives a QP its turn, and returns the message that it wants to send, if any.
pub(crate) fn take_turn(qp: &mut Qp, device: &mut Device) -> Option<(Request, Message)> {
    qp.progress.waiting = false;
    let started = match qp.state() {
        QpState::RTS | QpState::SQ_DRAINING => start(qp, device),
        QpState::SQ_ERROR | QpState::ERROR => qp.flush(device).map(|()| None),
        _ => Ok(None),
    };
    started.unwrap_or_else(|error| {
        qp.lose_queues(device, error);
        None
    })
}

/// Takes the response to the message of [`take_turn`].
pub(crate) fn take_response(
    qp: &mut Qp,
    device: &mut Device,
    request: Request,
    message: &Message,
    response: Response,
) {
    if let Err(error) = finish(qp, device, request, message, response) {
        qp.lose_queues(device, error);
    }
}

fn start(qp: &mut Qp, device: &mut Device) -> Result<Option<(Request, Message)>, AccessError> {
    let Some(sq) = &mut qp.resources.sq else {
        return Ok(None);
    };
    let Some(wqe) = sq.peek(&device.memory)? else {
        return Ok(None);
    };
    if qp.progress.timeouts > qp.context.retry_count() && qp.is_armed() {
        migrate(qp, device);
    }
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
    match prepare(qp, device, &wqe) {
        Ok(Some((message, on_success))) => {
            qp.progress.started = true;
            let request = Request {
                port: qp.port(),
                qpn: qp.number,
                wqe,
                on_success,
            };
            return Ok(Some((request, message)));
        }
        Ok(None) => succeed(qp, device, &wqe, 0)?,
        Err(syndrome) => fail_send(qp, device, syndrome)?,
    }
    Ok(None)
}

fn finish(
    qp: &mut Qp,
    device: &mut Device,
    request: Request,
    message: &Message,
    response: Response,
) -> Result<(), AccessError> {
    let error = match response {
        Response::NotReady(_) => Some(TransportError::RnrNakReceived),
        Response::OutOfSequence => Some(TransportError::SequenceNakReceived),
        Response::Silence => Some(TransportError::AckTimeout),
        _ => None,
    };
    if let Some(error) = error.filter(|_| qp.is_reliable()) {
        device.ports.errors.count(request.port, error);
    }

    match response {
        _ if !qp.is_reliable() => {}
        Response::Ack { data, migrated } => {
            let route = Route {
                port: request.port,
                own_lid: message.slid,
                peer_lid: message.dlid,
            };
            if !follow_peer(qp, device, route, migrated) {
                return finish(qp, device, request, message, Response::Silence);
            }
            if let OnSuccess::Store(sink) = &request.on_success {
                data.copy_to(sink, 0);
            }
        }
        Response::Nak(syndrome) => return fail_send(qp, device, syndrome),
        Response::NotReady(_) if qp.progress.rnr_naks >= qp.paths.rnr_retry => {
            return fail_send(qp, device, Syndrome::RNR_RETRY_EXCEEDED)
        }
        Response::NotReady(code) => {
            qp.progress.rnr_naks += u8::from(qp.paths.rnr_retry != RETRY_FOR_EVER);
            qp.progress.timeouts = 0;
            wait(qp, device, Some(rnr_wait(code)));
            return Ok(());
        }
        Response::OutOfSequence | Response::Silence => {
            let exponent = qp.paths.primary.ack_timeout;
            let timeout = (exponent > 0).then(|| Duration::from_nanos(4096 << exponent));
            qp.progress.timeouts += 1;
            let delay = match response {
                Response::Silence => timeout,
                _ => Some(Duration::ZERO),
            };
            wait(qp, device, delay);
            return Ok(());
        }
    }
    qp.context = qp.context.with_send_psn(message.next_psn());
    if let OnSuccess::NextFrame = request.on_success {
        qp.progress.frames += 1;
        qp.wake(device);
        return Ok(());
    }
    succeed(qp, device, &request.wqe, message.length() as u32)
}

/// Holds the send queue for `time`, or until the QP fails or is reset.
fn wait(qp: &mut Qp, device: &mut Device, time: Option<Duration>) {
    // A QP that sends to itself may have failed as the responder.
    if qp.state() == QpState::ERROR {
        return;
    }
    qp.progress.waiting = true;
    if let Some(time) = time {
        device.schedule_qp(qp.number, time);
    }
}

fn succeed(qp: &mut Qp, device: &mut Device, wqe: &Wqe, length: u32) -> Result<(), AccessError> {
    if let Some(sq) = &mut qp.resources.sq {
        sq.advance(&device.memory)?;
    }
    qp.progress = SendProgress::default();
    qp.wake(device);
    if wqe.flags.signaled() || qp.resources.signal_all {
        let (cqn, opcode) = (qp.context.send_cqn(), wqe.opcode);
        qp.complete(device, cqn, wqe.id, Outcome::Sent { opcode, length });
    }
    qp.finish_draining(device);
    Ok(())
}

fn fail_send(qp: &mut Qp, device: &mut Device, syndrome: Syndrome) -> Result<(), AccessError> {
    log::debug!(
        "hca{}: a send on QP {:#x} failed: {syndrome}",
        device.monitor.index,
        qp.number
    );
    if qp.is_reliable() {
        qp.fail(device, None);
    } else {
        qp.context = qp.context.with_state(QpState::SQ_ERROR);
        qp.progress = SendProgress::default();
        qp.wake(device);
    }
    qp.fail_oldest(device, true, syndrome).map(drop)
}
