// SPDX-License-Identifier: GPL-2.0

//! Creating, borrowing and destroying the Rust parts of an object, from a callback.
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
//!   uses it. An object being destroyed is initialised, and nothing else uses it either. Any other
//!   object is initialised and stays so.
//! - Each other pointer is valid as its C type says, unless the operation lets it be null. What
//!   it points to does not change, and an output is the callee's alone but may be uninitialised.
//! - An `ib_udata` is the driver's part of the current system call's `uverbs_attr_bundle`.
//!
//! [`Object`]: crate::layout::Object
//! [`size`]: crate::layout::size

use crate::{
    bindings,
    device::common::Common,
    layout::{
        data_ptr,
        private_ptr,
        raw_try_init,
        Kind,
        Object, //
    },
    Provider, //
};
use core::{
    marker::PhantomData,
    mem::{
        ManuallyDrop,
        MaybeUninit, //
    }, //
};
use kernel::prelude::*;

/// Borrows the provider of an object.
///
/// # Safety
///
/// `this` is valid, and its device is an `Object` of `T` that is initialised for `'a`.
#[inline]
pub(super) unsafe fn provider<'a, T: Provider, K: Kind>(this: *mut K) -> &'a T {
    // SAFETY: By the safety requirements.
    unsafe { &*data_ptr::<T, bindings::ib_device>(K::device(this)) }
}

/// Borrows the provider of an object, and the object's data.
///
/// # Safety
///
/// `this` heads an `Object` of `T` that, like its device, is initialised for `'a`.
#[inline]
pub(super) unsafe fn borrow<'a, T: Provider, K: Kind>(this: *mut K) -> (&'a T, &'a K::Data<T>) {
    // SAFETY: By the safety requirements.
    unsafe { (provider(this), &*data_ptr::<T, K>(this)) }
}

/// Initialises the Rust parts of a verbs object, or neither of them.
///
/// # Safety
///
/// `this` heads room for an `Object`, whose device is set and initialised and whose Rust parts
/// nothing else uses. After success they are neither moved nor freed before [`finish`].
pub(super) unsafe fn init<T: Provider, K: Kind>(
    this: *mut K,
    private: K::Private,
    data: impl PinInit<K::Data<T>, Error>,
) -> Result {
    // SAFETY: Both slots are within the allocation, aligned and ours, and they stay in place.
    unsafe {
        raw_try_init(data_ptr::<T, K>(this), data)?;
        private_ptr(this).write(private);
        Common::of(K::device(this)).census.objects.inc();
    }
    Ok(())
}

/// Drops the Rust parts of a verbs object: first this crate's, which revokes the handles.
///
/// # Safety
///
/// [`init`] has succeeded for `this`, whose Rust parts nothing uses any more. The caller does not
/// use the device's Rust parts afterwards.
pub(super) unsafe fn finish<T: Provider, K: Kind>(this: *mut K) {
    // SAFETY: By the safety requirements. The device stays initialised while it has objects.
    unsafe {
        private_ptr(this).drop_in_place();
        data_ptr::<T, K>(this).drop_in_place();
        Common::of(K::device(this)).census.objects.dec();
    }
}

type Storage<T, K> = KBox<MaybeUninit<Object<K, <K as Kind>::Data<T>>>>;

/// The memory of a new object that is the provider's to allocate, and not `ib_core`'s.
///
/// # Invariants
///
/// The pointer is a leaked [`Storage`] that this owns, in which only the C part is initialised.
pub(super) struct Allocation<T: Provider, K: Kind>(*mut K, PhantomData<T>);

impl<T: Provider, K: Kind> Allocation<T, K> {
    pub(super) fn new(raw: K) -> Result<Self> {
        let storage: Storage<T, K> = KBox::new_uninit(GFP_KERNEL)?;
        let this = KBox::into_raw(storage).cast::<K>();
        // SAFETY: The storage is new, and starts with room for a `K`.
        unsafe { this.write(raw) };
        // INVARIANT: As above.
        Ok(Self(this, PhantomData))
    }

    pub(super) fn as_ptr(&self) -> *mut K {
        self.0
    }

    /// Initialises the Rust parts. The object then belongs to `ib_core` until [`Self::destroy`].
    ///
    /// # Safety
    ///
    /// The C part names a device of `T` that is initialised.
    pub(super) unsafe fn init(
        self,
        private: K::Private,
        data: impl PinInit<K::Data<T>, Error>,
    ) -> Result<*mut K> {
        // SAFETY: By the invariant and the safety requirements. After success the memory is leaked.
        unsafe { init::<T, K>(self.0, private, data) }?;
        Ok(ManuallyDrop::new(self).0)
    }

    /// Drops and frees an object.
    ///
    /// # Safety
    ///
    /// `this` came from [`Self::init`], and meets the requirements of [`finish`].
    pub(super) unsafe fn destroy(this: *mut K) {
        // SAFETY: By the safety requirements. The extra count keeps the device initialised.
        let objects = unsafe { &Common::of(K::device(this)).census.objects };
        // Freeing can sleep under `PREEMPT_RT`, and the module must not be unloaded meanwhile.
        objects.inc();
        // SAFETY: By the safety requirements.
        unsafe { finish::<T, K>(this) };
        // INVARIANT: Only the C part is left.
        drop(Self(this, PhantomData));
        objects.dec();
    }
}

impl<T: Provider, K: Kind> Drop for Allocation<T, K> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        drop(unsafe { Storage::<T, K>::from_raw(self.0.cast()) });
    }
}

/// Destroys an object that `ib_core` frees, ignoring the operation's other argument.
///
/// # Safety
///
/// The [callback contract](self#callback-contract) holds.
pub(super) unsafe extern "C" fn destroy<T: Provider, K: Kind, A>(this: *mut K, _: A) -> c_int {
    // SAFETY: The object is being destroyed.
    unsafe { finish::<T, K>(this) };
    0
}

/// Runs the body of a callback, and returns zero or a negative errno.
#[inline]
pub(super) fn errno(body: impl FnOnce() -> Result) -> c_int {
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
pub(super) unsafe fn owner<'a>(entry: *const bindings::rdma_restrack_entry) -> Option<&'a CStr> {
    // SAFETY: `ib_core` names the entry before it calls the provider. The name is null or a
    // string constant of a module that has a resource, and so is loaded.
    unsafe {
        let name = (*entry).kern_name;
        (!name.is_null()).then(|| CStr::from_char_ptr(name))
    }
}
