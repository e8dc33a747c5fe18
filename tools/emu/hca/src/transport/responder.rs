// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder: it checks the PSNs of requests, has them carried out, and owes the answers.

use hca::event::EventType;
use hca::qp::QpState;
use hca::wqe::Syndrome;
use wire::{Burst, Operation, Psn, Verdict};

use super::delivery::{execute, Rejection};
use super::inbound::Answer;
use super::qp::Qp;
use super::response::owe;
use crate::device::Device;
use crate::ports::TransportError;

const ACK: Answer = Answer::Acknowledge(Verdict::Ack);

/// Takes packets of a request whose headers have been checked.
pub(super) fn take(qp: &mut Qp, device: &mut Device, burst: &Burst, pkey_index: u8) {
    if !std::mem::replace(&mut qp.inbound.established, true)
        && qp.state() == QpState::RTR
        && !qp.is_datagram()
    {
        device.raise_for(EventType::COMMUNICATION_ESTABLISHED, qp.number);
    }

    let expected = Psn::new(qp.context.receive_psn());
    if !qp.is_reliable() {
        // A message that has lost a packet is dropped, and the next starts at any PSN.
        if burst.first || burst.psn != expected {
            qp.inbound.unfinished = None;
        }
        take_new(qp, device, burst, pkey_index);
    } else if burst.psn == expected {
        take_new(qp, device, burst, pkey_index);
    } else if !burst.psn.is_before(expected) {
        if !std::mem::replace(&mut qp.inbound.nak_sent, true) {
            let error = TransportError::OutOfSequence;
            device.ports.errors.count(qp.port(), error);
            let nak = Answer::Acknowledge(Verdict::OutOfSequence);
            owe(qp, device, expected, nak, false);
        }
    } else if !expected.is_before(burst.next_psn()) {
        take_duplicate(qp, device, burst, pkey_index);
    } else if burst.payload.len() > burst.mtu {
        for packet in burst.packets().skip((expected - burst.psn) as usize) {
            if qp.state() != QpState::ERROR {
                take(qp, device, &packet, pkey_index);
            }
        }
    }
}

/// How many reads and atomics the QP can have unanswered.
fn depth(qp: &Qp) -> usize {
    1 << qp.context.log_responder_depth()
}

fn take_new(qp: &mut Qp, device: &mut Device, burst: &Burst, pkey_index: u8) {
    let needs_place = matches!(burst.operation, Operation::Read(..) | Operation::Atomic(..));
    let responses = qp.inbound.responses.iter();
    let taken = responses.filter(|it| it.takes_place() && !it.repeated);
    let result = match needs_place && taken.count() >= depth(qp) {
        true => Err(Rejection::InvalidRequest),
        false => execute(qp, device, burst, pkey_index),
    };
    let answer = match result {
        Ok(answer) => answer,
        Err(rejection) => return reject(qp, device, burst.psn, rejection),
    };

    qp.context = qp.context.with_receive_psn(burst.next_psn().get());
    let (depth, inbound) = (depth(qp), &mut qp.inbound);
    inbound.msn = inbound.msn.wrapping_add(burst.last.into());
    inbound.nak_sent = false;
    if let Some(Answer::Atomic(found)) = answer {
        inbound.atomics.truncate(depth - 1);
        inbound.atomics.push_front((burst.psn, found));
    }
    match answer {
        Some(answer) => owe(qp, device, burst.psn, answer, false),
        None if burst.ack_request => owe(qp, device, burst.next_psn().previous(), ACK, false),
        None => {}
    }
}

fn take_duplicate(qp: &mut Qp, device: &mut Device, burst: &Burst, pkey_index: u8) {
    device
        .ports
        .errors
        .count(qp.port(), TransportError::Duplicate);
    let (depth, inbound) = (depth(qp), &mut qp.inbound);
    // The requester has gone back to this packet, and will ask for all later ones again.
    inbound.responses.retain(|it| it.psn.is_before(burst.psn));
    let has_room = inbound
        .responses
        .iter()
        .filter(|it| it.takes_place())
        .count()
        < depth;
    let (psn, answer) = match burst.operation {
        Operation::Read(..) if has_room => {
            let unfinished = inbound.unfinished.take();
            let result = execute(qp, device, burst, pkey_index);
            qp.inbound.unfinished = unfinished;
            match result {
                Ok(answer) => (burst.psn, answer),
                Err(rejection) => return reject(qp, device, burst.psn, rejection),
            }
        }
        Operation::Atomic(..) if has_room => {
            let earlier = inbound.atomics.iter().find(|(psn, _)| *psn == burst.psn);
            (burst.psn, earlier.map(|&(_, found)| Answer::Atomic(found)))
        }
        Operation::Read(..) | Operation::Atomic(..) => return,
        _ => (
            burst.next_psn().previous(),
            burst.ack_request.then_some(ACK),
        ),
    };
    if let Some(answer) = answer {
        owe(qp, device, psn, answer, true);
    }
}

fn reject(qp: &mut Qp, device: &mut Device, psn: Psn, rejection: Rejection) {
    let (errors, port) = (&mut device.ports.errors, qp.port());
    match rejection {
        Rejection::Rnr if qp.is_datagram() => errors.count(0, TransportError::DatagramDropped),
        Rejection::Rnr if qp.is_reliable() => errors.count(port, TransportError::RnrNakSent),
        Rejection::InvalidRequest => errors.count(port, TransportError::InvalidRequest),
        Rejection::Access => errors.count(port, TransportError::RemoteAccess),
        _ => {}
    }
    let verdict = match rejection {
        Rejection::Queue(error) => {
            qp.lose_queues(device, error);
            Verdict::Nak(Syndrome::REMOTE_OPERATION)
        }
        Rejection::SharedQueue => {
            qp.fail(device, Some(EventType::QP_FATAL));
            Verdict::Nak(Syndrome::REMOTE_OPERATION)
        }
        _ if !qp.is_reliable() => return qp.inbound.unfinished = None,
        Rejection::Failed(syndrome) => Verdict::Nak(syndrome),
        Rejection::Rnr => Verdict::NotReady(qp.context.min_rnr_timer()),
        Rejection::InvalidRequest | Rejection::OutOfPlace => {
            qp.fail(device, Some(EventType::QP_INVALID_REQUEST));
            Verdict::Nak(Syndrome::REMOTE_INVALID_REQUEST)
        }
        Rejection::Access => {
            qp.fail(device, Some(EventType::QP_ACCESS_ERROR));
            Verdict::Nak(Syndrome::REMOTE_ACCESS)
        }
    };
    if qp.is_reliable() {
        qp.inbound.nak_sent = true;
        owe(qp, device, psn, Answer::Acknowledge(verdict), false);
    }
}
