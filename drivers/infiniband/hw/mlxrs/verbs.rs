// SPDX-License-Identifier: GPL-2.0

//! The provider that ib_core calls. Each verb is handed to its object's module.

use crate::{
    abi::{
        self,
        mlx4,
        UserAbi, //
    },
    ah::Ah,
    attributes,
    chip::Chip,
    context::{
        Caller,
        Context, //
    },
    cq::Cq,
    device::Device,
    mad,
    mr::Mr,
    port,
    port_tables::LastBlock,
    qp::Qp,
    resize::{
        self,
        Requester, //
    },
    roce::{
        Roce,
        DEFAULT_PKEY, //
    },
    rss,
    srq::Srq,
    xrc::Xrcd, //
};
use hca::mad::{
    port_capability,
    NodeInfo, //
};
use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    }, //
};
use mlxrs_core::{
    hca::Hca,
    mpt::Window,
    pd::Pd,
    port::control, //
};
use rdma::{
    ah::{
        AhAttr,
        AhInit, //
    },
    cq::{
        CqInit,
        Notify, //
    },
    device::{
        DeviceAttr,
        DeviceChange,
        DriverId,
        NodeDesc, //
    },
    flow::{
        Flow,
        FlowAttr, //
    },
    mad::{
        Mad,
        MadOutcome,
        MadRequest, //
    },
    mr::{
        Access,
        Keys,
        Mapped,
        MrChange,
        MwType,
        SgPages,
        UserRegion, //
    },
    port::{
        Gid,
        LinkLayer,
        PortAttr,
        PortChange,
        PortImmutable, //
    },
    qp::{
        QpAttr,
        QpChange,
        QpInit, //
    },
    roce::RoceGid,
    rss::{
        IndirectionTable,
        ReceiveWq,
        WqInit, //
    },
    srq::{
        SrqAttr,
        SrqChange,
        SrqInit, //
    },
    user::{
        Mmap,
        Udata,
        User, //
    },
    wc::Completions,
    wr::{
        RecvWrs,
        SendWrs, //
    },
    Provider, //
};

#[pin_data]
pub(crate) struct Verbs<C: Chip> {
    node: NodeInfo,
    #[pin]
    description: Mutex<NodeDesc>,
    /// The last block that was read of each port's tables.
    #[pin]
    last_blocks: [Mutex<LastBlock>; 2],
    /// Makes a change of a port's capability mask atomic.
    #[pin]
    capabilities: Mutex<()>,
    device: Device<C>,
}

impl<C: Chip> Verbs<C> {
    pub(crate) fn new(
        device: Device<C>,
        node: NodeInfo,
        description: NodeDesc,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            node,
            description <- new_mutex!(description),
            last_blocks <- pin_init::pin_init_array_from_fn(|_| new_mutex!(LastBlock::default())),
            capabilities <- new_mutex!(()),
            device,
        })
    }

    fn hca(&self) -> &Hca {
        &self.device.hca
    }

    fn last_block(&self, port: u8) -> Result<&Mutex<LastBlock>> {
        self.last_blocks
            .get(usize::from(port).wrapping_sub(1))
            .ok_or(EINVAL)
    }
}

fn with_keys(mr: Result<Mr>, keys: &mut Keys) -> Result<Mr> {
    mr.inspect(|mr| *keys = mr.keys())
}

#[vtable]
impl<C: Chip> Provider for Verbs<C> {
    const DRIVER_ID: DriverId = C::Abi::DRIVER_ID;
    const UVERBS_NO_DRIVER_ID_BINDING: bool = C::Abi::MATCH_BY_PCI_ID;

    type Context = Context;
    type Pd = Pd;
    type Cq = Cq<C>;
    type Qp = Qp<C>;
    type Srq = Srq<C>;
    type Ah = Ah;
    type Mr = Mr;
    type Mw = Window;
    type Xrcd = Xrcd<C>;

    fn query_device(&self, udata: Option<Udata<'_>>) -> Result<DeviceAttr> {
        if let Some(udata) = udata {
            C::Abi::describe_device(self.hca(), udata)?;
        }
        Ok(attributes::device(
            self.hca(),
            &self.node,
            self.device.groups.max_members,
        ))
    }

    fn modify_device(&self, change: &DeviceChange<'_>) -> Result {
        if change.sys_image_guid.is_some() {
            return Err(EOPNOTSUPP);
        }
        if let Some(description) = change.node_desc {
            *self.description.lock() = *description;
            control::announce_description(self.hca(), description);
        }
        Ok(())
    }

    fn read_counters(&self, port: Option<u8>, values: &mut [u64]) -> Result {
        let hal = self.hca().model.counters.ok_or(EOPNOTSUPP)?;
        hal.read(&self.hca().cmd, &self.hca().caps, port, values)
    }

