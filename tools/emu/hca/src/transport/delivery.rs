// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries out a message that a QP has accepted: on memory, and on a receive WQE if it needs one.

use hca::event::EventType;
use hca::packet::Grh;
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};
use wire::offload::{self, IpReport};
use wire::{mtu_bytes, Buffer, Extra, Message, Operation, Payload};

use super::qp::Qp;
use crate::device::Device;
use crate::memory::{Access, AccessError, Accessor};
use crate::queue::{ObjectTable, Outcome, ReceiveInfo, Srq, WorkQueue, Wqe};

/// Why a message was not carried out.
pub(super) enum Rejection {
    OutOfSequence,
    /// No receive WQE is posted.
    Rnr,
    InvalidRequest,
    Access,
    /// The QP has failed and has said so; the sender gets this status.
    Failed(Syndrome),
    /// The receive queue cannot be read.
    Queue(AccessError),
    /// The SRQ cannot be read.
    SharedQueue,
}

impl From<AccessError> for Rejection {
    fn from(error: AccessError) -> Self {
        Self::Queue(error)
    }
}

/// Where a message's receive WQE comes from, and whose keys and CQ it uses.
#[derive(Clone, Copy)]
struct Target {
    srqn: Option<u32>,
    cqn: u32,
    /// Who uses the L_Keys in the receive WQE.
    local: Accessor,
    /// Who uses the R_Key in the message.
    remote: Accessor,
    pkey_index: u8,
}

fn target(
    qp: &Qp,
    device: &Device,
    message: &Message,
    pkey_index: u8,
) -> Result<Target, Rejection> {
    let own = qp.accessor();
    let mut target = Target {
        srqn: None,
        cqn: qp.context.receive_cqn(),
        local: own,
        remote: own,
        pkey_index,
    };
    if message.service == Service::XRC {
        let srq = device.queues.srqs.get(message.srqn);
        let srq = srq.filter(|srq| srq.xrcd == qp.resources.xrcd);
        let srq = srq.ok_or(Rejection::InvalidRequest)?;
        let who = Accessor {
            pd: srq.pd,
            privileged: false,
            ..own
        };
        target = Target {
            srqn: Some(message.srqn),
            cqn: srq.cqn,
            local: who,
            remote: who,
            pkey_index,
        };
    } else if qp.context.has_srq() {
        let srqn = qp.context.srqn();
        let missing = || {
            AccessError::from(violation!(
                ObjectState,
                "QP {:#x} outlived SRQ {srqn:#x}",
                qp.number
            ))
        };
        target.local.pd = device.queues.srqs.get(srqn).ok_or_else(missing)?.pd;
        target.srqn = Some(srqn);
    }
    Ok(target)
}

/// Carries a message out, and returns the data of its response.
pub(super) fn execute(
    qp: &mut Qp,
    device: &mut Device,
    message: &Message,
    pkey_index: u8,
) -> Result<Payload, Rejection> {
    let mtu = mtu_bytes(qp.context.mtu());
    if !qp.is_datagram() && mtu != message.mtu && message.length() > mtu.min(message.mtu) {
        return Err(Rejection::InvalidRequest);
    }
    let target = target(qp, device, message, pkey_index)?;
    match (operate(qp, device, message, target), target.srqn) {
        (Err(Rejection::Queue(error)), Some(srqn)) => {
            fail_srq(device, srqn, error);
            Err(Rejection::SharedQueue)
        }
        (result, _) => result,
    }
}

fn operate(
    qp: &mut Qp,
    device: &mut Device,
    message: &Message,
    target: Target,
) -> Result<Payload, Rejection> {
    match message.operation {
        Operation::Send(extra) => take_send(qp, device, message, target, extra)?,
        Operation::Write(remote, extra) => {
            let length = message.length();
            let buffer = translate_remote(qp, device, target, Access::RemoteWrite, remote, length)?;
            let wqe = (extra != Extra::None)
                .then(|| next_receive(qp, device, target))
                .transpose()?;
            message.payload.copy_to(&buffer, 0);
            if let Some(wqe) = wqe {
                deliver(qp, device, message, target, &wqe, Ok(length))?;
            }
        }
        Operation::Read(remote, length) => {
            let buffer = translate_remote(qp, device, target, Access::RemoteRead, remote, length)?;
            return Ok(Payload::Memory(buffer));
        }
        Operation::Atomic(remote, _)
            if remote.address() % 8 != 0 || !device.params.caps.atomics() =>
        {
            return Err(Rejection::InvalidRequest)
        }
        Operation::Atomic(remote, atomic) => {
            let length = qp.last_atomic.len();
            let buffer = translate_remote(qp, device, target, Access::Atomic, remote, length)?;
            buffer.read(0, &mut qp.last_atomic);
            let old = u64::from_le_bytes(qp.last_atomic);
            // A compare that fails must not undo what a CPU stores meanwhile.
            if atomic.apply(old) != old {
                buffer.write(0, &atomic.apply(old).to_le_bytes());
            }
            return Ok(Payload::Bytes(qp.last_atomic.into()));
        }
    }
    Ok(Payload::default())
}

