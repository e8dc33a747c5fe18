// SPDX-License-Identifier: GPL-2.0

//! The completion queues of an InfiniHost.

use super::{
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    cq::{
        status,
        CompletionQueues,
        Origin,
        Setup, //
    },
    entries::{
        Entry,
        ENTRY_SIZE, //
    },
    mr::Region,
    qp::{
        Geometry,
        Queues,
        WorkQueue, //
    }, //
};
use hca::infinihost::{
    modifier,
    ArmCommand,
    CqContext,
    Cqe,
    CqeOpcode, //
};
use kernel::sync::Arc;
use rdma::wc::{
    Wc,
    WcFlag,
    WcFlags,
    WcOpcode, //
};
use ring::Progress;

impl<G: Generation> CompletionQueues for InfiniHost<G> {
    type CqContext = CqContext;

    const RESIZE_MODIFIER: u8 = modifier::RESIZE_CQ;
    const NAMES_RECEIVES: bool = true;
    const HAS_MODERATION: bool = false;

    fn cqe_size(_hardware: &Hca<G>) -> u32 {
        ENTRY_SIZE
    }

    fn cq_context(setup: &Setup<'_, Self>) -> CqContext {
        // CAST: On these chips a record's name is a 32-bit index.
        let [consumer_record, arm_record] = setup.doorbells.records.map(|index| index as u32);
        Self::resize_context(setup.map, setup.log_size)
            .with_translated(true)
            .with_uar(setup.doorbells.uar)
            .with_error_eqn(setup.error_eqn)
            .with_eqn(setup.eqn)
            .with_pd(setup.map.pd.number())
            .with_cqn(setup.cqn)
            .with_consumer_record(consumer_record)
            .with_arm_record(arm_record)
    }

    fn resize_context(map: &Arc<Region>, log_size: u8) -> CqContext {
        CqContext::zeroed()
            .with_log_size(log_size)
            .with_key(map.key)
    }

    #[inline]
    fn report(hardware: &Hca<G>, cqn: u32, records: &G::Records, progress: Progress) {
        G::report(hardware, cqn, records, progress);
    }

    #[inline]
    fn arm(hardware: &Hca<G>, cqn: u32, records: &G::Records, sequence: u8, command: ArmCommand) {
        G::arm(hardware, cqn, records, sequence, command);
    }

    #[inline(always)]
    fn origin(cqe: &Entry) -> Origin {
        let cqe = Cqe::from_words(*cqe);
        Origin {
            qpn: cqe.qpn(),
            is_send: match cqe.opcode() {
                CqeOpcode::SEND_ERROR => true,
                CqeOpcode::RECEIVE_ERROR => false,
                _ => cqe.is_send(),
            },
            position: cqe.wqe(),
        }
    }

    /// Some Sinai firmware names a receive queue's last slot as the one before its first. Wrapping
    /// makes that come out right once it is masked.
    #[inline(always)]
    fn slot_index(position: u32, geometry: &Geometry) -> u32 {
        position
            .wrapping_sub(geometry.offset)
            .wrapping_shr(geometry.log_stride.into())
    }

    #[inline(always)]
    fn decode(cqe: &Entry, is_send: bool) -> Option<Wc> {
        let cqe = Cqe::from_words(*cqe);
        if matches!(
            cqe.opcode(),
            CqeOpcode::SEND_ERROR | CqeOpcode::RECEIVE_ERROR
        ) {
            return Some(status::failed(
                cqe.syndrome(),
                cqe.vendor_syndrome(),
                is_send,
            ));
        }
        if is_send {
            return status::sent(cqe.send_opcode(), cqe.length());
        }

        let (opcode, has_immediate) = match cqe.receive_opcode() {
            CqeOpcode::SEND_LAST_IMMEDIATE | CqeOpcode::SEND_ONLY_IMMEDIATE => {
                (WcOpcode::Recv, true)
            }
            CqeOpcode::WRITE_LAST_IMMEDIATE | CqeOpcode::WRITE_ONLY_IMMEDIATE => {
                (WcOpcode::RecvRdmaWithImm, true)
            }
            _ => (WcOpcode::Recv, false),
        };
        let checksum_ok =
            G::MEM_FREE && cqe.ip_ok() && cqe.checksum_high() & cqe.checksum_low() == u8::MAX;
        Some(Wc {
            opcode,
            byte_len: cqe.length(),
            flags: WcFlags::empty()
                .with(WcFlag::WithImm, has_immediate)
                .with(WcFlag::Grh, cqe.has_grh())
                .with(WcFlag::IpChecksumOk, checksum_ok),
            imm_or_rkey: cqe.immediate(),
            src_qp: cqe.source_qpn(),
            slid: cqe.slid(),
            pkey_index: cqe.pkey_index(),
            sl: cqe.service_level(),
            dlid_path_bits: cqe.path_bits(),
            ..Wc::default()
        })
    }

    #[inline]
    fn next_in_chain(
        cqe: &Entry,
        queues: &Queues<Self>,
        queue: &WorkQueue,
        counter: u32,
    ) -> Option<Entry> {
        G::next_in_chain(cqe, queues, queue, counter)
    }
}
