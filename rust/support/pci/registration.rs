// SPDX-License-Identifier: GPL-2.0

//! Registering a [`Driver`] with the PCI core.

use super::{
    config::as_raw,
    driver::{
        with_data,
        Binding,
        Driver, //
    },
    function::Lease,
    power::Operations,
    recovery::Handlers, //
};
use core::marker::PhantomData;
use kernel::{
    bindings,
    container_of,
    device::Core,
    dma::Device as _,
    driver,
    pci,
    prelude::*,
    types::Opaque, //
};

/// Adapts a [`Driver`] to the `kernel` crate's PCI adapter.
///
/// # Invariants
///
/// It is only ever registered as the `driver` field of a [`Registration<T>`].
struct Adapter<T>(PhantomData<T>);

#[cfg(not(LACKS_ID_INFO_REFERENCES))]
impl<T: Driver> pci::Driver for Adapter<T> {
    type IdInfo = T::IdInfo;
    type Data<'bound> = Binding<T>;

    const ID_TABLE: pci::IdTable<T::IdInfo> = T::ID_TABLE;

    fn probe<'bound>(
        device: &'bound pci::Device<Core<'_>>,
        info: Option<&'bound T::IdInfo>,
    ) -> impl PinInit<Binding<T>, Error> + 'bound {
        Self::bind(device, info)
    }
}

#[cfg(LACKS_ID_INFO_REFERENCES)]
impl<T: Driver> pci::Driver for Adapter<T> {
    type IdInfo = &'static T::IdInfo;
    type Data<'bound> = Binding<T>;

    const ID_TABLE: pci::IdTable<T::IdInfo> = T::ID_TABLE;

    fn probe<'bound>(
        device: &'bound pci::Device<Core<'_>>,
        info: &'bound Self::IdInfo,
    ) -> impl PinInit<Binding<T>, Error> + 'bound {
        // A device that only `driver_override` or `new_id` has bound comes with the table's first
        // entry, so only the table itself is trusted.
        // SAFETY: The table ends with an empty entry, and the device is valid.
        let id = unsafe { bindings::pci_match_id(T::ID_TABLE.as_ptr(), as_raw(device)) };
        Self::bind(device, (!id.is_null()).then_some(*info))
    }
}

impl<T: Driver> Adapter<T> {
    fn bind(device: &pci::Device<Core<'_>>, info: Option<&T::IdInfo>) -> Result<Binding<T>> {
        // SAFETY: The pointer is to a valid `struct pci_dev`.
        let raw_driver = unsafe { (*as_raw(device)).driver };
        // CAST: The wrapper has the size of the `struct pci_driver` in it, so they start together.
        const_assert!(size_of::<driver::Registration<Self>>() == size_of::<bindings::pci_driver>());
        let raw_driver = raw_driver.cast::<driver::Registration<Self>>();
        // SAFETY: The PCI core sets `pci_dev::driver` before it probes. By the type invariant it
        // lies in a `Registration<T>`, whose `state` is valid while the driver is registered.
        let state = unsafe { &(*container_of!(raw_driver, Registration<T>, driver)).state };

        // SAFETY: No DMA allocation or mapping can exist before the driver has probed.
        unsafe {
            device.dma_set_mask_and_coherent(T::DMA_MASK)?;
            device.dma_set_max_seg_size(T::DMA_SEGMENT_SIZE);
        }

        // SAFETY: The lease is dropped here if probing fails, and otherwise with the driver's
        // private data, which the driver core drops before the device counts as unbound. That is
        // after `remove()`, when the driver no longer claims its IOMMU group's default domain.
        let (lease, function) = unsafe { Lease::new(device, T::NAME) }?;
        let data = state.probe(function, info)?;
        Ok(Binding {
            data,
            _lease: lease,
        })
    }

    /// # Safety
    ///
    /// As for [`with_data`].
    unsafe extern "C" fn shutdown_callback(device: *mut bindings::pci_dev) {
        // SAFETY: By the safety requirements.
        unsafe { with_data::<T, _>(device, T::shutdown) }
    }
}

// SAFETY: All three items are those of the adapter that does the work.
unsafe impl<T: Driver> driver::DriverLayout for Adapter<T> {
    type DriverType = bindings::pci_driver;
    type DriverData<'bound> = Binding<T>;

    const DEVICE_DRIVER_OFFSET: usize =
        <pci::Adapter<Self> as driver::DriverLayout>::DEVICE_DRIVER_OFFSET;
}

// SAFETY: Both calls go to an implementation that upholds the trait's guarantees.
unsafe impl<T: Driver> driver::RegistrationOps for Adapter<T> {
    unsafe fn register(
        raw: &Opaque<bindings::pci_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        // SAFETY: The structure is initialised, and not yet shared with the PCI core.
        unsafe {
            (*raw.get()).shutdown = Some(Self::shutdown_callback);
            (*raw.get()).err_handler = Handlers::<T>::TABLE;
            (*raw.get()).driver.pm = Operations::<T>::TABLE;
        }
        // SAFETY: The requirements are the same as this function's.
        unsafe { pci::Adapter::<Self>::register(raw, name, module) }
    }

    unsafe fn unregister(raw: &Opaque<bindings::pci_driver>) {
        // SAFETY: The requirements are the same as this function's.
        unsafe { pci::Adapter::<Self>::unregister(raw) }
    }
}

/// A registered [`Driver`]. Dropping it unbinds every device.
#[pin_data]
pub struct Registration<T: Driver> {
    // First, so that it is unregistered before `state` goes.
    #[pin]
    driver: driver::Registration<Adapter<T>>,
    state: T,
}

impl<T: Driver> Registration<T> {
    /// Registers `state` as a driver, which probes the devices that are present.
    pub fn new(state: T, module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            // First, as registering calls `probe`.
            state,
            // INVARIANT: This is the only place where an `Adapter` is registered.
            driver <- driver::Registration::new(T::NAME, module),
        })
    }
}