/// Translates the memory that an RDMA or atomic request names.
fn translate_remote(
    qp: &Qp,
    device: &mut Device,
    target: Target,
    access: Access,
    remote: RemoteSegment,
    length: usize,
) -> Result<Buffer, Rejection> {
    let enabled = match access {
        Access::RemoteRead => qp.context.remote_read(),
        Access::RemoteWrite => qp.context.remote_write(),
        _ => qp.context.remote_atomic(),
    };
    if !enabled {
        return Err(Rejection::InvalidRequest);
    }
    let (mut buffer, range) = (Buffer::default(), (remote.address(), length as u64));
    let memory = &device.memory;
    if let Err(error) = memory.translate(target.remote, access, remote.key(), range, &mut buffer) {
        device.report(error);
        return Err(Rejection::Access);
    }
    Ok(buffer)
}

fn take_send(
    qp: &mut Qp,
    device: &mut Device,
    message: &Message,
    target: Target,
    extra: Extra,
) -> Result<(), Rejection> {
    let wqe = next_receive(qp, device, target)?;
    // A datagram always leaves room for a GRH.
    let offset = if qp.is_datagram() { Grh::SIZE } else { 0 };
    device.monitor.tracer.line(format_args!(
        "receive {} qpn={:#x}",
        qp.context.service(),
        qp.number
    ));
    let placed = qp
        .segments(device, &wqe.body)
        .scatter(device, target.local, offset + message.length())
        .and_then(|buffer| {
            if let Some(grh) = message.grh.filter(|_| qp.is_datagram()) {
                buffer.store(&grh);
            }
            message.payload.copy_to(&buffer, offset);
            if let Extra::Invalidate(key) = extra {
                let invalidated = device.memory.invalidate(target.remote, key, true);
                invalidated.map_err(|error| device.fail_wqe(error, Syndrome::LOCAL_ACCESS))?;
            }
            Ok(buffer.len())
        });
    deliver(qp, device, message, target, &wqe, placed)
}

fn receive_queue<'a>(
    qp: &'a mut Qp,
    srqs: &'a mut ObjectTable<Srq>,
    target: Target,
) -> Result<&'a mut Box<dyn WorkQueue>, Rejection> {
    let queue = match target.srqn {
        Some(srqn) => match srqs.get_mut(srqn) {
            Some(srq) if !srq.failed => Some(&mut srq.queue),
            _ => return Err(Rejection::SharedQueue),
        },
        None => qp.resources.rq.as_mut(),
    };
    queue.ok_or(Rejection::Rnr)
}

fn next_receive(qp: &mut Qp, device: &mut Device, target: Target) -> Result<Wqe, Rejection> {
    receive_queue(qp, &mut device.queues.srqs, target)?
        .peek(&device.memory)?
        .ok_or(Rejection::Rnr)
}

/// Completes a receive WQE, with the length that it took or with its error.
fn deliver(
    qp: &mut Qp,
    device: &mut Device,
    message: &Message,
    target: Target,
    wqe: &Wqe,
    result: Result<usize, Syndrome>,
) -> Result<(), Rejection> {
    let source_qpn = match message.service {
        Service::XRC => message.srqn,
        _ => message.source_qpn,
    };
    let path_bits = device
        .port(qp.port())
        .map_or(0, |port| port.path_bits(message.dlid));
    let ip = match qp.offloads_checksums(device) {
        true => offload::inspect(&message.payload.to_vec()),
        false => IpReport::default(),
    };
    let queue = receive_queue(qp, &mut device.queues.srqs, target)?;
    let outcome = match result {
        Ok(length) => {
            queue.advance(&device.memory)?;
            Outcome::Received(ReceiveInfo {
                is_write: matches!(message.operation, Operation::Write(..)),
                extra: match message.operation {
                    Operation::Send(extra) | Operation::Write(_, extra) => extra,
                    _ => Extra::None,
                },
                length: length as u32,
                source_qpn,
                slid: message.slid,
                service_level: message.service_level,
                path_bits,
                has_grh: message.grh.is_some(),
                pkey_index: target.pkey_index,
                solicited: message.solicited,
                ip,
            })
        }
        Err(syndrome) => {
            let doorbells = queue.abandon(&device.memory)?;
            Outcome::Failed {
                is_send: false,
                syndrome,
                doorbells,
                srqn: target.srqn.unwrap_or(0),
            }
        }
    };
    let written = qp.complete(device, target.cqn, wqe.id, outcome);
    if let Some(srqn) = target.srqn {
        check_srq_limit(device, srqn);
    }

    let syndrome = match result {
        Ok(_) if written => return Ok(()),
        Err(Syndrome::LOCAL_LENGTH) => Syndrome::REMOTE_INVALID_REQUEST,
        Err(Syndrome::LOCAL_ACCESS) => Syndrome::REMOTE_ACCESS,
        _ => Syndrome::REMOTE_OPERATION,
    };
    qp.fail(device, None);
    Err(Rejection::Failed(syndrome))
}

/// Fails an SRQ for good. It then takes down each QP that needs it.
fn fail_srq(device: &mut Device, srqn: u32, error: AccessError) {
    device.report(error);
    if let Some(srq) = device.queues.srqs.get_mut(srqn) {
        srq.failed = true;
        device.raise_for(EventType::SRQ_FATAL, srqn);
    }
}

fn check_srq_limit(device: &mut Device, srqn: u32) {
    let Some(srq) = device.queues.srqs.get_mut(srqn).filter(|srq| srq.limit > 0) else {
        return;
    };
    if srq
        .queue
        .posted(&device.memory)
        .is_ok_and(|posted| posted < srq.limit.into())
    {
        srq.limit = 0;
        device.raise_for(EventType::SRQ_LIMIT, srqn);
    }
}
