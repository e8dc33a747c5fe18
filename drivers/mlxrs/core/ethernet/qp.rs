// SPDX-License-Identifier: GPL-2.0

//! The QPs of an Ethernet port. Each has one queue, or for RSS none.

use super::{
    cq::Cq,
    port::Port,
    uar::{
        BlueFlame,
        Doorbell, //
    }, //
};
use crate::{
    cmd::Command,
    hal::connectx::{
        datapath::QueueRecord,
        ring_pages,
        LOG_PAGES_PER_HOST_PAGE,
        NO_COUNTER, //
    },
    id::allocator::Id,
    qp::rss::{
        self,
        HashFields, //
    },
    records::{
        QueueHal,
        QueueKind, //
    },
    rings::{
        DmaRing,
        RingMap, //
    },
    undo::Undo, //
};
use hca::{
    command::{
        modifier::RESET_FROM_ANY_STATE,
        Opcode, //
    },
    connectx::{
        self as wire,
        ControlSegment,
        HashFunction,
        DEFAULT_SCHEDULE_QUEUE,
        LINK_TYPE_ETHERNET,
        PREFETCH_SIZE,
        RSS_KEY_SIZE, //
    },
    qp::{
        QpContext,
        QpMailbox,
        QpState,
        Service,
        LOG_STRIDE_BASE, //
    },
    wqe::UNIT, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use queue::{
    ethernet::{
        receive::ReceiveRing,
        send::{
            SendRing,
            BLOCK_UNITS, //
        }, //
    },
    layout::log2, //
};
use support::dma;

/// The most queues of each [`Role`].
pub const MAX_QUEUES: u16 = 64;

/// What a QP is for. The value is the place of the first such QP among its [`Qpns`].
#[derive(Clone, Copy)]
pub enum Role {
    /// Sends for the stack. These come first, so that their QPNs suit BlueFlame.
    Send = 0,
    /// Sends for XDP.
    Forward = 64,
    /// Spreads frames. A0 steering needs it aligned to the size of the MAC table.
    Rss = 128,
    /// Stays in reset, so that a rule which names it drops frames.
    Drop = 129,
    /// Sends the frame of a self-test.
    Loopback = 130,
    /// Receives. RSS needs these aligned to their number.
    Receive = 192,
}

/// The QPNs of one set of queues.
pub struct Qpns {
    first: Id,
    port: Port,
    loopback: bool,
}

impl Qpns {
    /// Allocates them for `port`. With `loopback`, it receives all that these QPs send.
    pub fn new(port: &Port, loopback: bool) -> Result<Arc<Self>> {
        let qpns = Self {
            first: port.hca().tables.qps.alloc_range(4 * MAX_QUEUES)?,
            port: port.clone(),
            loopback,
        };
        Ok(Arc::new(qpns, GFP_KERNEL)?)
    }

    /// The QPN of queue `index`, which is below [`MAX_QUEUES`].
    pub fn get(&self, role: Role, index: usize) -> u32 {
        // CAST: It has just been reduced.
        self.first.get() + role as u32 + (index % usize::from(MAX_QUEUES)) as u32
    }
}

/// A QP and the memory that its context names. The fields are in the order of teardown.
struct Qp {
    to_reset: Option<Undo>,
    map: RingMap,
    pages: Arc<dma::Pages>,
    qpn: u32,
    qpns: Arc<Qpns>,
}

impl Qp {
    /// Allocates a ring of `size` bytes for a QP that is in reset.
    fn new(qpns: &Arc<Qpns>, qpn: u32, size: usize) -> Result<Self> {
        let hca = qpns.port.hca();
        let pages = dma::Pages::new(hca.function(), size)?;
        Ok(Self {
            to_reset: None,
            map: RingMap::new(hca, &pages, None)?,
            pages,
            qpn,
            qpns: qpns.clone(),
        })
    }

    /// Allocates a doorbell record. Each context names one, even if it has no receive queue.
    fn record(&self) -> Result<(QueueRecord, u64)> {
        let records = &self.qpns.port.adapter.records;
        let (record, [address, _]) = records.alloc_records(QueueKind::Qp, self.qpn)?;
        Ok((record, address))
    }

    /// Marks the one block of a send queue that is not used as not valid.
    fn stamp_unused_send_queue(&self) {
        if let Some(unit) = self.pages.units(0).first() {
            unit.words()[0].set(ControlSegment::zeroed().with_owner(true).words()[0]);
        }
    }

    /// The context of a QP whose send queue is one block, once `amend` has set its sizes.
    fn context(
        &self,
        cqn: u32,
        record: u64,
        amend: impl FnOnce(QpContext) -> QpContext,
    ) -> wire::QpContext {
        let port = &self.qpns.port;
        let shared = QpContext::zeroed()
            .with_service(Service::MLX)
            // Ethernet has neither limit, so both fields are all ones.
            .with_mtu(u8::MAX)
            .with_log_max_message(u8::MAX)
            .with_log_sq_stride(log2(PREFETCH_SIZE as u32) - LOG_STRIDE_BASE)
            .with_uar(port.hca().kernel_uar() << LOG_PAGES_PER_HOST_PAGE)
            .with_qpn(self.qpn)
            .with_send_cqn(cqn)
            .with_receive_cqn(cqn);
        let path = wire::Path::zeroed()
            .with_link_type(LINK_TYPE_ETHERNET)
            .with_counter_index(NO_COUNTER)
            .with_schedule_queue(DEFAULT_SCHEDULE_QUEUE)
            .with_second_port(port.number == 2);
        wire::QpContext::zeroed()
            .with_shared(amend(shared))
            .with_pd(port.adapter.memory.pd.number())
            .with_primary_path(path)
            .with_record(record)
            .with_pages(ring_pages(self.map.address().mtt))
    }

    /// Takes the QP from reset to RTS. After an error it is in reset again.
    #[inline(never)]
    fn start(&mut self, context: &wire::QpContext) -> Result {
        let cmd = self.qpns.port.cmd();
        let reset = Command::on(Opcode::TO_RST_QP, self.qpn).with_modifier(RESET_FROM_ANY_STATE);
        let mut to_reset = None;
        for (opcode, state) in [
            (Opcode::RST2INIT_QP, QpState::INIT),
            (Opcode::INIT2RTR_QP, QpState::RTR),
            (Opcode::RTR2RTS_QP, QpState::RTS),
        ] {
            let mailbox = QpMailbox::zeroed().with_context(context.shared().with_state(state));
            cmd.send(Command::on(opcode, self.qpn), &mailbox)?;
            to_reset.get_or_insert_with(|| Undo::new(cmd, reset));
        }
        self.to_reset = to_reset;
        Ok(())
    }
}

/// A QP that sends. Drop it before its CQ. The fields are in the order of teardown.
pub struct SendQp {
    qp: Qp,
    /// Its WQEs.
    pub ring: SendRing<DmaRing<BLOCK_UNITS>>,
    /// Its doorbell.
    pub doorbell: Doorbell,
    _record: QueueRecord,
}

impl SendQp {
    /// Starts queue `index`, with `blocks` blocks, a power of two.
    #[inline(never)]
    pub fn new(
        qpns: &Arc<Qpns>,
        (role, index): (Role, usize),
        blocks: u32,
        cq: &Cq,
    ) -> Result<(Self, Option<BlueFlame>)> {
        let qp = Qp::new(qpns, qpns.get(role, index), blocks as usize * PREFETCH_SIZE)?;
        let placement = dma::Placement {
            first: 0,
            stride: PREFETCH_SIZE,
            units: BLOCK_UNITS,
            count: blocks,
        };
        let key = qpns.port.adapter.memory.key;
        let ring =
            SendRing::new(DmaRing::new(&qp.pages, placement)?, key).with_loopback(qpns.loopback);
        let (record, address) = qp.record()?;
        let (doorbell, blueflame) =
            Doorbell::new(qpns.port.hca(), qp.qpn, matches!(role, Role::Send))?;
        let context = qp.context(cq.number(), address, |shared| {
            shared
                .with_log_sq_size(log2(blocks))
                .with_uar(doorbell.uar << LOG_PAGES_PER_HOST_PAGE)
        });
        let mut this = Self {
            qp,
            ring,
            doorbell,
            _record: record,
        };
        this.qp.start(&context)?;
        Ok((this, blueflame))
    }

    /// Its QPN.
    #[inline(always)]
    pub fn number(&self) -> u32 {
        self.qp.qpn
    }
}

/// The size of a receive queue.
#[derive(Clone, Copy)]
pub struct ReceiveShape {
    /// Its WQEs, a power of two.
    pub slots: u32,
    /// The buffers of each, at most [`queue::ethernet::receive::MAX_BUFFERS`].
    pub buffers: u32,
    /// The bytes of each of those.
    pub capacity: u32,
}

/// A QP that receives. Drop it before its CQ. The fields are in the order of teardown.
pub struct ReceiveQp {
    qp: Qp,
    /// Its WQEs.
    pub ring: ReceiveRing<DmaRing<1>, QueueRecord>,
}

impl ReceiveQp {
    /// Starts queue `index`, with each WQE posted for the buffers that `addresses` gives.
    #[inline(never)]
    pub fn new<I: Iterator<Item = u64>>(
        qpns: &Arc<Qpns>,
        index: usize,
        (shape, addresses): (ReceiveShape, impl Fn(u32) -> I),
        strips_vlan: bool,
        cq: &Cq,
    ) -> Result<Self> {
        let units = shape.buffers.next_power_of_two();
        // The send queue lies first, since its stride is not the smaller.
        let placement = dma::Placement {
            first: PREFETCH_SIZE,
            stride: units as usize * UNIT,
            units: units as usize,
            count: shape.slots,
        };
        if placement.stride > PREFETCH_SIZE {
            return Err(EINVAL);
        }
        let size = placement.first + placement.stride * shape.slots as usize;
        let qp = Qp::new(qpns, qpns.get(Role::Receive, index), size)?;
        qp.stamp_unused_send_queue();
        let (record, address) = qp.record()?;
        let ring = ReceiveRing::new(DmaRing::new(&qp.pages, placement)?, record);
        let key = qpns.port.adapter.memory.key;
        for counter in 0..shape.slots {
            ring.write(counter, key, shape.capacity, addresses(counter));
        }
        let context = qp.context(cq.number(), address, |shared| {
            shared
                .with_log_rq_size(log2(shape.slots))
                .with_log_rq_stride(log2(units))
        });
        let mut this = Self { qp, ring };
        this.qp.start(&context.with_keep_vlan(!strips_vlan))?;
        this.ring.post_all(0);
        Ok(this)
    }
}

/// How frames are spread over the receive queues.
#[derive(Clone, Copy)]
pub struct Spread<'a> {
    /// Over the first so many, a power of two.
    pub queues: u32,
    /// By this hash.
    pub function: HashFunction,
    /// With this key.
    pub key: &'a [u8; RSS_KEY_SIZE],
    /// The receive queues strip VLAN tags.
    pub strips_vlan: bool,
}

