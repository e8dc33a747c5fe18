// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    bindings,
    device::{
        Common,
        DeviceInfo,
        Feature, //
    },
    gate::{
        self,
        Keeper,
        Link, //
    },
    macros::c_flags,
    object::{
        self,
        errno, //
    },
    umem::Umem,
    user::User,
    wc,
    Provider, //
};
use core::{
    cell::Cell,
    ptr, //
};
use kernel::{
    prelude::*,
    sync::SpinLockIrq, //
};

mod events;

pub(crate) use self::events::Events;

c_flags! {
    /// The options of a completion queue.
    pub struct CqFlags(u32) of CqFlag {
        /// Completions carry a timestamp.
        TimestampCompletion = IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION,
        /// An overrun does not put the queue in error.
        IgnoreOverrun = IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
    }
}

/// A request for a completion queue.
#[non_exhaustive]
pub struct CqInit<'a, T: Provider> {
    /// The least number of completions to hold.
    pub cqe: u32,
    /// The completion vector, which is one of the device's.
    pub comp_vector: u32,
    /// The options. The provider must refuse those that it lacks.
    pub flags: CqFlags,
    /// The new queue's handle.
    pub handle: CqHandle,
    /// The name of the module that asks, unless user space does.
    pub owner: Option<&'a CStr>,
    /// The caller, unless that is the kernel.
    pub user: Option<User<'a, T>>,
    /// The memory for its ring, if the caller names it in the general way and not in the provider's
    /// own ABI. It is pinned for writing. Unless the provider takes it, the verb gives `EOPNOTSUPP`.
    pub buffer: Cell<Option<Umem>>,
}

/// A request for a completion event.
#[derive(Clone, Copy, Debug)]
pub struct Notify {
    /// Whether only a solicited or failed completion is to raise the event.
    pub solicited_only: bool,
    /// Whether the caller wants to know if it may have missed completions.
    pub report_missed: bool,
}

/// Raises a completion queue's events and sets its size. See [Handles](crate#handles).
#[derive(Clone)]
pub struct CqHandle(Link<bindings::ib_cq>);

impl CqHandle {
    /// Runs the consumer's completion handler, or for user space has a bottom half run it.
    ///
    /// Consumers rely on it not running twice at once. If it is running, this returns and the
    /// other caller runs it again.
    #[inline]
    pub fn completion_event(&self) {
        // SAFETY: The gate admits one caller at a time.
        self.0.signal_serially(|cq| unsafe { Events::raise(cq) });
    }

    /// Tells the consumer that the queue has overrun, or cannot be written.
    pub fn error_event(&self) {
        // SAFETY: The CQ is valid and ready, and this event applies to CQs.
        self.0.signal(|cq| unsafe {
            gate::raise(
                (*cq).event_handler,
                (*cq).cq_context,
                (*cq).device,
                bindings::ib_event__bindgen_ty_1 { cq },
                bindings::IB_EVENT_CQ_ERR,
            )
        });
    }

    /// Returns whether the queue exists and belongs to user space.
    pub fn is_user(&self) -> bool {
        // SAFETY: The CQ is valid.
        self.0.access(|cq| unsafe { is_user(cq) }) == Some(true)
    }

    /// Sets the capacity that consumers see.
    ///
    /// # Errors
    ///
    /// - `EBUSY` if the queue is in `ib_core`'s pool, and its users have claimed more than `cqe`.
    /// - `EINVAL` if `cqe` does not fit in an `int`.
    /// - `ENODEV` if the queue is being destroyed.
    pub fn set_cqe(&self, cqe: u32) -> Result {
        self.update_cqe(|_| cqe).map(drop)
    }

    /// Lowers the capacity that consumers see to at most `cqe`, until the result is dropped.
    ///
    /// Do this before a resize, so that the pool promises no more than the new ring holds.
    ///
    /// # Errors
    ///
    /// As for [`Self::set_cqe`].
    pub fn lower_cqe(&self, cqe: u32) -> Result<LoweredCqe<'_>> {
        Ok(LoweredCqe {
            handle: self,
            final_cqe: self.update_cqe(|old| old.min(cqe))?,
        })
    }

    /// Replaces the capacity by `f` of it, and returns what it was.
    fn update_cqe(&self, f: impl FnOnce(u32) -> u32) -> Result<u32> {
        let update = |cq: *mut bindings::ib_cq| {
            // SAFETY: The CQ is valid, so its device is, whose lock is initialised.
            let pools = unsafe { SpinLockIrq::from_raw(&raw mut (*(*cq).device).cq_pools_lock) };
            let _guard = pools.lock();

            // SAFETY: The CQ is valid, and both fields change only under this lock.
            let (old, claimed) = unsafe { (u32::try_from((*cq).cqe)?, (*cq).cqe_used) };
            let new = f(old);
            if new < claimed {
                return Err(EBUSY);
            }
            // SAFETY: As above. This is `WRITE_ONCE()`, since C reads it without the lock.
            unsafe { (&raw mut (*cq).cqe).write_volatile(new.try_into()?) };
            Ok(old)
        };
        self.0.access(update).unwrap_or(Err(ENODEV))
    }
}

