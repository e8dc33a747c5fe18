// SPDX-License-Identifier: GPL-2.0

//! The ABI of libmthca, as in `include/uapi/rdma/mthca-abi.h`.
//!
//! The library registers each ring as a region, and names it by its key. The driver checks that
//! region and holds on to it for as long as the adapter may use it.

use super::{
    qp,
    Generation,
    Hca,
    InfiniHost,
    UAR_CONTEXT_SIZE, //
};
use crate::{
    abi::{
        User,
        UserAbi,
        UserQueue, //
    },
    context::Context,
    mr::{
        Memory,
        Pd,
        Region, //
    },
    qp::{
        Shape,
        Wanted, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    device::DriverId,
    mr::AccessFlag,
    umem::Umem,
    user::{
        Caching,
        Mmap,
        Udata, //
    }, //
};

const VERSION: u32 = 1;

#[derive(FromBytes)]
#[repr(C)]
struct CqRequest {
    lkey: u32,
    pdn: u32,
    arm_db_page: u64,
    set_db_page: u64,
    arm_db_index: u32,
    set_db_index: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct ResizeRequest {
    lkey: u32,
    /// The library leaves it uninitialised.
    reserved: u32,
}

#[derive(FromBytes)]
#[repr(C)]
struct SrqRequest {
    lkey: u32,
    db_index: u32,
    db_page: u64,
}

#[derive(FromBytes)]
#[repr(C)]
struct QpRequest {
    lkey: u32,
    reserved: u32,
    sq_db_page: u64,
    rq_db_page: u64,
    sq_db_index: u32,
    rq_db_index: u32,
}

/// The caller's own region `key`, if that is in PD `pd` and holds `size` bytes from address zero.
fn ring(context: &Context, key: u32, pd: u32, size: u64) -> Result<Arc<Region>> {
    let region = context.region(key);
    region
        .filter(|region| region.pd.number() == pd && region.extent.length >= size)
        .ok_or(EINVAL)
}

fn cq_ring(context: &Context, key: u32, pd: u32, size: u64) -> Result<Arc<Region>> {
    Some(ring(context, key, pd, size)?)
        .filter(|region| region.access.contains(AccessFlag::LocalWrite))
        .ok_or(EINVAL)
}

impl<G: Generation> UserAbi for InfiniHost<G> {
    const DRIVER_ID: DriverId = DriverId::Mthca;
    const MATCH_BY_PCI_ID: bool = true;
    const RINGS_ARE_REGIONS: bool = true;

    fn abi_version(_hardware: &Hca<G>) -> u32 {
        VERSION
    }

    fn describe_context(hardware: &Hca<G>, udata: Udata<'_>) -> Result {
        let uarc_size = if G::MEM_FREE { UAR_CONTEXT_SIZE } else { 0 };
        udata.respond(&[hardware.limits().qps.end, uarc_size])
    }

    fn describe_device(_hardware: &Hca<G>, udata: Udata<'_>) -> Result {
        udata.read::<()>()?;
        udata.respond(&())
    }

    fn mmap(_hardware: &Hca<G>, context: &Context, request: Mmap<'_>) -> Result {
        // There is only one page to map, and the ABI gives the offset no meaning.
        context.map_page(request, 0, Caching::Uncached)
    }

    fn user_cq(
        hardware: &Hca<G>,
        user: User<'_, Self>,
        buffer: Option<Umem>,
        size: u64,
    ) -> Result<UserQueue<Self>> {
        // A ring is named by the key of a region, and bare memory has none.
        if buffer.is_some() {
            return Err(EOPNOTSUPP);
        }
        let request: CqRequest = user.udata.read()?;
        let consumer = (request.set_db_page, request.set_db_index);
        let arm = (request.arm_db_page, request.arm_db_index);
        Ok(UserQueue {
            map: cq_ring(user.context, request.lkey, request.pdn, size)?,
            records: G::user_records(hardware, &user, [Some(consumer), Some(arm)])?,
        })
    }

    fn resized_user_cq(
        _hardware: &Hca<G>,
        user: User<'_, Self>,
        size: u64,
        current: &<Self as Memory>::RingMap,
    ) -> Result<<Self as Memory>::RingMap> {
        let request: ResizeRequest = user.udata.read()?;
        cq_ring(user.context, request.lkey, current.pd.number(), size)
    }

    fn user_qp(
        hardware: &Hca<G>,
        user: User<'_, Self>,
        pd: &Pd,
        wanted: &Wanted,
    ) -> Result<(Shape, UserQueue<Self>)> {
        let request: QpRequest = user.udata.read()?;
        let shape = qp::shape(hardware, wanted, |requests| match requests {
            1.. if G::MEM_FREE => requests.next_power_of_two(),
            _ => requests,
        })?;
        let receive = (request.rq_db_page, request.rq_db_index);
        let send = (request.sq_db_page, request.sq_db_index);
        let queue = UserQueue {
            map: ring(user.context, request.lkey, pd.number(), shape.size.into())?,
            records: G::user_records(hardware, &user, [Some(receive), Some(send)])?,
        };
        Ok((shape, queue))
    }

    fn user_srq(
        hardware: &Hca<G>,
        user: User<'_, Self>,
        pd: &Pd,
        size: u64,
    ) -> Result<UserQueue<Self>> {
        let request: SrqRequest = user.udata.read()?;
        Ok(UserQueue {
            map: ring(user.context, request.lkey, pd.number(), size)?,
            records: G::user_records(
                hardware,
                &user,
                [Some((request.db_page, request.db_index)), None],
            )?,
        })
    }
}
