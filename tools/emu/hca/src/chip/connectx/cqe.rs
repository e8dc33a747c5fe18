// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's CQE.

use hca::connectx::{Cqe, CqeOpcode};
use wire::{Buffer, Extra};

use crate::queue::{Completion, Outcome};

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
            cqe.with_opcode(opcode)
                .with_immediate(word)
                .with_length(info.length)
                .with_source_qpn(info.source_qpn)
                .with_slid(info.slid)
                .with_service_level(info.service_level)
                .with_path_bits(info.path_bits)
                .with_has_grh(info.has_grh)
                .with_ipv4(info.ip.ipv4)
                .with_ipv6(info.ip.ipv6)
                .with_ipv4_options(info.ip.options)
                .with_ipv4_fragment(info.ip.fragment)
                .with_tcp(info.ip.tcp)
                .with_udp(info.ip.udp)
                .with_ip_ok(info.ip.header_ok)
                .with_transport_checksum_ok(info.ip.all_ok)
                .with_checksum(if info.ip.all_ok { u16::MAX } else { 0 })
        }
    };
    // A timestamp takes the place of the source LID and the service level.
    entry.store(&timestamp.map_or(cqe, |time| {
        cqe.with_timestamp_high((time >> 16) as u32)
            .with_timestamp_low(time as u16)
    }));
}

/// Writes the CQE that tells software to go on in the new ring of a resized CQ.
pub(super) fn write_resize_marker(entry: &Buffer, owner: bool) {
    // No source says what else a marker holds, so the rest is all ones, which no driver can use.
    let marker = Cqe::from_words([u32::MAX; 8]).with_opcode(CqeOpcode::RESIZE);
    entry.store(&marker.with_owner(owner));
}
