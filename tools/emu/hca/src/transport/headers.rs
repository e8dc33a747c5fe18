// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The headers that a QP puts on its requests and its responses.

use hca::packet::{self, Bth, Deth, Grh};
use hca::qp::AddressVector;
use hca::wqe::DatagramSegment;
use wire::{Burst, Extra, Operation, Payload};

use super::qp::Qp;
use crate::device::Device;
use crate::ethernet::RoceSender;

/// Addresses a whole message to a `datagram`'s destination, or else to the QP's peer.
pub(super) fn address(
    qp: &Qp,
    device: &Device,
    datagram: Option<&DatagramSegment>,
    operation: Operation,
    payload: Payload,
) -> Option<Burst> {
    let (port, path) = (device.port(qp.port())?, &qp.paths.primary);
    let address = datagram.map_or(path.address, DatagramSegment::address);
    let slid = port.source_lid(address.source_path_bits());
    let (envelope, sgid) = match device.roce_port(qp.port()) {
        Some(ethernet) => {
            let sender = RoceSender {
                address: path.address,
                path: path.roce,
                settings: qp.paths.roce,
                datagram,
            };
            let (envelope, sgid) = ethernet.roce.address(&ethernet.filters.macs, &sender);
            (Some(envelope), Some(sgid))
        }
        None => (
            None,
            address.has_grh().then(|| port.gid(address.gid_index())),
        ),
    };
    Some(Burst {
        service_level: address.service_level(),
        management: false,
        grh: sgid.map(|sgid| grh(&address, sgid, operation, &payload)),
        envelope,
        mtu: qp.mtu(),
        service: qp.context.service(),
        pkey: port.pkey(path.pkey_index),
        qpn: datagram.map_or(qp.context.remote_qpn(), DatagramSegment::qpn),
        migrated: qp.is_migrated(),
        source_qpn: datagram.map_or(0, |_| qp.number),
        qkey: datagram.map_or(0, DatagramSegment::qkey),
        operation,
        ..Burst::datagram(slid, address.dlid(), payload)
    })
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
