// SPDX-License-Identifier: GPL-2.0

//! The registration of a device with `ib_core`.

use crate::{
    bindings,
    census::Census,
    device::{
        common::{
            Common,
            CounterNames,
            Identity, //
        },
        handle::DeviceHandle,
        info::DeviceInfo, //
    },
    layout,
    mad::{
        gate::ReplyGate,
        trap::TrapAgents, //
    },
    ops::{
        self,
        client::TrapClient, //
    },
    Provider, //
};
use core::{
    marker::PhantomData,
    ptr::NonNull, //
};
use kernel::{
    device::{
        Bound,
        Device, //
    },
    devres::Devres,
    error::to_result,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        }, //
    }, //
};

/// An `ib_device` with room for a provider.
///
/// # Invariants
///
/// The pointer is from `ib_alloc_device()`, for an [`layout::Object`], and this owns it.
struct Allocation(NonNull<bindings::ib_device>);

impl Allocation {
    fn new<T: Provider>(parent: &Device, info: &DeviceInfo<'_>) -> Result<Self> {
        let comp_vectors = info.comp_vectors.try_into()?;

        // SAFETY: The size is at least that of an `ib_device`.
        let raw =
            unsafe { bindings::ib_alloc_device_sized(layout::size::<T, bindings::ib_device>()) };
        // INVARIANT: The device has just been allocated.
        let this = Self(NonNull::new(raw).ok_or(ENOMEM)?);

        // SAFETY: Nothing else knows of the device yet, and its other fields are zeroed.
        // `Registered::new` initialises its Rust parts before registering it.
        unsafe {
            (*embedded_device(raw)).parent = raw_device(parent);
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = info.node_guid.to_be();
            (*raw).node_desc = info.node_desc;
            (*raw).phys_port_cnt = info.ports.into();
            (*raw).num_comp_vectors = comp_vectors;
            (*raw).local_dma_lkey = info.local_dma_lkey.unwrap_or_default();
            ops::install::<T>(&mut (*raw).ops, info);
        }
        Ok(this)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: This owns the device, and `Registered` has unregistered it if need be.
        unsafe { bindings::ib_dealloc_device(self.0.as_ptr()) };
    }
}

/// Returns the C structure that `device` wraps.
fn raw_device(device: &Device) -> *mut bindings::device {
    // CAST: `Device` is a transparent wrapper of `Opaque<bindings::device>`.
    core::ptr::from_ref(device).cast_mut().cast()
}

/// Returns the device through which `ib_core` is to map memory, or null if `parent` does no DMA.
fn dma_device(parent: &Device<Bound>) -> Result<*mut bindings::device> {
    let raw = raw_device(parent);
    // SAFETY: The device is valid, and its bus sets both pointers before a driver is bound.
    let (mask, parameters) = unsafe { ((*raw).dma_mask, (*raw).dma_parms) };
    if !parameters.is_null() {
        Ok(raw)
    } else if mask.is_null() && cfg!(CONFIG_INFINIBAND_VIRT_DMA) {
        Ok(core::ptr::null_mut())
    } else {
        // Hardware that does DMA must not be handed virtual addresses.
        dev_err!(parent, "an RDMA device's parent needs dma_parms\n");
        Err(EINVAL)
    }
}

/// Returns where the `struct device` is in `device`.
fn embedded_device(device: *mut bindings::ib_device) -> *mut bindings::device {
    // CAST: Both members of the union begin with it.
    device
        .wrapping_byte_add(core::mem::offset_of!(bindings::ib_device, __bindgen_anon_1))
        .cast()
}

/// A device with its provider, from just before its registration until just after it.
///
/// # Invariants
///
/// `device` heads an initialised [`layout::Object`] of `T`, whose handle this has claimed.
/// `is_registered` says whether it is registered.
struct Registered<T: Provider> {
    device: Allocation,
    is_registered: Atomic<bool>,
    _trap_client: TrapClient,
    _provider: PhantomData<T>,
}

// SAFETY: A device may be unregistered from any thread, and `T` is `Send`.
unsafe impl<T: Provider> Send for Registered<T> {}

// SAFETY: The only method on a shared reference may be called from any thread.
unsafe impl<T: Provider> Sync for Registered<T> {}

