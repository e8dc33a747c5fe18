// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The responder: it finds a message's QP, checks its headers and its PSN, and answers it.

use hca::event::EventType;
use hca::packet::{MULTICAST_QPN, PERMISSIVE_LID};
use hca::qp::{QpState, Service};
use hca::wqe::Syndrome;
use wire::{Message, Operation, Payload, Response};

use super::delivery::{execute, Rejection};
use super::migration::{follow_peer, Route};
use super::qp::Qp;
use crate::device::Device;
use crate::management;
use crate::ports::TransportError;
use crate::queue::ObjectTable;

/// PSNs less than this far behind the expected one are duplicates.
const DUPLICATE_WINDOW: u32 = 1 << 23;

/// Takes a message that came in by `port`, or that `looped` back without leaving it.
pub(crate) fn receive(
    qps: &mut ObjectTable<Qp>,
    device: &mut Device,
    port: u8,
    message: &Message,
    looped: bool,
) -> Response {
    let Some(own) = device.port(port).filter(|_| device.memory.bus.mastering) else {
        return Response::Silence;
    };

    if let (Some(grh), true, MULTICAST_QPN) = (message.grh, message.is_multicast(), message.qpn) {
        for member in device.ports.mcgs.members(grh.dgid()) {
            let blocked = looped && member.block_loopback() && member.qpn() == message.source_qpn;
            if let Some(qp) = qps
                .get_mut(member.qpn())
                .filter(|qp| qp.is_datagram() && !blocked)
            {
                respond(qp, device, port, message);
            }
        }
        return Response::Silence;
    }

    let addressed =
        own.has_lid(message.dlid) || (message.management && message.dlid == PERMISSIVE_LID);
    let has_own_gid = message.grh.is_none_or(|grh| own.has_gid(grh.dgid()));
    if !addressed || !has_own_gid || management::intercept(device, port, message) {
        return Response::Silence;
    }
    let special = Some(message.qpn).filter(|&qpn| qpn <= 1);
    let qpn = match special {
        Some(kind) => {
            device.ports.special_qps[kind as usize].map(|base| base + u32::from(port) - 1)
        }
        None => Some(message.qpn),
    };
    match qpn.and_then(|qpn| qps.get_mut(qpn)) {
        Some(qp) if qp.special == special => respond(qp, device, port, message),
        _ => Response::Silence,
    }
}

/// Checks the headers. Returns the index of the P_Key that lets the message in.
fn admit(qp: &mut Qp, device: &mut Device, port: u8, message: &Message) -> Option<u8> {
    let listening = !matches!(qp.state(), QpState::INIT | QpState::ERROR);
    let service = if qp.is_datagram() {
        Service::UD
    } else {
        qp.context.service()
    };
    let is_qp0 = qp.special == Some(0);
    if !listening || message.service != service || message.management != is_qp0 {
        return None;
    }
    let route = Route {
        port,
        own_lid: message.dlid,
        peer_lid: message.slid,
    };
    let on_course = qp.is_datagram() || follow_peer(qp, device, route, message.migrated);
    if !on_course || port != qp.port() {
        return None;
    }
    if is_qp0 {
        return Some(0);
    }

    let port = device.ports.agent.port_mut(port)?;
    let path = &qp.paths.primary;
    let pkey_index = port.admit_pkey(
        message.pkey,
        qp.special.is_none().then_some(path.pkey_index),
    )?;
    if !qp.is_datagram() {
        return (message.slid == path.address.dlid()).then_some(pkey_index);
    }
    if message.qkey != qp.context.qkey() {
        port.count_qkey_violation();
        return None;
    }
    Some(pkey_index)
}

fn respond(qp: &mut Qp, device: &mut Device, port: u8, message: &Message) -> Response {
    let Some(pkey_index) = admit(qp, device, port, message) else {
        return Response::Silence;
    };
    if !std::mem::replace(&mut qp.established, true)
        && qp.state() == QpState::RTR
        && !qp.is_datagram()
    {
        device.raise_for(EventType::COMMUNICATION_ESTABLISHED, qp.number);
    }

    let behind = qp.context.receive_psn().wrapping_sub(message.psn) & 0xff_ffff;
    if behind != 0 && qp.is_reliable() {
        let error = match behind {
            DUPLICATE_WINDOW.. => TransportError::OutOfSequence,
            _ => TransportError::Duplicate,
        };
        device.ports.errors.count(port, error);
    }
    let result = match (behind, message.operation) {
        _ if behind == 0 || !qp.is_reliable() => {
            execute(qp, device, message, pkey_index).inspect(|_| {
                qp.context = qp.context.with_receive_psn(message.next_psn());
            })
        }
        (DUPLICATE_WINDOW.., _) => Err(Rejection::OutOfSequence),
        (_, Operation::Read(..)) => execute(qp, device, message, pkey_index),
        (_, Operation::Atomic(..)) => Ok(Payload::Bytes(qp.last_atomic.into())),
        _ => Ok(Payload::default()),
    };
    let response = match result {
        Ok(data) => Response::Ack {
            data,
            migrated: qp.is_migrated(),
        },
        Err(rejection) => reject(qp, device, rejection),
    };

    // A response is addressed to the QP's peer, so any other sender hears nothing.
    if qp.is_reliable() && qp.context.remote_qpn() == message.source_qpn {
        response
    } else {
        Response::Silence
    }
}

fn reject(qp: &mut Qp, device: &mut Device, rejection: Rejection) -> Response {
    let (errors, port) = (&mut device.ports.errors, qp.port());
    match rejection {
        Rejection::Rnr if qp.is_datagram() => errors.count(0, TransportError::DatagramDropped),
        Rejection::Rnr if qp.is_reliable() => errors.count(port, TransportError::RnrNakSent),
        Rejection::InvalidRequest => errors.count(port, TransportError::InvalidRequest),
        Rejection::Access => errors.count(port, TransportError::RemoteAccess),
        _ => {}
    }
    let (event, syndrome) = match rejection {
        Rejection::Queue(error) => {
            qp.lose_queues(device, error);
            return Response::Nak(Syndrome::REMOTE_OPERATION);
        }
        Rejection::SharedQueue => {
            qp.fail(device, Some(EventType::QP_FATAL));
            return Response::Nak(Syndrome::REMOTE_OPERATION);
        }
        Rejection::Failed(syndrome) => return Response::Nak(syndrome),
        _ if !qp.is_reliable() => return Response::Silence,
        Rejection::OutOfSequence => return Response::OutOfSequence,
        Rejection::Rnr => return Response::NotReady(qp.context.min_rnr_timer()),
        Rejection::InvalidRequest => (
            EventType::QP_INVALID_REQUEST,
            Syndrome::REMOTE_INVALID_REQUEST,
        ),
        Rejection::Access => (EventType::QP_ACCESS_ERROR, Syndrome::REMOTE_ACCESS),
    };
    qp.fail(device, Some(event));
    Response::Nak(syndrome)
}
