// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a requester makes of responses, and of their absence: completions, retries and errors.

use std::time::Duration;

use hca::qp::QpState;
use hca::wqe::Syndrome;
use wire::{Burst, Operation, Payload, Psn, Verdict};

use super::migration::migrate;
use super::outstanding::{fetches, Outstanding, Timer, Work};
use super::qp::Qp;
use crate::device::Device;
use crate::memory::AccessError;
use crate::ports::TransportError;
use crate::queue::{Outcome, Wqe};

/// The RNR retry count that never runs out.
const RETRY_FOR_EVER: u8 = 7;
/// Shorter RNR waits would only keep the host busy.
const SHORTEST_RNR_WAIT: Duration = Duration::from_micros(100);

fn rnr_wait(code: u8) -> Duration {
    // Each code is about 1.4 times the one before it, and 0 comes after 31.
    let step = if code == 0 { 32 } else { code };
    SHORTEST_RNR_WAIT.max(Duration::from_micros(
        (10 + 5 * u64::from(step % 2)) << (step / 2),
    ))
}

/// How long the QP waits for an acknowledgement, unless that is for ever.
pub(super) fn ack_timeout(qp: &Qp) -> Option<Duration> {
    let exponent = qp.paths.primary.ack_timeout;
    (exponent > 0 && qp.is_reliable()).then(|| Duration::from_nanos(4096 << exponent))
}

/// Takes a response whose headers have been checked.
pub(super) fn take(qp: &mut Qp, device: &mut Device, response: &Burst) -> Result<(), AccessError> {
    let is_sending = matches!(qp.state(), QpState::RTS | QpState::SQ_DRAINING);
    if !is_sending || !qp.outstanding.awaits(response.psn) {
        return Ok(());
    }
    let is_ack = matches!(response.operation, Operation::Acknowledge(Verdict::Ack));
    let whole = acknowledge(qp, device, response.psn + u32::from(is_ack));
    match response.operation {
        _ if qp.state() == QpState::ERROR => Ok(()),
        // The responder has gone past a read or an atomic, so the response to that was lost.
        _ if !whole => fill_gap(qp, device),
        Operation::Acknowledge(Verdict::Ack) => Ok(()),
        Operation::Acknowledge(Verdict::OutOfSequence) => {
            let error = TransportError::SequenceNakReceived;
            device.ports.errors.count(qp.port(), error);
            fill_gap(qp, device)
        }
        Operation::Acknowledge(Verdict::NotReady(code)) => wait_for_receive(qp, device, code),
        Operation::Acknowledge(Verdict::Nak(syndrome)) => abort(qp, device, syndrome),
        _ => match store(qp, device, response) {
            Ok(packets) => {
                advance(qp, device, packets);
                Ok(())
            }
            Err(syndrome) => abort(qp, device, syndrome),
        },
    }
}

/// Takes all packets before `end` as acknowledged, unless one awaits data. Says whether none did.
pub(super) fn acknowledge(qp: &mut Qp, device: &mut Device, end: Psn) -> bool {
    while let Some(oldest) = qp.outstanding.requests.front() {
        let unacked = qp.outstanding.unacked;
        if unacked == end || qp.state() == QpState::ERROR {
            break;
        }
        if fetches(oldest.wqe.opcode) {
            return false;
        }
        let packets = u32::min(end - unacked, (oldest.psn + oldest.packets) - unacked);
        advance(qp, device, packets);
    }
    true
}

/// Takes `packets` of the oldest request as acknowledged, and completes it if those were its last.
fn advance(qp: &mut Qp, device: &mut Device, packets: u32) {
    let timeout = ack_timeout(qp);
    let outstanding = &mut qp.outstanding;
    outstanding.acknowledged(packets);
    if !matches!(outstanding.timer, Some(Timer::Rnr(_))) {
        let timeout = timeout.filter(|_| outstanding.unacked != outstanding.unsent);
        outstanding.timer = timeout.map(|it| Timer::Ack(device.clock.now + it));
        outstanding.await_departure(timeout.unwrap_or_default());
    }
    qp.has_work |= outstanding.blocked;
    let end = outstanding.requests.front().map(|it| it.psn + it.packets);
    if end == Some(outstanding.unacked) {
        if let Some(request) = outstanding.pop() {
            succeed(qp, device, &request.wqe, request.length as u32);
        }
    }
}

