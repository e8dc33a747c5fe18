// SPDX-License-Identifier: GPL-2.0

//! The mem-free InfiniHost chips: Arbel in its native mode, and Sinai.
//!
//! Contexts live in host memory, and each queue has counters in doorbell records.

mod records;

use super::infinihost::{
    ring_offset,
    Generation,
    Hca,
    InfiniHost,
    UserRecord,
    UAR_CONTEXT_SIZE, //
};
use crate::{
    abi::{
        User,
        UserRecords, //
    },
    context::RecordPin,
    entries::Entry,
    firmware::{
        Command,
        Failure,
        Firmware,
        Undo, //
    },
    hardware::{
        Description,
        Started, //
    },
    icm::{
        self,
        Kind,
        Purpose, //
    },
    log2,
    qp::{
        wqe,
        Queues,
        Request,
        WorkQueue, //
    },
    records::{
        Doorbells,
        Queue,
        RecordNames, //
    },
    srq::{
        Batch,
        KernelSrq,
        Setup, //
    }, //
};
use hca::{
    command::{
        Opcode,
        Status, //
    },
    firmware::QueryFw,
    infinihost::{
        self as wire,
        ArbelCqDoorbell,
        ArbelSendDoorbell,
        ArbelSrqContext,
        ArmCommand,
        EqContext,
        Link,
        MemFreeRate,
        RecordKind, //
    },
    memory::index_to_key,
    qp::{
        AddressVector,
        LOG_STRIDE_BASE, //
    },
    registers::{
        bit_position,
        CONTROL_SIZE,
        CQ_DOORBELL, //
    },
    wqe::DatagramSegment,
    PAGE_SIZE, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use records::{
    Record,
    RECORDS_PER_PAGE, //
};
use ring::Progress;
use support::dma::Unit;

/// The records of work queues hold this much of a counter.
const COUNTER_MASK: u32 = 0xffff;

type Chip = InfiniHost<Arbel>;

pub(crate) struct Arbel {
    records: Arc<records::Table>,
}

pub(crate) struct Records {
    /// A CQ's consumer counter, or the receives posted.
    counter: Record,
    /// What a CQ's or a send queue's last doorbell said.
    doorbell: Option<Record>,
}

/// The offset in the control BAR of a register that QUERY_FW locates.
#[inline]
fn control_offset(address: u64) -> usize {
    address as usize % CONTROL_SIZE
}

/// Where the records of `uar` start in the ICM.
fn uar_context(about: &Description, uar: u32) -> u64 {
    let region = &about.plan[Kind::UarContext];
    region.base + region.offset(uar)
}

/// Pins the page of a process's record, and maps it into that process's own table.
fn pin_record(
    hardware: &Hca<Arbel>,
    user: &User<'_, Chip>,
    (address, index): UserRecord,
) -> Result<RecordPin> {
    let page = u64::from(index) / RECORDS_PER_PAGE as u64;
    let offset = page * PAGE_SIZE as u64;
    if offset >= UAR_CONTEXT_SIZE.into() {
        return Err(EINVAL);
    }
    let purpose = Purpose::Icm(uar_context(&hardware.about, user.context.uar()) + offset);
    RecordPin::new(user, page, address, |bus_address| {
        icm::map(
            &hardware.firmware,
            purpose,
            core::iter::once((bus_address, PAGE_SIZE)),
        )
        .map(Some)
    })
}

/// Links each slot of `queue` to the next, for requests of `size` units.
fn link_in_order<const N: usize>(queue: &WorkQueue<N>, size: u8) {
    for counter in 0..queue.geometry.slots {
        let next = ring_offset(&queue.geometry, counter + 1);
        let link = Link::zeroed().with_address(next).with_size(size);
        queue.header(counter).set_front(*link.words());
    }
}

impl Generation for Arbel {
    type Protocol = ring::Arbel;
    type Records = Records;
    type Destination = AddressVector;
    type SrqContext = ArbelSrqContext;

    const MEM_FREE: bool = true;
    const SENDS_PER_DOORBELL: u32 = wire::MAX_SENDS_PER_DOORBELL as u32;
    const RECEIVES_PER_DOORBELL: u32 = u32::MAX;

    fn start(firmware: &Arc<Firmware>) -> Result<Started> {
        let info: QueryFw = firmware.query(Command::new(Opcode::QUERY_FW))?;
        // Some boards have memory all the same, which firmware then uses as a cache.
        let enable = Command::new(Opcode::ENABLE_LAM).expecting(Status::LAM_NOT_PRESENT);
        let disable = match firmware.run(enable.with_output_mailbox()) {
            Ok(_) => Some(Undo::new(
                firmware,
                Command::new(Opcode::SYS_DIS).optional(),
            )),
            Err(Failure::Refused(Status::LAM_NOT_PRESENT)) => None,
            Err(failure) => return Err(failure.into()),
        };
        Started::in_host_memory(firmware, info, disable)
    }

    fn new(firmware: &Arc<Firmware>, about: &Description) -> Result<Self> {
        let address = uar_context(about, about.limits.uars.start);
        Ok(Self {
            records: records::Table::new(firmware, address, UAR_CONTEXT_SIZE as usize)?,
        })
    }

    fn keys(hardware: &Hca<Self>, name: u32) -> (u32, u32) {
        let repeated = if hardware.about.model.sinai {
            name >> 3 & 1
        } else {
            0
        };
        let key = name | repeated << 23;
        (key, index_to_key(key))
    }

    fn records(hardware: &Hca<Self>, queue: Queue, number: u32) -> Result<Records> {
        let (counter, doorbell) = match queue {
            Queue::Cq => (RecordKind::CQ_CONSUMER, Some(RecordKind::CQ_ARM)),
            Queue::Qp => (RecordKind::RECEIVE_QUEUE, Some(RecordKind::SEND_QUEUE)),
            Queue::Srq => (RecordKind::SRQ, None),
        };
        let table = &hardware.chip.generation.records;
        Ok(Records {
            counter: table.take(counter, number)?,
            doorbell: doorbell.map(|kind| table.take(kind, number)).transpose()?,
        })
    }

    fn record_names(records: &Records) -> RecordNames {
        [
            records.counter.index(),
            records.doorbell.as_ref().map_or(0, Record::index),
        ]
    }

    fn user_records(
        hardware: &Hca<Self>,
        user: &User<'_, Chip>,
        records: [Option<UserRecord>; 2],
    ) -> Result<UserRecords> {
        let pin = |record: Option<UserRecord>| {
            record
                .map(|record| pin_record(hardware, user, record))
                .transpose()
        };
        Ok(UserRecords {
            doorbells: Doorbells {
                uar: user.context.uar(),
                records: records.map(|record| record.map_or(0, |(_, index)| index.into())),
            },
            _pins: [pin(records[0])?, pin(records[1])?],
        })
    }

    fn amend_eq_context(_hardware: &Hca<Self>, context: EqContext, pd: u32) -> EqContext {
        context.with_state(wire::ARBEL_EQ_ARMED).with_arbel_pd(pd)
    }

    #[inline]
    fn acknowledge_events(hardware: &Hca<Self>, eqn: u8, counter: u32, _slots: u32, arm: bool) {
        let (registers, info) = (hardware.firmware.registers(), &hardware.about.info);
        let own = usize::from(eqn) * wire::EQ_CONSUMER_INDEX_STRIDE;
        registers.write32(control_offset(info.eq_consumer_indices()) + own, counter);
        if arm {
            let (offset, bit) = bit_position(eqn);
            registers.write32(control_offset(info.eq_arm()) + offset, bit);
        }
    }

    #[inline]
    fn completion_seen(_hardware: &Hca<Self>, _eqn: u8, _cqn: u32) {}

    fn clear_intx(hardware: &Hca<Self>) -> bool {
        let (offset, bit) = bit_position(hardware.board.inta_pin());
        let register = control_offset(hardware.about.info.clear_interrupt());
        hardware
            .firmware
            .registers()
            .write32(register + offset, bit);
        false
    }

    #[inline]
    fn report(_firmware: &Firmware, records: &Records, progress: Progress) {
        records.counter.set_counter(progress.counter);
    }

    #[inline(always)]
    fn arm(
        firmware: &Firmware,
        cqn: u32,
        records: &Records,
        sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    ) {
        let (counter, sequence) = (records.counter.counter(), sequence());
        if let Some(record) = &records.doorbell {
            record.set(
                wire::Record::zeroed()
                    .with_counter(counter)
                    .with_queue(cqn)
                    .with_kind(RecordKind::CQ_ARM)
                    .with_arm_sequence(sequence)
                    .with_arm_command(command),
            );
        }
        let doorbell = ArbelCqDoorbell::zeroed()
            .with_sequence(sequence)
            .with_command(command)
            .with_cqn(cqn)
            .with_consumer_index(counter);
        firmware.ring(CQ_DOORBELL, doorbell.words());
    }

    #[inline]
    fn next_in_chain<const N: usize>(
        _cqe: &Entry,
        _queue: &WorkQueue<N>,
        _counter: u32,
    ) -> Option<Entry> {
        None
    }

    fn static_rates(full: u32) -> [(u8, u32); 3] {
        [
            (MemFreeRate::HALF.0, full / 2),
            (MemFreeRate::QUARTER.0, full / 4),
            (MemFreeRate::EIGHTH.0, full / 8),
        ]
    }

    fn destination(
        _hardware: &Hca<Self>,
        vector: AddressVector,
        _lkey: u32,
        _may_sleep: bool,
    ) -> Result<AddressVector> {
        Ok(vector)
    }

    fn clear_queues(queues: &Queues<Chip>) {
        // A receive request always has the full size, and ends early at a special key.
        // CAST: A request has at most 63 units.
        let receive_size = 1 + queues.receive.geometry.max_sge as u8;
        link_in_order(&queues.send, 0);
        link_in_order(&queues.receive, receive_size);
        queues.records.counter.set_counter(0);
        if let Some(record) = &queues.records.doorbell {
            record.set_counter(0);
        }
    }

    #[inline(always)]
    fn datagram_segment(to: &AddressVector, qpn: u32, qkey: u32) -> [u32; DatagramSegment::WORDS] {
        wqe::datagram_segment(to, qpn, qkey)
    }

    #[inline(always)]
    fn ring_send(queues: &Queues<Chip>, counter: u32, count: u32, first: &Request) {
        if let Some(record) = &queues.records.doorbell {
            record.set_counter(counter.wrapping_add(count) & COUNTER_MASK);
        }
        // CAST: The count is at most `SENDS_PER_DOORBELL`, and the doorbell has 16 bits of counter.
        let doorbell = ArbelSendDoorbell::zeroed()
            .with_count(count as u8)
            .with_counter(counter as u16)
            .with_fence(first.fence)
            .with_opcode(first.opcode)
            .with_qpn(queues.qpn)
            .with_size(first.size);
        queues.firmware.ring(wire::SEND_DOORBELL, doorbell.words());
    }

    #[inline(always)]
    fn chain_receive(_header: &Unit, _previous: &Unit, _sges: usize) {}

    #[inline(always)]
    fn ring_receive(queues: &Queues<Chip>, counter: u32, count: u32, _first_sges: usize) {
        queues
            .records
            .counter
            .set_counter(counter.wrapping_add(count) & COUNTER_MASK);
    }

    fn srq_context(setup: &Setup<'_, Chip>) -> ArbelSrqContext {
        ArbelSrqContext::zeroed()
            .with_log_size(log2(setup.geometry.slots))
            .with_srqn(setup.srqn)
            .with_key(setup.map.key)
            // CAST: On this chip a record's name is a 32-bit index.
            .with_record(setup.doorbells.records[0] as u32)
            .with_log_stride(setup.geometry.log_stride - LOG_STRIDE_BASE)
            .with_uar(setup.doorbells.uar)
            .with_eqn(setup.eqn)
            .with_pd(setup.pd)
    }

    fn srq_limit(context: &ArbelSrqContext) -> u16 {
        context.limit()
    }

    #[inline(always)]
    fn chain_request(_header: &Unit, _previous: &Unit) {}

    #[inline(always)]
    fn ring_srq(srq: &KernelSrq<Chip>, batch: &Batch) {
        srq.records.counter.set_counter(batch.total.into());
    }
}
