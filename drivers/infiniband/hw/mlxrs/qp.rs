// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: creating and destroying them.

mod packet;
mod queues;
mod send;
mod state;
pub(crate) mod wqe;

pub(crate) use queues::{
    Completers,
    Geometry,
    Posting,
    Queues,
    WorkQueue,
    SEND_UNITS, //
};
pub(crate) use send::{
    Request,
    LARGE_SEND_ROOM, //
};
pub(crate) use state::{
    Paths,
    Transition, //
};

use crate::{
    abi::{
        refuse_user_queue,
        UserQueue, //
    },
    chip::Chip,
    cq::{
        Attachment,
        Cq, //
    },
    firmware::Command,
    hardware::Hardware,
    numbers::Number,
    records::{
        DoorbellRecords,
        Doorbells, //
    },
    registry::Listing,
    verbs::Verbs,
    xrc::Xrcd, //
};
use hca::{
    connectx::XRC_TARGET_QPN,
    multicast::Member,
    qp::{
        QpContext,
        QpMailbox, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use rdma::qp::{
    QpCap,
    QpFlag,
    QpFlags,
    QpHandle,
    QpInit,
    QpType, //
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Rc,
    Uc,
    /// It only sends, and only for a process.
    XrcInitiator,
    /// It only receives, into the SRQs of processes. Its unused send queue is the kernel's.
    XrcTarget,
    Ud,
    /// QP0.
    Smi,
    /// QP1.
    Gsi,
}

impl Transport {
    /// Whether software builds the packet headers.
    #[inline]
    pub(crate) fn is_special(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi)
    }

    #[inline]
    pub(crate) fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc) || self.is_xrc()
    }

    #[inline]
    fn is_xrc(self) -> bool {
        matches!(self, Self::XrcInitiator | Self::XrcTarget)
    }
}

/// What a consumer asked for, with every size within the adapter's limits.
pub(crate) struct Wanted {
    pub(crate) transport: Transport,
    pub(crate) cap: QpCap,
    /// Whether the QP has a receive queue of its own.
    pub(crate) own_receives: bool,
    pub(crate) large_sends: bool,
}

/// The layout of a QP's memory. For a user QP, it is part of the ABI.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub(crate) send: Geometry,
    pub(crate) receive: Geometry,
    pub(crate) size: u32,
    pub(crate) max_inline: u32,
    /// ConnectX: the library does not stamp its send queue.
    pub(crate) no_prefetch: bool,
}

/// What never changes about a QP.
pub(crate) struct Setup {
    pub(crate) qpn: u32,
    pub(crate) transport: Transport,
    pub(crate) flags: QpFlags,
    pub(crate) signal_all: bool,
    /// A process writes its requests, so it gets none of the rights of a kernel QP.
    pub(crate) is_user: bool,
    pub(crate) pd: u32,
    pub(crate) send_cqn: u32,
    pub(crate) receive_cqn: u32,
    pub(crate) srqn: Option<u32>,
    /// Zero but for an XRC target.
    pub(crate) xrcd: u16,
    pub(crate) shape: Shape,
    pub(crate) doorbells: Doorbells,
}

/// How a chip's QPs are laid out and described to firmware.
pub(crate) trait QueuePairs: DoorbellRecords {
    /// Whether the chip has what ConnectX added: masked atomics, invalidation, and the blocking of
    /// a QP's own multicasts.
    const EXTENDED: bool;

    /// The logarithm of the packets between two requests for an acknowledgement.
    const LOG_ACK_REQUEST_FREQUENCY: u8;

    /// The most scatter entries of an RDMA read.
    const MAX_READ_SGE: u32;

    fn has_checksum_offload(hardware: &Hardware<Self>) -> bool;

    fn has_large_sends(hardware: &Hardware<Self>) -> bool;

    fn kernel_shape(hardware: &Hardware<Self>, wanted: &Wanted) -> Result<Shape>;

    /// The command that puts a QP in reset, from any state.
    fn reset_command(qpn: u32) -> Command;