/// Stores the data of a response to the oldest request, and returns how many packets it had.
fn store(qp: &Qp, device: &mut Device, response: &Burst) -> Result<u32, Syndrome> {
    let request = qp.outstanding.requests.front();
    let request = request.ok_or(Syndrome::BAD_RESPONSE)?;
    let Work::Message {
        operation, data, ..
    } = request.work.as_ref().map_err(|it| *it)?
    else {
        return Err(Syndrome::BAD_RESPONSE);
    };
    let start = (response.psn - request.psn) as usize * qp.mtu();
    let found;
    let payload = match (operation, response.operation) {
        (Operation::Atomic(..), Operation::AtomicAcknowledge(value)) => {
            found = Payload::Bytes(value.to_le_bytes().into());
            &found
        }
        (Operation::Read(..), Operation::ReadResponse) => &response.payload,
        _ => return Err(Syndrome::BAD_RESPONSE),
    };
    let end = start + payload.len();
    if end > request.length || response.last != (end == request.length) || !response.fits(qp.mtu())
    {
        return Err(Syndrome::BAD_RESPONSE);
    }
    payload.copy_to(&data.scatter(device, qp.accessor(), start..end)?, 0);
    Ok(response.next_psn() - response.psn)
}

fn fill_gap(qp: &mut Qp, device: &mut Device) -> Result<(), AccessError> {
    let is_waiting = matches!(qp.outstanding.timer, Some(Timer::Rnr(_)));
    match std::mem::replace(&mut qp.outstanding.gap_seen, true) || is_waiting {
        true => Ok(()),
        false => retry(qp, device),
    }
}

/// Goes back to the oldest packet that is not acknowledged, on the other path if this one is spent.
pub(super) fn retry(qp: &mut Qp, device: &mut Device) -> Result<(), AccessError> {
    qp.outstanding.retries += 1;
    if qp.outstanding.retries > qp.context.retry_count() && qp.is_armed() {
        migrate(qp, device);
    }
    if qp.outstanding.retries > qp.context.retry_count() {
        return abort(qp, device, Syndrome::RETRY_EXCEEDED);
    }
    qp.outstanding.rewind(None);
    qp.has_work = true;
    Ok(())
}

fn wait_for_receive(qp: &mut Qp, device: &mut Device, code: u8) -> Result<(), AccessError> {
    let (error, allowed) = (TransportError::RnrNakReceived, qp.paths.rnr_retry);
    device.ports.errors.count(qp.port(), error);
    let outstanding = &mut qp.outstanding;
    if outstanding.rnr_retries >= allowed {
        return abort(qp, device, Syndrome::RNR_RETRY_EXCEEDED);
    }
    outstanding.rnr_retries += u8::from(allowed != RETRY_FOR_EVER);
    outstanding.retries = 0;
    outstanding.rewind(Some(Timer::Rnr(device.clock.now + rnr_wait(code))));
    Ok(())
}

pub(super) fn succeed(qp: &mut Qp, device: &mut Device, wqe: &Wqe, length: u32) {
    if wqe.flags.signaled() || qp.resources.signal_all {
        let (cqn, opcode) = (qp.context.send_cqn(), wqe.opcode);
        qp.complete(device, cqn, wqe.id, Outcome::Sent { opcode, length });
    }
    qp.finish_draining(device);
}

/// Fails the oldest request, and with it the send queue or the whole QP.
pub(super) fn abort(
    qp: &mut Qp,
    device: &mut Device,
    syndrome: Syndrome,
) -> Result<(), AccessError> {
    log::debug!(
        "hca{}: a send on QP {:#x} failed: {syndrome}",
        device.monitor.index,
        qp.number
    );
    if qp.is_reliable() {
        qp.fail(device, None);
        return qp.fail_send(device, syndrome).map(drop);
    }
    qp.context = qp.context.with_state(QpState::SQ_ERROR);
    qp.fail_send(device, syndrome)?;
    (qp.outstanding, qp.has_work) = (Outstanding::default(), true);
    Ok(())
}
