// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the QP of packets that have come in, and checks their headers.

use std::time::Duration;

use hca::multicast::Member;
use hca::packet::{MULTICAST_QPN, PERMISSIVE_LID};
use hca::qp::{QpState, Service};
use wire::{Burst, Frame};

use super::migration::{follow_peer, Route};
use super::qp::Qp;
use super::{acknowledgement, responder};
use crate::device::Device;
use crate::management;
use crate::queue::ObjectTable;

/// Takes a burst that came in by `port`, or that `looped` back without leaving it.
pub(crate) fn receive(
    qps: &mut ObjectTable<Qp>,
    device: &mut Device,
    port: u8,
    burst: &Burst,
    looped: bool,
) {
    let Some(own) = device.port(port).filter(|_| device.memory.bus.mastering) else {
        return;
    };
    if burst.is_multicast() && burst.qpn == MULTICAST_QPN {
        for qpn in members(qps, device, port, burst, looped) {
            qps.get_mut(qpn)
                .into_iter()
                .for_each(|qp| take(qp, device, port, burst));
        }
        return;
    }
    let addressed = own.has_lid(burst.dlid) || (burst.management && burst.dlid == PERMISSIVE_LID);
    let has_own_gid = burst.grh.is_none_or(|grh| own.has_gid(grh.dgid()));
    if !addressed || !has_own_gid || management::intercept(device, port, burst) {
        return;
    }
    if let Some(qp) = addressee(qps, device, port, burst.qpn) {
        take(qp, device, port, burst);
    }
}

/// The same for the packet in a `frame`.
pub(crate) fn receive_roce(
    qps: &mut ObjectTable<Qp>,
    device: &mut Device,
    port: u8,
    (frame, mut packet): (&Frame, Burst),
    looped: bool,
) {
    let own = device
        .roce_port(port)
        .filter(|_| device.memory.bus.mastering);
    let (Some(own), Some(grh), Some(envelope)) = (own, packet.grh, packet.envelope) else {
        return;
    };
    let qpns = match (frame.is_multicast(), packet.qpn) {
        (true, MULTICAST_QPN) => members(qps, device, port, &packet, looped),
        (false, qpn) if own.roce.has_gid(grh.dgid(), envelope.encapsulation) => {
            Vec::from_iter(addressee(qps, device, port, qpn).map(|qp| qp.number))
        }
        _ => return,
    };
    for qpn in qpns {
        let Some(qp) = qps.get_mut(qpn) else { continue };
        // No header gives the sender's MTU, which says how many PSNs a read takes.
        packet.mtu = qp.mtu().max(packet.payload.len());
        let counter = qp.paths.primary.counter_index;
        device.ethernet.count_received(counter, frame);
        take(qp, device, port, &packet);
    }
}

/// The QPs that are to get a multicast datagram.
fn members(
    qps: &ObjectTable<Qp>,
    device: &Device,
    port: u8,
    burst: &Burst,
    looped: bool,
) -> Vec<u32> {
    let group = burst
        .grh
        .map(|grh| device.steering().group(port, grh.dgid()));
    let is_blocked = |it: &Member| looped && it.block_loopback() && it.qpn() == burst.source_qpn;
    let members = group.into_iter().flatten().filter(|it| !is_blocked(it));
    let is_datagram = |&qpn: &u32| qps.get(qpn).is_some_and(Qp::is_datagram);
    members.map(|it| it.qpn()).filter(is_datagram).collect()
}

/// The QP that a BTH names. Each port has its own QP0 and QP1.
fn addressee<'a>(
    qps: &'a mut ObjectTable<Qp>,
    device: &Device,
    port: u8,
    qpn: u32,
) -> Option<&'a mut Qp> {
    let special = Some(qpn).filter(|&qpn| qpn <= 1);
    let qpn = match special {
        Some(kind) => device.ports.special_qps[kind as usize]? + u32::from(port) - 1,
        None => qpn,
    };
    qps.get_mut(qpn).filter(|qp| qp.special == special)
}

fn take(qp: &mut Qp, device: &mut Device, port: u8, burst: &Burst) {
    let Some(pkey_index) = admit(qp, device, port, burst) else {
        return;
    };
    if !burst.is_response() {
        responder::take(qp, device, burst, pkey_index);
    } else if let Err(error) = acknowledgement::take(qp, device, burst) {
        qp.lose_queues(device, error);
    }
    qp.schedule(device, Duration::ZERO);
}

/// Checks the headers. Returns the index of the P_Key that lets the burst in.
fn admit(qp: &mut Qp, device: &mut Device, port: u8, burst: &Burst) -> Option<u8> {
    let listening = !matches!(qp.state(), QpState::INIT | QpState::ERROR) && !qp.is_ethernet();
    let service = if qp.is_datagram() {
        Service::UD
    } else {
        qp.context.service()
    };
    let is_qp0 = qp.special == Some(0);
    if !listening || burst.service != service || burst.management != is_qp0 {
        return None;
    }
    let route = Route {
        port,
        own_lid: burst.dlid,
        peer_lid: burst.slid,
    };
    let on_course = qp.is_datagram() || follow_peer(qp, device, route, burst.migrated);
    if !on_course || port != qp.port() {
        return None;
    }
    if is_qp0 {
        return Some(0);
    }

    let port = device.ports.agent.port_mut(port)?;
    let path = &qp.paths.primary;
    let pkey_index =
        port.admit_pkey(burst.pkey, qp.special.is_none().then_some(path.pkey_index))?;
    if !qp.is_datagram() {
        let is_from_peer = match burst.envelope.zip(burst.grh) {
            Some((envelope, grh)) => {
                let is_v2 = envelope.encapsulation.udp().is_some();
                grh.sgid() == path.address.dgid() && is_v2 == qp.paths.roce.is_v2
            }
            None => burst.slid == path.address.dlid(),
        };
        return is_from_peer.then_some(pkey_index);
    }
    if burst.qkey != qp.context.qkey() {
        port.count_qkey_violation();
        return None;
    }
    Some(pkey_index)
}
