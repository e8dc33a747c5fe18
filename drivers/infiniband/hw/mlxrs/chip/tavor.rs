// SPDX-License-Identifier: GPL-2.0

//! Tavor, and Arbel with firmware that behaves like it.
//!
//! Contexts live in memory on the card, and everything is announced by doorbell. The driver only
//! writes page lists to that memory, and does so by command if the card hides it.

use super::infinihost::{
    link_to,
    ring_offset,
    Generation,
    Hca,
    InfiniHost,
    UserRecord, //
};
use crate::{
    abi::{
        User,
        UserRecords, //
    },
    entries::Entry,
    firmware::{
        Command,
        Firmware,
        Undo, //
    },
    hardware::{
        CardMemory,
        Description,
        Started, //
    },
    mr::Region,
    mtt::PageList,
    qp::{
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
    command::Opcode,
    firmware::QueryFw,
    infinihost::{
        self as wire,
        ArmCommand,
        CqCommand,
        Cqe,
        Ddr,
        EqCommand,
        EqContext,
        EqDoorbell,
        Link,
        ReceiveDoorbell,
        TavorCqDoorbell,
        TavorDatagramSegment,
        TavorRate,
        TavorSendDoorbell,
        TavorSrqContext,
        LINK_SHIFT, //
    },
    memory::Mpt,
    qp::{
        AddressVector,
        LOG_STRIDE_BASE, //
    },
    registers::{
        bit_position,
        CQ_DOORBELL, //
    },
    wqe::{
        DatagramSegment,
        Syndrome, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use ring::Progress;
use support::{
    barrier::dma_wmb,
    dma::{
        self,
        Unit, //
    }, //
};

/// Keeps every key from being the one that ends a scatter list.
const KEY_TAG: u32 = 1 << 31;

type Chip = InfiniHost<Tavor>;

pub(crate) struct Tavor {
    addresses: Arc<dma::Pool<{ AddressVector::WORDS }>>,
}

/// Tavor has no records. In their place a queue keeps what would arm it, if it were a CQ.
pub(crate) struct CqDoorbell(TavorCqDoorbell);

/// An address vector that the adapter reads when it sends.
pub(crate) struct Destination {
    vector: dma::Block<{ AddressVector::WORDS }>,
    lkey: u32,
}

#[inline(always)]
fn ring_eq(hardware: &Hca<Tavor>, command: EqCommand, eqn: u8, parameter: u32) {
    let doorbell = EqDoorbell::zeroed()
        .with_command(command)
        .with_eqn(eqn)
        .with_parameter(parameter);
    hardware.firmware.ring(wire::EQ_DOORBELL, doorbell.words());
}

#[inline(always)]
fn ring_receives(firmware: &Firmware, queue: u32, address: u32, size: u8, count: u32) {
    let doorbell = ReceiveDoorbell::zeroed()
        .with_address(address)
        .with_size(size)
        .with_queue(queue)
        // CAST: The largest count, 256, is given as 0.
        .with_count(count as u8);
    firmware.ring(wire::RECEIVE_DOORBELL, doorbell.words());
}

/// The size of a receive request with `sges` entries, in units.
#[inline(always)]
fn receive_size(sges: usize) -> u8 {
    // CAST: The queue has checked the count.
    (sges as u8).wrapping_add(1)
}

/// The second word of a link to a receive request.
#[inline(always)]
fn receive_link(size: u8) -> u32 {
    Link::zeroed().with_doorbell(true).with_size(size).words()[1]
}

impl Generation for Tavor {
    type Protocol = ring::Tavor;
    type Records = CqDoorbell;
    type Destination = Destination;
    type SrqContext = TavorSrqContext;

    const MEM_FREE: bool = false;
    const SENDS_PER_DOORBELL: u32 = u32::MAX;
    const RECEIVES_PER_DOORBELL: u32 = wire::MAX_RECEIVES_PER_DOORBELL as u32;

    fn start(firmware: &Arc<Firmware>) -> Result<Started> {
        firmware.run(Command::new(Opcode::SYS_EN))?;
        let disable = Undo::new(firmware, Command::new(Opcode::SYS_DIS));
        let info: QueryFw = firmware.query(Command::new(Opcode::QUERY_FW))?;
        let memory: Ddr = firmware.query(Command::new(Opcode::QUERY_DDR))?;
        Ok(Started {
            info,
            card_memory: Some(CardMemory {
                // Firmware has the top of it.
                range: memory.start()..info.ddr_start(),
                bar: (!memory.hidden()).then_some(wire::DDR_BAR),
            }),
            _area: None,
            _disable: Some(disable),
        })
    }

    fn new(firmware: &Arc<Firmware>, _about: &Description) -> Result<Self> {
        Ok(Self {
            addresses: dma::Pool::new(firmware.function(), c"mlxrs_addresses")?,
        })
    }

    fn keys(_hardware: &Hca<Self>, name: u32) -> (u32, u32) {
        (name | KEY_TAG, name | KEY_TAG)
    }

    fn records(_hardware: &Hca<Self>, _queue: Queue, number: u32) -> Result<CqDoorbell> {
        let doorbell = TavorCqDoorbell::zeroed().with_command(CqCommand::ARM_NEXT);
        Ok(CqDoorbell(
            doorbell.with_cqn(number).with_parameter(u32::MAX),
        ))
    }

    fn record_names(_records: &CqDoorbell) -> RecordNames {
        [0; 2]
    }

    fn user_records(
        _hardware: &Hca<Self>,
        user: &User<'_, Chip>,
        _records: [Option<UserRecord>; 2],
    ) -> Result<UserRecords> {
        Ok(UserRecords {
            doorbells: Doorbells {
                uar: user.context.uar(),
                records: [0; 2],
            },
            _pins: [None, None],
        })
    }

    fn amend_eq_context(hardware: &Hca<Self>, context: EqContext, pd: u32) -> EqContext {
        context
            .with_state(wire::TAVOR_EQ_ARMED)
            .with_uar(hardware.kernel_uar())
            .with_tavor_pd(pd)
    }

    #[inline]
    fn acknowledge_events(hardware: &Hca<Self>, eqn: u8, counter: u32, slots: u32, arm: bool) {
        ring_eq(
            hardware,
            EqCommand::SET_CONSUMER_INDEX,
            eqn,
            counter & slots.wrapping_sub(1),
        );
        if arm {
            ring_eq(hardware, EqCommand::ARM, eqn, 0);
        }
    }

    #[inline]
    fn completion_seen(hardware: &Hca<Self>, eqn: u8, cqn: u32) {
        ring_eq(hardware, EqCommand::DISARM_CQ, eqn, cqn);
    }

    fn clear_intx(hardware: &Hca<Self>) -> bool {
        let registers = hardware.firmware.registers();
        let (offset, bit) = bit_position(hardware.board.inta_pin());
        registers.write32(wire::CLEAR_INTERRUPT + offset, bit);

        let (first_eqs, _) = bit_position(0);
        let causes = registers.read32(wire::EVENT_CAUSE + first_eqs);
        registers.write32(wire::CLEAR_EVENT_CAUSE + first_eqs, causes);
        causes != 0 && causes != u32::MAX
    }

    #[inline]
    fn report(firmware: &Firmware, CqDoorbell(own): &CqDoorbell, progress: Progress) {
        let doorbell = own
            .with_command(CqCommand::ADVANCE)
            .with_parameter(progress.freed.wrapping_sub(1));
        firmware.ring(CQ_DOORBELL, doorbell.words());
    }

    #[inline(always)]
    fn arm(
        firmware: &Firmware,
        _cqn: u32,
        CqDoorbell(own): &CqDoorbell,
        _sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    ) {
        let doorbell = match command {
            ArmCommand::SOLICITED => own.with_command(CqCommand::ARM_SOLICITED),
            _ => *own,
        };
        firmware.ring(CQ_DOORBELL, doorbell.words());
    }

    /// An error entry also flushes the rest of its doorbell's chain, and the chains of as many
    /// further doorbells as it counts.
    fn next_in_chain<const N: usize>(
        cqe: &Entry,
        queue: &WorkQueue<N>,
        counter: u32,
    ) -> Option<Entry> {
        let (cqe, next) = (Cqe::from_words(*cqe), counter.wrapping_add(1));
        let [_, size, ..] = queue.header(counter).words();
        let link = Link::from_words([0, size.get()]);
        if link.size() == 0 {
            return None;
        }
        let flushed = cqe
            .with_doorbell_count(cqe.doorbell_count().checked_sub(link.doorbell().into())?)
            .with_syndrome(Syndrome::FLUSHED)
            .with_wqe(queue.geometry.address(next));
        Some(*flushed.words())
    }

    fn static_rates(_full: u32) -> [(u8, u32); 3] {
        [
            (TavorRate::GBPS_2_5.0, 2_500),
            (TavorRate::GBPS_5.0, 5_000),
            (TavorRate::GBPS_10.0, 10_000),
        ]
    }

    fn destination(
        hardware: &Hca<Self>,
        vector: AddressVector,
        lkey: u32,
        may_sleep: bool,
    ) -> Result<Destination> {
        let block = hardware
            .chip
            .generation
            .addresses
            .as_arc_borrow()
            .alloc(may_sleep)?;
        dma::store(block.words(), vector.words());
        Ok(Destination {
            vector: block,
            lkey,
        })
    }

    fn clear_queues(queues: &Queues<Chip>) {
        let receive = &queues.receive;
        for counter in 0..receive.geometry.slots {
            receive
                .header(counter)
                .set_front(*link_to(&receive.geometry, counter + 1).words());
        }
    }

    #[inline(always)]
    fn datagram_segment(to: &Destination, qpn: u32, qkey: u32) -> [u32; DatagramSegment::WORDS] {
        *TavorDatagramSegment::zeroed()
            .with_key(to.lkey)
            .with_address(to.vector.address())
            .with_qpn(qpn)
            .with_qkey(qkey)
            .words()
    }

    #[inline(always)]
    fn ring_send(queues: &Queues<Chip>, counter: u32, _count: u32, first: &Request) {
        let doorbell = TavorSendDoorbell::zeroed()
            .with_address(ring_offset(&queues.send.geometry, counter))
            .with_fence(first.fence)
            .with_opcode(first.opcode)
            .with_qpn(queues.qpn)
            .with_size(first.size);
        queues.firmware.ring(wire::SEND_DOORBELL, doorbell.words());
    }

    #[inline(always)]
    fn chain_receive(header: &Unit, previous: &Unit, sges: usize) {
        header.words()[1].set(receive_link(0));
        dma_wmb();
        previous.words()[1].set(receive_link(receive_size(sges)));
    }

    #[inline(always)]
    fn ring_receive(queues: &Queues<Chip>, counter: u32, count: u32, first_sges: usize) {
        let address = ring_offset(&queues.receive.geometry, counter);
        ring_receives(
            &queues.firmware,
            queues.qpn,
            address,
            receive_size(first_sges),
            count,
        );
    }

    fn srq_context(setup: &Setup<'_, Chip>) -> TavorSrqContext {
        TavorSrqContext::zeroed()
            .with_stride(1 << (setup.geometry.log_stride - LOG_STRIDE_BASE))
            .with_pd(setup.pd)
            .with_key(setup.map.key)
            .with_uar(setup.doorbells.uar)
    }

    fn srq_limit(context: &TavorSrqContext) -> u16 {
        context.limit()
    }

    #[inline(always)]
    fn chain_request(header: &Unit, previous: &Unit) {
        header.words()[1].set(0);
        dma_wmb();
        previous.words()[1].set(receive_link(0));
    }

    #[inline(always)]
    fn ring_srq(srq: &KernelSrq<Chip>, batch: &Batch) {
        let address = batch.first_address >> LINK_SHIFT;
        ring_receives(&srq.firmware, srq.srqn, address, 0, batch.count);
    }

    /// The context has no size: the ring ends where its region does.
    fn grow_srq(hardware: &Hca<Self>, ring: &Region, length: u32, list: &PageList) -> Result {
        let command = Command::on(Opcode::MODIFY_MPT, ring.key % hardware.limits().mpts.end)
            .with_modifier(wire::modifier::RESIZE_REGION);
        let mpt = Mpt::zeroed()
            .with_length(length.next_multiple_of(PAGE_SIZE as u32).into())
            .with_mtt_address(list.address());
        hardware.firmware.send(command, &mpt)?;
        Ok(())
    }
}
