// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The CQs of a ConnectX. Both words of a CQ's state are in one doorbell record.

use super::ConnectX;
use crate::{
    cq::CqFormat,
    cqe::{self, Entry, Origin, Received, Source},
    layout::WqLayout,
    memory::{Record, Records, Uar},
};
use hca::{
    connectx::{ArmCommand, CqDoorbell, CqRecord, Cqe, CqeOpcode},
    registers::CQ_DOORBELL,
    wqe::{SendOpcode, Syndrome},
};
use ring::Progress;

/// The clock when a CQE was written, in a CQ that has timestamps.
#[inline]
pub fn timestamp(entry: &Entry) -> u64 {
    let cqe = Cqe::from_words(*entry);
    (u64::from(cqe.timestamp_high()) << 16) | u64::from(cqe.timestamp_low())
}

impl CqFormat for ConnectX {
    type Protocol = ring::ConnectX;
    type Cqe = Cqe;

    const HAS_ARM_SEQUENCE: bool = true;
    const VERIFIES_CHECKSUMS: bool = true;
    const HAS_ROCE: bool = true;

    fn doorbell_template(cqn: u32) -> [u32; 2] {
        *CqDoorbell::zeroed().with_cqn(cqn).words()
    }

    #[inline(always)]
    fn report(_uar: &impl Uar, records: &impl Records, _template: [u32; 2], progress: Progress) {
        let record = CqRecord::zeroed().with_consumer_index(progress.counter);
        records.write(Record::Counter, 0, record.words()[0]);
    }

    #[inline(always)]
    fn arm(
        uar: &impl Uar,
        records: &impl Records,
        [cqn, _]: [u32; 2],
        sequence: u8,
        solicited_only: bool,
    ) {
        let command = if solicited_only {
            ArmCommand::SOLICITED
        } else {
            ArmCommand::NEXT
        };
        // The record and the doorbell have these fields, and the consumer index, in the same bits.
        let [arm, _] = *CqDoorbell::zeroed()
            .with_sequence(sequence)
            .with_command(command)
            .words();
        let index = records.counter();
        // The record lets the adapter recover a doorbell that it had to drop.
        records.write(Record::Counter, 1, arm | index);
        uar.ring64(CQ_DOORBELL, &[arm | cqn, index]);
    }
}

impl cqe::Cqe for Cqe {
    const NAMES_RECEIVES: bool = false;
    const CONNECTED_WORDS: u8 = 0b1110_0010;
    const HAS_INVALIDATE: bool = true;
    const RECEIVED: [Option<Received>; 32] = {
        let mut table = [None; 32];
        table[CqeOpcode::SEND.0 as usize] = Some(Received::Send);
        table[CqeOpcode::SEND_IMMEDIATE.0 as usize] = Some(Received::SendImmediate);
        table[CqeOpcode::SEND_INVALIDATE.0 as usize] = Some(Received::SendInvalidate);
        table[CqeOpcode::WRITE_IMMEDIATE.0 as usize] = Some(Received::WriteImmediate);
        table
    };

    #[inline(always)]
    fn new(entry: Entry) -> Self {
        Self::from_words(entry)
    }

    #[inline(always)]
    fn origin(&self) -> Origin {
        Origin {
            qpn: self.qpn(),
            is_send: self.is_send(),
            position: self.wqe_index().into(),
        }
    }

    #[inline(always)]
    fn slot_index(position: u32, _layout: &WqLayout) -> u32 {
        position
    }

    #[inline(always)]
    fn is_successful_send(&self) -> bool {
        self.is_send()
    }

    #[inline(always)]
    fn send_code(&self) -> SendOpcode {
        self.send_opcode()
    }

    #[inline(always)]
    fn receive_code(&self) -> u8 {
        self.opcode().0
    }

    #[inline(always)]
    fn byte_count(&self) -> u32 {
        self.length()
    }

    #[inline(always)]
    fn immediate_or_key(&self) -> u32 {
        self.immediate()
    }

    #[inline(always)]
    fn source(&self) -> Source {
        Source {
            qpn: self.source_qpn(),
            lid: self.slid(),
            pkey_index: self.pkey_index().into(),
            service_level: self.service_level(),
            path_bits: self.path_bits(),
            has_grh: self.has_grh(),
            tag: self.has_cvlan().then_some(self.vlan_tag()),
            ipv4_checksums_ok: self.ipv4() && self.ip_ok() && self.transport_checksum_ok(),
            checksums_ok: self.transport_checksum_ok()
                || self.ip_ok() && (self.tcp() || self.udp()) && self.checksum() == u16::MAX,
        }
    }

    #[inline]
    fn error(&self) -> Option<(Syndrome, u8)> {
        (self.opcode() == CqeOpcode::ERROR).then(|| (self.syndrome(), self.vendor_syndrome()))
    }
}
