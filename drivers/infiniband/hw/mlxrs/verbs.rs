// SPDX-License-Identifier: GPL-2.0

//! The provider that ib_core calls. Each verb is handed to its object's module.

mod attributes;

use crate::{
    abi::{
        self,
        User, //
    },
    ah::Ah,
    chip::Chip,
    context::Context,
    counters,
    cq::{
        Cq,
        Requester,
        Statistics, //
    },
    debugfs::Files,
    eq::QueueNumbers,
    events::Listeners,
    hardware::Hardware,
    mad,
    mr::{
        Mr,
        Pd,
        Window, //
    },
    multicast::Groups,
    port::{
        self,
        LastBlock, //
    },
    qp::Qp,
    srq::Srq,
    xrc::Xrcd, //
};
use hca::mad::NodeInfo;
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    }, //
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
    srq::{
        SrqAttr,
        SrqChange,
        SrqInit, //
    },
    user::{
        Mmap,
        Udata, //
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
    pub(crate) files: Files,
    pub(crate) resizes: Arc<Statistics>,
    pub(crate) listeners: Arc<Listeners>,
    pub(crate) eqs: QueueNumbers,
    groups: Groups,
    node: NodeInfo,
    #[pin]
    description: Mutex<NodeDesc>,
    /// One for each port.
    #[pin]
    last_blocks: [Mutex<LastBlock>; 2],
    /// Makes a change of a port's capability mask atomic.
    #[pin]
    capabilities: Mutex<()>,
    pub(crate) hardware: Arc<Hardware<C>>,
}

impl<C: Chip> Verbs<C> {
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
    const DRIVER_ID: DriverId = C::DRIVER_ID;
    const UVERBS_NO_DRIVER_ID_BINDING: bool = C::MATCH_BY_PCI_ID;

    type Context = Context;
    type Pd = Pd;
    type Cq = Cq<C>;
    type Qp = Qp<C>;
    type Srq = Srq<C>;
    type Ah = Ah<C>;
    type Mr = Mr;
    type Mw = Window;
    type Xrcd = Xrcd<C>;

    fn query_device(&self, udata: Option<Udata<'_>>) -> Result<DeviceAttr> {
        if let Some(udata) = udata {
            C::describe_device(&self.hardware, udata)?;
        }
        Ok(self.attributes())
    }

    fn modify_device(&self, change: &DeviceChange<'_>) -> Result {
        if change.sys_image_guid.is_some() {
            return Err(EOPNOTSUPP);
        }
        if let Some(description) = change.node_desc {
            *self.description.lock() = *description;
            C::announce_description(&self.hardware, description);
        }
        Ok(())
    }

    fn read_counters(&self, port: Option<u8>, values: &mut [u64]) -> Result {
        counters::read(&self.hardware, port, values)
    }

    fn port_immutable(&self, port: u8) -> Result<PortImmutable> {
        Ok(match self.hardware.port(port) {
            Ok(port) => PortImmutable::InfiniBand {
                gids: port.gids,
                pkeys: port.pkeys,
            },
            Err(_) => PortImmutable::Unused,
        })
    }

    fn link_layer(&self, port: u8) -> LinkLayer {
        match self.hardware.port(port) {
            Ok(_) => LinkLayer::InfiniBand,
            Err(_) => LinkLayer::Ethernet,
        }
    }

    fn query_port(&self, number: u8) -> Result<PortAttr> {
        let (Ok(port), about) = (self.hardware.port(number), &self.hardware.about) else {
            return Ok(port::unused());
        };
        // Nothing says when the table changes. ib_core asks at each port event, before its clients
        // hear that the port is active or that they must register again.
        if about.secure_host && !about.caps.sl_to_vl_event() {
            let _in_order = self.last_block(number)?.lock();
            port.read_lanes(&self.hardware);
        }
        port.query(&self.hardware)
    }

    fn modify_port(&self, port: u8, change: &PortChange) -> Result {
        let _serialised = self.capabilities.lock();
        self.hardware.port(port)?.modify(&self.hardware, change)
    }

    fn query_gid(&self, number: u8, index: u16) -> Result<Gid> {
        let Ok(port) = self.hardware.port(number) else {
            return Ok(Gid::default());
        };
        let mut block = self.last_block(number)?.lock();
        block.gid(&self.hardware, port, index)
    }

    fn query_pkey(&self, number: u8, index: u16) -> Result<u16> {
        let Ok(port) = self.hardware.port(number) else {
            return Ok(0);
        };
        let mut block = self.last_block(number)?.lock();
        block.pkey(&self.hardware, port, index)
    }

    fn process_mad(&self, request: &MadRequest<'_>, reply: &mut Mad) -> Result<MadOutcome> {
        mad::process(&self.hardware, &self.description, request, reply)
    }

    fn alloc_context(&self, udata: Udata<'_>) -> impl PinInit<Context, Error> {
        C::describe_context(&self.hardware, udata).and_then(|()| Context::new(&self.hardware))
    }

