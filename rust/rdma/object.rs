// SPDX-License-Identifier: GPL-2.0

//! The layout that every verbs object shares.
//!
//! # Callback contract
//!
//! Each `extern "C"` function that this crate stores in an `ib_device_ops` requires that it is
//! called as that operation of a device registered for the provider `T`, under the rules of the
//! verbs. For the duration of the call:
//!
//! - The device's [`Object`] is initialised. It stays so after unregistration while it has objects.
//! - Each verbs object passed is the C part of an [`Object`] of that device. An object being
//!   created is [`size`] zeroed bytes in which `ib_core` has set its own fields, and nothing else
//!   uses it. So it is with an object being destroyed, except that it is initialised. Any other
//!   object is initialised and stays so.
//! - Each other pointer is valid as its C type says, unless the operation lets it be null. What
//!   it points to does not change, and an output is the callee's alone but may be uninitialised.
//! - An `ib_udata` is the driver's part of the current system call's `uverbs_attr_bundle`.

use crate::{
    bindings,
    cq::Events,
    device::{
        census::Owner,
        Common, //
    },
    mr::PageSink,
    qp,
    srq,
    Provider, //
};
use kernel::{
    prelude::*,
    types::Opaque, //
};

/// A C structure that heads an [`Object`].
pub(crate) trait Kind: Sized + 'static {
    /// What this crate keeps for each object.
    type Private: 'static;

    /// What the provider keeps for each object.
    type Data<T: Provider>: 'static;

    /// Returns the device that the object belongs to.
    ///
    /// # Safety
    ///
    /// `this` is valid for reads.
    unsafe fn device(this: *mut Self) -> *mut bindings::ib_device;
}

macro_rules! impl_kind {
    ($($c:ident => $private:ty, $data:ident;)+) => {$(
        impl Kind for bindings::$c {
            type Private = $private;
            type Data<T: Provider> = T::$data;

            #[inline]
            unsafe fn device(this: *mut Self) -> *mut bindings::ib_device {
                // SAFETY: `this` is valid, and the field never changes.
                unsafe { (*this).device }
            }
        }
    )+};
}

impl_kind! {
    ib_ah => (), Ah;
    ib_cq => Events, Cq;
    ib_mr => PageSink, Mr;
    ib_mw => (), Mw;
    ib_pd => Option<Owner>, Pd;
    ib_qp => qp::Private, Qp;
    ib_srq => srq::Private, Srq;
    ib_ucontext => (), Context;
    ib_xrcd => (), Xrcd;
}

impl Kind for bindings::ib_device {
    type Private = Common;
    type Data<T: Provider> = T;

    #[inline]
    unsafe fn device(this: *mut Self) -> *mut bindings::ib_device {
        this
    }
}

/// One allocation that holds a C structure and the Rust state that goes with it.
///
/// `repr(C)` puts `raw` at offset 0, and makes the offset of `private` independent of `D`.
#[repr(C)]
pub(crate) struct Object<K: Kind, D> {
    raw: Opaque<K>,
    private: K::Private,
    data: D,
}

/// Returns the size to allocate for an object.
///
/// It is a multiple of the alignment, so `kmalloc` aligns the object properly.
pub(crate) const fn size<T: Provider, K: Kind>() -> usize {
    size_of::<Object<K, K::Data<T>>>()
}

/// Returns where this crate's state is in the object that `this` heads.
#[inline]
pub(crate) fn private_ptr<K: Kind>(this: *mut K) -> *mut K::Private {
    this.wrapping_byte_add(core::mem::offset_of!(Object<K, ()>, private))
        .cast()
}

/// Returns where the provider's data is in the object that `this` heads.
#[inline]
pub(crate) fn data_ptr<T: Provider, K: Kind>(this: *mut K) -> *mut K::Data<T> {
    this.wrapping_byte_add(core::mem::offset_of!(Object<K, K::Data<T>>, data))
        .cast()
}

