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
        post::{
            self,
            Sender, //
        },
        qp::{
            Completers,
            Queues, //
        }, //
    },
    device::Device,
    events::QpHandler,
    flow,
    qp_attr,
    rss::Spreader,
    srq::Srq,
    xrc::Xrcd, //
};
use hca::{
    connectx::{
        mac_from_bytes,
        BLUEFLAME_QPN_CLASH, //
    },
    multicast::Member,
    packet::{
        FIRST_MULTICAST_LID,
        PERMISSIVE_LID, //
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
use mlxrs_core::{
    address::DoorbellAddress,
    client::QueueEvents,
    ethernet::{
        roce::SourceAddress,
        wq::PortBinding, //
    },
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
    QpParams,
    Transport,
    WqParams, //
};
use rdma::{
    flow::{
        Flow,
        FlowAttr, //
    },
    port::Gid,
    qp::{
        QpAttr,
        QpChange,
        QpEvent,
        QpFlag,
        QpFlags,
        QpInit,
        QpState, //
    },
    wr::{
        RecvWrs,
        SendWrs, //
    },
    Provider, //
};
use support::cold_path;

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
    /// QP1 of a port with RoCE v2. A QP computes the ICRCs of only one version, so a twin sends the
    /// packets of the second. It receives nothing.
    Twinned(KernelQp<C>, KBox<Qp<C>>),
    User {
        _queue: UserQueue,
    },
    /// A raw packet QP that only passes frames on to receive work queues.
    Spreader(KBox<Spreader>),
}

/// What a QP holds of its port until it is reset. Most QPs hold nothing.
#[derive(Default)]
struct PortUse {
    /// Present while QP0 is ready to receive, because the link is up for just that long.
    link: Option<Undo>,
    /// What the context of a RoCE QP names.
    source: Option<SourceAddress>,
    /// What keeps the queues of a [`Spreader`] on its port.
    bindings: KVec<PortBinding>,
}

/// What posting does not need. It is boxed, so that the rest fits an allocation of half the size.
struct Control {
    hw: HwQp,
    port_use: Option<KBox<PortUse>>,
    /// How often it has been attached to a multicast group.
    groups: u32,
    /// The state that was last set or seen. The adapter may have moved on to an error state since.
    state: QpState,
    flags: QpFlags,
    _listing: Listing<dyn QueueEvents>,
}

// With its mutex it fits 256 bytes, and the next size of allocation is twice that.
static_assert!(size_of::<Control>() <= 224);

impl Control {
    fn port_use(&mut self) -> Result<&mut PortUse> {
        Ok(match &mut self.port_use {
            Some(port_use) => port_use,
            none => none.insert(KBox::new(PortUse::default(), GFP_KERNEL)?),
        })
    }

    fn close_link(&mut self) {
        if let Some(port_use) = &mut self.port_use {
            port_use.link = None;
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.close_link();
    }
}

/// A QP as a verbs object. The fields are in the order of teardown.
pub(crate) struct Qp<C: Chip> {
    control: Pin<KBox<Mutex<Control>>>,
    owner: Owner<C>,
    /// QP0 and QP1 have fixed numbers, and so no ID.
    _id: Option<Id>,
}

impl<C: Chip> Qp<C> {
    pub(crate) fn new<P>(device: &Device<C>, init: &mut QpInit<'_, P>) -> Result<Self>
    where
        P: Provider<Context = Context, Pd = Pd, Cq = Cq<C>, Srq = Srq<C>, Xrcd = Xrcd<C>>,
    {
        let params = qp_attr::params(&device.hca, init)?;
        let has_v2 = device.roce(init.port).is_some() && device.hca.caps.dev.roce_v2();
        let twin = has_v2.then(|| {
            let receive = WqParams {
                max_wr: 1,
                max_sge: 1,
            };
            Self::single(device, init, &QpParams { receive, ..params }, true)
        });
        let twin = twin
            .map(|twin| Ok::<_, Error>(KBox::new(twin?, GFP_KERNEL)?))
            .transpose()?;
        let mut this = Self::single(device, init, &params, false)?;
        this.owner = match (this.owner, twin) {
            (Owner::Kernel(qp), Some(twin)) => Owner::Twinned(qp, twin),
            (owner, _) => owner,
        };
        Ok(this)
    }

    /// Creates one of the adapter's QPs.
    #[inline(never)]
    fn single<P>(
        device: &Device<C>,
        init: &mut QpInit<'_, P>,
        params: &QpParams,
        is_twin: bool,
    ) -> Result<Self>
    where
        P: Provider<Context = Context, Pd = Pd, Cq = Cq<C>, Srq = Srq<C>, Xrcd = Xrcd<C>>,
    {
        let (hca, limits) = (&*device.hca, device.hca.limits());
        let transport = params.transport;
        let (is_gsi, is_target) = (
            transport == Transport::Gsi,
            transport == Transport::XrcTarget,
        );
        let spreader = match (init.indirection_table, init.user) {
            (Some(table), Some(user)) => {
                Some(KBox::new(Spreader::new(hca, &user, table)?, GFP_KERNEL)?)
            }
            _ => None,
        };
        let (pd, send_cqn) = match (init.xrcd, init.pd, init.send_cq, &spreader) {
            (Some(domain), ..) => (&domain.pd, domain.cqn()),
            (None, Some(pd), _, Some(spreader)) => (pd, spreader.first()?.cqn),
            (None, Some(pd), Some(cq), None) => (pd, cq.number()),
            _ => return Err(EINVAL),
        };

        // Libraries send by BlueFlame whenever they can.
        let sends_frames = transport == Transport::RawPacket && spreader.is_none();
        let avoided = u32::from(sends_frames) * BLUEFLAME_QPN_CLASH;
        let id = (!transport.is_special() || is_twin)
            .then(|| hca.tables.qps.alloc_avoiding(avoided))
            .transpose()?;
        let qpn = match &id {
            Some(id) if is_target => id.name() | hca.caps.features.xrc_target_mark,
            Some(id) => id.name(),
            None => {
                let port = match is_gsi && device.roce(init.port).is_some() {
                    true => init.port,
                    false => hca.port(init.port)?.number,
                };
                limits.special_qps + 2 * u32::from(is_gsi) + u32::from(port - 1)
            }
        };
        let handler = Arc::new(QpHandler(init.handle.clone()), GFP_KERNEL)?;
        let listing = device.listeners.qps.insert(limits.qp_index(qpn), handler)?;

        let (layout, ring, doorbells, owner) = if let Some((it, user)) = spreader.zip(init.user) {
            let doorbells = DoorbellAddress {
                uar: user.context.uar(),
                ..DoorbellAddress::default()
            };
            let layout = queue::connectx::layout::without_sends(&limits.wq, None)?;
            (layout, it.first()?.ring, doorbells, Owner::Spreader(it))
        } else if let Some(user) = init.user {
            let (layout, (queue, doorbells)) = C::Abi::qp(hca, &user, pd, params)?;
            (
                layout,
                queue.ring.address(),
                doorbells,
                Owner::User { _queue: queue },
            )
        } else {
            let mut layout = C::Format::qp_layout(&limits.wq, params)?;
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
            sends_v2: is_twin,
            keeps_fcs: init.flags.contains(QpFlag::ScatterFcs),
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
            hw: HwQp::new(setup, init.port),
            port_use: None,
            groups: 0,
            state: QpState::Reset,
            flags: init.flags,
            _listing: listing,
        };
        let control = KBox::pin_init(new_mutex!(control), GFP_KERNEL)?;
        init.cap = qp_attr::cap(&layout);
        init.qp_num = if id.is_some() { qpn } else { is_gsi.into() };
        Ok(Self {
            control,
            owner,
            _id: id,
        })
    }

    #[inline]
    fn kernel(&self) -> Option<&KernelQp<C>> {
        match &self.owner {
            Owner::Kernel(qp) | Owner::Twinned(qp, _) => Some(qp),
            Owner::User { .. } | Owner::Spreader(_) => None,
        }
    }

    /// The work queues of a kernel QP.
    fn queues(&self) -> Result<&Queues<C>> {
        match self.kernel() {
            Some(qp) => Ok(&qp.queues),
            None => refuse_user_queue(),
        }
    }

    #[inline(always)]
    pub(crate) fn post_send(&self, wrs: &mut SendWrs<'_, impl Sender>) -> Result {
        if let Owner::Kernel(qp) = &self.owner {
            return post::send(&qp.queues, wrs);
        }
        cold_path();
        let Owner::Twinned(qp, twin) = &self.owner else {
            return refuse_user_queue();
        };
        let queues = [&*qp.queues, twin.queues()?];
        wrs.lend(|wrs| post::send_by_version(queues, wrs))
    }

    #[inline(always)]
    pub(crate) fn post_recv(&self, wrs: &mut RecvWrs<'_>) -> Result {
        // Testing for the usual owner first saves each post two instructions.
        let queues = if let Owner::Kernel(qp) = &self.owner {
            &qp.queues
        } else {
            cold_path();
            self.queues()?
        };
        post::receive(queues, wrs)
    }

    pub(crate) fn attach(&self, device: &Device<C>, gid: Gid, lid: u16) -> Result {
        let mut control = self.control.lock();
        // The QP may have changed its port since the LID was checked.
        let has_lids = device.roce(control.hw.port()).is_none();
        if has_lids && !(FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&lid) {
            return Err(EINVAL);
        }
        let member = Member::zeroed()
            .with_qpn(control.hw.setup.qpn)
            .with_block_loopback(control.flags.contains(QpFlag::BlockMulticastLoopback));
        device.groups.attach(gid, member, control.hw.port())?;
        control.groups = control.groups.saturating_add(1);
        Ok(())
    }

    pub(crate) fn detach(&self, device: &Device<C>, gid: Gid) -> Result {
        let mut control = self.control.lock();
        device.groups.detach(gid, control.hw.setup.qpn)?;
        control.groups = control.groups.saturating_sub(1);
        Ok(())
    }

    pub(crate) fn create_flow(&self, device: &Device<C>, attr: &FlowAttr) -> Result<Flow> {
        let control = self.control.lock();
        let setup = &control.hw.setup;
        match (device.roce(attr.port), setup.transport) {
            (Some(roce), Transport::RawPacket) => {
                flow::create(&roce.hardware.port, setup.qpn, attr)
            }
            _ => Err(EOPNOTSUPP),
        }
    }

    pub(crate) fn modify(&self, device: &Device<C>, change: &QpChange) -> Result {
        let Owner::Twinned(_, twin) = &self.owner else {
            return self.modify_single(device, change);
        };
        for qp in [twin, self] {
            // A failed send has stopped only the queue that it was on.
            let is_spared = change.cur_state == Some(QpState::Sqe)
                && qp.query(&device.hca)?.state == QpState::Rts;
            if !is_spared {
                qp.modify_single(device, change)?;
            }
        }
        Ok(())
    }

    fn modify_single(&self, device: &Device<C>, change: &QpChange) -> Result {
        let (hca, mut control) = (&*device.hca, self.control.lock());
        let (from, to) = change.transition(control.state)?;
        if to == QpState::Reset {
            self.reset(&mut control);
            return Ok(());
        }
        let states = (qp_attr::state(from), qp_attr::state(to));
        let mut hardware_change = qp_attr::change(hca, change)?;
        let old_port = control.hw.port();
        let port = hardware_change.port_after(old_port, states.0);
        // ib_core would refuse to detach it on a port with LIDs.
        if port != old_port && control.groups != 0 && device.roce(old_port).is_some() {
            return Err(EBUSY);
        }
        let roce = device.roce(port).map(|roce| &roce.hardware);
        let is_ud = control.hw.setup.transport == Transport::Ud;
        let source = match (roce, change.path.and_then(|path| path.roce)) {
            (Some(roce), Some(route)) => {
                Some(roce.source(mac_from_bytes(route.source.mac), route.source.vlan)?)
            }
            (Some(roce), None) if is_ud && to == QpState::Rtr => Some(roce.default_source()?),
            // The port's interface could not be set up.
            (None, _) if hca.caps.port(port)?.roce => return Err(EINVAL),
            _ => None,
        };
        hardware_change.roce_source = source.as_ref().map(SourceAddress::indices);
        if let Some(qp) = self.kernel().filter(|_| to == QpState::Rtr) {
            qp.queues.is_on_roce.set(roce.is_some().into());
        }
        let mut bindings = None;
        if let Owner::Spreader(spreader) = &self.owner {
            hardware_change.spread = Some(spreader.spread);
            match (from, to, roce) {
                (_, _, None) => return Err(EINVAL),
                (QpState::Reset, QpState::Init, _) => bindings = Some(spreader.bind(port)?),
                (QpState::Init, QpState::Rtr, _) => {}
                _ => return Err(EOPNOTSUPP),
            }
        }
        let opens_link = control.hw.setup.transport == Transport::Smi && to == QpState::Rtr;
        // Running out of memory must leave the QP as it was.
        if source.is_some() || bindings.is_some() || opens_link {
            control.port_use()?;
        }
        let made_by = control.hw.modify(hca, states, &hardware_change)?;
        control.state = to;
        if let Some(bindings) = bindings {
            // This comes last, as only a reset takes a queue off the port that it has started on.
            let started = bindings.iter().try_for_each(PortBinding::start);
            started.inspect_err(|_| self.reset(&mut control))?;
            control.port_use()?.bindings = bindings;
        }
        if source.is_some() {
            control.port_use()?.source = source;
        }

        if let Some(KernelQp { queues, .. }) = self.kernel() {
            // `ib_drain_qp()` waits for this event, which a stopped adapter cannot raise.
            if made_by == MadeBy::Nobody && queues.srq.is_some() {
                queues.handle.event(QpEvent::LastWqeReached);
            }
            if to == QpState::Error {
                queues.note_error();
            }
            if control.hw.setup.transport.is_special() {
                queues.set_special_keys(change.qkey, change.pkey_index);
            }
        }
        if opens_link {
            let link = port::control::open(hca, hca.port(control.hw.port())?)?;
            control.port_use()?.link = Some(link);
        } else if to == QpState::Error {
            control.close_link();
        }
        Ok(())
    }

    fn reset(&self, control: &mut Control) {
        control.close_link();
        control.hw.reset();
        (control.state, control.port_use) = (QpState::Reset, None);
        if let Some(qp) = self.kernel() {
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
