// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns a send WQE into a message, or carries it out if it is a local operation.

use hca::packet::{self, Bth, Deth, Grh};
use hca::qp::{AddressVector, Service};
use hca::wqe::{AtomicSegment, DatagramSegment, SendOpcode, Syndrome, UNIT};
use wire::offload::{self, TcpSegment};
use wire::{mtu_bytes, Atomic, Buffer, Extra, Message, Operation, Payload};

use super::hal::Lso;
use super::qp::Qp;
use super::segments::Segments;
use super::special_qp;
use crate::config::Quirk;
use crate::device::Device;
use crate::queue::Wqe;

/// For `quirk=short-reads`: an RDMA read WQE may have 512 bytes, with its control segment.
const MAX_SHORT_READ: usize = 512 - UNIT;

/// What follows a message that succeeds.
pub(super) enum OnSuccess {
    Complete,
    /// The result of a read or an atomic is stored in this buffer.
    Store(Buffer),
    /// The next datagram of an LSO WQE is sent.
    NextFrame,
}

/// Builds a WQE's message, or carries the WQE out if it needs none.
pub(super) fn prepare(
    qp: &Qp,
    device: &mut Device,
    wqe: &Wqe,
) -> Result<Option<(Message, OnSuccess)>, Syndrome> {
    use SendOpcode as Op;

    if qp.progress.timeouts > qp.context.retry_count() {
        return Err(Syndrome::RETRY_EXCEEDED);
    }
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
        _ if qp.special.is_some() => {
            let message = special_qp::message(qp, device, wqe)?;
            return Ok(message.map(|message| (message, OnSuccess::Complete)));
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
        let connection = DatagramSegment::zeroed().with_address(qp.paths.primary.address);
        return Ok(connection.with_qpn(qp.context.remote_qpn()));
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

fn message(qp: &Qp, device: &mut Device, wqe: &Wqe) -> Result<(Message, OnSuccess), Syndrome> {
    let (mut segments, who) = (qp.segments(device, &wqe.body), qp.accessor());
    let destination = destination(qp, device, &mut segments)?;
    let operation = operation(qp, wqe, &mut segments)?;
    let mtu = mtu_bytes(qp.context.mtu());
    let limit = (1 << qp.context.log_max_message()).min(if qp.is_datagram() {
        mtu as u64
    } else {
        u64::MAX
    });
    let (mut payload, on_success) = match operation {
        Operation::Read(_, length) if length as u64 > limit => return Err(Syndrome::LOCAL_LENGTH),
        Operation::Read(_, length) => (
            Payload::default(),
            OnSuccess::Store(segments.scatter(device, who, length)?),
        ),
        Operation::Atomic(..) => (
            Payload::default(),
            OnSuccess::Store(segments.scatter(device, who, size_of::<u64>())?),
        ),
        _ if wqe.opcode == SendOpcode::LSO => next_frame(qp, device, wqe, segments)?,
        _ => (segments.gather(device, who, limit)?, OnSuccess::Complete),
    };
    let (ip, transport) = (wqe.flags.ip_checksum(), wqe.flags.transport_checksum());
    if (ip || transport) && qp.offloads_checksums(device) {
        let mut frame = payload.to_vec();
        offload::fill_checksums(&mut frame, ip, transport);
        payload = Payload::Bytes(frame);
    }

    let address = destination.address();
    let port = device.port(qp.port()).ok_or(Syndrome::LOCAL_QP_OPERATION)?;
    let message = Message {
        dlid: address.dlid(),
        slid: port.source_lid(address.source_path_bits()),
        service_level: address.service_level(),
        management: false,
        grh: address
            .has_grh()
            .then(|| grh(&address, port.gid(address.gid_index()), operation, &payload)),
        mtu,
        service: qp.context.service(),
        pkey: port.pkey(qp.paths.primary.pkey_index),
        qpn: destination.qpn(),
        source_qpn: qp.number,
        psn: qp.context.send_psn(),
        solicited: wqe.flags.solicited(),
        migrated: qp.is_migrated(),
        qkey: destination.qkey(),
        srqn: wqe.flags.srqn(),
        operation,
        payload,
    };
    Ok((message, on_success))
}

/// Cuts the next datagram from a large send.
fn next_frame(
    qp: &Qp,
    device: &mut Device,
    wqe: &Wqe,
    mut segments: Segments,
) -> Result<(Payload, OnSuccess), Syndrome> {
    let Lso {
        headers: mut frame,
        mss,
    } = qp.hal.decode_lso(wqe, &mut segments)?;
    if frame.len() + mss > mtu_bytes(qp.context.mtu()) {
        return Err(Syndrome::LOCAL_LENGTH);
    }

    let log_limit = qp
        .context
        .log_max_message()
        .min(device.params.caps.log_max_lso_size());
    let data = segments.gather(device, qp.accessor(), 1 << log_limit)?;
    let (index, offset) = (qp.progress.frames, qp.progress.frames * mss);
    let is_last = offset + mss >= data.len();
    data.append_to(&mut frame, offset, mss);
    offload::adapt_headers(
        &mut frame,
        &TcpSegment {
            index,
            offset,
            is_last,
        },
    )
    .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
    let on_success = if is_last {
        OnSuccess::Complete
    } else {
        OnSuccess::NextFrame
    };
    Ok((Payload::Bytes(frame), on_success))
}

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
        SendOpcode::READ => return Ok(Operation::Read(remote, segments.capacity() as usize)),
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
        _ => return Ok(Operation::Write(remote, extra)),
    };
    Ok(Operation::Atomic(remote, atomic))
}

/// Builds a GRH. Its payload length is a datagram's, since software sees no other message's GRH.
fn grh(address: &AddressVector, sgid: [u8; 16], operation: Operation, payload: &Payload) -> Grh {
    let immediate = if matches!(operation, Operation::Send(Extra::Immediate(_))) {
        4
    } else {
        0
    };
    let length =
        Bth::SIZE + Deth::SIZE + immediate + payload.len().next_multiple_of(4) + packet::ICRC_SIZE;
    Grh::zeroed()
        .with_version(packet::GRH_VERSION)
        .with_traffic_class(address.traffic_class())
        .with_flow_label(address.flow_label())
        .with_payload_length(length as u16)
        .with_next_header(packet::GRH_NEXT_IS_BTH)
        .with_hop_limit(address.hop_limit())
        .with_sgid(sgid)
        .with_dgid(address.dgid())
}
