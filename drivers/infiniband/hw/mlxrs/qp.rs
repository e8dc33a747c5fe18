// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: creating and destroying them.

mod packet;
mod queues;
mod send;
mod state;
pub(crate) mod wqe;

pub(crate) use queues::{
    Geometry,
    Posting,
    Queues,
    WorkQueue, //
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
    abi::UserQueue,
    chip::Chip,
    cq::Attachment,
    firmware::Command,
    hardware::Hardware,
    numbers::Number,
    records::{
        DoorbellRecords,
        Doorbells, //
    },
    registry::Listing,
    verbs::Verbs, //
};
use hca::{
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
        matches!(self, Self::Rc | Self::Uc)
    }
}

/// What a consumer asked for, with every size within the adapter's limits.
pub(crate) struct Wanted {
    pub(crate) transport: Transport,
    pub(crate) cap: QpCap,
    pub(crate) has_srq: bool,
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
    /// ConnectX: small messages may be written over the receive request.
    pub(crate) inline_receive: bool,
}

/// What never changes about a QP.
pub(crate) struct Setup {
    pub(crate) qpn: u32,
    pub(crate) transport: Transport,
    pub(crate) flags: QpFlags,
    pub(crate) signal_all: bool,
    pub(crate) is_user: bool,
    pub(crate) pd: u32,
    pub(crate) send_cqn: u32,
    pub(crate) receive_cqn: u32,
    pub(crate) srqn: Option<u32>,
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

/// A QP as a verbs object. The fields are in the order of teardown.
pub(crate) struct Qp<C: Chip> {
    /// Resets the QP when dropped.
    state: Pin<KBox<Mutex<state::State>>>,
    owner: Owner<C>,
    setup: Setup,
    _listing: Listing<QpHandle>,
    /// QP0 and QP1 have fixed numbers instead.
    _number: Option<Number>,
}

impl Wanted {
    fn new<C: Chip>(hardware: &Hardware<C>, init: &QpInit<'_, Verbs<C>>) -> Result<Self> {
        let caps = &hardware.about.caps;
        let transport = match init.qp_type {
            QpType::Rc if caps.rc() => Transport::Rc,
            QpType::Uc if caps.uc() => Transport::Uc,
            QpType::Ud if caps.ud() => Transport::Ud,
            QpType::Smi if init.user.is_none() => Transport::Smi,
            QpType::Gsi if init.user.is_none() => Transport::Gsi,
            _ => return Err(EOPNOTSUPP),
        };

        let is_datagram = transport == Transport::Ud;
        let large_sends = is_datagram && init.user.is_none() && C::has_large_sends(hardware);
        let allowed = QpFlags::empty()
            .with(QpFlag::BlockMulticastLoopback, is_datagram && C::EXTENDED)
            .with(QpFlag::IpoibUdLso, large_sends);
        if !allowed.contains_all(init.flags) {
            return Err(EOPNOTSUPP);
        }

        let mut cap = init.cap;
        // libmthca lays a receive queue out even for a QP that never uses it.
        if init.srq.is_some() && init.user.is_none() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        let limits = hardware.limits();
        if cap.max_send_wr.max(cap.max_recv_wr) > limits.max_wr
            || cap.max_send_sge.max(cap.max_recv_sge) > limits.max_sge
            || cap.max_inline_data > limits.max_wqe_size
        {
            return Err(EINVAL);
        }
        Ok(Self {
            transport,
            cap,
            has_srq: init.srq.is_some(),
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

impl<C: Chip> Qp<C> {
    pub(crate) fn new(verbs: &Verbs<C>, init: &mut QpInit<'_, Verbs<C>>) -> Result<Self> {
        let hardware = &*verbs.hardware;
        let wanted = Wanted::new(hardware, init)?;
        let (Some(pd), Some(send_cq), Some(receive_cq)) = (init.pd, init.send_cq, init.recv_cq)
        else {
            return Err(EINVAL);
        };

        let is_gsi = u32::from(wanted.transport == Transport::Gsi);
        let (number, qpn, visible_qpn) = if wanted.transport.is_special() {
            let port = u32::from(hardware.port(init.port)?.number);
            (
                None,
                hardware.limits().special_qps + 2 * is_gsi + port - 1,
                is_gsi,
            )
        } else {
            let number = hardware.tables.qps.take()?;
            let qpn = number.get();
            (Some(number), qpn, qpn)
        };
        let handle = Arc::new(init.handle.clone(), GFP_KERNEL)?;
        let listing = verbs.listeners.qps.insert(qpn, handle)?;

        let (shape, doorbells, owner) = if let Some(user) = init.user {
            let (shape, queue) = C::user_qp(hardware, user, pd, &wanted)?;
            (shape, queue.records.doorbells, Owner::User(queue))
        } else {
            let shape = C::kernel_shape(hardware, &wanted)?;
            let queues = Queues::new(hardware, init, qpn, wanted.transport, &shape)?;
            let other_cq = Some(receive_cq).filter(|cq| cq.number() != send_cq.number());
            let attachments = [
                Some(send_cq.kernel()?.attach(&queues)?),
                other_cq
                    .map(|cq| cq.kernel()?.attach(&queues))
                    .transpose()?,
            ];
            let doorbells = hardware.kernel_doorbells(&queues.records);
            (
                shape,
                doorbells,
                Owner::Kernel(KernelQp {
                    attachments,
                    queues,
                }),
            )
        };

        let qp = Self {
            state: KBox::pin_init(new_mutex!(state::State::new(init.port)), GFP_KERNEL)?,
            owner,
            setup: Setup {
                qpn,
                transport: wanted.transport,
                flags: init.flags,
                signal_all: init.signal_all,
                is_user: init.user.is_some(),
                pd: pd.number(),
                send_cqn: send_cq.number(),
                receive_cqn: receive_cq.number(),
                srqn: init.srq.map(|srq| srq.number()),
                shape,
                doorbells,
            },
            _listing: listing,
            _number: number,
        };
        init.cap = shape.cap();
        init.qp_num = visible_qpn;
        Ok(qp)
    }

    /// The queues of a kernel QP.
    #[inline]
    pub(crate) fn queues(&self) -> Result<&Queues<C>> {
        match &self.owner {
            Owner::Kernel(qp) => Ok(&qp.queues),
            Owner::User(_) => Err(EINVAL),
        }
    }

    pub(crate) fn as_group_member(&self) -> Member {
        let block_loopback = self.setup.flags.contains(QpFlag::BlockMulticastLoopback);
        Member::zeroed()
            .with_qpn(self.setup.qpn)
            .with_block_loopback(block_loopback)
    }
}
