// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's CQE.

use hca::connectx::{Cqe, CqeOpcode};
use wire::offload::IpReport;
use wire::{Buffer, Extra, VlanTag};

use crate::queue::{Completion, Outcome};

fn with_ip(cqe: Cqe, ip: IpReport) -> Cqe {
    cqe.with_ipv4(ip.ipv4)
        .with_ipv6(ip.ipv6)
        .with_ipv4_options(ip.options)
        .with_ipv4_fragment(ip.fragment)
        .with_tcp(ip.tcp)
        .with_udp(ip.udp)
        .with_ip_ok(ip.header_ok)
        .with_transport_checksum_ok(ip.all_ok)
}

fn with_tag(cqe: Cqe, tag: Option<VlanTag>) -> Cqe {
    cqe.with_has_cvlan(tag.is_some_and(|tag| !tag.is_service))
        .with_has_svlan(tag.is_some_and(|tag| tag.is_service))
        .with_vlan_tag(tag.map_or(0, |tag| tag.control))
}

pub(super) fn write(entry: &Buffer, completion: &Completion, timestamp: Option<u64>, owner: bool) {
    let cqe = Cqe::zeroed()
        .with_qpn(completion.qpn)
        .with_wqe_index(completion.wqe as u16)
        .with_owner(owner);
    let cqe = match completion.outcome {
        Outcome::Sent { opcode, length } => cqe
            .with_is_send(true)
            .with_send_opcode(opcode)
            .with_length(length),
        Outcome::Failed {
            is_send,
            syndrome,
            srqn,
            ..
        } => cqe
            .with_is_send(is_send)
            .with_opcode(CqeOpcode::ERROR)
            .with_syndrome(syndrome)
            .with_source_qpn(srqn),
        Outcome::Received(info) => {
            let (opcode, word) = match info.extra {
                Extra::None => (CqeOpcode::SEND, info.pkey_index.into()),
                Extra::Immediate(data) if info.is_write => (CqeOpcode::WRITE_IMMEDIATE, data),
                Extra::Immediate(data) => (CqeOpcode::SEND_IMMEDIATE, data),
                Extra::Invalidate(key) => (CqeOpcode::SEND_INVALIDATE, key),
            };
            let cqe = with_ip(cqe, info.ip)
                .with_opcode(opcode)
                .with_immediate(word)
                .with_length(info.length)
                .with_source_qpn(info.source_qpn)
                .with_slid(info.slid)
                .with_service_level(info.service_level)
                .with_path_bits(info.path_bits)
                .with_has_grh(info.has_grh)
                .with_checksum(if info.ip.all_ok { u16::MAX } else { 0 });
            let from_ethernet = |(mac, tag)| with_tag(cqe.with_source_mac(mac), tag);
            info.ethernet_source.map_or(cqe, from_ethernet)
        }
        Outcome::Frame(info) if info.garbled => Cqe::from_words([u32::MAX; 8]).with_owner(owner),
        Outcome::Frame(info) => with_ip(with_tag(cqe, info.tag), info.ip)
            .with_opcode(CqeOpcode::SEND)
            .with_length(info.length)
            .with_rss_hash(info.hash)
            .with_ipv6_extensions(info.ip.ipv6_extensions.into())
            .with_checksum(info.ip.sum),
    };
    // A timestamp takes the place of the source LID and the service level, or of the VLAN tag.
    // Drivers disagree about one whose low part is 0, so that one is a tick late.
    entry.store(&timestamp.map_or(cqe, |time| {
        cqe.with_timestamp_high((time >> 16) as u32)
            .with_timestamp_low((time as u16).max(1))
    }));
}

/// Writes the CQE that tells software to go on in the new ring of a resized CQ.
pub(super) fn write_resize_marker(entry: &Buffer, owner: bool) {
    // No source says what else a marker holds, so the rest is all ones, which no driver can use.
    let marker = Cqe::from_words([u32::MAX; 8]).with_opcode(CqeOpcode::RESIZE);
    entry.store(&marker.with_owner(owner));
}
