// SPDX-License-Identifier: GPL-2.0

//! The callbacks of receive work queues and indirection tables.

use super::{
    object::Allocation,
    prelude::*, //
};
use crate::{
    cq,
    gate::Revoker,
    rss::{
        IndirectionTable,
        ReceiveWq,
        WqChange,
        WqFlags,
        WqHandle,
        WqInit, //
    }, //
};

/// Both Rust parts of a receive work queue. The fields are in the order of teardown.
pub(crate) struct Private {
    revoker: Revoker,
    data: KBox<dyn ReceiveWq>,
}

layout::impl_kind!(ib_wq => Private);

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_wq<T: Provider>(
    pd: *mut bindings::ib_pd,
    attr: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    let body = || -> Result<_> {
        // SAFETY: The PD is initialised, and the request is valid and this call's alone.
        let (device, (provider, domain), attr) =
            unsafe { ((*pd).device, object::borrow::<T, _>(pd), &mut *attr) };
        if attr.wq_type != bindings::IB_WQT_RQ {
            return Err(EOPNOTSUPP);
        }
        let wq = Allocation::<T, _>::new(bindings::ib_wq {
            device,
            event_handler: attr.event_handler,
            ..Default::default()
        })?;
        let revoker = Revoker::new()?;
        // An older ib_uverbs passes an error pointer if the user named no CQ.
        let raw_cq = kernel::error::from_err_ptr(attr.cq).map_err(|_| EINVAL)?;
        // SAFETY: The caller holds the CQ, and `udata` is null or this system call's. `revoker` is
        // dropped before the queue is freed: on the way out if this fails, and otherwise when the
        // queue is destroyed.
        let mut init = unsafe {
            WqInit {
                pd: domain,
                cq: cq::attach::<T>(device, raw_cq)?.ok_or(EINVAL)?,
                flags: WqFlags::from_bits(attr.create_flags)?,
                handle: WqHandle(revoker.weak_ref(wq.as_ptr())),
                user: User::from_raw(udata)?.ok_or(EOPNOTSUPP)?,
                max_wr: attr.max_wr,
                max_sge: attr.max_sge,
                wq_num: 0,
            }
        };
        let data = provider.create_wq(&mut init)?;
        (attr.max_wr, attr.max_sge) = (init.max_wr, init.max_sge);
        // SAFETY: Nothing else uses the queue yet, as its events are off. The PD's device is
        // initialised.
        unsafe {
            (*wq.as_ptr()).wq_num = init.wq_num;
            wq.init(Private { revoker, data }, Ok(()))
        }
    };
    body().unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_wq(
    wq: *mut bindings::ib_wq,
    attr: *mut bindings::ib_wq_attr,
    mask: u32,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        if mask & !(bindings::IB_WQ_STATE | bindings::IB_WQ_CUR_STATE) != 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The queue and all of the request are initialised, and `udata` is null or this
        // system call's.
        let (private, attr, udata) =
            unsafe { (&*layout::private_ptr(wq), &*attr, Udata::from_raw(udata)) };
        let field = |bit: u32, value: u32| (mask & bit != 0).then(|| value.try_into()).transpose();
        let change = WqChange {
            state: field(bindings::IB_WQ_STATE, attr.wq_state)?,
            cur_state: field(bindings::IB_WQ_CUR_STATE, attr.curr_wq_state)?,
        };
        // The handler needs fields that `ib_uverbs` sets after `create_wq` has returned.
        private.revoker.enable_events();
        private.data.modify(&change, udata.ok_or(EINVAL)?)
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn destroy_wq<T: Provider>(
    wq: *mut bindings::ib_wq,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The queue is being destroyed, and came from `create_wq`.
    unsafe { Allocation::<T, _>::destroy(wq) };
    0
}

/// A table has no Rust parts.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_rwq_ind_table<T: Provider>(
    table: *mut bindings::ib_rwq_ind_table,
    _: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: `ib_uverbs` has set the table's device and entries, and holds the queues.
        // `udata` is null or this system call's.
        let (provider, table, udata) = unsafe {
            (
                object::provider::<T, _>((*table).device),
                IndirectionTable::from_raw(table),
                Udata::from_raw(udata),
            )
        };
        provider.check_indirection_table(table.ok_or(EINVAL)?, udata.ok_or(EINVAL)?)
    })
}

pub(super) extern "C" fn destroy_rwq_ind_table(_: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
