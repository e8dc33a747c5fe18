// SPDX-License-Identifier: GPL-2.0

//! Requests from user space: contexts, driver data and mappings.

use crate::{
    bindings,
    device::common::Common,
    layout::{
        self,
        ObjectTypes, //
    },
    mr::Access,
    umem::Umem, //
};
use core::{
    cell::Cell,
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    error::to_result,
    mm::virt::VmaNew,
    page::PAGE_SIZE,
    pci,
    prelude::*,
    uaccess::UserSlice, //
};
use zerocopy::Immutable;

/// The provider's own part of a system call's request and response.
///
/// The layouts are the provider's ABI. Any plain type will do for them, such as `[u32; 2]`.
///
/// # Invariants
///
/// `raw` is the driver data of a system call that the current task is making throughout `'a`.
#[derive(Clone, Copy)]
pub struct Udata<'a> {
    raw: NonNull<bindings::ib_udata>,
    _call: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` is null, or meets the type's invariant.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Option<Self> {
        // INVARIANT: By the safety requirements.
        NonNull::new(raw).map(|raw| Self {
            raw,
            _call: PhantomData,
        })
    }

    fn buffers(self) -> bindings::ib_udata {
        // SAFETY: By the invariant it is valid, and only this task uses it.
        unsafe { self.raw.read() }
    }

    /// Returns the length of the request.
    pub fn request_len(self) -> usize {
        self.buffers().inlen
    }

    /// Returns the room for the response.
    pub fn response_len(self) -> usize {
        self.buffers().outlen
    }

    /// Reads a request that is a whole `R`. See [`Self::read_extensible`].
    pub fn read<R: FromBytes>(self) -> Result<R> {
        self.read_extensible(size_of::<R>())
    }

    /// Reads a request of at least `min_len` bytes. What an older library leaves out is zero.
    ///
    /// # Errors
    ///
    /// `EINVAL` if it is shorter, `EOPNOTSUPP` if a byte beyond `R` is not zero, or `EFAULT`.
    pub fn read_extensible<R: FromBytes>(self, min_len: usize) -> Result<R> {
        let mut request = R::new_zeroed();
        // SAFETY: The udata is valid, and `request` may be overwritten with any bytes.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.raw.as_ptr(),
                (&raw mut request).cast(),
                size_of::<R>(),
                min_len,
            )
        })?;
        Ok(request)
    }

    /// Reads the start of a request, for ABIs whose libraries leave the rest uninitialised.
    ///
    /// # Errors
    ///
    /// `EINVAL` if it is shorter than `R`, or `EFAULT`.
    pub fn read_prefix<R: FromBytes + IntoBytes>(self) -> Result<R> {
        let buffers = self.buffers();
        if buffers.inlen < size_of::<R>() {
            return Err(EINVAL);
        }
        let mut request = R::new_zeroed();
        UserSlice::new(UserPtr::from_ptr(buffers.inbuf.cast_mut()), buffers.inlen)
            .reader()
            .read_slice(request.as_mut_bytes())?;
        Ok(request)
    }

    /// Writes as much of `response` as there is room for, and zeroes any room that is left.
    ///
    /// # Errors
    ///
    /// `EFAULT`.
    pub fn respond<R: IntoBytes + Immutable + ?Sized>(self, response: &R) -> Result {
        let bytes = response.as_bytes();
        // SAFETY: The udata is valid, and so are the bytes.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw.as_ptr(), bytes.as_ptr().cast(), bytes.len())
        })
    }
}

/// The user context on whose behalf a verb runs.
///
/// # Invariants
///
/// `device` is registered throughout `'a`, during which the current task is in a system call.
pub struct User<'a, T: ObjectTypes> {
    /// The context's data.
    pub context: &'a T::Context,
    /// The request and the response.
    pub udata: Udata<'a>,
    device: *mut bindings::ib_device,
}

impl<T: ObjectTypes> Clone for User<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ObjectTypes> Copy for User<'_, T> {}

impl<T: ObjectTypes> User<'_, T> {
    /// # Safety
    ///
    /// `raw` is null, or the driver data of the current system call on an object of a device of
    /// `T`. The result does not outlive the verb.
    pub(crate) unsafe fn from_raw(raw: *mut bindings::ib_udata) -> Result<Option<Self>> {
        // SAFETY: By the safety requirements.
        let Some(udata) = (unsafe { Udata::from_raw(raw) }) else {
            return Ok(None);
        };
        // SAFETY: Driver data is always part of a bundle.
        let context = unsafe { bindings::rdma_udata_to_context(raw) };
        if context.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: A file has objects only once its context is initialised, and neither the
        // context nor the device goes away during a system call on one of them.
        let (device, context) = unsafe { ((*context).device, &*layout::data_ptr::<T, _>(context)) };
        // INVARIANT: As above.
        Ok(Some(Self {
            context,
            udata,
            device,
        }))
    }

    /// Pins `length` bytes of the caller's memory at `address`, and maps them for DMA.
    ///
    /// The device may write to them only if `access` allows some kind of writing.
    ///
    /// # Errors
    ///
    /// `EINVAL` for an empty or overflowing range, `EFAULT` if it is not mapped for that access,
    /// `ENOMEM` or `EPERM` beyond the limit of locked memory.
    pub fn pin(&self, address: u64, length: u64, access: Access) -> Result<Umem> {
        if length == 0 {
            return Err(EINVAL);
        }
        let (address, length) = (address.try_into()?, length.try_into()?);
        let access = u32::from(access).try_into()?;
        // SAFETY: By the invariant the device is registered, and the task has an address space.
        let umem = unsafe {
            let raw = bindings::ib_umem_get_va(self.device, address, length, access);
            Umem::from_raw(self.device, raw)
        };
        umem?.ok_or(ENOMEM)
    }

    /// Returns `EOPNOTSUPP` if the request has one of the `attributes`, IDs of its ioctl method.
    ///
    /// `ib_uverbs` accepts them for every provider, and leaves the check to the driver.
    pub(crate) fn reject_attrs(&self, attributes: &[u32]) -> Result {
        for &id in attributes {
            // SAFETY: Driver data is always part of a bundle.
            if unsafe { bindings::rdma_udata_has_attr(self.udata.raw.as_ptr(), id.try_into()?) } {
                return Err(EOPNOTSUPP);
            }
        }
        Ok(())
    }
}

