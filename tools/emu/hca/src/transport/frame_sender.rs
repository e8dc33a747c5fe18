// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns the send WQEs of an Ethernet QP into frames, which wait in the port's outbox.

use hca::qp::QpState;
use hca::wqe::{SendOpcode, Syndrome};
use wire::offload::{self, Framing, TcpSegment};
use wire::Frame;

use super::acknowledgement::{abort, succeed};
use super::hal::Lso;
use super::qp::Qp;
use crate::config::Quirk;
use crate::device::Device;
use crate::ethernet::{Route, Transmission};
use crate::injection::Occasion;
use crate::memory::AccessError;
use crate::queue::{ObjectTable, Wqe};

/// After this many WQEs, other QPs get their turn.
const WQES_PER_TURN: usize = 64;
/// The most data in a large send. mlx4_en allows this much, whatever firmware says of IPoIB.
const MAX_LSO_LENGTH: u64 = 512 << 10;
/// Bounds the memory that one large send can take.
const MAX_LSO_FRAMES: usize = 1 << 14;

/// Takes a QP's turn. A WQE completes once its frames are in the outbox.
pub(super) fn send(qp: &mut Qp, device: &mut Device) -> Result<(), AccessError> {
    for _ in 0..WQES_PER_TURN {
        let Some(wqe) = next_wqe(qp, device)? else {
            // A QP that has just failed has WQEs to flush.
            qp.has_work = qp.state() == QpState::ERROR;
            break;
        };
        let (frames, length) = match build(qp, device, &wqe) {
            Ok(built) => built,
            Err(syndrome) => return abort(qp, device, syndrome),
        };
        frames
            .into_iter()
            .for_each(|frame| enqueue(qp, device, &wqe, frame));
        if let Some(sq) = &mut qp.resources.sq {
            sq.advance(&device.memory)?;
        }
        succeed(qp, device, &wqe, length as u32);
    }
    Ok(())
}

/// Wakes the QPs that wait for the outbox of `port`, once it has emptied.
pub(crate) fn resume(qps: &mut ObjectTable<Qp>, device: &mut Device, port: u8) {
    let port = device.ethernet.port_mut(port);
    let port = port.filter(|port| port.outbox.front().is_none());
    for qpn in port
        .map(|it| std::mem::take(&mut it.waiting))
        .unwrap_or_default()
    {
        qps.get_mut(qpn).into_iter().for_each(|qp| qp.wake(device));
    }
}

/// The oldest WQE, if the QP may start it now.
fn next_wqe(qp: &mut Qp, device: &mut Device) -> Result<Option<Wqe>, AccessError> {
    let (QpState::RTS, Some(port)) = (qp.state(), device.ethernet.port_mut(qp.port())) else {
        return Ok(None);
    };
    let (Some(ethernet), Some(sq)) = (&mut qp.resources.ethernet, &mut qp.resources.sq) else {
        return Ok(None);
    };
    if port.outbox.is_congested() {
        port.waiting.insert(qp.number);
        return Ok(None);
    }
    let wqe = sq.peek(&device.memory)?;
    if wqe.is_some() && !ethernet.stalled {
        let injector = &mut device.monitor.injector;
        ethernet.stalled = injector.strike(Occasion::FrameRequest).is_some();
    }
    Ok(wqe.filter(|_| !ethernet.stalled))
}

/// The frames of a WQE, and the bytes that its CQE reports.
fn build(qp: &Qp, device: &mut Device, wqe: &Wqe) -> Result<(Vec<Frame>, usize), Syndrome> {
    device.monitor.tracer.line(format_args!(
        "request Ethernet {} qpn={:#x} size={:#x} vlan={:#x} big_header={:#x}",
        wqe.opcode,
        qp.number,
        wqe.body.len(),
        wqe.vlan.map_or(0, |tag| tag.control),
        u8::from(wqe.big_header)
    ));
    let flags = device.monitor.tracer.input(wqe.flags);
    let has_lso = device.params.caps.big_lso_headers() && !device.has_quirk(Quirk::RevisionA0);
    let mut segments = qp.segments(device, &wqe.body);
    let lso = match wqe.opcode {
        SendOpcode::NOP => return Ok((Vec::new(), 0)),
        SendOpcode::SEND => None,
        SendOpcode::LSO if has_lso => Some(qp.hal.decode_lso(wqe, &mut segments)?),
        _ => return Err(Syndrome::LOCAL_QP_OPERATION),
    };
    if !flags.solicited() {
        let icrc = violation!(BadHeader, "QP {:#x} asks for an ICRC on a frame", qp.number);
        return Err(device.fail_wqe(icrc.into(), Syndrome::LOCAL_QP_OPERATION));
    }
    let limit = lso
        .as_ref()
        .map_or(Frame::MAX_SIZE as u64, |_| MAX_LSO_LENGTH);
    let list = segments.gather_list(limit)?;
    let data = list.gather(device, qp.accessor(), 0..list.len())?.to_vec();
    let packets = match &lso {
        Some(lso) => cut(lso, &data)?,
        None => vec![data],
    };
    let finish = |mut bytes: Vec<u8>| {
        let (ip, transport) = (flags.ip_checksum(), flags.transport_checksum());
        offload::fill_checksums(&mut bytes, Framing::Ethernet, ip, transport);
        Frame::new(bytes, wqe.vlan)
    };
    Ok((packets.into_iter().map(finish).collect(), list.len()))
}

/// Cuts a large send into TCP segments.
fn cut(Lso { headers, mss }: &Lso, data: &[u8]) -> Result<Vec<Vec<u8>>, Syndrome> {
    let count = data.len().div_ceil(*mss).max(1);
    if count > MAX_LSO_FRAMES {
        return Err(Syndrome::LOCAL_LENGTH);
    }
    let packet = |index| {
        let (offset, is_last) = (index * mss, index + 1 == count);
        let mut bytes = [headers, &data[offset..data.len().min(offset + mss)]].concat();
        let segment = TcpSegment {
            index,
            offset,
            is_last,
        };
        let adapted = offload::adapt_headers(&mut bytes, Framing::Ethernet, &segment);
        adapted.map(|()| bytes).ok_or(Syndrome::LOCAL_QP_OPERATION)
    };
    (0..count).map(packet).collect()
}

fn route(device: &Device, port: u8, wqe: &Wqe, frame: &Frame) -> Route {
    let named =
        (u64::from(wqe.flags.loopback_mac_high()) << 32) | u64::from(wqe.flags.loopback_mac_low());
    let is_own = || {
        let own = device.ethernet.port(port);
        own.is_some_and(|it| device.steering().is_own((port, &it.filters), frame))
    };
    if wqe.flags.bit_0() {
        Route::Loopback
    } else if named != frame.destination() {
        Route::Wire
    } else if frame.is_multicast() {
        Route::Both
    } else if device.params.caps.unicast_loopback() && is_own() {
        Route::Loopback
    } else {
        Route::Wire
    }
}

fn enqueue(qp: &Qp, device: &mut Device, wqe: &Wqe, frame: Frame) {
    let (route, qpn) = (route(device, qp.port(), wqe, &frame), qp.number);
    let counter_index = qp.paths.primary.counter_index;
    device.ethernet.count_sent(counter_index, &frame);
    if let Some(port) = device.ethernet.port_mut(qp.port()) {
        port.outbox.push(Transmission { frame, route, qpn });
    }
}