/// A capacity lowered by [`CqHandle::lower_cqe`]. Dropping this restores it.
#[must_use]
pub struct LoweredCqe<'a> {
    handle: &'a CqHandle,
    final_cqe: u32,
}

impl LoweredCqe<'_> {
    /// Sets the capacity to `cqe`, the size of the new ring, instead of restoring it.
    pub fn commit(mut self, cqe: u32) {
        self.final_cqe = cqe;
    }
}

impl Drop for LoweredCqe<'_> {
    fn drop(&mut self) {
        // Raising the capacity fails only for a queue that is going, whose size no longer matters.
        let _ = self.handle.set_cqe(self.final_cqe);
    }
}

/// Returns whether user space owns a CQ.
///
/// # Safety
///
/// `cq` is valid.
unsafe fn is_user(cq: *mut bindings::ib_cq) -> bool {
    // SAFETY: The CQ is valid, and the field never changes.
    !unsafe { (*cq).uobject }.is_null()
}

/// Borrows the data of a CQ that a new QP or SRQ is to use, as [`object::related`] does.
///
/// The CQ raises events from now on. Earlier there can be no cause for one, and `ib_alloc_cq()`
/// may not have finished setting up its handler.
///
/// # Safety
///
/// As for [`object::related`].
pub(crate) unsafe fn attach<'a, T: Provider>(
    device: *mut bindings::ib_device,
    cq: *mut bindings::ib_cq,
) -> Result<Option<&'a T::Cq>> {
    // SAFETY: By the safety requirements.
    let data = unsafe { object::related::<T, _>(device, cq) }?;
    if data.is_some() {
        // SAFETY: It is a live CQ of `device`.
        unsafe { &*object::private_ptr(cq) }.keeper.admit_events();
    }
    Ok(data)
}

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    ops.size_ib_cq = object::size::<T, bindings::ib_cq>();
    ops.create_cq = Some(create_cq::<T>);
    // Without this, `ib_core` refuses the older of the attributes that name a buffer.
    ops.create_user_cq = Some(create_cq::<T>);
    ops.pre_destroy_cq = Some(pre_destroy_cq);
    ops.destroy_cq = Some(destroy_cq::<T>);
    ops.poll_cq = Some(wc::poll_cq::<T>);
    ops.req_notify_cq = Some(req_notify_cq::<T>);
    if T::HAS_MODERATE_CQ && info.supports(Feature::CqModeration) {
        ops.modify_cq = Some(modify_cq::<T>);
    }
    if T::HAS_RESIZE_USER_CQ && info.supports(Feature::CqResize) {
        ops.resize_user_cq = Some(resize_user_cq::<T>);
    }
}

/// Calls [`Provider::create_cq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn create_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    attr: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // The driver data heads the bundle, so a null bundle also gives null driver data.
    static_assert!(core::mem::offset_of!(bindings::uverbs_attr_bundle, __bindgen_anon_1) == 0);
    static_assert!(
        core::mem::offset_of!(
            bindings::uverbs_attr_bundle__bindgen_ty_1__bindgen_ty_1,
            driver_udata
        ) == 0
    );

    errno(|| {
        let keeper = Keeper::new()?;
        // SAFETY: The arguments are valid. `keeper` is dropped before the CQ is freed: on the way
        // out if this fails, and otherwise when the CQ is destroyed.
        let (provider, init) = unsafe {
            let vectors = (*(*cq).device).num_comp_vectors.unsigned_abs();
            let init = CqInit {
                cqe: (*attr).cqe,
                // `ib_uverbs` checks a process's choice. Kernel consumers may pass a CPU's number.
                comp_vector: (*attr).comp_vector.checked_rem(vectors).ok_or(EINVAL)?,
                flags: CqFlags::from_bits((*attr).flags)?,
                handle: CqHandle(keeper.link(cq)),
                owner: object::owner(&raw const (*cq).res),
                user: User::from_raw(bundle.cast())?,
                buffer: Cell::new(given_buffer((*cq).device, bundle)?),
            };
            (object::provider::<T, _>(cq), init)
        };
        init.handle.set_cqe(init.cqe)?;

        let data = provider.create_cq(&init);
        // SAFETY: The CQ is being created, and `ib_core` destroys it before freeing it.
        unsafe {
            object::init::<T, _>(cq, Events::new(keeper, cq), data)?;
            Events::prepare(cq);
        }
        if init.buffer.take().is_some() {
            // SAFETY: The CQ is initialised, and nothing else knows of it yet.
            unsafe { destroy_cq::<T>(cq, ptr::null_mut()) };
            return Err(EOPNOTSUPP);
        }
        Ok(())
    })
}