/// The QP that steering names, and that passes each frame on to a [`ReceiveQp`].
pub struct RssQp {
    qp: Qp,
    _record: QueueRecord,
}

impl RssQp {
    /// Starts it. `cqn` is that of the first receive queue, and must outlast it.
    #[inline(never)]
    pub fn new(qpns: &Arc<Qpns>, spread: Spread<'_>, cqn: u32) -> Result<Self> {
        let qp = Qp::new(qpns, qpns.get(Role::Rss, 0), hca::PAGE_SIZE)?;
        qp.stamp_unused_send_queue();
        let (record, address) = qp.record()?;
        let fields = HashFields {
            ipv4: true,
            ipv6: true,
            tcp: true,
            udp: qpns.port.hca().caps.dev.udp_rss(),
        };
        let base = qp.context(cqn, address, |shared| shared);
        let context = rss::Spread {
            first: qpns.get(Role::Receive, 0),
            queues: spread.queues,
            function: spread.function,
            key: *spread.key,
            fields,
        }
        .amend(base.with_keep_vlan(!spread.strips_vlan));
        let mut this = Self {
            qp,
            _record: record,
        };
        this.qp.start(&context)?;
        Ok(this)
    }

    /// Its QPN.
    pub fn number(&self) -> u32 {
        self.qp.qpn
    }
}
