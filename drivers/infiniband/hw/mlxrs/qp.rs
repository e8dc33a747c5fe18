// SPDX-License-Identifier: GPL-2.0

//! Creating, changing and destroying queue pairs.

use crate::{
    abi::{
        refuse_user_queue,
        UserAbi,
        UserQueue, //
    },
    chip::Chip,
    context::Context,
    cq::Cq,
    datapath::{
        cq::Attachment,
        qp::{
            Completers,
            Queues, //
        }, //
    },
    device::Device,
    events::QpHandler,
    qp_attr,
    srq::Srq,
    xrc::Xrcd, //
};
use hca::multicast::Member;
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};
use mlxrs_core::{
    client::QueueEvents,
    hca::Hca,
    id::allocator::Id,
    pd::Pd,
    port,
    qp::{
        state::{
            HwQp,
            MadeBy, //
        },
        transition::QpSetup, //
    },
    registry::Listing,
    undo::Undo, //
};
use queue::layout::{
    QpFormat,
    Transport, //
};
use rdma::{
    qp::{
        QpAttr,
        QpChange,
        QpEvent,
        QpFlag,
        QpFlags,
        QpInit,
        QpState, //
    },
    Provider, //
};

struct KernelQp<C: Chip> {
    /// The QP's use of each distinct CQ.
    attachments: [Option<Attachment<C>>; 2],
    queues: Arc<Queues<C>>,
}

impl<C: Chip> KernelQp<C> {
    /// Gives each CQ the end of the work queue that completes there.
    fn new(
        queues: Arc<Queues<C>>,
        mut ends: Completers,
        send_cq: Option<&Cq<C>>,
        receive_cq: Option<&Cq<C>>,
    ) -> Result<Self> {
        let other_cq = receive_cq.filter(|cq| Some(cq.number()) != send_cq.map(Cq::number));
        let other_ends = Completers {
            send: None,
            receive: ends.receive.take_if(|_| other_cq.is_some()),
        };
        let attach =
            |cq: Option<&Cq<C>>, ends| cq.map(|cq| cq.kernel()?.attach(&queues, ends)).transpose();
        Ok(Self {
            attachments: [attach(send_cq, ends)?, attach(other_cq, other_ends)?],
            queues,
        })
    }
}

enum Owner<C: Chip> {
    Kernel(KernelQp<C>),
    User { _queue: UserQueue },
}

/// What posting does not need. It is boxed, so that the rest fits an allocation of half the size.
struct Control {
    /// Present while QP0 is ready to receive, because the link is up for just that long.
    link: Option<Undo>,
    hw: HwQp,
    /// The state that was last set or seen. The adapter may have moved on to an error state since.
    state: QpState,
    flags: QpFlags,
}

/// A QP as a verbs object. The fields are in the order of teardown.
pub(crate) struct Qp<C: Chip> {
    control: Pin<KBox<Mutex<Control>>>,
    owner: Owner<C>,
    _listing: Listing<dyn QueueEvents>,
    /// QP0 and QP1 have fixed numbers, and so no ID.
    _id: Option<Id>,
}