    fn mmap(&self, context: &Context, request: Mmap<'_>) -> Result {
        C::mmap(&self.hardware, context, request)
    }

    fn alloc_pd(&self, user: Option<User<'_, C>>) -> impl PinInit<Pd, Error> {
        Pd::new(&self.hardware.tables).and_then(|pd| {
            if let Some(user) = user {
                abi::respond_with_number(user.udata, pd.number())?;
            }
            Ok(pd)
        })
    }

    fn alloc_xrcd(&self) -> impl PinInit<Xrcd<C>, Error> {
        Xrcd::new(self)
    }

    fn create_ah(&self, init: &AhInit<'_, Self>) -> impl PinInit<Ah<C>, Error> {
        Ah::new(&self.hardware, init)
    }

    fn query_ah(&self, ah: &Ah<C>) -> Result<AhAttr> {
        Ok(ah.attr)
    }

    fn create_cq(&self, init: &CqInit<'_, Self>) -> impl PinInit<Cq<C>, Error> {
        Cq::new(self, init)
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
        C::moderate(&self.hardware, cq.number(), count, period)
    }

    fn resize_user_cq(&self, cq: &Cq<C>, cqe: u32, user: User<'_, C>) -> Result {
        cq.resize_user(cqe, user)
    }

    fn resize_kernel_cq(&self, cq: &Cq<C>, cqe: u32) -> Result {
        cq.kernel()?.clone().resize(cqe, Requester::Owner)
    }

    fn create_qp(&self, init: &mut QpInit<'_, Self>) -> impl PinInit<Qp<C>, Error> {
        Qp::new(self, init)
    }

    fn modify_qp(&self, qp: &Qp<C>, change: &QpChange) -> Result {
        qp.modify(&self.hardware, change)
    }

    fn query_qp(&self, qp: &Qp<C>) -> Result<QpAttr> {
        qp.query(&self.hardware)
    }

    #[inline(always)]
    fn post_send(&self, qp: &Qp<C>, wrs: &mut SendWrs<'_, Self>) -> Result {
        qp.queues()?.post_send(&self.hardware, wrs)
    }

    #[inline(always)]
    fn post_recv(&self, qp: &Qp<C>, wrs: &mut RecvWrs<'_>) -> Result {
        qp.queues()?.post_receive(wrs)
    }

    fn attach_mcast(&self, qp: &Qp<C>, gid: &Gid, _lid: u16) -> Result {
        self.groups.attach(*gid, qp.as_group_member())
    }

    fn detach_mcast(&self, qp: &Qp<C>, gid: &Gid, _lid: u16) -> Result {
        self.groups.detach(*gid, qp.as_group_member().qpn())
    }

    fn create_srq(&self, init: &mut SrqInit<'_, Self>) -> impl PinInit<Srq<C>, Error> {
        Srq::new(self, init)
    }

    fn modify_srq(&self, srq: &Srq<C>, change: &SrqChange) -> Result {
        srq.modify(&self.hardware, change)
    }

    fn query_srq(&self, srq: &Srq<C>) -> Result<SrqAttr> {
        srq.query(&self.hardware)
    }

    #[inline(always)]
    fn post_srq_recv(&self, srq: &Srq<C>, wrs: &mut RecvWrs<'_>) -> Result {
        srq.kernel()?.post(wrs)
    }

    fn get_dma_mr(&self, pd: &Pd, access: Access, keys: &mut Keys) -> impl PinInit<Mr, Error> {
        with_keys(Mr::dma(&self.hardware, pd, access), keys)
    }

    fn reg_user_mr(
        &self,
        pd: &Pd,
        region: UserRegion,
        access: Access,
        user: User<'_, C>,
        keys: &mut Keys,
    ) -> impl PinInit<Mr, Error> {
        with_keys(Mr::user(&self.hardware, pd, region, access, user), keys)
    }

    fn rereg_user_mr(
        &self,
        mr: Pin<&mut Mr>,
        change: &MrChange<'_, Self>,
        user: User<'_, C>,
        _keys: &mut Keys,
    ) -> Result {
        mr.get_mut().change(&self.hardware, change, user)
    }

    fn pre_dereg_mr(&self, mr: Pin<&mut Mr>) -> Result {
        mr.get_mut().withdraw()
    }

    fn alloc_mr(&self, pd: &Pd, max_pages: u32, keys: &mut Keys) -> impl PinInit<Mr, Error> {
        with_keys(Mr::fast(&self.hardware, pd, max_pages), keys)
    }

    fn map_mr_sg(&self, mr: &Mr, pages: SgPages<'_>) -> Result<Mapped> {
        mr.set_pages(pages)
    }

    fn alloc_mw(&self, pd: &Pd, kind: MwType, rkey: &mut u32) -> impl PinInit<Window, Error> {
        Window::new(&self.hardware, pd, kind, rkey)
    }
}
