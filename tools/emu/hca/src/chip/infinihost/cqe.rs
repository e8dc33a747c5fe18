// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost's CQE.

use hca::infinihost::{Cqe, CqeOpcode};
use wire::{Buffer, Extra};

use crate::queue::{Completion, Outcome};

pub(super) fn write(entry: &Buffer, completion: &Completion, _: Option<u64>, owner: bool) {
    let cqe = Cqe::zeroed()
        .with_qpn(completion.qpn)
        .with_wqe(completion.wqe)
        .with_owner(owner);
    entry.store(&match completion.outcome {
        Outcome::Sent { opcode, length } => cqe
            .with_is_send(true)
            .with_send_opcode(opcode)
            .with_length(length),
        Outcome::Failed {
            is_send,
            syndrome,
            doorbells,
            ..
        } => cqe
            .with_opcode(if is_send {
                CqeOpcode::SEND_ERROR
            } else {
                CqeOpcode::RECEIVE_ERROR
            })
            .with_syndrome(syndrome)
            .with_doorbell_count(doorbells),
        // InfiniHost has no Ethernet port.
        Outcome::Frame(_) => cqe,
        Outcome::Received(info) => {
            let cqe = match info.extra {
                Extra::Immediate(data) if info.is_write => cqe
                    .with_opcode(CqeOpcode::WRITE_ONLY_IMMEDIATE)
                    .with_immediate(data),
                Extra::Immediate(data) => cqe
                    .with_opcode(CqeOpcode::SEND_ONLY_IMMEDIATE)
                    .with_immediate(data),
                _ => cqe
                    .with_opcode(CqeOpcode::SEND_ONLY)
                    .with_pkey_index(info.pkey_index.into()),
            };
            let checksum = if info.ip.all_ok { u8::MAX } else { 0 };
            cqe.with_length(info.length)
                .with_ip_ok(info.ip.header_ok)
                .with_checksum_high(checksum)
                .with_checksum_low(checksum)
                .with_source_qpn(info.source_qpn)
                .with_slid(info.slid)
                .with_service_level(info.service_level)
                .with_path_bits(info.path_bits)
                .with_has_grh(info.has_grh)
        }
    });
}