impl<T: Provider> Registered<T> {
    fn new<E>(
        parent: &Device<Bound>,
        info: &DeviceInfo<'_>,
        handle: &DeviceHandle,
        provider: impl PinInit<T, E>,
    ) -> Result<Self>
    where
        Error: From<E>,
    {
        info.validate()?;
        let dma_device = dma_device(parent)?;
        let trap_client = TrapClient::new()?;
        let device = Allocation::new::<T>(parent, info)?;
        let raw = device.0.as_ptr();

        let owned_parent: ARef<Device> = parent.into();
        let common = try_pin_init!(Common {
            parent: owned_parent,
            resize_kernel_cq: ops::kernel_cq_resizer::<T>(info),
            identity: Identity::new(info)?,
            device_counters: CounterNames::new(info.device_counters)?,
            port_counters: CounterNames::new(info.port_counters)?,
            has_local_dma_lkey: info.local_dma_lkey.is_some(),
            census: Census::new()?,
            replies: ReplyGate::new(),
            traps <- TrapAgents::new(),
            // Claimed last, so that no failure here leaves the handle claimed.
            handle: handle.claim()?,
        });
        let data = layout::data_ptr::<T, _>(raw);
        // SAFETY: Both slots are within the new allocation, which does not move. Each value is
        // dropped before that is freed: here, or else when `this` is.
        unsafe {
            layout::raw_try_init(data, provider)?;
            layout::raw_try_init(layout::private_ptr(raw), common)
                .inspect_err(|_| data.drop_in_place())?;
        }

        // INVARIANT: Both parts are initialised, and the handle is claimed.
        let this = Self {
            device,
            is_registered: Atomic::new(false),
            _trap_client: trap_client,
            _provider: PhantomData,
        };

        for port in 1..=info.ports {
            // SAFETY: The provider is initialised.
            if let Some(interface) = unsafe { &*data }.interface(port) {
                // SAFETY: Both devices are valid, and the helper checks what kind the second is.
                // Unregistering or freeing the first gives up its reference to the second.
                to_result(unsafe {
                    bindings::ib_device_set_interface(raw, raw_device(interface), port.into())
                })?;
            }
        }

        // SAFETY: The device is complete, and its name is a harmless format string. `parent` is
        // bound, and `Registration` unregisters the device before that changes.
        to_result(unsafe {
            bindings::ib_register_device(raw, info.name.as_char_ptr(), dma_device)
        })?;
        // INVARIANT: The device has just been registered.
        this.is_registered.store(true, Relaxed);
        handle.end_register();
        Ok(this)
    }

    fn common(&self) -> &Common {
        // SAFETY: By the invariant.
        unsafe { Common::of(self.device.0.as_ptr()) }
    }

    /// Removes the device from `ib_core` if it is registered.
    fn unregister(&self) {
        let common = self.common();
        // Queued events point to the device without holding it, so they must stop before the
        // flush. Clients still send MADs as they leave, so the caches must stay readable.
        common.handle.begin_unregister(&common.census);
        common.replies.close();
        // INVARIANT: The device is unregistered next.
        if self.is_registered.xchg(false, Relaxed) {
            // SAFETY: The device is registered.
            unsafe { bindings::ib_unregister_device(self.device.0.as_ptr()) };
        }
    }
}

impl<T: Provider> Drop for Registered<T> {
    fn drop(&mut self) {
        self.unregister();
        let (raw, census) = (self.device.0.as_ptr(), self.common().census.clone());
        census.objects.wait_for_zero();
        // SAFETY: This context may sleep. The wait lets the task that destroyed the last object
        // finish with the device, and return from this module's code.
        unsafe { bindings::wait_for_running_tasks() };
        // SAFETY: `ib_core` is loaded, so its workqueue exists. Besides events, the flush waits
        // for the freeing of GID entries that objects held past unregistration.
        unsafe { bindings::ib_flush_events() };
        self.common().handle.release();

        // SAFETY: The device has no client, object, sysfs file or queued event left, so no callback
        // is running or will run.
        unsafe {
            layout::private_ptr(raw).drop_in_place();
            layout::data_ptr::<T, _>(raw).drop_in_place();
        }
        census.umems.wait_for_zero();
    }
}

/// A registered RDMA device.
///
/// Dropping it does [`Self::unregister`], waits until consumers have destroyed every object, drops
/// the provider, and waits until that has dropped every [`Umem`](crate::umem::Umem). If the
/// registration is leaked, or kept for too long, all of this happens when the parent's driver is
/// unbound, unless the provider itself holds that up.
pub struct Registration<T: Provider> {
    registered: Devres<Registered<T>>,
}

impl<T: Provider> Registration<T> {
    /// Registers a device that does DMA through `parent`, and connects `handle` to it.
    ///
    /// If `parent` cannot do DMA, as a faux or an auxiliary device cannot, the provider is taken to
    /// be software: the DMA addresses in its requests and regions are kernel virtual addresses.
    ///
    /// Verbs are called before this returns, so interrupts must already be handled.
    ///
    /// # Errors
    ///
    /// - `EINVAL` if `info` breaks one of its rules, or `parent` has a DMA mask but no `dma_parms`.
    /// - `EBUSY` if another registration is using `handle`.
    /// - `ENOMEM`, or the error of `provider` or of a verb.
    pub fn new<E>(
        parent: &Device<Bound>,
        info: &DeviceInfo<'_>,
        handle: &DeviceHandle,
        provider: impl PinInit<T, E>,
    ) -> Result<Self>
    where
        Error: From<E>,
    {
        let registered = Registered::new(parent, info, handle, provider)?;
        Ok(Self {
            registered: Devres::new::<Error>(parent, Ok(registered))?,
        })
    }

    /// Returns the RDMA device as the driver core knows it. `EINVAL` unless `parent` is its parent.
    pub fn device(&self, parent: &Device<Bound>) -> Result<ARef<Device>> {
        let raw = self.registered.access(parent)?.device.0.as_ptr();
        // SAFETY: The allocation holds a reference to the device.
        Ok(unsafe { Device::get_device(embedded_device(raw)) })
    }

    /// Removes the kernel's clients, and tears user contexts down without waiting for their
    /// processes. That uses the verbs, and takes as long as the slowest client does.
    ///
    /// A client may destroy objects even later, as [`DeviceHandle::leaving`] shows. The device
    /// keeps its name until the registration is dropped.
    ///
    /// # Errors
    ///
    /// `EINVAL` unless `parent` is the device's.
    pub fn unregister(&mut self, parent: &Device<Bound>) -> Result {
        self.registered.access(parent)?.unregister();
        Ok(())
    }
}
