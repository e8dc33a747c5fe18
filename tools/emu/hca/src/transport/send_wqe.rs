// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns a send WQE into packets, or carries it out if it is a local operation.

use hca::packet;
use hca::qp::Service;
use hca::wqe::{AtomicSegment, DatagramSegment, SendOpcode, Syndrome, UNIT};
use wire::offload::{self, Framing, TcpSegment};
use wire::{Atomic, Burst, Extra, Operation, Payload};

use super::data_list::DataList;
use super::hal::Lso;
use super::outstanding::{Request, Work, MAX_BURST};
use super::qp::Qp;
use super::segments::Segments;
use super::{headers, special_qp};
use crate::config::Quirk;
use crate::device::Device;
use crate::queue::Wqe;

/// For `quirk=short-reads`: an RDMA read WQE may have 512 bytes, with its control segment.
const MAX_SHORT_READ: usize = 512 - UNIT;

/// Whether a WQE changes the adapter's own state, and so waits for all earlier ones to complete.
pub(super) fn is_local(opcode: SendOpcode) -> bool {
    use SendOpcode as Op;
    matches!(
        opcode,
        Op::NOP | Op::BIND_WINDOW | Op::FAST_REGISTER | Op::LOCAL_INVALIDATE
    )
}

/// Reads what a WQE is to send, or carries the WQE out if it sends nothing.
pub(super) fn prepare(qp: &Qp, device: &mut Device, wqe: &Wqe) -> Result<Option<Work>, Syndrome> {
    use SendOpcode as Op;

    let caps = &device.params.caps;
    let (connected, reliable) = (!qp.is_datagram(), qp.is_reliable());
    let allowed = match wqe.opcode {
        Op::NOP | Op::SEND | Op::SEND_IMMEDIATE => true,
        Op::WRITE | Op::WRITE_IMMEDIATE => connected,
        Op::READ => {
            reliable && (wqe.body.len() <= MAX_SHORT_READ || !device.has_quirk(Quirk::ShortReads))
        }
        Op::COMPARE_SWAP | Op::FETCH_ADD => reliable && caps.atomics(),
        Op::MASKED_COMPARE_SWAP | Op::MASKED_FETCH_ADD => {
            reliable && caps.atomics() && qp.hal.has_masked_atomics()
        }
        Op::BIND_WINDOW => connected && caps.windows(),
        Op::SEND_INVALIDATE => reliable && caps.remote_invalidate(),
        Op::LOCAL_INVALIDATE => connected && caps.local_invalidate(),
        Op::FAST_REGISTER => {
            connected && caps.fast_registration() && qp.resources.fast_registration
        }
        Op::LSO => {
            qp.context.service() == Service::UD
                && caps.log_max_lso_size() != 0
                && !device.has_quirk(Quirk::RevisionA0)
        }
        _ => false,
    };
    if !allowed {
        return Err(Syndrome::LOCAL_QP_OPERATION);
    }

    let mut segments = qp.segments(device, &wqe.body);
    let who = qp.accessor();
    match wqe.opcode {
        Op::NOP => {}
        Op::BIND_WINDOW => {
            let bound = device.memory.bind(who, &segments.take()?);
            bound.map_err(|error| device.fail_wqe(error, Syndrome::WINDOW_BIND))?
        }
        Op::FAST_REGISTER | Op::LOCAL_INVALIDATE => {
            qp.hal.change_mpt(device, who, wqe.opcode, &mut segments)?
        }
        _ if qp.context.service() == Service::MLX => {
            return Ok(special_qp::packet(qp, device, wqe)?.map(Work::Packet))
        }
        _ => return message(qp, device, wqe).map(Some),
    }
    Ok(None)
}

fn destination(
    qp: &Qp,
    device: &mut Device,
    segments: &mut Segments,
) -> Result<DatagramSegment, Syndrome> {
    if !qp.is_datagram() {
        return Ok(DatagramSegment::zeroed());
    }
    let segment = segments.bytes(DatagramSegment::SIZE)?;
    let found = qp
        .hal
        .decode_datagram(&device.memory, qp.accessor(), segment);
    let destination = found.map_err(|error| device.fail_wqe(error, Syndrome::LOCAL_PROTECTION))?;
    let address = device.monitor.tracer.input(destination).address();
    let wrong_port = device.params.init.address_vector_port_check() && address.port() != qp.port();
    let wrong_gid = !address.has_grh()
        && !address.dgid().ends_with(&[2])
        && device.has_quirk(Quirk::GidWithoutGrh);
    if wrong_port || wrong_gid || address.pd() != qp.resources.pd {
        return Err(Syndrome::LOCAL_QP_OPERATION);
    }
    Ok(match destination.qkey() & packet::USE_OWN_QKEY {
        0 => destination,
        _ => destination.with_qkey(qp.context.qkey()),
    })
}

fn message(qp: &Qp, device: &mut Device, wqe: &Wqe) -> Result<Work, Syndrome> {
    let mut segments = qp.segments(device, &wqe.body);
    let destination = destination(qp, device, &mut segments)?;
    let mut operation = operation(qp, wqe, &mut segments)?;
    let mut limit = 1 << qp.context.log_max_message();
    let mut lso = None;
    if wqe.opcode == SendOpcode::LSO {
        let Lso { headers, mss } = lso.insert(qp.hal.decode_lso(wqe, &mut segments)?);
        if headers.len() + *mss > qp.mtu() {
            return Err(Syndrome::LOCAL_LENGTH);
        }
        limit = u64::min(limit, 1 << device.params.caps.log_max_lso_size());
    } else if qp.is_datagram() {
        limit = u64::min(limit, qp.mtu() as u64);
    }

    let data = match operation {
        Operation::Read(..) | Operation::Atomic(..) => segments.scatter_list(),
        _ => segments.gather_list(limit)?,
    };
    match &mut operation {
        Operation::Read(..) if data.len() as u64 > limit => return Err(Syndrome::LOCAL_LENGTH),
        Operation::Read(_, length) | Operation::Write(_, length, _) => *length = data.len(),
        Operation::Atomic(..) => drop(data.scatter(device, qp.accessor(), 0..size_of::<u64>())?),
        _ => {}
    }
    Ok(Work::Message {
        destination,
        operation,
        data,
        lso,
    })
}

