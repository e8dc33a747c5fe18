// SPDX-License-Identifier: GPL-2.0

//! The callbacks of shared receive queues.

use super::prelude::*;
use crate::{
    cq,
    gate::Revoker,
    srq::{
        Private,
        SrqAttr,
        SrqChange,
        SrqHandle,
        SrqInit,
        XrcSrq, //
    }, //
};

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: `ib_core` has set the links that go with the type, and holds those objects.
        let xrc = unsafe {
            let (device, ext) = ((*srq).device, &(*srq).ext);
            match (*srq).srq_type {
                bindings::IB_SRQT_BASIC => None,
                bindings::IB_SRQT_XRC => Some(XrcSrq {
                    xrcd: layout::related::<T, _>(device, ext.__bindgen_anon_1.xrc.xrcd)?
                        .ok_or(EINVAL)?,
                    cq: cq::attach::<T>(device, ext.cq)?.ok_or(EINVAL)?,
                }),
                _ => return Err(EOPNOTSUPP),
            }
        };

        let revoker = Revoker::new()?;
        // SAFETY: The arguments are valid, and `ib_core` holds the PD. `revoker` is dropped before
        // the SRQ is freed: on the way out if this fails, and otherwise when it is destroyed.
        let (provider, mut init) = unsafe {
            let (provider, pd) = object::borrow::<T, _>((*srq).pd);
            let init = SrqInit {
                pd,
                local_dma_lkey: (*(*srq).pd).local_dma_lkey,
                xrc,
                handle: SrqHandle(revoker.weak_ref(srq)),
                owner: object::owner(&raw const (*srq).res),
                user: User::from_raw(udata)?,
                attr: SrqAttr {
                    max_wr: (*attr).attr.max_wr,
                    max_sge: (*attr).attr.max_sge,
                    limit: 0,
                },
                srq_num: 0,
            };
            (provider, init)
        };

        #[cfg(not(LACKS_SRQ_BUFFER_ATTRIBUTE))]
        if let Some(user) = &init.user {
            user.reject_attrs(&[bindings::UVERBS_ATTR_CREATE_SRQ_BUF_UMEM])?;
        }

        let data = provider.create_srq(&mut init);
        // SAFETY: The SRQ is being created, and `ib_core` destroys it before freeing it. Its
        // number and the sizes are outputs.
        unsafe {
            object::init::<T, _>(srq, Private::new(revoker), data)?;
            (*srq).ext.__bindgen_anon_1.xrc.srq_num = init.srq_num;
            (*attr).attr.max_wr = init.attr.max_wr;
            (*attr).attr.max_sge = init.attr.max_sge;
            (*layout::private_ptr(srq)).revoker.enable_events();
        }
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    attr: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    udata: *mut bindings::ib_udata,
) -> c_int {
    const MAX_WR: u32 = bindings::ib_srq_attr_mask::IB_SRQ_MAX_WR.0;
    const LIMIT: u32 = bindings::ib_srq_attr_mask::IB_SRQ_LIMIT.0;

    if mask.0 & !(MAX_WR | LIMIT) != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: The SRQ is initialised, and so are the fields that the mask names.
    let ((provider, data), change) = unsafe {
        let change = SrqChange {
            max_wr: (mask.0 & MAX_WR != 0).then(|| (*attr).max_wr),
            limit: (mask.0 & LIMIT != 0).then(|| (*attr).srq_limit),
        };
        (object::borrow::<T, _>(srq), change)
    };
    // SAFETY: `udata` is null, or that of the current system call on this SRQ.
    errno(|| provider.modify_srq(data, &change, unsafe { User::from_raw(udata) }?))
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn query_srq<T: Provider>(
    srq: *mut bindings::ib_srq,
    out: *mut bindings::ib_srq_attr,
) -> c_int {
    errno(|| {
        // SAFETY: The SRQ is initialised.
        let (provider, data) = unsafe { object::borrow::<T, _>(srq) };
        let attr = provider.query_srq(data)?;
        let raw = bindings::ib_srq_attr {
            max_wr: attr.max_wr,
            max_sge: attr.max_sge,
            srq_limit: attr.limit,
        };
        // SAFETY: `out` is the output.
        unsafe { out.write(raw) };
        Ok(())
    })
}
