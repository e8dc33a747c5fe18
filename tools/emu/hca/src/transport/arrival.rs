// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the QP of packets that have come in, and checks their headers.

use std::time::Duration;

use hca::packet::{MULTICAST_QPN, PERMISSIVE_LID};
use hca::qp::{QpState, Service};
use wire::Burst;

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

    if let (Some(grh), true, MULTICAST_QPN) = (burst.grh, burst.is_multicast(), burst.qpn) {
        for member in device.steering().group(port, grh.dgid()) {
            let blocked = looped && member.block_loopback() && member.qpn() == burst.source_qpn;
            if let Some(qp) = qps
                .get_mut(member.qpn())
                .filter(|qp| qp.is_datagram() && !blocked)
            {
                take(qp, device, port, burst);
            }
        }
        return;
    }

    let addressed = own.has_lid(burst.dlid) || (burst.management && burst.dlid == PERMISSIVE_LID);
    let has_own_gid = burst.grh.is_none_or(|grh| own.has_gid(grh.dgid()));
    if !addressed || !has_own_gid || management::intercept(device, port, burst) {
        return;
    }
    let special = Some(burst.qpn).filter(|&qpn| qpn <= 1);
    let qpn = match special {
        Some(kind) => {
            device.ports.special_qps[kind as usize].map(|base| base + u32::from(port) - 1)
        }
        None => Some(burst.qpn),
    };
    let qp = qpn.and_then(|qpn| qps.get_mut(qpn));
    if let Some(qp) = qp.filter(|qp| qp.special == special) {
        take(qp, device, port, burst);
    }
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
        return (burst.slid == path.address.dlid()).then_some(pkey_index);
    }
    if burst.qkey != qp.context.qkey() {
        port.count_qkey_violation();
        return None;
    }
    Some(pkey_index)
}