    fn port_immutable(&self, port: u8) -> Result<PortImmutable> {
        Ok(match self.hca().port(port) {
            Ok(port) => PortImmutable::InfiniBand {
                gids: port.caps.gids,
                pkeys: port.caps.pkeys,
            },
            Err(_) => self
                .device
                .roce(port)
                .map_or(PortImmutable::Unused, Roce::immutable),
        })
    }

    fn link_layer(&self, port: u8) -> LinkLayer {
        match self.hca().port(port) {
            Ok(_) => LinkLayer::InfiniBand,
            Err(_) => LinkLayer::Ethernet,
        }
    }

    fn interface(&self, port: u8) -> Option<&kernel::device::Device> {
        self.device.roce(port).map(|roce| &*roce.interface)
    }

    fn add_gid(&self, port: u8, entry: &RoceGid) -> Result {
        self.device.roce(port).ok_or(EINVAL)?.add_gid(entry)
    }

    fn del_gid(&self, port: u8, index: u16) {
        if let Some(roce) = self.device.roce(port) {
            roce.hardware.remove_gid(index);
        }
    }

    fn query_port(&self, number: u8) -> Result<PortAttr> {
        let (Ok(port), caps) = (self.hca().port(number), &self.hca().caps) else {
            return Ok(self
                .device
                .roce(number)
                .map_or_else(port::unused, Roce::query));
        };
        // Such firmware never says when the SL-to-VL table changes. ib_core queries the port at each
        // event, before its clients hear that it is active or that they must register again.
        if caps.features.secure_host && !caps.dev.sl_to_vl_event() {
            let _in_order = self.last_block(number)?.lock();
            control::read_sl_to_vl(self.hca(), port);
        }
        port::query(self.hca(), port)
    }

    fn modify_port(&self, port: u8, change: &PortChange) -> Result {
        // No agent reports a RoCE port's capabilities, but the connection manager sets its own.
        if self.device.roce(port).is_some() {
            let only_cm =
                (change.set_caps | change.clear_caps) == port_capability::CONNECTION_MANAGEMENT;
            return only_cm.then_some(()).ok_or(EOPNOTSUPP);
        }
        let _serialised = self.capabilities.lock();
        port::modify(self.hca(), self.hca().port(port)?, change)
    }

    fn query_gid(&self, number: u8, index: u16) -> Result<Gid> {
        let Ok(port) = self.hca().port(number) else {
            return Ok(Gid::default());
        };
        let mut block = self.last_block(number)?.lock();
        block.gid(self.hca(), port, index)
    }

    fn query_pkey(&self, number: u8, index: u16) -> Result<u16> {
        let Ok(port) = self.hca().port(number) else {
            return Ok(self.device.roce(number).map_or(0, |_| DEFAULT_PKEY));
        };
        let mut block = self.last_block(number)?.lock();
        block.pkey(self.hca(), port, index)
    }

