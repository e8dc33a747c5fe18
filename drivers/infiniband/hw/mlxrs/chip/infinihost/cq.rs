// SPDX-License-Identifier: GPL-2.0

//! The completion queues of an InfiniHost.

use super::{
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    cq::{
        status::{
            self,
            Meaning,
            Meanings, //
        },
        CompletionQueues,
        Origin,
        Setup, //
    },
    entries::{
        Entry,
        ENTRY_SIZE, //
    },
    firmware::Firmware,
    mr::Region,
    qp::{
        Geometry,
        WorkQueue, //
    }, //
};
use hca::{
    infinihost::{
        modifier,
        ArmCommand,
        CqContext,
        Cqe,
        CqeOpcode, //
    },
    wqe::Syndrome, //
};
use kernel::sync::Arc;
use rdma::wc::{
    Wc,
    WcFlag,
    WcOpcode, //
};
use ring::Progress;

const RECEIVED: Meanings = {
    let send = Meaning::counted(WcOpcode::Recv);
    let immediate = send.with(WcFlag::WithImm);
    let write = Meaning::counted(WcOpcode::RecvRdmaWithImm).with(WcFlag::WithImm);
    Meanings::new(&[
        (CqeOpcode::SEND_LAST_IMMEDIATE.0, immediate),
        (CqeOpcode::SEND_ONLY_IMMEDIATE.0, immediate),
        (CqeOpcode::WRITE_LAST_IMMEDIATE.0, write),
        (CqeOpcode::WRITE_ONLY_IMMEDIATE.0, write),
    ])
    // Nothing says which opcode a plain message has in every firmware.
    .otherwise(send, CqeOpcode::RECEIVE_ERROR.0)
};

impl<G: Generation> CompletionQueues for InfiniHost<G> {
    type CqContext = CqContext;

    const RESIZE_MODIFIER: u8 = modifier::RESIZE_CQ;
    const NAMES_RECEIVES: bool = true;
    const CONNECTED_WORDS: u8 = 0b1111_0000;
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
    fn report(firmware: &Firmware, records: &G::Records, progress: Progress) {
        G::report(firmware, records, progress);
    }

    #[inline(always)]
    fn arm(
        firmware: &Firmware,
        cqn: u32,
        records: &G::Records,
        sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    ) {
        G::arm(firmware, cqn, records, sequence, command);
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

    #[inline(always)]
    fn is_successful_send(cqe: &Entry) -> bool {
        Cqe::from_words(*cqe).is_send()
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
    fn decode_send(cqe: &Entry) -> Option<Wc> {
        let cqe = Cqe::from_words(*cqe);
        status::sent(cqe.send_opcode(), cqe.length())
    }

    #[inline(always)]
    fn decode_receive(cqe: &Entry) -> Option<Wc> {
        let cqe = Cqe::from_words(*cqe);
        RECEIVED.received(cqe.receive_opcode().0, cqe.length(), cqe.immediate())
    }

    #[inline(always)]
    fn decode_datagram(cqe: &Entry, wc: Wc) -> Wc {
        let cqe = Cqe::from_words(*cqe);
        let checksum_ok =
            G::MEM_FREE && cqe.ip_ok() && cqe.checksum_high() & cqe.checksum_low() == u8::MAX;
        Wc {
            flags: wc
                .flags
                .with(WcFlag::Grh, cqe.has_grh())
                .with(WcFlag::IpChecksumOk, checksum_ok),
            src_qp: cqe.source_qpn(),
            slid: cqe.slid(),
            pkey_index: cqe.pkey_index(),
            sl: cqe.service_level(),
            dlid_path_bits: cqe.path_bits(),
            ..wc
        }
    }

    fn decode_error(cqe: &Entry) -> Option<(Syndrome, u8)> {
        let cqe = Cqe::from_words(*cqe);
        matches!(
            cqe.opcode(),
            CqeOpcode::SEND_ERROR | CqeOpcode::RECEIVE_ERROR
        )
        .then(|| (cqe.syndrome(), cqe.vendor_syndrome()))
    }

    #[inline]
    fn next_in_chain<const N: usize>(
        cqe: &Entry,
        queue: &WorkQueue<N>,
        counter: u32,
    ) -> Option<Entry> {
        G::next_in_chain(cqe, queue, counter)
    }
}
