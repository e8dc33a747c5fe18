// SPDX-License-Identifier: GPL-2.0

//! The layout that every verbs object shares: the C structure, then the Rust state.

use crate::{
    bindings,
    census::Owner, //
};
use kernel::{
    prelude::*,
    types::Opaque, //
};

#[cfg(not(LACKS_RAW_TRY_INIT))]
pub(crate) use pin_init::raw_try_init;

/// # Safety
///
/// As for [`PinInit::__pinned_init`].
#[cfg(LACKS_RAW_TRY_INIT)]
#[inline(always)]
pub(crate) unsafe fn raw_try_init<T, E>(slot: *mut T, init: impl PinInit<T, E>) -> Result<(), E> {
    // SAFETY: The requirements are the same as this function's.
    unsafe { init.__pinned_init(slot) }
}

/// The data types of a [`Provider`](crate::Provider)'s objects, without its verbs.
///
/// Requests such as [`QpInit`](crate::qp::QpInit) are generic over this trait, so that they do not
/// depend on the verbs that take them. A blanket impl covers every provider, and only those.
pub trait ObjectTypes: Sized + Send + Sync + 'static {
    type Context: Send + Sync + 'static;
    type Pd: Send + Sync + 'static;
    type Cq: Send + Sync + 'static;
    type Qp: Send + Sync + 'static;
    type Srq: Send + Sync + 'static;
    type Ah: Send + Sync + 'static;
    type Mr: Send + Sync + 'static;
    type Mw: Send + Sync + 'static;
    type Xrcd: Send + Sync + 'static;
}

/// A C structure that heads an [`Object`].
pub(crate) trait Kind: Sized + 'static {
    /// What this crate keeps for each object.
    type Private: 'static;

    /// What the provider keeps for each object.
    type Data<T: ObjectTypes>: 'static;

    /// Returns the device that the object belongs to.
    ///
    /// # Safety
    ///
    /// `this` is valid for reads.
    unsafe fn device(this: *mut Self) -> *mut bindings::ib_device;
}

/// Implements [`Kind`] for a verbs object, from its private type and any name in [`ObjectTypes`].
macro_rules! impl_kind {
    ($c:ident => $private:ty $(, $data:ident)?) => {
        impl $crate::layout::Kind for bindings::$c {
            type Private = $private;
            #[allow(unused_parens)]
            type Data<T: $crate::layout::ObjectTypes> = ($(T::$data)?);

            #[inline]
            unsafe fn device(this: *mut Self) -> *mut bindings::ib_device {
                // SAFETY: `this` is valid, and the field never changes.
                unsafe { (*this).device }
            }
        }
    };
}
pub(crate) use impl_kind;

// Each of the other kinds is declared beside its private type.
impl_kind!(ib_ah => (), Ah);
impl_kind!(ib_mw => (), Mw);
impl_kind!(ib_pd => Option<Owner>, Pd);
impl_kind!(ib_ucontext => (), Context);
impl_kind!(ib_xrcd => (), Xrcd);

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
pub(crate) const fn size<T: ObjectTypes, K: Kind>() -> usize {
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
pub(crate) fn data_ptr<T: ObjectTypes, K: Kind>(this: *mut K) -> *mut K::Data<T> {
    this.wrapping_byte_add(core::mem::offset_of!(Object<K, K::Data<T>>, data))
        .cast()
}

/// Borrows the data of an object that a consumer named in a request to `device`.
///
/// Returns `None` for a null pointer, and `EINVAL` for another device's object.
///
/// # Safety
///
/// `device` is registered for `T`, and `this` is null or a verbs object that lives for `'a`.
pub(crate) unsafe fn related<'a, T: ObjectTypes, K: Kind>(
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
