// SPDX-License-Identifier: GPL-2.0

//! Memory regions and memory windows.

use crate::{
    bindings,
    device::{
        DeviceInfo,
        Feature, //
    },
    macros::{
        c_enum,
        c_flags, //
    },
    object::{
        self,
        errno,
        Object, //
    },
    user::User,
    Provider, //
};
use core::{
    marker::PhantomData,
    mem::MaybeUninit,
    ptr, //
};
use kernel::prelude::*;

c_flags! {
    /// What may be done to memory, besides reading it locally.
    pub struct Access(u32) of AccessFlag {
        /// The device may write to it for local requests.
        LocalWrite = IB_ACCESS_LOCAL_WRITE,
        /// Peers may write to it.
        RemoteWrite = IB_ACCESS_REMOTE_WRITE,
        /// Peers may read it.
        RemoteRead = IB_ACCESS_REMOTE_READ,
        /// Peers may use atomics on it.
        RemoteAtomic = IB_ACCESS_REMOTE_ATOMIC,
        /// Windows may be bound to it.
        MwBind = IB_ACCESS_MW_BIND,
        /// It is addressed by offset.
        ZeroBased = IB_ZERO_BASED,
        /// Writes to it may be reordered. A provider may ignore this.
        RelaxedOrdering = IB_ACCESS_RELAXED_ORDERING,
    }
}

impl Access {
    /// Returns whether memory must be pinned for writing to allow this access.
    pub fn is_writable(self) -> bool {
        self.contains_any(
            AccessFlag::LocalWrite
                | AccessFlag::RemoteWrite
                | AccessFlag::RemoteAtomic
                | AccessFlag::MwBind,
        )
    }

    /// Converts the access to a region, and drops only flags that are hints.
    fn of_region(bits: c_int) -> Result<Self> {
        let hints = bindings::IB_ACCESS_OPTIONAL | bindings::IB_ACCESS_HUGETLB;
        Self::from_bits(bits as u32 & (Self::all_bits() | !hints))
    }
}

c_enum! {
    /// How a memory window is bound.
    pub enum MwType {
        /// By a verb, for the whole protection domain.
        Type1 = IB_MW_TYPE_1,
        /// By a work request, for one queue pair.
        Type2 = IB_MW_TYPE_2,
    }
}

/// The keys of a region.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Keys {
    /// The key for local requests.
    pub lkey: u32,
    /// The key for peers.
    pub rkey: u32,
}

/// A range of the caller's memory. Nothing about it has been checked.
#[derive(Clone, Copy, Debug)]
pub struct UserRegion {
    /// The address of the first byte in the process.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// The address by which requests will name the first byte.
    pub iova: u64,
}

/// The attributes of a user region to change.
#[non_exhaustive]
pub struct MrChange<'a, T: Provider> {
    /// The new protection domain.
    pub pd: Option<&'a T::Pd>,
    /// The new memory.
    pub region: Option<UserRegion>,
    /// The new access. If it [is writable](Access::is_writable), the memory must
    /// [be pinned so](crate::umem::Umem::is_writable).
    pub access: Option<Access>,
}

/// Where a region keeps the closure of [`SgPages::for_each`], since C passes no context to it.
pub(crate) type PageSink = *mut c_void;

/// The pages of a DMA-mapped scatterlist that is to become a region.
///
/// # Invariants
///
/// The fields are the arguments of a `map_mr_sg` operation that runs throughout `'a`.
pub struct SgPages<'a> {
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
    _call: PhantomData<&'a ()>,
}

/// How much of a scatterlist [`SgPages::for_each`] has mapped.
pub struct Mapped(c_int);

impl SgPages<'_> {
    /// Returns the size of each page in bytes.
    #[inline]
    pub fn page_size(&self) -> u32 {
        // SAFETY: The region is valid, and `ib_core` has set the field.
        unsafe { (*self.mr).page_size }
    }

    /// Passes each page's DMA address to `add_page`, until that fails or the list has a gap.
    ///
    /// Stopping early is an error only if nothing was mapped, so fail when the region is full.
    #[inline]
    pub fn for_each<F: FnMut(u64) -> Result>(self, mut add_page: F) -> Result<Mapped> {
        /// # Safety
        ///
        /// The region's [`PageSink`] points to an `F` that nothing else uses.
        unsafe extern "C" fn set_page<F: FnMut(u64) -> Result>(
            mr: *mut bindings::ib_mr,
            address: u64,
        ) -> c_int {
            // SAFETY: By the safety requirements.
            let add_page = unsafe { &mut *object::private_ptr(mr).read().cast::<F>() };
            errno(|| add_page(address))
        }

        // SAFETY: By the invariant the arguments are valid, and nothing else maps the region. The
        // closure outlives the call, which is the only one to read the sink.
        let mapped = unsafe {
            object::private_ptr(self.mr).write((&raw mut add_page).cast());
            bindings::ib_sg_to_pages(
                self.mr,
                self.list,
                self.entries,
                self.offset,
                Some(set_page::<F>),
            )
        };
        if mapped < 0 {
            return Err(Error::from_errno(mapped));
        }
        Ok(Mapped(mapped))
    }
}

pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops, info: &DeviceInfo<'_>) {
    ops.get_dma_mr = Some(get_dma_mr::<T>);
    ops.reg_user_mr = Some(reg_user_mr::<T>);
    ops.dereg_mr = Some(dereg_mr::<T>);
    if T::HAS_REREG_USER_MR && info.supports(Feature::Reregistration) {
        ops.rereg_user_mr = Some(rereg_user_mr::<T>);
    }
    if T::HAS_ALLOC_MR && info.supports(Feature::FastRegistration) {
        ops.alloc_mr = Some(alloc_mr::<T>);
        ops.map_mr_sg = Some(map_mr_sg::<T>);
    }
    if T::HAS_ALLOC_MW && info.supports(Feature::MemoryWindows) {
        ops.size_ib_mw = object::size::<T, bindings::ib_mw>();
        ops.alloc_mw = Some(alloc_mw::<T>);
        ops.dealloc_mw = Some(dealloc_mw::<T>);
    }
}

/// The memory of a region. Unlike other objects, regions are the provider's to allocate.
type Storage<T> = KBox<MaybeUninit<Object<bindings::ib_mr, <T as Provider>::Mr>>>;

/// A region that is initialised but for its keys.
///
/// # Invariants
///
/// The pointer is a leaked [`Storage`] with an initialised [`Object`], which this owns.
struct NewMr(*mut bindings::ib_mr);

impl NewMr {
    /// # Safety
    ///
    /// `pd` is an initialised PD of a device of `T`.
    unsafe fn new<T: Provider>(
        pd: *mut bindings::ib_pd,
        data: impl PinInit<T::Mr, Error>,
    ) -> Result<Self> {
        let mut storage: Storage<T> = KBox::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let mr = storage.as_mut_ptr().cast::<bindings::ib_mr>();
        // SAFETY: The storage is new and of that size, and is leaked until `dereg_mr`. A device
        // that has a PD is initialised.
        unsafe {
            (*mr).device = (*pd).device;
            object::init::<T, _>(mr, ptr::null_mut(), data)?;
        }
        // INVARIANT: It has just been initialised, and the rest of its C part is zeroed.
        Ok(Self(KBox::into_raw(storage).cast()))
    }

    /// Hands the region to `ib_core`, which fills in the rest of the C part.
    fn publish(self, keys: Keys) -> *mut bindings::ib_mr {
        // SAFETY: This owns the region.
        unsafe { store_keys(self.0, keys) };
        self.0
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
    body(&mut keys).map_or_else(Error::to_ptr, |mr| mr.publish(keys))
}

/// Calls [`Provider::get_dma_mr`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn get_dma_mr<T: Provider>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is initialised.
    let (provider, domain) = unsafe { object::borrow::<T, _>(pd) };
    create(|keys| {
        let data = provider.get_dma_mr(domain, Access::of_region(access)?, keys);
        // SAFETY: The PD is initialised.
        unsafe { NewMr::new::<T>(pd, data) }
    })
}

/// Calls [`Provider::reg_user_mr`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn reg_user_mr<T: Provider>(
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
        let data = provider.reg_user_mr(domain, region, Access::of_region(access)?, user, keys);
        // SAFETY: The PD is initialised.
        unsafe { NewMr::new::<T>(pd, data) }
    })
}

/// Calls [`Provider::alloc_mr`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_mr<T: Provider>(
    pd: *mut bindings::ib_pd,
    mr_type: bindings::ib_mr_type,
    max_pages: u32,
) -> *mut bindings::ib_mr {
    // SAFETY: The PD is initialised.
    let (provider, domain) = unsafe { object::borrow::<T, _>(pd) };
    create(|keys| {
        if mr_type != bindings::IB_MR_TYPE_MEM_REG {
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
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn dereg_mr<T: Provider>(
    mr: *mut bindings::ib_mr,
    _: *mut bindings::ib_udata,
) -> c_int {
    errno(|| {
        // SAFETY: The region is being destroyed, so nothing else uses it.
        let (provider, data) = unsafe { borrow_mut::<T>(mr) };
        provider.pre_dereg_mr(data)?;
        // SAFETY: Likewise, and each region is from `NewMr::new`.
        unsafe {
            object::finish::<T, _>(mr);
            drop(Storage::<T>::from_raw(mr.cast()));
        }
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
        let data = Pin::new_unchecked(&mut *object::data_ptr::<T, _>(mr));
        (object::provider(mr), data)
    }
}

/// Calls [`Provider::rereg_user_mr`]. A null result means that the region was changed in place.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn rereg_user_mr<T: Provider>(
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
            let pd = object::related::<T, _>((*mr).device, pd)?;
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
                .then(|| Access::of_region(access))
                .transpose()?,
        };
        provider.rereg_user_mr(data, &change, user.ok_or(EINVAL)?, &mut keys)?;
        // SAFETY: The region is still held for writing.
        unsafe { store_keys(mr, keys) };
        Ok(())
    };
    body().map_or_else(Error::to_ptr, |()| ptr::null_mut())
}

/// Calls [`Provider::map_mr_sg`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn map_mr_sg<T: Provider>(
    mr: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    entries: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The region is initialised. This verb writes its address, length and page size
    // without a lock, so a consumer does not map it twice at once.
    let (provider, data) = unsafe { object::borrow::<T, _>(mr) };
    // INVARIANT: These are this call's arguments.
    let pages = SgPages {
        mr,
        list,
        entries,
        offset,
        _call: PhantomData,
    };
    match provider.map_mr_sg(data, pages) {
        // A count that was kept from another call must not send the consumer past its list.
        Ok(Mapped(mapped)) => mapped.min(entries),
        Err(error) => error.to_errno(),
    }
}

/// Calls [`Provider::alloc_mw`].
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn alloc_mw<T: Provider>(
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

/// Drops a window's data.
///
/// # Safety
///
/// The [callback contract](crate::object#callback-contract) holds.
unsafe extern "C" fn dealloc_mw<T: Provider>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: The window is being destroyed.
    unsafe { object::finish::<T, _>(mw) };
    0
}
