// SPDX-License-Identifier: GPL-2.0

//! ConnectX, ConnectX-2 and ConnectX-3.
//!
//! Contexts name a ring's page list directly, and a doorbell record by its bus address.

mod abi;
mod boot;
mod clock;
mod cq;
mod port;
mod post;
mod qp;

use crate::{
    entries::ENTRY_SIZE,
    eq::EventQueues,
    firmware::Undo,
    hardware::Hardware,
    mr::{
        Memory,
        Pd,
        RING_PAGE_SHIFT, //
    },
    mtt::PageList,
    multicast::Multicast,
    records::{
        DoorbellRecords,
        Queue,
        RecordNames, //
    }, //
};
use hca::{
    command::Opcode,
    connectx::{
        eq_doorbell,
        EqContext,
        EqDoorbell,
        RingPages,
        EQ_ARMED, //
    },
    event::EventType,
    memory::{
        index_to_key,
        Mpt, //
    },
    registers::bit_position, //
};
use kernel::{
    page::PAGE_MASK,
    prelude::*,
    sync::Arc, //
};
use rdma::{
    mr::MwType,
    umem::Umem, //
};
use support::{
    dma,
    pci::Registers, //
};

/// The adapter counts UARs in pages of its own size, and the driver hands out host pages.
const LOG_UARS_PER_PAGE: u8 = RING_PAGE_SHIFT - hca::PAGE_SHIFT;

/// A CQ's record has two words and a receive queue's one, but a pool's blocks have at least four.
const RECORD_WORDS: usize = 4;

pub(crate) struct ConnectX {
    eq_doorbells: Registers,
    clear_interrupt: Registers,
    records: Arc<dma::Pool<RECORD_WORDS>>,
    clock: Option<clock::Clock>,
}

pub(crate) struct RingMap {
    list: PageList,
    _pinned: Option<Umem>,
}

fn ring_pages(list: &PageList) -> RingPages {
    RingPages::zeroed()
        .with_log_page_size(RING_PAGE_SHIFT - hca::PAGE_SHIFT)
        .with_mtt_offset(list.address())
}

impl RingMap {
    fn pages(&self) -> RingPages {
        ring_pages(&self.list)
    }
}

impl Memory for ConnectX {
    type Protocol = ring::ConnectX;
    type RingMap = RingMap;

    const REREGISTERS: bool = true;

    fn region_page_sizes(_length: u64) -> usize {
        PAGE_MASK & u32::MAX as usize
    }

    fn map_ring(
        hardware: &Hardware<Self>,
        pages: &dma::Pages,
        _pd: Option<&Pd>,
    ) -> Result<RingMap> {
        Ok(RingMap {
            list: hardware.tables.mtt.list(pages.addresses())?,
            _pinned: None,
        })
    }

    fn keys(_hardware: &Hardware<Self>, name: u32) -> (u32, u32) {
        (name, index_to_key(name))
    }

    fn amend_mpt(mpt: Mpt, page_shift: u8) -> Mpt {
        mpt.with_local_invalidate(true)
            .with_remote_invalidate(true)
            .with_page_shift(page_shift.into())
    }

    fn has_fast_registration(hardware: &Hardware<Self>) -> bool {
        let caps = &hardware.about.caps;
        caps.fast_registration() && caps.local_invalidate() && caps.remote_invalidate()
    }

    fn reserved_lkey(hardware: &Hardware<Self>) -> Option<u32> {
        let caps = &hardware.about.caps;
        caps.has_reserved_lkey().then(|| caps.reserved_lkey())
    }

    fn has_windows(hardware: &Hardware<Self>, kind: MwType) -> bool {
        match kind {
            MwType::Type1 => hardware.about.caps.windows(),
            MwType::Type2 => hardware.about.caps.type_2_windows(),
        }
    }
}

impl DoorbellRecords for ConnectX {
    type Records = dma::Block<RECORD_WORDS>;

    fn records(hardware: &Hardware<Self>, _queue: Queue, _number: u32) -> Result<Self::Records> {
        hardware.chip.records.as_arc_borrow().alloc(true)
    }

    fn record_names(records: &Self::Records) -> RecordNames {
        [records.address(), 0]
    }
}

impl EventQueues for ConnectX {
    const SEPARATE_COMMAND_QUEUE: bool = false;
    const MAX_COMPLETION_QUEUES: u32 = 64;

    fn eqe_size(hardware: &Hardware<Self>) -> u32 {
        ENTRY_SIZE << u32::from(hardware.about.caps.eqe_64())
    }

    fn own_events(hardware: &Hardware<Self>) -> u64 {
        let caps = &hardware.about.caps;
        [
            (EventType::FATAL_WARNING, true),
            (
                EventType::PORT_MANAGEMENT_CHANGE,
                caps.port_management_events(),
            ),
            (
                EventType::RECOVERABLE_ERROR,
                caps.recoverable_error_events(),
            ),
        ]
        .iter()
        .filter(|(_, offered)| *offered)
        .fold(0, |mask, (kind, _)| mask | kind.mask())
    }

    fn create_eq(
        hardware: &Hardware<Self>,
        eqn: u8,
        map: &RingMap,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo> {
        let context = EqContext::zeroed()
            .with_state(EQ_ARMED)
            .with_log_size(log_size)
            .with_vector(vector.unwrap_or(0).into())
            .with_pages(map.pages());
        hardware.lend([Opcode::SW2HW_EQ, Opcode::HW2SW_EQ], eqn.into(), &context)
    }

    #[inline]
    fn acknowledge_events(
        hardware: &Hardware<Self>,
        eqn: u8,
        counter: u32,
        _slots: u32,
        arm: bool,
    ) {
        let [doorbell] = *EqDoorbell::zeroed()
            .with_arm(arm)
            .with_consumer_index(counter)
            .words();
        hardware
            .chip
            .eq_doorbells
            .write32(eq_doorbell(eqn), u32::from_be(doorbell));
    }

    fn clear_intx(hardware: &Hardware<Self>) -> bool {
        let (offset, bit) = bit_position(hardware.board.inta_pin());
        hardware.chip.clear_interrupt.write32(offset, bit);
        false
    }
}

impl Multicast for ConnectX {
    const COUNTS_MEMBERS: bool = true;
}