    /// Adds what the families encode differently to the mailbox of a transition.
    fn amend_transition(
        hardware: &Hardware<Self>,
        mailbox: QpMailbox,
        map: &Self::RingMap,
        transition: &Transition<'_>,
    ) -> Result<QpMailbox>;

    /// Decodes what the families encode differently.
    fn paths(hardware: &Hardware<Self>, context: &QpContext) -> Paths;
}

struct KernelQp<C: Chip> {
    /// One for each distinct CQ.
    attachments: [Option<Attachment<C>>; 2],
    queues: Arc<Queues<C>>,
}

enum Owner<C: Chip> {
    Kernel(KernelQp<C>),
    User(UserQueue<C>),
}

/// What posting does not need. Apart from it, a QP fits an allocation of half the size.
#[pin_data]
struct Control {
    /// Resets the QP when dropped.
    #[pin]
    state: Mutex<state::State>,
    setup: Setup,
}

/// A QP as a verbs object. The fields are in the order of teardown.
pub(crate) struct Qp<C: Chip> {
    control: Pin<KBox<Control>>,
    owner: Owner<C>,
    _listing: Listing<QpHandle>,
    /// QP0 and QP1 have fixed numbers instead.
    _number: Option<Number>,
}

impl Wanted {
    fn new<C: Chip>(hardware: &Hardware<C>, init: &QpInit<'_, Verbs<C>>) -> Result<Self> {
        let (caps, limits) = (&hardware.about.caps, hardware.limits());
        let transport = match init.qp_type {
            QpType::Rc if caps.rc() => Transport::Rc,
            QpType::Uc if caps.uc() => Transport::Uc,
            QpType::Ud if caps.ud() => Transport::Ud,
            QpType::XrcInitiator if limits.has_xrc() && init.user.is_some() => {
                Transport::XrcInitiator
            }
            QpType::XrcTarget if limits.has_xrc() => Transport::XrcTarget,
            QpType::Smi if init.user.is_none() => Transport::Smi,
            QpType::Gsi if init.user.is_none() => Transport::Gsi,
            _ => return Err(EOPNOTSUPP),
        };

        let is_datagram = transport == Transport::Ud;
        let large_sends = is_datagram && init.user.is_none() && C::has_large_sends(hardware);
        let allowed = QpFlags::empty()
            .with(QpFlag::BlockMulticastLoopback, C::EXTENDED)
            .with(QpFlag::IpoibUdLso, large_sends);
        if !allowed.contains_all(init.flags) {
            return Err(EOPNOTSUPP);
        }

        let mut cap = match transport {
            Transport::XrcTarget => QpCap::default(),
            Transport::XrcInitiator if init.srq.is_some() => return Err(EINVAL),
            _ => init.cap,
        };
        // libmthca lays a receive queue out even for a QP that never uses it.
        if init.srq.is_some() && init.user.is_none() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        if cap.max_send_wr.max(cap.max_recv_wr) > limits.max_wr
            || cap.max_send_sge.max(cap.max_recv_sge) > limits.max_sge
            || cap.max_inline_data > limits.max_wqe_size
        {
            return Err(EINVAL);
        }
        Ok(Self {
            transport,
            cap,
            own_receives: init.srq.is_none() && !transport.is_xrc(),
            large_sends: init.flags.contains(QpFlag::IpoibUdLso),
        })
    }
}

impl Shape {
    fn cap(&self) -> QpCap {
        QpCap {
            max_send_wr: self.send.capacity,
            max_recv_wr: self.receive.capacity,
            max_send_sge: self.send.max_sge,
            max_recv_sge: self.receive.max_sge,
            max_inline_data: self.max_inline,
        }
    }
}

