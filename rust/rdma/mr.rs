// SPDX-License-Identifier: GPL-2.0

//! Memory regions and memory windows.

use crate::{
    bindings,
    layout::{
        self,
        ObjectTypes, //
    }, //
};
use core::marker::PhantomData;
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

    /// Converts a region's access flags. An unknown flag is ignored only if it is a hint.
    pub(crate) fn from_mr_flags(bits: c_int) -> Result<Self> {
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
pub struct MrChange<'a, T: ObjectTypes> {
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

layout::impl_kind!(ib_mr => PageSink, Mr);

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
pub struct Mapped(pub(crate) c_int);

impl SgPages<'_> {
    /// # Safety
    ///
    /// The arguments meet the type's invariant.
    #[inline]
    pub(crate) unsafe fn new(
        mr: *mut bindings::ib_mr,
        list: *mut bindings::scatterlist,
        entries: c_int,
        offset: *mut c_uint,
    ) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            mr,
            list,
            entries,
            offset,
            _call: PhantomData,
        }
    }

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
            let add_page = unsafe { &mut *layout::private_ptr(mr).read().cast::<F>() };
            add_page(address).map_or_else(Error::to_errno, |()| 0)
        }

        // SAFETY: By the invariant the arguments are valid, and nothing else maps the region. The
        // closure outlives the call, which is the only one to read the sink.
        let mapped = unsafe {
            layout::private_ptr(self.mr).write((&raw mut add_page).cast());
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
