// SPDX-License-Identifier: GPL-2.0

//! The completion queues of a ConnectX.

use super::{
    clock::Clock,
    ConnectX,
    RingMap,
    LOG_UARS_PER_PAGE, //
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
    firmware::{
        Command,
        Firmware, //
    },
    hardware::Hardware,
    qp::Geometry, //
};
use hca::{
    command::Opcode,
    connectx::{
        modifier,
        ArmCommand,
        CqContext,
        CqDoorbell,
        CqRecord,
        Cqe,
        CqeOpcode, //
    },
    registers::CQ_DOORBELL,
    wqe::Syndrome, //
};
use kernel::prelude::*;
use rdma::wc::{
    Wc,
    WcFlag,
    WcOpcode, //
};
use ring::Progress;

const RECEIVED: Meanings = {
    let (send, write) = (
        Meaning::counted(WcOpcode::Recv),
        Meaning::counted(WcOpcode::RecvRdmaWithImm),
    );
    Meanings::new(&[
        (CqeOpcode::SEND.0, send),
        (CqeOpcode::SEND_IMMEDIATE.0, send.with(WcFlag::WithImm)),
        (
            CqeOpcode::SEND_INVALIDATE.0,
            send.with(WcFlag::WithInvalidate),
        ),
        (CqeOpcode::WRITE_IMMEDIATE.0, write.with(WcFlag::WithImm)),
    ])
};

impl CompletionQueues for ConnectX {
    type CqContext = CqContext;

    const RESIZE_MODIFIER: u8 = modifier::RESIZE_CQ;
    const NAMES_RECEIVES: bool = false;
    const CONNECTED_WORDS: u8 = 0b1110_0010;
    const HAS_MODERATION: bool = true;

    fn cqe_size(hardware: &Hardware<Self>) -> u32 {
        ENTRY_SIZE << u32::from(hardware.about.caps.cqe_64())
    }

    fn clock_khz(hardware: &Hardware<Self>) -> Option<u64> {
        hardware.chip.clock.as_ref().map(Clock::khz)
    }

    fn cq_context(setup: &Setup<'_, Self>) -> CqContext {
        Self::resize_context(setup.map, setup.log_size)
            .with_uar(setup.doorbells.uar << LOG_UARS_PER_PAGE)
            .with_eqn(setup.eqn)
            .with_timestamps(setup.timestamps)
            .with_record(setup.doorbells.records[0])
    }

    fn resize_context(map: &RingMap, log_size: u8) -> CqContext {
        CqContext::zeroed()
            .with_log_size(log_size)
            .with_pages(map.pages())
    }

    fn moderate(hardware: &Hardware<Self>, cqn: u32, count: u16, period: u16) -> Result {
        let command = Command::on(Opcode::MODIFY_CQ, cqn).with_modifier(modifier::MODERATE_CQ);
        let context = CqContext::zeroed()
            .with_moderation_count(count)
            .with_moderation_period(period);
        hardware.firmware.send(command, &context)?;
        Ok(())
    }

    #[inline]
    fn report(_firmware: &Firmware, records: &Self::Records, progress: Progress) {
        let [consumer, _] = *CqRecord::zeroed()
            .with_consumer_index(progress.counter)
            .words();
        records.words()[0].set(consumer);
    }

    #[inline(always)]
    fn arm(
        firmware: &Firmware,
        cqn: u32,
        records: &Self::Records,
        sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    ) {
        let ([consumer, arm, ..], sequence) = (records.words(), sequence());
        let counter = CqRecord::from_words([consumer.get(), 0]).consumer_index();
        // The record lets the adapter recover a doorbell that it had to drop.
        let record = CqRecord::zeroed()
            .with_arm_sequence(sequence)
            .with_arm_command(command)
            .with_arm_index(counter);
        arm.set(record.words()[1]);
        // Its first word is that of the record, but for the number.
        let doorbell = CqDoorbell::from_words([record.words()[1], 0])
            .with_cqn(cqn)
            .with_consumer_index(counter);
        firmware.ring(CQ_DOORBELL, doorbell.words());
    }

    #[inline(always)]
    fn origin(cqe: &Entry) -> Origin {
        let cqe = Cqe::from_words(*cqe);
        Origin {
            qpn: cqe.qpn(),
            is_send: cqe.is_send(),
            position: cqe.wqe_index().into(),
        }
    }

    #[inline(always)]
    fn slot_index(position: u32, _geometry: &Geometry) -> u32 {
        position
    }

    #[inline(always)]
    fn decode_send(cqe: &Entry) -> Option<Wc> {
        let cqe = Cqe::from_words(*cqe);
        status::sent(cqe.send_opcode(), cqe.length())
    }

    #[inline(always)]
    fn decode_receive(cqe: &Entry) -> Option<Wc> {
        let cqe = Cqe::from_words(*cqe);
        let wc = RECEIVED.received(cqe.opcode().0, cqe.length(), cqe.immediate())?;
        Some(match wc.flags.contains(WcFlag::WithInvalidate) {
            true => Wc {
                immediate: 0,
                invalidated_key: wc.immediate,
                ..wc
            },
            false => wc,
        })
    }

    #[inline(always)]
    fn decode_datagram(cqe: &Entry, wc: Wc) -> Wc {
        let cqe = Cqe::from_words(*cqe);
        Wc {
            flags: wc
                .flags
                .with(WcFlag::Grh, cqe.has_grh())
                .with(WcFlag::IpChecksumOk, checksums_are_right(&cqe)),
            src_qp: cqe.source_qpn(),
            slid: cqe.slid(),
            pkey_index: cqe.pkey_index().into(),
            sl: cqe.service_level(),
            dlid_path_bits: cqe.path_bits(),
            ..wc
        }
    }

    fn decode_error(cqe: &Entry) -> Option<(Syndrome, u8)> {
        let cqe = Cqe::from_words(*cqe);
        (cqe.opcode() == CqeOpcode::ERROR).then(|| (cqe.syndrome(), cqe.vendor_syndrome()))
    }
}

#[inline(always)]
fn checksums_are_right(cqe: &Cqe) -> bool {
    cqe.transport_checksum_ok()
        || cqe.ip_ok() && (cqe.tcp() || cqe.udp()) && cqe.checksum() == u16::MAX
}