impl<C: Chip> KernelQp<C> {
    fn new(
        hardware: &Hardware<C>,
        init: &QpInit<'_, Verbs<C>>,
        qpn: u32,
        transport: Transport,
        shape: &Shape,
    ) -> Result<Self> {
        let (queues, mut ends) = Queues::new(hardware, init, qpn, transport, shape)?;
        let other_cq = init
            .recv_cq
            .filter(|cq| Some(cq.number()) != init.send_cq.map(Cq::number));
        let other_ends = Completers {
            send: None,
            receive: ends.receive.take_if(|_| other_cq.is_some()),
        };
        let attach =
            |cq: Option<&Cq<C>>, ends| cq.map(|cq| cq.kernel()?.attach(&queues, ends)).transpose();
        Ok(Self {
            attachments: [attach(init.send_cq, ends)?, attach(other_cq, other_ends)?],
            queues,
        })
    }
}

impl<C: Chip> Qp<C> {
    pub(crate) fn new(verbs: &Verbs<C>, init: &mut QpInit<'_, Verbs<C>>) -> Result<Self> {
        let hardware = &*verbs.hardware;
        let wanted = Wanted::new(hardware, init)?;
        let transport = wanted.transport;
        let (pd, send_cqn) = match (init.xrcd, init.pd, init.send_cq) {
            (Some(domain), ..) => (&domain.pd, domain.cq.number()),
            (None, Some(pd), Some(cq)) => (pd, cq.number()),
            _ => return Err(EINVAL),
        };
        let receive_cq = init.recv_cq.filter(|_| !transport.is_xrc());

        let is_gsi = u32::from(transport == Transport::Gsi);
        let (number, name) = if transport.is_special() {
            let port = u32::from(hardware.port(init.port)?.number);
            (None, hardware.limits().special_qps + 2 * is_gsi + port - 1)
        } else {
            let number = hardware.tables.qps.take()?;
            let name = number.name();
            (Some(number), name)
        };
        // The adapter ignores the mark and repeats it in completions, where the library needs it.
        let is_target = transport == Transport::XrcTarget;
        let qpn = name | if is_target { XRC_TARGET_QPN } else { 0 };
        let handle = Arc::new(init.handle.clone(), GFP_KERNEL)?;
        let index = hardware.limits().qp_index(qpn);
        let listing = verbs.listeners.qps.insert(index, handle)?;

        let (shape, doorbells, owner) = if let Some(user) = init.user {
            let (shape, queue) = C::user_qp(hardware, user, pd, &wanted)?;
            (shape, queue.records.doorbells, Owner::User(queue))
        } else {
            let mut shape = C::kernel_shape(hardware, &wanted)?;
            if is_target {
                (shape.send.capacity, shape.send.max_sge) = (0, 0);
            }
            let qp = KernelQp::new(hardware, init, qpn, transport, &shape)?;
            let doorbells = hardware.kernel_doorbells(&qp.queues.records);
            (shape, doorbells, Owner::Kernel(qp))
        };

        let setup = Setup {
            qpn,
            transport,
            flags: init.flags,
            signal_all: init.signal_all,
            is_user: init.user.is_some() || is_target,
            pd: pd.number(),
            send_cqn,
            receive_cqn: receive_cq.map_or(send_cqn, Cq::number),
            srqn: init.srq.map(|srq| srq.number()),
            xrcd: init.xrcd.map_or(0, Xrcd::number),
            shape,
            doorbells,
        };
        let state = state::State::new(init.port);
        let control = pin_init!(Control { state <- new_mutex!(state), setup });
        let qp = Self {
            control: KBox::pin_init(control, GFP_KERNEL)?,
            owner,
            _listing: listing,
            _number: number,
        };
        init.cap = shape.cap();
        init.qp_num = if transport.is_special() { is_gsi } else { qpn };
        Ok(qp)
    }

    /// The queues of a kernel QP.
    #[inline]
    pub(crate) fn queues(&self) -> Result<&Queues<C>> {
        match &self.owner {
            Owner::Kernel(qp) => Ok(&qp.queues),
            Owner::User(_) => refuse_user_queue(),
        }
    }

    pub(crate) fn as_group_member(&self) -> Member {
        let block_loopback = self
            .control
            .setup
            .flags
            .contains(QpFlag::BlockMulticastLoopback);
        Member::zeroed()
            .with_qpn(self.control.setup.qpn)
            .with_block_loopback(block_loopback)
    }
}
