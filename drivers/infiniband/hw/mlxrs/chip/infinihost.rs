// SPDX-License-Identifier: GPL-2.0

//! What the InfiniHost chips share.
//!
//! A ring is a memory region that starts at address zero, and contexts name it by its key. Work
//! requests are chained: each one describes the next.

mod abi;
mod boot;
mod cq;
mod port;
mod post;
mod qp;

pub(super) use post::{
    link_to,
    ring_offset, //
};

use crate::{
    abi::{
        User,
        UserRecords, //
    },
    entries::Entry,
    eq::EventQueues,
    firmware::{
        Firmware,
        Undo, //
    },
    hardware::{
        Description,
        Hardware,
        Started, //
    },
    mr::{
        Extent,
        Memory,
        Pd,
        Region,
        RING_PAGE_SHIFT, //
    },
    mtt::PageList,
    multicast::Multicast,
    qp::{
        Queues,
        Request,
        WorkQueue, //
    },
    records::{
        DoorbellRecords,
        Queue,
        RecordNames, //
    },
    srq::{
        self,
        Batch,
        KernelSrq, //
    }, //
};
use hca::{
    command::Opcode,
    event::EventType,
    infinihost::{
        ArmCommand,
        EqContext,
        FIRST_MSIX_INTERRUPT, //
    },
    memory::Mpt,
    qp::AddressVector,
    wqe::DatagramSegment,
    Layout, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use rdma::mr::{
    AccessFlag,
    MwType, //
};
use ring::Progress;
use support::dma::{
    self,
    Unit, //
};

/// Arbel: the bytes of doorbell records that each UAR has.
pub(super) const UAR_CONTEXT_SIZE: u32 = 256 << 10;

const SMALLEST_HUGE_PAGE: u64 = 2 << 20;
const LARGEST_HUGE_PAGE: u64 = 1 << 30;

pub(crate) struct InfiniHost<G> {
    pub(super) generation: G,
    /// The PD of EQs and of kernel CQs.
    own_pd: Pd,
}

pub(super) type Hca<G> = Hardware<InfiniHost<G>>;

/// A doorbell record as the library names it: the address of its page, and its index.
pub(crate) type UserRecord = (u64, u32);

/// What differs between Tavor and the mem-free chips.
///
/// Most items are those of the driver's own traits, which [`InfiniHost`] passes on.
pub(crate) trait Generation: Sized + Send + Sync + 'static {
    type Protocol: ring::Protocol;
    type Records: Send + Sync;
    type Destination: Send + Sync;
    type SrqContext: Layout;

    /// Contexts are in host memory, and queues are indexed by counters in doorbell records.
    const MEM_FREE: bool;
    const SENDS_PER_DOORBELL: u32;
    const RECEIVES_PER_DOORBELL: u32;

    fn start(firmware: &Arc<Firmware>) -> Result<Started>;
    fn new(firmware: &Arc<Firmware>, about: &Description) -> Result<Self>;
    fn keys(hardware: &Hca<Self>, name: u32) -> (u32, u32);

    fn records(hardware: &Hca<Self>, queue: Queue, number: u32) -> Result<Self::Records>;
    fn record_names(records: &Self::Records) -> RecordNames;
    fn user_records(
        hardware: &Hca<Self>,
        user: &User<'_, InfiniHost<Self>>,
        records: [Option<UserRecord>; 2],
    ) -> Result<UserRecords>;

    fn amend_eq_context(hardware: &Hca<Self>, context: EqContext, pd: u32) -> EqContext;
    fn acknowledge_events(hardware: &Hca<Self>, eqn: u8, counter: u32, slots: u32, arm: bool);
    fn completion_seen(hardware: &Hca<Self>, eqn: u8, cqn: u32);
    fn clear_intx(hardware: &Hca<Self>) -> bool;

    fn report(firmware: &Firmware, records: &Self::Records, progress: Progress);
    fn arm(
        firmware: &Firmware,
        cqn: u32,
        records: &Self::Records,
        sequence: impl FnOnce() -> u8,
        command: ArmCommand,
    );
    fn next_in_chain<const N: usize>(
        cqe: &Entry,
        queue: &WorkQueue<N>,
        counter: u32,
    ) -> Option<Entry>;

    /// The code and Mb/s of each rate limit that a port of `full` Mb/s may have.
    fn static_rates(full: u32) -> [(u8, u32); 3];
    fn destination(
        hardware: &Hca<Self>,
        vector: AddressVector,
        lkey: u32,
        may_sleep: bool,
    ) -> Result<Self::Destination>;

    fn clear_queues(queues: &Queues<InfiniHost<Self>>);
    fn datagram_segment(
        to: &Self::Destination,
        qpn: u32,
        qkey: u32,
    ) -> [u32; DatagramSegment::WORDS];
    fn ring_send(queues: &Queues<InfiniHost<Self>>, counter: u32, count: u32, first: &Request);
    /// Links a receive request of `sges` entries, which have been written, to the one before it.
    fn chain_receive(header: &Unit, previous: &Unit, sges: usize);
    fn ring_receive(queues: &Queues<InfiniHost<Self>>, counter: u32, count: u32, first_sges: usize);

    fn srq_context(setup: &srq::Setup<'_, InfiniHost<Self>>) -> Self::SrqContext;
    fn srq_limit(context: &Self::SrqContext) -> u16;
    fn chain_request(header: &Unit, previous: &Unit);
    fn ring_srq(srq: &KernelSrq<InfiniHost<Self>>, batch: &Batch);
    /// No command is known that changes the size in a mem-free chip's context.
    fn grow_srq(_hardware: &Hca<Self>, _ring: &Region, _length: u32, _list: &PageList) -> Result {
        Err(EOPNOTSUPP)
    }
}

impl<G: Generation> Memory for InfiniHost<G> {
    type Protocol = G::Protocol;
    type RingMap = Arc<Region>;

    const REREGISTERS: bool = false;

    /// Small regions, which all rings of ordinary size are, keep to the pages of the host.
    fn region_page_sizes(length: u64) -> usize {
        match length {
            ..SMALLEST_HUGE_PAGE => PAGE_SIZE,
            _ => PAGE_SIZE | (2 * LARGEST_HUGE_PAGE - SMALLEST_HUGE_PAGE) as usize,
        }
    }

    fn map_ring(hardware: &Hca<G>, pages: &dma::Pages, pd: Option<&Pd>) -> Result<Arc<Region>> {
        let extent = Extent {
            start: 0,
            length: (pages.addresses().len() * PAGE_SIZE) as u64,
            page_shift: RING_PAGE_SHIFT,
            list: Some(hardware.tables.mtt.list(pages.addresses())?),
            pinned: None,
        };
        let pd = pd.unwrap_or(&hardware.chip.own_pd);
        let region = Region::new(hardware, pd, AccessFlag::LocalWrite.into(), extent)?;
        Ok(Arc::new(region, GFP_KERNEL)?)
    }

    fn keys(hardware: &Hca<G>, name: u32) -> (u32, u32) {
        G::keys(hardware, name)
    }

    fn amend_mpt(mpt: Mpt, page_shift: u8) -> Mpt {
        mpt.with_log_page_size(page_shift.saturating_sub(hca::PAGE_SHIFT))
    }

    fn has_fast_registration(_hardware: &Hca<G>) -> bool {
        false
    }

    fn reserved_lkey(_hardware: &Hca<G>) -> Option<u32> {
        None
    }

    fn has_windows(_hardware: &Hca<G>, _kind: MwType) -> bool {
        false
    }
}

impl<G: Generation> DoorbellRecords for InfiniHost<G> {
    type Records = G::Records;

    fn records(hardware: &Hca<G>, queue: Queue, number: u32) -> Result<G::Records> {
        G::records(hardware, queue, number)
    }

    fn record_names(records: &G::Records) -> RecordNames {
        G::record_names(records)
    }
}

impl<G: Generation> EventQueues for InfiniHost<G> {
    const SEPARATE_COMMAND_QUEUE: bool = true;
    const MAX_COMPLETION_QUEUES: u32 = 1;

    fn own_events(_hardware: &Hca<G>) -> u64 {
        EventType::DEVICE_FATAL.mask()
    }

    fn create_eq(
        hardware: &Hca<G>,
        eqn: u8,
        map: &Arc<Region>,
        log_size: u8,
        vector: Option<u8>,
    ) -> Result<Undo> {
        let interrupt = vector.map_or(hardware.board.inta_pin(), |vector| {
            FIRST_MSIX_INTERRUPT | vector
        });
        let context = EqContext::zeroed()
            .with_hardware_owned(true)
            .with_translated(true)
            .with_log_size(log_size)
            .with_interrupt(interrupt)
            .with_key(map.key);
        let context = G::amend_eq_context(hardware, context, map.pd.number());
        hardware.lend([Opcode::SW2HW_EQ, Opcode::HW2SW_EQ], eqn.into(), &context)
    }

    #[inline]
    fn acknowledge_events(hardware: &Hca<G>, eqn: u8, counter: u32, slots: u32, arm: bool) {
        G::acknowledge_events(hardware, eqn, counter, slots, arm);
    }

    #[inline]
    fn completion_seen(hardware: &Hca<G>, eqn: u8, cqn: u32) {
        G::completion_seen(hardware, eqn, cqn);
    }

    fn clear_intx(hardware: &Hca<G>) -> bool {
        G::clear_intx(hardware)
    }
}

impl<G> Multicast for InfiniHost<G> {
    const COUNTS_MEMBERS: bool = false;
}
