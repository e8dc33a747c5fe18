// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sends what a responder owes, in the order of the requests.

use hca::event::EventType;
use hca::wqe::Syndrome;
use wire::{Buffer, Burst, Operation, Payload, Psn, Verdict};

use super::inbound::{Answer, Response};
use super::outstanding::MAX_BURST;
use super::qp::Qp;
use super::{headers, roce};
use crate::device::Device;
use crate::memory::Access;
use crate::ports::TransportError;

/// Queues the response to the packet `psn`. An acknowledgement that nothing holds up leaves at once.
pub(super) fn owe(qp: &mut Qp, device: &mut Device, psn: Psn, answer: Answer, repeated: bool) {
    let responses = &mut qp.inbound.responses;
    // An ACK says nothing that a later response does not.
    if let Some(Answer::Acknowledge(Verdict::Ack)) = responses.back().map(|it| it.answer) {
        responses.pop_back();
    }
    responses.push_back(Response {
        psn,
        msn: qp.inbound.msn,
        answer,
        repeated,
    });
    if responses.len() == 1 && !responses[0].takes_place() {
        match next_burst(qp, device) {
            Some(burst) if burst.envelope.is_some() => roce::transmit(qp, device, &burst),
            burst => device.ports.outbox.extend(burst.map(|it| (qp.port(), it))),
        }
    }
}

/// The next packets of the oldest response.
pub(super) fn next_burst(qp: &mut Qp, device: &mut Device) -> Option<Burst> {
    let response = qp.inbound.responses.pop_front()?;
    let (mut first, mut last, mut payload) = (true, true, Payload::default());
    let operation = match response.answer {
        Answer::Acknowledge(verdict) => Operation::Acknowledge(verdict),
        Answer::Atomic(found) => Operation::AtomicAcknowledge(found),
        Answer::Read {
            who,
            from,
            length,
            sent,
        } => {
            let (mut buffer, end) = (Buffer::default(), length.min(sent + MAX_BURST));
            let range = (
                from.address().wrapping_add(sent as u64),
                (end - sent) as u64,
            );
            let memory = &device.memory;
            match memory.translate(who, Access::RemoteRead, from.key(), range, &mut buffer) {
                Ok(()) => {
                    (first, last, payload) = (sent == 0, end == length, Payload::Memory(buffer));
                    if !last {
                        qp.inbound.responses.push_front(Response {
                            psn: response.psn + (MAX_BURST / qp.mtu()) as u32,
                            answer: Answer::Read {
                                who,
                                from,
                                length,
                                sent: end,
                            },
                            ..response
                        });
                    }
                    Operation::ReadResponse
                }
                Err(error) => {
                    device.report(error);
                    device
                        .ports
                        .errors
                        .count(qp.port(), TransportError::RemoteAccess);
                    qp.inbound.responses.clear();
                    qp.fail(device, Some(EventType::QP_ACCESS_ERROR));
                    Operation::Acknowledge(Verdict::Nak(Syndrome::REMOTE_ACCESS))
                }
            }
        }
    };
    Some(Burst {
        psn: response.psn,
        msn: response.msn,
        first,
        last,
        ..headers::address(qp, device, None, operation, payload)?
    })
}