/// Borrows the provider of an object.
///
/// # Safety
///
/// `this` is valid, and its device is an [`Object`] of `T` that is initialised for `'a`.
#[inline]
pub(crate) unsafe fn provider<'a, T: Provider, K: Kind>(this: *mut K) -> &'a T {
    // SAFETY: By the safety requirements.
    unsafe { &*data_ptr::<T, bindings::ib_device>(K::device(this)) }
}

/// Borrows the provider of an object, and the object's data.
///
/// # Safety
///
/// `this` heads an [`Object`] of `T` that, like its device, is initialised for `'a`.
#[inline]
pub(crate) unsafe fn borrow<'a, T: Provider, K: Kind>(this: *mut K) -> (&'a T, &'a K::Data<T>) {
    // SAFETY: By the safety requirements.
    unsafe { (provider(this), &*data_ptr::<T, K>(this)) }
}

/// Borrows the data of an object that a consumer named in a request to `device`.
///
/// Returns `None` for a null pointer, and `EINVAL` for another device's object.
///
/// # Safety
///
/// `device` is registered for `T`, and `this` is null or a verbs object that lives for `'a`.
pub(crate) unsafe fn related<'a, T: Provider, K: Kind>(
    device: *mut bindings::ib_device,
    this: *mut K,
) -> Result<Option<&'a K::Data<T>>> {
    if this.is_null() {
        return Ok(None);
    }
    // SAFETY: `this` is a live object.
    if unsafe { K::device(this) } != device {
        return Err(EINVAL);
    }
    // SAFETY: The live objects of `device` are initialised `Object`s of `T`.
    Ok(Some(unsafe { &*data_ptr::<T, K>(this) }))
}

/// Initialises the Rust parts of a verbs object, or neither of them.
///
/// # Safety
///
/// `this` heads [`size`] bytes whose device is set and initialised, and whose Rust parts nothing
/// else uses. After success they are neither moved nor freed before [`finish`].
pub(crate) unsafe fn init<T: Provider, K: Kind>(
    this: *mut K,
    private: K::Private,
    data: impl PinInit<K::Data<T>, Error>,
) -> Result {
    // SAFETY: Both slots are within the allocation, aligned and ours, and they stay in place.
    unsafe {
        pin_init::raw_try_init(data_ptr::<T, K>(this), data)?;
        private_ptr(this).write(private);
        Common::of(K::device(this)).census.objects.add();
    }
    Ok(())
}

/// Drops the Rust parts of a verbs object: first this crate's, which revokes the handles.
///
/// # Safety
///
/// [`init`] has succeeded for `this`, whose Rust parts nothing uses any more. The caller does not
/// use the device's afterwards.
pub(crate) unsafe fn finish<T: Provider, K: Kind>(this: *mut K) {
    // SAFETY: By the safety requirements. The device stays initialised while it has objects.
    unsafe {
        private_ptr(this).drop_in_place();
        data_ptr::<T, K>(this).drop_in_place();
        Common::of(K::device(this)).census.objects.remove();
    }
}

/// Destroys an object that `ib_core` frees, ignoring the operation's other argument.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
pub(crate) unsafe extern "C" fn destroy<T: Provider, K: Kind, A>(this: *mut K, _: A) -> c_int {
    // SAFETY: The object is being destroyed.
    unsafe { finish::<T, K>(this) };
    0
}

/// Runs the body of a callback, and returns zero or a negative errno.
#[inline]
pub(crate) fn errno(body: impl FnOnce() -> Result) -> c_int {
    match body() {
        Ok(()) => 0,
        Err(error) => error.to_errno(),
    }
}

/// Returns the name of the module that created a resource, or `None` for user space.
///
/// # Safety
///
/// `entry` belongs to an object whose creator is inside the creating verb for `'a`.
pub(crate) unsafe fn owner<'a>(entry: *const bindings::rdma_restrack_entry) -> Option<&'a CStr> {
    // SAFETY: `ib_core` names the entry before it calls the provider. The name is null or a
    // string constant of a module that has a resource, and so is loaded.
    unsafe {
        let name = (*entry).kern_name;
        (!name.is_null()).then(|| CStr::from_char_ptr(name))
    }
}
