// SPDX-License-Identifier: GPL-2.0

//! The callbacks of completion queues.

use super::prelude::*;
use crate::{
    cq::{
        events::{
            is_user,
            Events, //
        },
        CqFlags,
        CqHandle,
        CqInit,
        Notify, //
    },
    gate::Revoker,
    umem::Umem,
    wc::Completions, //
};
use core::cell::Cell;

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn create_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    const BUFFER_ACCESS: c_int = bindings::IB_ACCESS_LOCAL_WRITE as c_int;

    // The driver data heads the bundle, so a null bundle also gives null driver data.
    static_assert!(core::mem::offset_of!(bindings::uverbs_attr_bundle, __bindgen_anon_1) == 0);
    static_assert!(
        core::mem::offset_of!(
            bindings::uverbs_attr_bundle__bindgen_ty_1__bindgen_ty_1,
            driver_udata
        ) == 0
    );

    errno(|| {
        let revoker = Revoker::new()?;
        // SAFETY: The arguments are valid. `revoker` is dropped before the CQ is freed: on the way
        // out if this fails, and otherwise when the CQ is destroyed.
        let (provider, init) = unsafe {
            let device = (*cq).device;
            let vectors = (*device).num_comp_vectors.unsigned_abs();
            let init = CqInit {
                cqe: (*attr).cqe,
                // `ib_uverbs` checks a process's choice. Kernel consumers may pass a CPU's number.
                comp_vector: (*attr).comp_vector.checked_rem(vectors).ok_or(EINVAL)?,
                flags: CqFlags::from_bits((*attr).flags)?,
                handle: CqHandle(revoker.weak_ref(cq)),
                owner: object::owner(&raw const (*cq).res),
                user: User::from_raw(bundle.cast())?,
                // `ib_umem_get_cq_buf()` gives null unless there is a bundle that names a buffer.
                buffer: Cell::new(Umem::from_raw(
                    device,
                    bindings::ib_umem_get_cq_buf(device, bundle, 1, BUFFER_ACCESS),
                )?),
            };
            (object::provider::<T, _>(cq), init)
        };
        init.handle.set_cqe(init.cqe)?;

        let data = provider.create_cq(&init);
        // SAFETY: The CQ is being created, and `ib_core` destroys it before freeing it.
        unsafe {
            object::init::<T, _>(cq, Events::new(revoker, cq), data)?;
            Events::prepare(cq);
        }
        if init.buffer.take().is_some() {
            // SAFETY: The CQ is initialised, and nothing else knows of it yet.
            unsafe { destroy_cq::<T>(cq, core::ptr::null_mut()) };
            return Err(EOPNOTSUPP);
        }
        Ok(())
    })
}

/// Stops events before `ib_free_cq()` cancels the polling that one of them could start again.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn pre_destroy_cq(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is still initialised.
    unsafe { &*layout::private_ptr(cq) }.stop();
    0
}

/// Destroys a CQ. Only `ib_free_cq()` has stopped its events by now.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn destroy_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The CQ is being destroyed.
    unsafe {
        pre_destroy_cq(cq);
        object::destroy::<T, _, _>(cq, udata)
    }
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn poll_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    entries: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    let Ok(room @ 1..) = u32::try_from(entries) else {
        return 0;
    };
    // SAFETY: The CQ is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    // SAFETY: The array is this poll's output, and has that many entries.
    let mut out = unsafe { Completions::new(cq, array, room) };
    let result = provider.poll_cq(data, &mut out);
    // CAST: It is at most `entries`.
    let filled = room.wrapping_sub(out.room()) as c_int;
    match result {
        Ok(()) => filled,
        Err(error) => failed_poll(error, filled),
    }
}

/// The completions before an error must not be lost.
#[cold]
#[inline(never)]
fn failed_poll(error: Error, filled: c_int) -> c_int {
    match filled {
        0 => error.to_errno(),
        _ => filled,
    }
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn req_notify_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The CQ is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    match flags.0 {
        // The usual flags get copies of `arm` in which they are constant.
        NEXT_COMP => arm(provider, data, NEXT_COMP),
        FLAGGED => arm_flagged(provider, data),
        flags => arm_slow(provider, data, flags),
    }
}

const NEXT_COMP: u32 = bindings::ib_cq_notify_flags::IB_CQ_NEXT_COMP.0;
const REPORT_MISSED: u32 = bindings::ib_cq_notify_flags::IB_CQ_REPORT_MISSED_EVENTS.0;
const FLAGGED: u32 = NEXT_COMP | REPORT_MISSED;

#[inline(always)]
fn arm<T: Provider>(provider: &T, cq: &T::Cq, flags: u32) -> c_int {
    let notify = Notify {
        solicited_only: flags & NEXT_COMP == 0,
        report_missed: flags & REPORT_MISSED != 0,
    };
    match provider.arm_cq(cq, notify) {
        Ok(missed) => missed.into(),
        Err(error) => error.to_errno(),
    }
}

#[inline(never)]
fn arm_flagged<T: Provider>(provider: &T, cq: &T::Cq) -> c_int {
    arm(provider, cq, FLAGGED)
}

#[inline(never)]
fn arm_slow<T: Provider>(provider: &T, cq: &T::Cq, flags: u32) -> c_int {
    arm(provider, cq, flags)
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn modify_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The CQ is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    errno(|| provider.moderate_cq(data, count, period))
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn resize_user_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    cqe: c_uint,
    udata: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The CQ is initialised, and `udata` is this system call's.
        let ((provider, data), user) =
            unsafe { (object::borrow::<T, _>(cq), User::from_raw(udata)?) };
        provider.resize_user_cq(data, cqe, user.ok_or(EINVAL)?)
    })
}

/// # Safety
///
/// `cq` is a CQ of a device of `T`, and lives throughout the call.
pub(super) unsafe fn resize_kernel_cq<T: Provider>(cq: *mut bindings::ib_cq, cqe: u32) -> Result {
    // SAFETY: By the safety requirements.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    provider.resize_kernel_cq(data, cqe)
}

/// Resizes a kernel CQ, on behalf of a function that the module exports. May sleep.
///
/// Returns `EOPNOTSUPP` for a CQ of any other module, and `EINVAL` for a user CQ.
///
/// # Safety
///
/// `cq` is a CQ of any device, and lives throughout the call.
#[no_mangle]
unsafe extern "C" fn rust_rdma_resize_kernel_cq(cq: *mut bindings::ib_cq, cqe: c_uint) -> c_int {
    errno(|| {
        // SAFETY: The CQ lives, so its device has an object.
        let (common, is_user) = unsafe { (super::sysfs::try_common((*cq).device), is_user(cq)) };
        let common = common.ok_or(EOPNOTSUPP)?;
        if is_user {
            return Err(EINVAL);
        }
        let resize = common.resize_kernel_cq.ok_or(EOPNOTSUPP)?;
        // SAFETY: The CQ lives, and `resize` is for its device's provider.
        unsafe { resize(cq, cqe) }
    })
}

// The definition must match the prototype that C callers see.
const _: [unsafe extern "C" fn(*mut bindings::ib_cq, c_uint) -> c_int; 2] = [
    rust_rdma_resize_kernel_cq,
    bindings::rust_rdma_resize_kernel_cq,
];
