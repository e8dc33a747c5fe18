// SPDX-License-Identifier: GPL-2.0

//! The callbacks of memory regions and memory windows.

use super::{
    object::Allocation,
    prelude::*, //
};
use crate::mr::{
    Access,
    Keys,
    Mapped,
    MrChange,
    SgPages,
    UserRegion, //
};
use core::ptr;

/// A region that is initialised but for its keys.
///
/// # Invariants
///
/// The pointer is from [`Allocation::init`], and nothing else uses it yet.
struct NewMr(*mut bindings::ib_mr);

impl NewMr {
    /// # Safety
    ///
    /// `pd` is an initialised PD of a device of `T`.
    unsafe fn new<T: Provider>(
        pd: *mut bindings::ib_pd,
        data: impl PinInit<T::Mr, Error>,
    ) -> Result<Self> {
        let mr = Allocation::<T, _>::new(bindings::ib_mr {
            // SAFETY: The PD is initialised.
            device: unsafe { (*pd).device },
            ..Default::default()
        })?;
        // INVARIANT: The region is initialised after success.
        // SAFETY: A device that has a PD is initialised.
        unsafe { mr.init(ptr::null_mut(), data) }.map(Self)
    }
}

/// # Safety
///
/// `mr` is valid, and nothing else uses it.
unsafe fn store_keys(mr: *mut bindings::ib_mr, keys: Keys) {
    // SAFETY: By the safety requirements.
    unsafe {
        (*mr).lkey = keys.lkey;
        (*mr).rkey = keys.rkey;
    }
}

/// Runs the body of a callback that creates a region, and returns that or an error pointer.
fn create(body: impl FnOnce(&mut Keys) -> Result<NewMr>) -> *mut bindings::ib_mr {
    let mut keys = Keys::default();
    body(&mut keys).map_or_else(Error::to_ptr, |NewMr(mr)| {
        // SAFETY: The `NewMr` owned the region. `ib_core` fills in the rest of its C part.
        unsafe { store_keys(mr, keys) };
        mr
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn get_dma_mr<T: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is initialised.
    let (provider, domain) = unsafe { object::borrow::<T, _>(pd) };
    create(|keys| {
        let data = provider.get_dma_mr(domain, Access::from_mr_flags(access)?, keys);
        // SAFETY: The PD is initialised.
        unsafe { NewMr::new::<T>(pd, data) }
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn reg_user_mr<T: Provider>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    create(|keys| {
        // SAFETY: The PD is initialised, and `udata` is null or this system call's.
        let ((provider, domain), user) =
            unsafe { (object::borrow::<T, _>(pd), User::from_raw(udata)?) };
        // The kernel registers user memory only for on-demand paging.
        let (Some(user), true) = (user, dma_handle.is_null()) else {
            return Err(EOPNOTSUPP);
        };
        let region = UserRegion {
            start,
            length,
            iova,
        };
        let data = provider.reg_user_mr(domain, region, Access::from_mr_flags(access)?, user, keys);
        // SAFETY: The PD is initialised.
        unsafe { NewMr::new::<T>(pd, data) }
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_mr<T: Provider>(
    pd: *mut bindings::ib_pd,
    mr_type: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is initialised.
    let (provider, domain) = unsafe { object::borrow::<T, _>(pd) };
    create(|keys| {
        if mr_type != bindings::ib_mr_type::IB_MR_TYPE_MEM_REG {
            return Err(EINVAL);
        }
        let data = provider.alloc_mr(domain, max_pages, keys);
        // SAFETY: The PD is initialised.
        unsafe { NewMr::new::<T>(pd, data) }
    })
}

/// Drops and frees a region, unless [`Provider::pre_dereg_mr`] refuses.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn dereg_mr<T: Provider>(
    mr: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The region is being destroyed, so nothing else uses it.
        let (provider, data) = unsafe { borrow_mut::<T>(mr) };
        provider.pre_dereg_mr(data)?;
        // SAFETY: Likewise, and each region is from `NewMr::new`.
        unsafe { Allocation::<T, _>::destroy(mr) };
        Ok(())
    })
}

/// Borrows the provider of a region, and the region's data exclusively.
///
/// # Safety
///
/// `mr` is an initialised region of a device of `T`, whose data nothing else uses during `'a`.
#[inline]
unsafe fn borrow_mut<'a, T: Provider>(mr: *mut bindings::ib_mr) -> (&'a T, Pin<&'a mut T::Mr>) {
    // SAFETY: By the safety requirements, and the data stays in place until it is dropped.
    unsafe {
        let data = Pin::new_unchecked(&mut *layout::data_ptr::<T, _>(mr));
        (object::provider(mr), data)
    }
}

/// Calls [`Provider::rereg_user_mr`]. A null result means that the region was changed in place.
///
/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn rereg_user_mr<T: Provider>(
    mr: *mut bindings::ib_mr,
    flags: c_int,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let has = |flag: u32| flags as u32 & flag != 0;
    let body = || -> Result {
        // SAFETY: `ib_uverbs` holds the region for writing and the PD for reading, and `udata` is
        // this system call's.
        let ((provider, data), pd, user, mut keys) = unsafe {
            let keys = Keys {
                lkey: (*mr).lkey,
                rkey: (*mr).rkey,
            };
            let pd = layout::related::<T, _>((*mr).device, pd)?;
            (borrow_mut::<T>(mr), pd, User::from_raw(udata)?, keys)
        };
        let change = MrChange {
            pd: pd.filter(|_| has(bindings::IB_MR_REREG_PD)),
            region: has(bindings::IB_MR_REREG_TRANS).then_some(UserRegion {
                start,
                length,
                iova,
            }),
            access: has(bindings::IB_MR_REREG_ACCESS)
                .then(|| Access::from_mr_flags(access))
                .transpose()?,
        };
        provider.rereg_user_mr(data, &change, user.ok_or(EINVAL)?, &mut keys)?;
        // SAFETY: The region is still held for writing.
        unsafe { store_keys(mr, keys) };
        Ok(())
    };
    body().map_or_else(Error::to_ptr, |()| ptr::null_mut())
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn map_mr_sg<T: Provider>(
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The region is initialised. This verb writes its address, length and page size
    // without a lock, so a consumer does not map it twice at once.
    let (provider, data) = unsafe { object::borrow::<T, _>(mr) };
    // SAFETY: These are this call's arguments, and `pages` does not outlive it.
    let pages = unsafe { SgPages::new(mr, list, entries, offset) };
    match provider.map_mr_sg(data, pages) {
        // The provider could return the `Mapped` of another call, so bound it by this list.
        Ok(Mapped(mapped)) => mapped.min(entries),
        Err(error) => error.to_errno(),
    }
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn alloc_mw<T: Provider>(
    mw: *mut bindings::ib_mw,
    _: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: `ib_uverbs` has set both fields, and holds the PD.
        let ((provider, pd), mw_type) = unsafe { (object::borrow::<T, _>((*mw).pd), (*mw).type_) };
        let mut rkey = 0;
        let data = provider.alloc_mw(pd, mw_type.try_into()?, &mut rkey);
        // SAFETY: The window is being created, and `ib_uverbs` destroys it before freeing it. Its
        // key is an output.
        unsafe {
            object::init::<T, _>(mw, (), data)?;
            (*mw).rkey = rkey;
        }
        Ok(())
    })
}

/// # Safety
///
/// The [callback contract](super::object#callback-contract) holds.
pub(super) unsafe extern "C" fn dealloc_mw<T: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The window is being destroyed.
    unsafe { object::finish::<T, _>(mw) };
    0
}