/// Pins the buffer that the attributes of a request for a CQ name, if they name one.
///
/// # Safety
///
/// `bundle` is null or that request, for `device`, which is one of this crate's.
unsafe fn given_buffer(
    device: *mut bindings::ib_device,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> Result<Option<Umem>> {
    const ACCESS: c_int = bindings::IB_ACCESS_LOCAL_WRITE as c_int;
    // SAFETY: By the safety requirements. Without a bundle it returns null.
    unsafe {
        Umem::adopt(
            device,
            bindings::ib_umem_get_cq_buf(device, bundle, 1, ACCESS),
        )
    }
}

/// Stops events before `ib_free_cq()` cancels the polling that one of them could start again.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn pre_destroy_cq(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is still initialised.
    unsafe { &*object::private_ptr(cq) }.stop();
    0
}

/// Destroys a CQ. Only `ib_free_cq()` has stopped its events by now.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn destroy_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The CQ is being destroyed.
    unsafe {
        pre_destroy_cq(cq);
        object::destroy::<T, _, _>(cq, udata)
    }
}

/// Calls [`Provider::arm_cq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn req_notify_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    // SAFETY: The CQ is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    match flags {
        // The usual case is compiled on its own.
        bindings::IB_CQ_NEXT_COMP => arm(provider, data, bindings::IB_CQ_NEXT_COMP),
        _ => arm_apart(provider, data, flags),
    }
}

#[inline(always)]
fn arm<T: Provider>(provider: &T, cq: &T::Cq, flags: bindings::ib_cq_notify_flags) -> c_int {
    let notify = Notify {
        solicited_only: flags & bindings::IB_CQ_NEXT_COMP == 0,
        report_missed: flags & bindings::IB_CQ_REPORT_MISSED_EVENTS != 0,
    };
    match provider.arm_cq(cq, notify) {
        Ok(missed) => missed.into(),
        Err(error) => error.to_errno(),
    }
}

#[inline(never)]
fn arm_apart<T: Provider>(provider: &T, cq: &T::Cq, flags: bindings::ib_cq_notify_flags) -> c_int {
    arm(provider, cq, flags)
}

/// Calls [`Provider::moderate_cq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn modify_cq<T: Provider>(
    cq: *mut bindings::ib_cq,
    count: u16,
    period: u16,
) -> c_int {
    // SAFETY: The CQ is initialised.
    let (provider, data) = unsafe { object::borrow::<T, _>(cq) };
    errno(|| provider.moderate_cq(data, count, period))
}

/// Calls [`Provider::resize_user_cq`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn resize_user_cq<T: Provider>(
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

/// [`resize_kernel_cq`] for some provider.
pub(crate) type ResizeFn = unsafe fn(*mut bindings::ib_cq, u32) -> Result;

pub(crate) fn kernel_resizer<T: Provider>(info: &DeviceInfo<'_>) -> Option<ResizeFn> {
    (T::HAS_RESIZE_KERNEL_CQ && info.supports(Feature::CqResize)).then_some(resize_kernel_cq::<T>)
}

/// Calls [`Provider::resize_kernel_cq`].
///
/// # Safety
///
/// `cq` is a CQ of a device of `T`, and lives throughout the call.
unsafe fn resize_kernel_cq<T: Provider>(cq: *mut bindings::ib_cq, cqe: u32) -> Result {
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
        // SAFETY: The CQ lives, and a device's unregistration does not finish while it has CQs.
        let (common, is_user) = unsafe { (Common::try_of((*cq).device), is_user(cq)) };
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