    fn process_mad(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome> {
        match self.device.roce(request.port) {
            Some(roce) => roce.process_mad(request, reply),
            None => mad::process(self.hca(), &self.description, request, reply),
        }
    }

    fn alloc_context(&self, udata: Udata<'_>) -> impl PinInit<Context, Error> {
        C::Abi::describe_context(self.hca(), udata).and_then(|()| Context::new(self.hca()))
    }

    fn mmap(&self, context: &Context, request: Mmap<'_>) -> Result {
        C::Abi::mmap(self.hca(), context, request)
    }

    fn alloc_pd(&self, user: Option<User<'_, Self>>) -> impl PinInit<Pd, Error> {
        Pd::new(&self.hca().tables).and_then(|pd| {
            if let Some(user) = user {
                abi::respond_with_number(user.udata, pd.number())?;
            }
            Ok(pd)
        })
    }

    fn alloc_xrcd(&self) -> impl PinInit<Xrcd<C>, Error> {
        Xrcd::new(&self.device)
    }

    fn create_ah(&self, init: &AhInit<'_, Self>) -> impl PinInit<Ah, Error> {
        Ah::new(self.hca(), init)
    }

    fn query_ah(&self, ah: &Ah) -> Result<AhAttr> {
        Ok(ah.attr)
    }

    fn create_cq(&self, init: &CqInit<'_, Self>) -> impl PinInit<Cq<C>, Error> {
        Cq::new(&self.device, init)
    }

    #[inline(always)]
    fn poll_cq(&self, cq: &Cq<C>, out: &mut Completions<'_>) -> Result {
        cq.kernel()?.poll(out)
    }

    #[inline(always)]
    fn arm_cq(&self, cq: &Cq<C>, notify: Notify) -> Result<bool> {
        Ok(cq.kernel()?.arm(notify))
    }

    fn moderate_cq(&self, cq: &Cq<C>, count: u16, period: u16) -> Result {
        mlxrs_core::cq::moderate(self.hca(), cq.number(), count, period)
    }

    fn resize_user_cq(&self, cq: &Cq<C>, cqe: u32, user: User<'_, Self>) -> Result {
        cq.resize_user(cqe, &user)
    }

    fn resize_kernel_cq(&self, cq: &Cq<C>, cqe: u32) -> Result {
        resize::kernel(&cq.kernel()?.clone(), cqe, Requester::Owner)
    }

    fn create_qp(&self, init: &mut QpInit<'_, Self>) -> impl PinInit<Qp<C>, Error> {
        Qp::new(&self.device, init)
    }

    fn modify_qp(&self, qp: &Qp<C>, change: &QpChange) -> Result {
        qp.modify(&self.device, change)
    }

    fn query_qp(&self, qp: &Qp<C>) -> Result<QpAttr> {
        qp.query(self.hca())
    }

    #[inline(always)]
    fn post_send(&self, qp: &Qp<C>, wrs: &mut SendWrs<'_, Self>) -> Result {
        qp.post_send(wrs)
    }

    #[inline(always)]
    fn post_recv(&self, qp: &Qp<C>, wrs: &mut RecvWrs<'_>) -> Result {
        qp.post_recv(wrs)
    }

    fn attach_mcast(&self, qp: &Qp<C>, gid: &Gid, lid: u16) -> Result {
        qp.attach(&self.device, *gid, lid)
    }

    fn detach_mcast(&self, qp: &Qp<C>, gid: &Gid, _lid: u16) -> Result {
        qp.detach(&self.device, *gid)
    }

    fn create_flow(&self, qp: &Qp<C>, attr: &FlowAttr, udata: Udata<'_>) -> Result<Flow> {
        mlx4::expect_no_extensions(udata)?;
        qp.create_flow(&self.device, attr)
    }

    fn create_wq(&self, init: &mut WqInit<'_, Self>) -> Result<KBox<dyn ReceiveWq>> {
        rss::create_wq(&self.device, init)
    }

    fn check_indirection_table(&self, table: IndirectionTable<'_>, udata: Udata<'_>) -> Result {
        mlx4::expect_no_extensions(udata)?;
        rss::first_of(self.hca(), table).map(drop)
    }

    fn create_srq(&self, init: &mut SrqInit<'_, Self>) -> impl PinInit<Srq<C>, Error> {
        Srq::new(&self.device, init)
    }

    fn modify_srq(&self, srq: &Srq<C>, change: &SrqChange, user: Option<User<'_, Self>>) -> Result {
        let caller = user.as_ref().map(|user| -> &dyn Caller { user });
        srq.modify(self.hca(), change, caller)
    }

    fn query_srq(&self, srq: &Srq<C>) -> Result<SrqAttr> {
        srq.query(self.hca())
    }

    #[inline(always)]
    fn post_srq_recv(&self, srq: &Srq<C>, wrs: &mut RecvWrs<'_>) -> Result {
        srq.kernel()?.post(wrs)
    }

    fn get_dma_mr(&self, pd: &Pd, access: Access, keys: &mut Keys) -> impl PinInit<Mr, Error> {
        with_keys(Mr::dma(self.hca(), pd, access), keys)
    }

    fn reg_user_mr(
        &self,
        pd: &Pd,
        region: UserRegion,
        access: Access,
        user: User<'_, Self>,
        keys: &mut Keys,
    ) -> impl PinInit<Mr, Error> {
        with_keys(Mr::user(self.hca(), pd, region, access, &user), keys)
    }

    fn rereg_user_mr(
        &self,
        mr: Pin<&mut Mr>,
        change: &MrChange<'_, Self>,
        user: User<'_, Self>,
        _keys: &mut Keys,
    ) -> Result {
        mr.get_mut().change(self.hca(), change, &user)
    }

    fn pre_dereg_mr(&self, mr: Pin<&mut Mr>) -> Result {
        mr.get_mut().hw2sw()
    }

    fn alloc_mr(&self, pd: &Pd, max_pages: u32, keys: &mut Keys) -> impl PinInit<Mr, Error> {
        with_keys(Mr::fast(self.hca(), pd, max_pages), keys)
    }

    fn map_mr_sg(&self, mr: &Mr, pages: SgPages<'_>) -> Result<Mapped> {
        mr.set_pages(pages)
    }

    fn alloc_mw(&self, pd: &Pd, kind: MwType, rkey: &mut u32) -> impl PinInit<Window, Error> {
        Window::new(self.hca(), pd, kind == MwType::Type2)
            .inspect(|window| *rkey = window.key(self.hca()))
    }
}
