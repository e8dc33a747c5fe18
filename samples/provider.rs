// SPDX-License-Identifier: GPL-2.0

//! The least provider: a device with one unused port, and CQs that stay empty.

use kernel::{
    device::{
        Bound,
        Device, //
    },
    faux,
    prelude::*, //
};
use rdma::{
    ah::AhInit,
    cq::{
        CqInit,
        Notify, //
    },
    device::{
        DeviceAttr,
        DeviceHandle,
        DeviceInfo,
        DriverId,
        Features, //
    },
    mr::{
        Access,
        Keys,
        UserRegion, //
    },
    port::{
        Gid,
        PortAttr,
        PortImmutable, //
    },
    qp::{
        QpChange,
        QpInit, //
    },
    user::{
        Udata,
        User, //
    },
    wc::Completions,
    wr::{
        RecvWrs,
        SendWrs, //
    },
    Provider,
    Registration, //
};

const MAX_CQE: u32 = 1024;

module! {
    type: Sample,
    name: "idle_rdma",
    description: "An example of an RDMA provider",
    license: "GPL",
}

struct Sample {
    _rdma: Registration<Idle>,
    _parent: faux::Registration,
}

impl kernel::Module for Sample {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let parent = faux::Registration::new(c"idle_rdma", None)?;
        Ok(Self {
            _rdma: register(parent.as_ref().as_ref(), 1)?,
            _parent: parent,
        })
    }
}

/// The data of one device.
struct Idle;

/// A real driver calls this from its probe, and keeps the result while the device is bound.
fn register(parent: &Device<Bound>, node_guid: u64) -> Result<Registration<Idle>> {
    let info = DeviceInfo {
        name: c"idle_%d",
        uverbs_abi_version: 1,
        node_guid,
        node_desc: [0; 64],
        ports: 1,
        comp_vectors: 1,
        local_dma_lkey: Some(0),
        unsupported: Features::empty(),
        fw_ver: c"0",
        hw_rev: 0,
        hca_type: c"idle",
        board_id: c"",
        device_counters: &[],
        port_counters: &[],
    };
    // An interrupt handler would keep a clone of this, to raise the port's events.
    let handle = DeviceHandle::new()?;
    Registration::new::<Error>(parent, &info, &handle, Ok(Idle))
}

#[vtable]
impl Provider for Idle {
    const DRIVER_ID: DriverId = DriverId::Unknown;

    type Context = ();
    type Pd = ();
    type Cq = ();
    type Qp = ();
    type Srq = ();
    type Ah = ();
    type Mr = ();
    type Mw = ();
    type Xrcd = ();

    fn query_device(&self, _udata: Option<Udata<'_>>) -> Result<DeviceAttr> {
        Ok(DeviceAttr {
            max_cqe: MAX_CQE,
            ..DeviceAttr::default()
        })
    }

    fn port_immutable(&self, _port: u8) -> Result<PortImmutable> {
        Ok(PortImmutable::Unused)
    }

    fn query_port(&self, _port: u8) -> Result<PortAttr> {
        Ok(PortAttr::default())
    }

    fn query_gid(&self, _port: u8, _index: u16) -> Result<Gid> {
        Ok(Gid::default())
    }

    fn query_pkey(&self, _port: u8, _index: u16) -> Result<u16> {
        Ok(0xffff)
    }

    fn alloc_context(&self, _udata: Udata<'_>) -> impl PinInit<(), Error> {
        Ok(())
    }

    fn alloc_pd(&self, _user: Option<User<'_, Self>>) -> impl PinInit<(), Error> {
        Ok(())
    }

    fn create_cq(&self, init: &CqInit<'_, Self>) -> impl PinInit<(), Error> {
        match init.cqe {
            1..=MAX_CQE => init.handle.set_cqe(init.cqe),
            _ => Err(EINVAL),
        }
    }

    fn poll_cq(&self, _cq: &(), _out: &mut Completions<'_>) -> Result {
        Ok(())
    }

    fn arm_cq(&self, _cq: &(), _notify: Notify) -> Result<bool> {
        Ok(false)
    }

    fn create_ah(&self, _init: &AhInit<'_, Self>) -> impl PinInit<(), Error> {
        Err(EOPNOTSUPP)
    }

    fn create_qp(&self, _init: &mut QpInit<'_, Self>) -> impl PinInit<(), Error> {
        Err(EOPNOTSUPP)
    }

    fn modify_qp(&self, _qp: &(), _change: &QpChange) -> Result {
        Err(EOPNOTSUPP)
    }

    fn post_send(&self, _qp: &(), _wrs: &mut SendWrs<'_, Self>) -> Result {
        Err(EOPNOTSUPP)
    }

    fn post_recv(&self, _qp: &(), _wrs: &mut RecvWrs<'_>) -> Result {
        Err(EOPNOTSUPP)
    }

    fn get_dma_mr(&self, _pd: &(), _access: Access, _keys: &mut Keys) -> impl PinInit<(), Error> {
        Err(EOPNOTSUPP)
    }

    fn reg_user_mr(
        &self,
        _pd: &(),
        _region: UserRegion,
        _access: Access,
        _user: User<'_, Self>,
        _keys: &mut Keys,
    ) -> impl PinInit<(), Error> {
        Err(EOPNOTSUPP)
    }
}