impl<C: Chip> Qp<C> {
    pub(crate) fn new<P>(device: &Device<C>, init: &mut QpInit<'_, P>) -> Result<Self>
    where
        P: Provider<Context = Context, Pd = Pd, Cq = Cq<C>, Srq = Srq<C>, Xrcd = Xrcd<C>>,
    {
        let (hca, limits) = (&*device.hca, device.hca.limits());
        let params = qp_attr::params(hca, init)?;
        let transport = params.transport;
        let (is_gsi, is_target) = (
            transport == Transport::Gsi,
            transport == Transport::XrcTarget,
        );
        let (pd, send_cqn) = match (init.xrcd, init.pd, init.send_cq) {
            (Some(domain), ..) => (&domain.pd, domain.cqn()),
            (None, Some(pd), Some(cq)) => (pd, cq.number()),
            _ => return Err(EINVAL),
        };

        let id = (!transport.is_special())
            .then(|| hca.tables.qps.alloc())
            .transpose()?;
        let qpn = match &id {
            Some(id) if is_target => id.name() | hca.caps.features.xrc_target_mark,
            Some(id) => id.name(),
            None => {
                limits.special_qps
                    + 2 * u32::from(is_gsi)
                    + u32::from(hca.port(init.port)?.number - 1)
            }
        };
        let handler = Arc::new(QpHandler(init.handle.clone()), GFP_KERNEL)?;
        let listing = device.listeners.qps.insert(limits.qp_index(qpn), handler)?;

        let (layout, ring, doorbells, owner) = if let Some(user) = init.user {
            let (layout, (queue, doorbells)) = C::Abi::qp(hca, &user, pd, &params)?;
            (
                layout,
                queue.ring.address(),
                doorbells,
                Owner::User { _queue: queue },
            )
        } else {
            let mut layout = C::Format::qp_layout(&limits.wq, &params)?;
            // An XRC target has a send queue in the kernel's memory, but must never use it.
            if is_target {
                (layout.send.capacity, layout.send.max_sge) = (0, 0);
            }
            let srq = init.srq.map(|srq| srq.kernel().cloned()).transpose()?;
            let (queues, ends, doorbells) =
                Queues::new(device, init, (qpn, transport), &layout, srq)?;
            let qp = KernelQp::new(queues, ends, init.send_cq, init.recv_cq)?;
            (
                layout,
                qp.queues.map.address(),
                doorbells,
                Owner::Kernel(qp),
            )
        };

        let receive_cq = init.recv_cq.filter(|_| !transport.is_xrc());
        let setup = QpSetup {
            qpn,
            transport,
            lso: params.lso,
            signal_all: init.signal_all,
            is_user: init.user.is_some() || is_target,
            pd: pd.number(),
            send_cqn,
            receive_cqn: receive_cq.map_or(send_cqn, Cq::number),
            srqn: init.srq.map(Srq::number),
            xrcd: init.xrcd.map_or(0, Xrcd::number),
            layout,
            ring,
            doorbells,
        };
        let control = Control {
            link: None,
            hw: HwQp::new(setup, init.port),
            state: QpState::Reset,
            flags: init.flags,
        };
        let control = KBox::pin_init(new_mutex!(control), GFP_KERNEL)?;
        init.cap = qp_attr::cap(&layout);
        init.qp_num = if id.is_some() { qpn } else { is_gsi.into() };
        Ok(Self {
            control,
            owner,
            _listing: listing,
            _id: id,
        })
    }

    /// The work queues of a kernel QP.
    #[inline]
    pub(crate) fn queues(&self) -> Result<&Queues<C>> {
        match &self.owner {
            Owner::Kernel(qp) => Ok(&qp.queues),
            Owner::User { .. } => refuse_user_queue(),
        }
    }

    /// How a multicast group lists the QP, and its port.
    pub(crate) fn as_mcg_member(&self) -> (Member, u8) {
        let control = self.control.lock();
        let member = Member::zeroed()
            .with_qpn(control.hw.setup.qpn)
            .with_block_loopback(control.flags.contains(QpFlag::BlockMulticastLoopback));
        (member, control.hw.port())
    }

    pub(crate) fn modify(&self, hca: &Hca, change: &QpChange) -> Result {
        let mut control = self.control.lock();
        let (from, to) = change.transition(control.state)?;
        if to == QpState::Reset {
            self.reset(&mut control);
            return Ok(());
        }
        let states = (qp_attr::state(from), qp_attr::state(to));
        let made_by = control
            .hw
            .modify(hca, states, &qp_attr::change(hca, change)?)?;
        control.state = to;

        let transport = control.hw.setup.transport;
        if let Owner::Kernel(KernelQp { queues, .. }) = &self.owner {
            // `ib_drain_qp()` waits for this event, which a stopped adapter cannot raise.
            if made_by == MadeBy::Nobody && queues.srq.is_some() {
                queues.handle.event(QpEvent::LastWqeReached);
            }
            if to == QpState::Error {
                queues.note_error();
            }
            if transport.is_special() {
                queues.set_special_keys(change.qkey, change.pkey_index);
            }
        }
        match (transport, to) {
            (Transport::Smi, QpState::Rtr) => {
                control.link = Some(port::control::open(hca, hca.port(control.hw.port())?)?)
            }
            (Transport::Smi, QpState::Error) => control.link = None,
            _ => {}
        }
        Ok(())
    }

    fn reset(&self, control: &mut Control) {
        control.link = None;
        control.hw.reset();
        control.state = QpState::Reset;
        if let Owner::Kernel(qp) = &self.owner {
            qp.attachments.iter().flatten().for_each(Attachment::reset);
            qp.queues.reset_rings();
        }
    }

    pub(crate) fn query(&self, hca: &Hca) -> Result<QpAttr> {
        let mut control = self.control.lock();
        let setup = &control.hw.setup;
        let mut attr = QpAttr {
            cap: qp_attr::cap(&setup.layout),
            flags: control.flags,
            signal_all: setup.signal_all,
            port: control.hw.port(),
            ..QpAttr::default()
        };
        if let Some((context, paths)) = control.hw.query(hca)? {
            attr = qp_attr::queried(hca, attr, setup.transport, &context, &paths)?;
            control.state = attr.state;
        }
        Ok(attr)
    }
}
