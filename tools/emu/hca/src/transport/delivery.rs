// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Carries out packets that a QP has accepted: on memory, and on a receive WQE if they need one.

use std::ops::Range;

use hca::event::EventType;
use hca::packet::Grh;
use hca::qp::Service;
use hca::wqe::{RemoteSegment, Syndrome};
use wire::offload::{self, Framing, IpReport};
use wire::{Buffer, Burst, Extra, Operation};

use super::inbound::{Answer, Taken, Unfinished};
use super::qp::Qp;
use super::segments::Segments;
use crate::device::Device;
use crate::memory::{Access, AccessError, Accessor};
use crate::queue::{Outcome, ReceiveInfo, Wqe};

/// Why packets were not carried out.
pub(super) enum Rejection {
    /// They neither start a message after the end of another, nor go on with the one under way.
    OutOfPlace,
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

fn target(qp: &Qp, device: &Device, burst: &Burst, pkey_index: u8) -> Result<Target, Rejection> {
    let own = qp.accessor();
    let mut target = Target {
        srqn: None,
        cqn: qp.context.receive_cqn(),
        local: own,
        remote: own,
        pkey_index,
    };
    if burst.service == Service::XRC {
        let srq = device.queues.srqs.get(burst.srqn);
        let srq = srq.filter(|srq| srq.xrcd == qp.resources.xrcd);
        let srq = srq.ok_or(Rejection::InvalidRequest)?;
        let who = Accessor {
            pd: srq.pd,
            privileged: false,
            ..own
        };
        target = Target {
            srqn: Some(burst.srqn),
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

/// Carries packets out, and returns the answer if they ask for data.
pub(super) fn execute(
    qp: &mut Qp,
    device: &mut Device,
    burst: &Burst,
    pkey_index: u8,
) -> Result<Option<Answer>, Rejection> {
    if burst.first == qp.inbound.unfinished.is_some() {
        return Err(Rejection::OutOfPlace);
    }
    let reads_otherwise = matches!(burst.operation, Operation::Read(_, length)
        if burst.mtu != qp.mtu() && length > burst.mtu.min(qp.mtu()));
    if !qp.is_datagram() && !burst.fits(qp.mtu()) || reads_otherwise {
        return Err(Rejection::InvalidRequest);
    }
    let target = target(qp, device, burst, pkey_index)?;
    match (operate(qp, device, burst, target), target.srqn) {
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
    burst: &Burst,
    target: Target,
) -> Result<Option<Answer>, Rejection> {
    let mut message = qp.inbound.unfinished.unwrap_or(Unfinished {
        write: match burst.operation {
            Operation::Write(to, length, _) => Some((to, length)),
            _ => None,
        },
        received: 0,
    });
    let part = message.received..message.received + burst.payload.len();
    message.received = part.end;
    match (burst.operation, message.write) {
        (Operation::Send(_), None) => take_send(qp, device, burst, target, part)?,
        (Operation::Write(..), Some(write)) => take_write(qp, device, burst, target, write, part)?,
        (Operation::Read(from, length), None) => {
            check_remote(qp, device, target, Access::RemoteRead, (from, length))?;
            let (who, sent) = (target.remote, 0);
            return Ok(Some(Answer::Read {
                who,
                from,
                length,
                sent,
            }));
        }
        (Operation::Atomic(at, atomic), None) => {
            if at.address() % 8 != 0 || !device.params.caps.atomics() {
                return Err(Rejection::InvalidRequest);
            }
            let mut bytes = [0; 8];
            let buffer = translate_remote(qp, device, target, Access::Atomic, at, 0..bytes.len())?;
            buffer.read(0, &mut bytes);
            let found = u64::from_le_bytes(bytes);
            // A compare that fails must not undo what a CPU stores meanwhile.
            if atomic.apply(found) != found {
                buffer.write(0, &atomic.apply(found).to_le_bytes());
            }
            return Ok(Some(Answer::Atomic(found)));
        }
        _ => return Err(Rejection::OutOfPlace),
    }
    qp.inbound.unfinished = Some(message).filter(|_| !burst.last);
    Ok(None)
}

/// Translates a part of the memory that an RDMA or atomic request names.
fn translate_remote(
    qp: &Qp,
    device: &mut Device,
    target: Target,
    access: Access,
    remote: RemoteSegment,
    part: Range<usize>,
) -> Result<Buffer, Rejection> {
    let enabled = match access {
        Access::RemoteRead => qp.context.remote_read(),
        Access::RemoteWrite => qp.context.remote_write(),
        _ => qp.context.remote_atomic(),
    };
    if !enabled {
        return Err(Rejection::InvalidRequest);
    }
    let address = remote.address().checked_add(part.start as u64);
    let range = (address.ok_or(Rejection::Access)?, part.len() as u64);
    let (mut buffer, memory) = (Buffer::default(), &device.memory);
    if let Err(error) = memory.translate(target.remote, access, remote.key(), range, &mut buffer) {
        device.report(error);
        return Err(Rejection::Access);
    }
    Ok(buffer)
}

/// Checks all that a request names, by its first and last bytes.
fn check_remote(
    qp: &Qp,
    device: &mut Device,
    target: Target,
    access: Access,
    (remote, length): (RemoteSegment, usize),
) -> Result<(), Rejection> {
    let ends = [0..length.min(1), length.saturating_sub(1)..length];
    let check = |part| translate_remote(qp, device, target, access, remote, part).map(drop);
    ends.into_iter().try_for_each(check)
}

fn take_write(
    qp: &mut Qp,
    device: &mut Device,
    burst: &Burst,
    target: Target,
    (to, length): (RemoteSegment, usize),
    part: Range<usize>,
) -> Result<(), Rejection> {
    if part.end > length || burst.last != (part.end == length) {
        return Err(Rejection::InvalidRequest);
    }
    if burst.first && !burst.last {
        check_remote(qp, device, target, Access::RemoteWrite, (to, length))?;
    }
    let buffer = translate_remote(qp, device, target, Access::RemoteWrite, to, part)?;
    let wqe = (burst.extra() != Extra::None)
        .then(|| next_receive(qp, device, target))
        .transpose()?;
    burst.payload.copy_to(&buffer, 0);
    wqe.map_or(Ok(()), |wqe| {
        deliver(qp, device, burst, target, &wqe, Ok(length))
    })
}

fn take_send(
    qp: &mut Qp,
    device: &mut Device,
    burst: &Burst,
    target: Target,
    part: Range<usize>,
) -> Result<(), Rejection> {
    let wqe = next_receive(qp, device, target)?;
    // A datagram always leaves room for a GRH.
    let room = if qp.is_datagram() { Grh::SIZE } else { 0 };
    let tracer = device.monitor.tracer.only_if(burst.first);
    tracer.line(format_args!(
        "receive {} qpn={:#x}",
        qp.context.service(),
        qp.number
    ));
    let placed = Segments::new(&wqe.body, tracer, qp.hal.zero_byte_count())
        .scatter_list()
        .scatter(device, target.local, part.start..room + part.end)
        .and_then(|buffer| {
            if let Some(grh) = qp.is_datagram().then(|| burst.received_grh()).flatten() {
                buffer.store(&grh);
            }
            burst.payload.copy_to(&buffer, room);
            if let Extra::Invalidate(key) = burst.extra() {
                let invalidated = device.memory.invalidate(target.remote, key, true);
                invalidated.map_err(|error| device.fail_wqe(error, Syndrome::LOCAL_ACCESS))?;
            }
            Ok(room + part.end)
        });
    match (placed, target.srqn) {
        (Ok(_), Some(srqn)) if !burst.last => {
            let cqn = target.cqn;
            qp.inbound.taken = Some(Taken { srqn, cqn, wqe });
            Ok(())
        }
        (Ok(_), None) if !burst.last => Ok(()),
        _ => deliver(qp, device, burst, target, &wqe, placed),
    }
}

/// The WQE for a message. It leaves an SRQ at once, but an RQ only in [`deliver`].
fn next_receive(qp: &mut Qp, device: &mut Device, target: Target) -> Result<Wqe, Rejection> {
    let Some(srqn) = target.srqn else {
        let rq = qp.resources.rq.as_mut().ok_or(Rejection::Rnr)?;
        return rq.peek(&device.memory)?.ok_or(Rejection::Rnr);
    };
    if qp.inbound.taken.is_some() {
        let taken = qp.inbound.taken.take_if(|taken| taken.srqn == srqn);
        return taken.map(|it| it.wqe).ok_or(Rejection::InvalidRequest);
    }
    let srq = device.queues.srqs.get_mut(srqn).filter(|srq| !srq.failed);
    let queue = &mut srq.ok_or(Rejection::SharedQueue)?.queue;
    let wqe = queue.peek(&device.memory)?.ok_or(Rejection::Rnr)?;
    queue.advance(&device.memory)?;
    Ok(wqe)
}

/// Completes a receive WQE, with the length that it took or with its error.
fn deliver(
    qp: &mut Qp,
    device: &mut Device,
    burst: &Burst,
    target: Target,
    wqe: &Wqe,
    result: Result<usize, Syndrome>,
) -> Result<(), Rejection> {
    let source_qpn = match burst.service {
        Service::XRC => burst.srqn,
        Service::UD => burst.source_qpn,
        _ => qp.context.remote_qpn(),
    };
    let path_bits = device
        .port(qp.port())
        .map_or(0, |port| port.path_bits(burst.dlid));
    let ip = match qp.offloads_checksums(device) {
        true => offload::inspect(&burst.payload.to_vec(), Framing::Ipoib),
        false => IpReport::default(),
    };
    let rq = qp.resources.rq.as_mut().filter(|_| target.srqn.is_none());
    let outcome = match result {
        Ok(length) => {
            rq.map(|rq| rq.advance(&device.memory)).transpose()?;
            Outcome::Received(ReceiveInfo {
                is_write: matches!(burst.operation, Operation::Write(..)),
                extra: burst.extra(),
                length: length as u32,
                source_qpn,
                slid: burst.slid,
                service_level: burst.service_level,
                path_bits,
                has_grh: burst.grh.is_some(),
                ethernet_source: burst.envelope.map(|it| (it.source, it.tag)),
                pkey_index: target.pkey_index,
                solicited: burst.solicited,
                ip,
            })
        }
        Err(syndrome) => {
            let doorbells = rq.map_or(Ok(0), |rq| rq.abandon(&device.memory))?;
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
pub(super) fn fail_srq(device: &mut Device, srqn: u32, error: AccessError) {
    device.report(error);
    if let Some(srq) = device.queues.srqs.get_mut(srqn) {
        srq.failed = true;
        device.raise_for(EventType::SRQ_FATAL, srqn);
    }
}

pub(super) fn check_srq_limit(device: &mut Device, srqn: u32) {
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
