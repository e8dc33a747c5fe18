// SPDX-License-Identifier: GPL-2.0

//! The verbs that a provider implements.

use crate::{
    ah::{
        AhAttr,
        AhInit, //
    },
    cq::{
        CqInit,
        Notify, //
    },
    device::{
        attr::{
            DeviceAttr,
            DeviceChange, //
        },
        info::DriverId, //
    },
    flow::{
        Flow,
        FlowAttr, //
    },
    layout::ObjectTypes,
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
    }, //
};
use kernel::{
    device::Device,
    prelude::*, //
};

/// The per-device data of an RDMA provider, and the verbs that it implements.
///
/// A `port` is always one of the device's, counted from 1. Numbers are in the CPU's byte order.
/// A verb with a default body is optional, and `ib_core` is told only of those that are
/// implemented. Use `()` as the data of objects that the provider does not support.
///
/// The [crate's documentation](crate) describes lifetimes and calling contexts.
#[vtable]
pub trait Provider: Sized + Send + Sync + 'static {
    /// The user-space ABI that the provider speaks.
    const DRIVER_ID: DriverId;

    /// Whether user space must pick its library by bus IDs, and not by [`Self::DRIVER_ID`].
    const UVERBS_NO_DRIVER_ID_BINDING: bool = false;

    /// Whether user space may call [`Self::create_ah`]. Many libraries have no need to.
    const USER_AH: bool = false;

    /// The data of a user context, which is one open device file.
    type Context: Send + Sync + 'static;
    /// The data of a protection domain.
    type Pd: Send + Sync + 'static;
    /// The data of a completion queue.
    type Cq: Send + Sync + 'static;
    /// The data of a queue pair.
    type Qp: Send + Sync + 'static;
    /// The data of a shared receive queue.
    type Srq: Send + Sync + 'static;
    /// The data of an address handle. Dropping it must not sleep.
    type Ah: Send + Sync + 'static;
    /// The data of a memory region.
    type Mr: Send + Sync + 'static;
    /// The data of a memory window.
    type Mw: Send + Sync + 'static;
    /// The data of an XRC domain.
    type Xrcd: Send + Sync + 'static;

    /// Reports the device's limits and capabilities. An extended user query comes with `udata`.
    fn query_device(&self, udata: Option<Udata<'_>>) -> Result<DeviceAttr>;

    /// Changes the device's identity. After success, sysfs shows the new description.
    fn modify_device(&self, _change: &DeviceChange<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reads the counters of `port`, or else of the device, in the order of their names in
    /// [`DeviceInfo`](crate::device::DeviceInfo). An error makes registration fail.
    fn read_counters(&self, _port: Option<u8>, _values: &mut [u64]) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reports what never changes about a port. Called once, early in registration.
    fn port_immutable(&self, port: u8) -> Result<PortImmutable>;

    /// Reports a port's link layer.
    fn link_layer(&self, _port: u8) -> LinkLayer {
        LinkLayer::InfiniBand
    }

    /// Names the registered network interface of a RoCE port. Called once, before registration.
    ///
    /// The interface's unregistration waits for that of the RDMA device.
    fn interface(&self, _port: u8) -> Option<&Device> {
        None
    }

    /// Fills in an entry of a RoCE port's GID table. The RTNL may be held.
    fn add_gid(&self, _port: u8, _entry: &RoceGid) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Empties such an entry, even if paths still name it. The RTNL may be held.
    fn del_gid(&self, _port: u8, _index: u16) {}

    /// Reports a port's present state.
    fn query_port(&self, port: u8) -> Result<PortAttr>;

    /// Changes a port's capability mask, or resets its counter.
    fn modify_port(&self, _port: u8, _change: &PortChange) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reads an entry of a port's GID table, unless it has RoCE. `index` is within the table.
    fn query_gid(&self, port: u8, index: u16) -> Result<Gid>;

    /// Reads an entry of a port's P_Key table. `index` is within the table.
    fn query_pkey(&self, port: u8, index: u16) -> Result<u16>;

    /// Offers a management datagram to the device's own agents.
    fn process_mad(&self, _request: &MadRequest<'_>, _reply: &mut Mad) -> Result<MadOutcome> {
        Ok(MadOutcome::Unhandled)
    }

    /// Creates a user context.
    fn alloc_context(&self, udata: Udata<'_>) -> impl PinInit<Self::Context, Error>;

    /// Maps device memory into the calling process.
    ///
    /// Every mapping is gone before `context` is dropped, even if the process outlives the device.
    fn mmap(&self, _context: &Self::Context, _request: Mmap<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Creates a protection domain.
    fn alloc_pd(&self, user: Option<User<'_, Self>>) -> impl PinInit<Self::Pd, Error>;

    /// Creates an XRC domain.
    fn alloc_xrcd(&self) -> impl PinInit<Self::Xrcd, Error> {
        Err::<Self::Xrcd, _>(EOPNOTSUPP)
    }

    /// Creates an address handle. May sleep only if [`AhInit::may_sleep`] says so.
    fn create_ah(&self, init: &AhInit<'_, Self>) -> impl PinInit<Self::Ah, Error>;

    /// Reports an address handle's attributes.
    fn query_ah(&self, _ah: &Self::Ah) -> Result<AhAttr> {
        Err(EOPNOTSUPP)
    }

    /// Creates a completion queue, and reports its size with [`CqHandle::set_cqe`].
    ///
    /// [`CqHandle::set_cqe`]: crate::cq::CqHandle::set_cqe
    fn create_cq(&self, init: &CqInit<'_, Self>) -> impl PinInit<Self::Cq, Error>;

    /// Moves completions from a kernel CQ to `out` until either has no more.
    ///
    /// An error is reported only if no completion was written, so that none is lost.
    fn poll_cq(&self, cq: &Self::Cq, out: &mut Completions<'_>) -> Result;

    /// Asks for an event at the next completion of a kernel CQ.
    ///
    /// Returns whether completions may be waiting that will raise no event. That matters only if
    /// [`Notify::report_missed`] is set.
    fn arm_cq(&self, cq: &Self::Cq, notify: Notify) -> Result<bool>;

    /// Holds a CQ's events back until `count` completions or `period` microseconds have passed.
    fn moderate_cq(&self, _cq: &Self::Cq, _count: u16, _period: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Resizes a user CQ, and reports its size with [`CqHandle::set_cqe`].
    ///
    /// `ib_core` does not serialise resizes of one CQ.
    ///
    /// [`CqHandle::set_cqe`]: crate::cq::CqHandle::set_cqe
    fn resize_user_cq(&self, _cq: &Self::Cq, _cqe: u32, _user: User<'_, Self>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Like [`Self::resize_user_cq`], for a kernel CQ that may be polled meanwhile.
    ///
    /// `ib_core` has no such verb. C code reaches it by way of `rust_rdma_resize_kernel_cq()`.
    fn resize_kernel_cq(&self, _cq: &Self::Cq, _cqe: u32) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Creates a queue pair, and sets [`QpInit::qp_num`] and [`QpInit::cap`].
    fn create_qp(&self, init: &mut QpInit<'_, Self>) -> impl PinInit<Self::Qp, Error>;

    /// Changes a queue pair's state and attributes, once [`QpChange::transition`] allows it.
    ///
    /// `ib_core` does not serialise changes to one queue pair. A move to reset must
    /// [clear](crate::wq::Poster::clear) the work queues, or else it fails and they report no more.
    fn modify_qp(&self, qp: &Self::Qp, change: &QpChange) -> Result;

    /// Reports a queue pair's attributes.
    fn query_qp(&self, _qp: &Self::Qp) -> Result<QpAttr> {
        Err(EOPNOTSUPP)
    }

    /// Posts a chain of requests to the send queue of a kernel QP.
    ///
    /// An error refers to the first request that is left in `wrs`.
    fn post_send(&self, qp: &Self::Qp, wrs: &mut SendWrs<'_, Self>) -> Result;

    /// Like [`Self::post_send`], for the receive queue.
    fn post_recv(&self, qp: &Self::Qp, wrs: &mut RecvWrs<'_>) -> Result;

    /// Attaches a UD queue pair to a multicast group. `lid` is a multicast LID, unless the QP
    /// was on a RoCE port a moment ago. With any other it must stay on that port, or `ib_core` will
    /// refuse to detach it.
    fn attach_mcast(&self, _qp: &Self::Qp, _gid: &Gid, _lid: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Detaches a UD queue pair from a multicast group.
    fn detach_mcast(&self, _qp: &Self::Qp, _gid: &Gid, _lid: u16) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Steers frames to a UD or raw packet queue pair, which outlasts the result.
    fn create_flow(&self, _qp: &Self::Qp, _attr: &FlowAttr, _udata: Udata<'_>) -> Result<Flow> {
        Err(EOPNOTSUPP)
    }

    /// Creates a receive work queue, and sets its sizes and [`WqInit::wq_num`].
    fn create_wq(&self, _init: &mut WqInit<'_, Self>) -> Result<KBox<dyn ReceiveWq>> {
        Err(EOPNOTSUPP)
    }

    /// Accepts or refuses a new indirection table. [`Self::create_qp`] is given it again.
    fn check_indirection_table(&self, _table: IndirectionTable<'_>, _udata: Udata<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Creates a shared receive queue, and sets [`SrqInit::attr`] and [`SrqInit::srq_num`].
    fn create_srq(&self, _init: &mut SrqInit<'_, Self>) -> impl PinInit<Self::Srq, Error> {
        Err::<Self::Srq, _>(EOPNOTSUPP)
    }

    /// Resizes a shared receive queue, or arms its limit. `user` is the caller, unless that is the
    /// kernel.
    fn modify_srq(
        &self,
        _srq: &Self::Srq,
        _change: &SrqChange,
        _user: Option<User<'_, Self>>,
    ) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Reports a shared receive queue's attributes.
    fn query_srq(&self, _srq: &Self::Srq) -> Result<SrqAttr> {
        Err(EOPNOTSUPP)
    }

    /// Like [`Self::post_send`], for a shared receive queue.
    fn post_srq_recv(&self, _srq: &Self::Srq, _wrs: &mut RecvWrs<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Creates a region that covers all DMA addresses, and sets `keys`.
    fn get_dma_mr(
        &self,
        pd: &Self::Pd,
        access: Access,
        keys: &mut Keys,
    ) -> impl PinInit<Self::Mr, Error>;

    /// Registers user memory, and sets `keys`.
    fn reg_user_mr(
        &self,
        pd: &Self::Pd,
        region: UserRegion,
        access: Access,
        user: User<'_, Self>,
        keys: &mut Keys,
    ) -> impl PinInit<Self::Mr, Error>;

    /// Changes a user region in place. `keys` holds its present keys, and may be changed.
    fn rereg_user_mr(
        &self,
        _mr: Pin<&mut Self::Mr>,
        _change: &MrChange<'_, Self>,
        _user: User<'_, Self>,
        _keys: &mut Keys,
    ) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Called before a region's data is dropped. An error keeps the region in existence.
    ///
    /// It is for a region that has windows bound to it, and must not fail once they are gone:
    /// `ib_core` gives up on a process's objects if it can destroy none of them.
    fn pre_dereg_mr(&self, _mr: Pin<&mut Self::Mr>) -> Result {
        Ok(())
    }

    /// Creates a region for fast registration of up to `max_pages` pages, and sets `keys`.
    fn alloc_mr(
        &self,
        _pd: &Self::Pd,
        _max_pages: u32,
        _keys: &mut Keys,
    ) -> impl PinInit<Self::Mr, Error> {
        Err::<Self::Mr, _>(EOPNOTSUPP)
    }

    /// Replaces the page list that the next registration of `mr` will use.
    fn map_mr_sg(&self, _mr: &Self::Mr, _pages: SgPages<'_>) -> Result<Mapped> {
        Err(EOPNOTSUPP)
    }

    /// Creates a memory window, and sets `rkey`.
    fn alloc_mw(
        &self,
        _pd: &Self::Pd,
        _mw_type: MwType,
        _rkey: &mut u32,
    ) -> impl PinInit<Self::Mw, Error> {
        Err::<Self::Mw, _>(EOPNOTSUPP)
    }
}

impl<T: Provider> ObjectTypes for T {
    type Context = T::Context;
    type Pd = T::Pd;
    type Cq = T::Cq;
    type Qp = T::Qp;
    type Srq = T::Srq;
    type Ah = T::Ah;
    type Mr = T::Mr;
    type Mw = T::Mw;
    type Xrcd = T::Xrcd;
}