/// How the CPU treats its accesses to mapped device memory.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Caching {
    /// Each reaches the device by itself, in order.
    Uncached,
    /// Writes may be merged and reordered.
    WriteCombining,
}

/// A request to map device memory.
///
/// # Invariants
///
/// `context` and `vma` are the arguments of an `mmap` operation that runs throughout `'a`, and
/// nothing has been mapped yet.
pub struct Mmap<'a> {
    context: *mut bindings::ib_ucontext,
    vma: &'a VmaNew,
    mapped: &'a Cell<bool>,
}

impl Mmap<'_> {
    /// Passes the request of an `mmap` operation to `verb`, and returns that operation's result.
    ///
    /// # Safety
    ///
    /// These are the arguments of that operation, which is running and has mapped nothing yet.
    pub(crate) unsafe fn serve(
        context: *mut bindings::ib_ucontext,
        vma: *mut bindings::vm_area_struct,
        verb: impl FnOnce(Mmap<'_>) -> Result,
    ) -> Result {
        // SAFETY: The operation runs while the VMA is set up.
        let (vma, mapped) = (unsafe { VmaNew::from_raw(vma) }, &Cell::new(false));
        // INVARIANT: By the safety requirements.
        let result = verb(Mmap {
            context,
            vma,
            mapped,
        });
        // A VMA whose `mmap` fails is never closed, and so would stay on `ib_core`'s list.
        result.or_else(|error| mapped.get().then_some(()).ok_or(error))
    }

    /// Returns the file offset in pages, by which the provider's ABI says what to map.
    pub fn page_offset(&self) -> usize {
        // SAFETY: The VMA is valid, and locked by the caller.
        unsafe { (*self.vma.as_ptr()).vm_pgoff }
    }

    /// Returns the size of the mapping in bytes.
    pub fn size(&self) -> usize {
        self.vma.end().wrapping_sub(self.vma.start())
    }

    /// Makes sure that the process can only ever read the mapping.
    ///
    /// # Errors
    ///
    /// `EPERM` if it asked for more.
    pub fn read_only(self) -> Result<Self> {
        self.vma
            .try_clear_maywrite()
            .and_then(|()| self.vma.try_clear_mayexec())
            .map_err(|_| EPERM)?;
        Ok(self)
    }

    /// Maps `size` bytes at `offset` in a BAR of the parent device. Once that has succeeded the
    /// process has its mapping, whatever the provider returns.
    ///
    /// # Errors
    ///
    /// `EINVAL` unless the process asked for a shared mapping of exactly `size` bytes, and the
    /// range is whole pages within a memory BAR of a PCI device. `ENOMEM` or `EAGAIN` otherwise.
    pub fn map_bar(self, bar: u32, offset: u64, size: usize, caching: Caching) -> Result {
        // SAFETY: The context's device is initialised during the operation.
        let common = unsafe { Common::of((*self.context).device) };
        let parent: &pci::Device = (&*common.parent).try_into()?;

        // CAST: `pci::Device` is a transparent wrapper of `Opaque<bindings::pci_dev>`.
        let raw_parent = core::ptr::from_ref(parent).cast_mut().cast();
        // SAFETY: The PCI device is valid, and the helper checks the index.
        if !unsafe { bindings::pci_resource_is_mem(raw_parent, bar) } {
            return Err(EINVAL);
        }

        let offset = bindings::resource_size_t::try_from(offset).map_err(|_| EINVAL)?;
        let end = offset.checked_add(size.try_into()?).ok_or(EINVAL)?;
        let address = parent
            .resource_start(bar)?
            .checked_add(offset)
            .ok_or(EINVAL)?;
        // CAST: Only the low bits matter.
        if end > parent.resource_len(bar)? || address as usize % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }

        // SAFETY: By the invariant this is the place to call it, once. It refuses any size but
        // the VMA's, so only the BAR gets mapped, and `ib_core` unmaps it when the device is
        // unregistered, which is before the parent is unbound.
        to_result(unsafe {
            bindings::rdma_user_mmap_phys(
                self.context,
                self.vma.as_ptr(),
                address,
                size,
                caching == Caching::WriteCombining,
            )
        })?;
        self.mapped.set(true);
        Ok(())
    }
}
