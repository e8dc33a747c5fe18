// SPDX-License-Identifier: GPL-2.0

//! The ABI of libmthca, as in `include/uapi/rdma/mthca-abi.h`.
//!
//! The library registers each ring as a region, and names it by its key. The driver checks that
//! region, and holds on to it for as long as the adapter may use it.

use super::{
    extension,
    Described,
    UserAbi,
    UserQueue,
    UserRing, //
};
use crate::context::{
    Caller,
    Context,
    RecordPin,
    RECORD_PAGE, //
};
use hca::infinihost::Record;
use kernel::prelude::*;
use mlxrs_core::{
    address::DoorbellAddress,
    hca::Hca,
    pd::Pd,
    records, //
};
use queue::{
    infinihost::layout,
    layout::{
        QpLayout,
        QpParams, //
    }, //
};
use rdma::{
    device::DriverId,
    mr::{
        Access,
        AccessFlag, //
    },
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
    /// Our own provider's: unless it is zero, the ring is here and `lkey` is not used.
    buf_addr: u64,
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

/// A doorbell record as the library names it: the address of its page, and its index.
type UserRecord = (u64, u32);

/// Whether the chip has doorbell records, and queues whose sizes are powers of two.
fn is_mem_free(hca: &Hca) -> bool {
    hca.caps.features.uar_context_size != 0
}

/// The caller's own region `key`, if that is in PD `pd` and holds `size` bytes from address zero.
fn ring(caller: &dyn Caller, key: u32, pd: u32, size: u64, needed: Access) -> Result<UserRing> {
    let region = caller.context().region(key).ok_or(EINVAL)?;
    let fits = region.mpt.pd.number() == pd
        && region.mpt.extent.length >= size
        && region.access.contains_all(needed);
    fits.then_some(UserRing::Registered(region)).ok_or(EINVAL)
}

/// Pins the page of each record, and maps it into the table of the caller's own UAR.
fn with_records(
    hca: &Hca,
    caller: &dyn Caller,
    ring: UserRing,
    records: [Option<UserRecord>; 2],
) -> Result<Described> {
    let uar = caller.context().uar();
    let records = records.map(|record| record.filter(|_| is_mem_free(hca)));
    let pin = |(address, index): UserRecord| {
        let page = u64::from(index) * Record::SIZE as u64 / RECORD_PAGE;
        if page * RECORD_PAGE >= hca.caps.features.uar_context_size.into() {
            return Err(EINVAL);
        }
        let map = |bus_address| records::map_user_page(hca, uar, page, bus_address).map(Some);
        RecordPin::new(caller, page, address, map)
    };
    let pins = [
        records[0].map(pin).transpose()?,
        records[1].map(pin).transpose()?,
    ];
    let records = records.map(|record| record.map_or(0, |(_, index)| index.into()));
    Ok((
        UserQueue {
            ring,
            records: pins,
        },
        DoorbellAddress { uar, records },
    ))
}

pub(crate) struct Mthca;

impl UserAbi for Mthca {
    const DRIVER_ID: DriverId = DriverId::Mthca;
    const MATCH_BY_PCI_ID: bool = true;

    fn version(_hca: &Hca) -> u32 {
        VERSION
    }

    fn describe_context(hca: &Hca, udata: Udata<'_>) -> Result {
        let stock = [hca.limits().qps.end, hca.caps.features.uar_context_size];
        udata.respond(&[stock, extension(hca)])
    }

    fn describe_device(_hca: &Hca, udata: Udata<'_>) -> Result {
        udata.read::<()>()?;
        udata.respond(&())
    }

    fn mmap(_hca: &Hca, context: &Context, request: Mmap<'_>) -> Result {
        // There is only one page to map, and the ABI gives the offset no meaning.
        context.map_page(request, 0, Caching::Uncached)
    }

    fn cq(hca: &Hca, caller: &dyn Caller, buffer: Option<Umem>, size: u64) -> Result<Described> {
        // A ring is named by the key of a region, and bare memory has none.
        if buffer.is_some() {
            return Err(EOPNOTSUPP);
        }
        let request: CqRequest = caller.udata().read()?;
        let ring = ring(
            caller,
            request.lkey,
            request.pdn,
            size,
            AccessFlag::LocalWrite.into(),
        )?;
        let consumer = (request.set_db_page, request.set_db_index);
        let arm = (request.arm_db_page, request.arm_db_index);
        with_records(hca, caller, ring, [Some(consumer), Some(arm)])
    }

    fn resized_cq(
        _hca: &Hca,
        caller: &dyn Caller,
        size: u64,
        current: &UserRing,
    ) -> Result<UserRing> {
        let request: ResizeRequest = caller.udata().read()?;
        ring(
            caller,
            request.lkey,
            current.address().pd,
            size,
            AccessFlag::LocalWrite.into(),
        )
    }

    fn qp(
        hca: &Hca,
        caller: &dyn Caller,
        pd: &Pd,
        params: &QpParams,
    ) -> Result<(QpLayout, Described)> {
        let request: QpRequest = caller.udata().read()?;
        let layout = layout::of_library(&hca.limits().wq, params, |requests| match requests {
            1.. if is_mem_free(hca) => requests.next_power_of_two(),
            _ => requests,
        })?;
        let ring = ring(
            caller,
            request.lkey,
            pd.number(),
            layout.size.into(),
            Access::empty(),
        )?;
        let receive = (request.rq_db_page, request.rq_db_index);
        let send = (request.sq_db_page, request.sq_db_index);
        Ok((
            layout,
            with_records(hca, caller, ring, [Some(receive), Some(send)])?,
        ))
    }

    fn srq(hca: &Hca, caller: &dyn Caller, pd: &Pd, size: u64) -> Result<Described> {
        let stock_size = core::mem::offset_of!(SrqRequest, buf_addr);
        let request: SrqRequest = caller.udata().read_extensible(stock_size)?;
        let ring = match request.buf_addr {
            0 => ring(caller, request.lkey, pd.number(), size, Access::empty())?,
            _ if !hca.caps.features.srq_growth => return Err(EOPNOTSUPP),
            address => {
                UserRing::private(hca, pd, caller.pin(address, size, Access::empty())?, size)?
            }
        };
        with_records(
            hca,
            caller,
            ring,
            [Some((request.db_page, request.db_index)), None],
        )
    }
}