/// The PSNs that `work` uses, and the bytes that its CQE reports.
pub(super) fn size(qp: &Qp, work: &Work) -> (u32, usize) {
    let (length, each) = match work {
        Work::Packet(packet) => return (1, packet.payload.len()),
        Work::Message {
            operation: Operation::Atomic(..),
            ..
        } => return (1, size_of::<u64>()),
        Work::Message { data, lso, .. } => (data.len(), lso.as_ref().map_or(qp.mtu(), |it| it.mss)),
    };
    (length.div_ceil(each).max(1) as u32, length)
}

/// The packets of `request` from number `index` on, or as many as make a burst.
pub(super) fn burst(
    qp: &Qp,
    device: &mut Device,
    request: &Request,
    index: u32,
) -> Result<Burst, Syndrome> {
    let psn = request.psn + index;
    let (destination, mut operation, data, lso) = match request.work.as_ref().map_err(|it| *it)? {
        Work::Packet(packet) => {
            return Ok(Burst {
                psn,
                ..packet.clone()
            })
        }
        Work::Message {
            destination,
            operation,
            data,
            lso,
        } => (destination, *operation, data, lso),
    };

    let (start, who) = (index as usize * qp.mtu(), qp.accessor());
    let (mut first, mut last) = (true, true);
    let mut payload = match (&mut operation, lso) {
        (Operation::Read(from, length), _) => {
            *from = from.with_address(from.address().wrapping_add(start as u64));
            *length -= start;
            Payload::default()
        }
        (Operation::Atomic(..), _) => Payload::default(),
        (_, Some(lso)) => frame(qp, device, lso, data, index as usize)?,
        (_, None) => {
            let end = data.len().min(start + MAX_BURST);
            (first, last) = (start == 0, end == data.len());
            data.gather(device, who, start..end)?
        }
    };
    let flags = request.wqe.flags;
    let (ip, transport) = (flags.ip_checksum(), flags.transport_checksum());
    if (ip || transport) && qp.offloads_checksums(device) {
        let mut frame = payload.to_vec();
        offload::fill_checksums(&mut frame, Framing::Ipoib, ip, transport);
        payload = Payload::Bytes(frame);
    }

    let datagram = qp.is_datagram().then_some(destination);
    let burst = headers::address(qp, device, datagram, operation, payload);
    Ok(Burst {
        psn,
        first,
        last,
        ack_request: qp.is_reliable(),
        solicited: flags.solicited(),
        srqn: flags.srqn(),
        ..burst.ok_or(Syndrome::LOCAL_QP_OPERATION)?
    })
}

/// Cuts datagram number `index` from a large send.
fn frame(
    qp: &Qp,
    device: &mut Device,
    lso: &Lso,
    data: &DataList,
    index: usize,
) -> Result<Payload, Syndrome> {
    let (offset, mut frame) = (index * lso.mss, lso.headers.clone());
    let end = data.len().min(offset + lso.mss);
    let part = data.gather(device, qp.accessor(), offset..end)?;
    part.append_to(&mut frame, 0, lso.mss);
    let segment = TcpSegment {
        index,
        offset,
        is_last: end == data.len(),
    };
    offload::adapt_headers(&mut frame, Framing::Ipoib, &segment)
        .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
    Ok(Payload::Bytes(frame))
}

/// Leaves any length at 0.
fn operation(qp: &Qp, wqe: &Wqe, segments: &mut Segments) -> Result<Operation, Syndrome> {
    let word = wqe.flags.immediate();
    let extra = match wqe.opcode {
        SendOpcode::SEND_IMMEDIATE | SendOpcode::WRITE_IMMEDIATE => Extra::Immediate(word),
        SendOpcode::SEND_INVALIDATE => Extra::Invalidate(word),
        _ => Extra::None,
    };
    if matches!(
        wqe.opcode,
        SendOpcode::SEND
            | SendOpcode::SEND_IMMEDIATE
            | SendOpcode::SEND_INVALIDATE
            | SendOpcode::LSO
    ) {
        return Ok(Operation::Send(extra));
    }

    let remote = segments.take()?;
    let atomic = match wqe.opcode {
        SendOpcode::READ => return Ok(Operation::Read(remote, 0)),
        SendOpcode::COMPARE_SWAP => {
            let operands: AtomicSegment = segments.take()?;
            Atomic::CompareSwap {
                compare: operands.compare(),
                compare_mask: u64::MAX,
                swap: operands.swap_or_add(),
                swap_mask: u64::MAX,
            }
        }
        SendOpcode::MASKED_COMPARE_SWAP => qp.hal.decode_masked_compare_swap(segments)?,
        SendOpcode::FETCH_ADD | SendOpcode::MASKED_FETCH_ADD => {
            let operands: AtomicSegment = segments.take()?;
            let field_ends = if wqe.opcode == SendOpcode::FETCH_ADD {
                0
            } else {
                operands.compare()
            };
            Atomic::FetchAdd {
                add: operands.swap_or_add(),
                field_ends,
            }
        }
        _ => return Ok(Operation::Write(remote, 0, extra)),
    };
    Ok(Operation::Atomic(remote, atomic))
}
