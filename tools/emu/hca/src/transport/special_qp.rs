// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The WQEs of QP0 and QP1, in which software builds the whole packet.

use hca::packet::{self, Bth, Deth, Grh, Lrh};
use hca::qp::Service;
use hca::wqe::Syndrome;
use hca::Layout;
use wire::{Burst, Extra, Frame, Operation, Payload};

use super::qp::Qp;
use super::segments::Segments;
use crate::device::Device;
use crate::queue::Wqe;

/// A tagged Ethernet header and a UDP one, which together are longer than an LRH.
const MAX_LINK_OVERHEAD: usize = 26;
/// The longest headers that software builds, with immediate data and the CRC.
const MAX_OVERHEAD: usize =
    MAX_LINK_OVERHEAD + Grh::SIZE + Bth::SIZE + Deth::SIZE + 4 + packet::ICRC_SIZE;

/// The packet in `wqe`, or `None` if the port drops it.
pub(super) fn packet(qp: &Qp, device: &mut Device, wqe: &Wqe) -> Result<Option<Burst>, Syndrome> {
    let (segments, mtu) = (qp.segments(device, &wqe.body), qp.mtu());
    let list = segments.gather_list((mtu + MAX_OVERHEAD) as u64)?;
    let bytes = list.gather(device, qp.accessor(), 0..list.len())?.to_vec();
    let parsed = match device.roce_port(qp.port()) {
        Some(port) => parse_frame(&bytes, qp.paths.roce.is_v2, port.roce.udp_port),
        None => parse_packet(qp.segments(device, &bytes), wqe)
            .filter(|burst| Some(burst.source_qpn) == qp.special),
    };
    let Some(mut burst) = parsed else {
        let headers = &bytes[..bytes.len().min(MAX_OVERHEAD)];
        let violation = violation!(
            BadHeader,
            "QP {:#x} sent {:x?} and {headers:02x?}",
            qp.number,
            wqe.flags
        );
        return Err(device.fail_wqe(violation.into(), Syndrome::LOCAL_QP_OPERATION));
    };
    if burst.envelope.is_some() {
        return Ok(Some(burst));
    }
    let port = device.port(qp.port());
    let port = port.ok_or(Syndrome::LOCAL_QP_OPERATION)?;
    if !wqe.flags.keep_source_lid() {
        burst.slid = port.source_lid(burst.slid as u8);
    }
    // A wrong VL is no violation, since software's copy of the SL-to-VL table may lag behind.
    let wrong_lane = qp.hal.checks_virtual_lane()
        && !burst.management
        && Lrh::read_from(&bytes).virtual_lane() != port.virtual_lane(burst.service_level);
    // It is one packet, even if it is too long for the QP's MTU.
    let mtu = mtu.max(burst.payload.len());
    Ok((!wrong_lane).then_some(Burst { mtu, ..burst }))
}

/// Reads a RoCE datagram that software built, if it is valid and of the QP's version.
fn parse_frame(bytes: &[u8], is_v2: bool, udp_port: u16) -> Option<Burst> {
    let frame = Frame::new(bytes.into(), None);
    let burst = Burst::from_unsealed_frame(&frame, Some(udp_port)).ok()?;
    let has_version = burst.envelope?.encapsulation.udp().is_some() == is_v2;
    (burst.service == Service::UD && has_version).then_some(burst)
}

/// Reads a datagram that software built, if it is valid and agrees with its WQE.
fn parse_packet(mut packet: Segments, wqe: &Wqe) -> Option<Burst> {
    let words = packet.rest.len().div_ceil(4);
    let lrh: Lrh = packet.take().ok()?;
    let grh = match lrh.next_header() {
        packet::NEXT_IS_GRH => Some(packet.take().ok()?),
        packet::NEXT_IS_BTH => None,
        _ => return None,
    };
    let (bth, deth): (Bth, Deth) = (packet.take().ok()?, packet.take().ok()?);
    let extra = match bth.opcode() {
        packet::UD_SEND => Extra::None,
        packet::UD_SEND_IMMEDIATE => {
            Extra::Immediate(u32::from_be_bytes(packet.bytes(4).ok()?.try_into().ok()?))
        }
        _ => return None,
    };
    let payload = packet
        .bytes(packet.rest.len().checked_sub(packet::ICRC_SIZE)?)
        .ok()?;

    let management = lrh.virtual_lane() == packet::MANAGEMENT_VL;
    let consistent = usize::from(lrh.packet_words()) == words
        && lrh.dlid() == wqe.flags.dlid()
        && management == wqe.flags.vl15()
        && management == (deth.source_qpn() == 0);
    consistent.then(|| Burst {
        service_level: lrh.service_level(),
        management,
        grh,
        service: Service::UD,
        pkey: bth.pkey(),
        qpn: bth.qpn(),
        source_qpn: deth.source_qpn(),
        solicited: bth.solicited(),
        qkey: deth.qkey(),
        operation: Operation::Send(extra),
        ..Burst::datagram(lrh.slid(), lrh.dlid(), Payload::Bytes(payload.into()))
    })
}
