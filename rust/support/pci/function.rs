// SPDX-License-Identifier: GPL-2.0

//! A handle that keeps a PCI function bound.

use super::config::{
    as_raw,
    Capability,
    Config, //
};
use core::ops::Deref;
use kernel::{
    bindings,
    device::{
        self,
        Bound, //
    },
    error::to_result,
    pci,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::Atomic,
        Arc,
        Completion, //
    }, //
};

/// The largest read request of PCI Express, in bytes.
const MAX_READ_REQUEST: c_int = 4096;

/// A PCI function that stays bound, enabled and reserved for as long as any clone of this exists.
///
/// Unbinding drops the driver's data and then waits for the last clone. Leaking one therefore
/// blocks unbinding and module removal for good, but cannot leave anything dangling.
///
/// # Invariants
///
/// `released` is completed no earlier than the drop of the last clone, and the device stays bound
/// until then.
#[derive(Clone)]
pub struct Function(Arc<Claim>);

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Claim {
    device: ARef<pci::Device>,
    /// A second set of interrupt vectors would free the first.
    has_vectors: Atomic<bool>,
    released: Arc<Completion>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.released.complete_all();
    }
}

impl Function {
    pub(crate) fn as_raw(&self) -> *mut bindings::pci_dev {
        as_raw(&self.0.device)
    }

    /// Allows or forbids DMA, and with it message-signalled interrupts.
    pub fn set_bus_master(&self, enable: bool) {
        if enable {
            // SAFETY: The pointer is to a valid `struct pci_dev`.
            unsafe { bindings::pci_set_master(self.as_raw()) }
        } else {
            // SAFETY: The pointer is to a valid `struct pci_dev`.
            unsafe { bindings::pci_clear_master(self.as_raw()) }
        }
    }

    /// Keeps the function from raising its INTx line, until that is allocated again.
    pub fn mask_intx(&self) {
        // SAFETY: The pointer is to a valid `struct pci_dev`.
        unsafe { bindings::pci_intx(self.as_raw(), 0) }
    }

    /// Logs the bandwidth of a PCI Express function's link, and what limits it.
    pub fn print_link_status(&self) {
        if self.config().find(Capability::Express).is_some() {
            // SAFETY: The pointer is to a valid `struct pci_dev`.
            unsafe { bindings::pcie_print_link_status(self.as_raw()) }
        }
    }

    /// Lets the function read as much at once as PCI-X or PCI Express allows.
    pub fn maximize_read_size(&self) -> Result {
        let (raw, config) = (self.as_raw(), self.config());
        if config.find(Capability::PciX).is_some() {
            // SAFETY: The pointer is to a valid `struct pci_dev`, and the callee checks the size.
            to_result(unsafe { bindings::pcix_set_mmrbc(raw, bindings::pcix_get_max_mmrbc(raw)) })?;
        }
        if config.find(Capability::Express).is_some() {
            // SAFETY: As above.
            to_result(unsafe { bindings::pcie_set_readrq(raw, MAX_READ_REQUEST) })?;
        }
        Ok(())
    }

    pub(crate) fn has_vectors(&self) -> &Atomic<bool> {
        &self.0.has_vectors
    }

    /// Whether an administrator has named the driver in the function's `driver_override`.
    pub fn is_assigned(&self) -> bool {
        // SAFETY: The device is valid. With any other driver's name there, ours would not be bound.
        unsafe { module_bindings::device_has_driver_override(&raw mut (*self.as_raw()).dev) }
    }

    /// The function's configuration space.
    pub fn config(&self) -> Config<'_> {
        Config::new(&self.0.device)
    }

    /// The bridge above the function, unless it sits on a root bus.
    pub fn bridge(&self) -> Option<(&pci::Device, Config<'_>)> {
        // SAFETY: A device holds a reference to its bus, and a bus to its bridge, which is null
        // for a root bus. Neither pointer changes. `pci::Device` is transparent over `pci_dev`.
        let bridge = unsafe { (*(*self.as_raw()).bus).self_.cast::<pci::Device>().as_ref() }?;
        Some((bridge, Config::new(bridge)))
    }
}

impl Deref for Function {
    type Target = pci::Device<Bound>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: The layout of `pci::Device` does not depend on its context, and the device is
        // bound by the type invariant.
        unsafe { &*self.as_raw().cast() }
    }
}

impl AsRef<device::Device<Bound>> for Function {
    #[inline]
    fn as_ref(&self) -> &device::Device<Bound> {
        (**self).as_ref()
    }
}

/// Holds a function enabled and reserved. Dropping it waits until no [`Function`] is left.
///
/// # Invariants
///
/// The device is enabled and its regions are reserved, once each, on behalf of this value.
pub(super) struct Lease {
    device: ARef<pci::Device>,
    released: Arc<Completion>,
}

impl Lease {
    /// # Safety
    ///
    /// The lease must be dropped before the device is unbound.
    pub(super) unsafe fn new(
        device: &pci::Device<device::Core<'_>>,
        name: &'static CStr,
    ) -> Result<(Self, Function)> {
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let claim = Claim {
            device: device.into(),
            has_vectors: Atomic::new(false),
            released: released.clone(),
        };
        // INVARIANT: The caller keeps the device bound until the lease has seen `released`.
        let function = Function(Arc::new(claim, GFP_KERNEL)?);

        device.enable_device_mem()?;
        // SAFETY: The pointer is to a valid `struct pci_dev`, and `name` lives for ever.
        let status = unsafe { bindings::pci_request_regions(as_raw(device), name.as_char_ptr()) };
        if let Err(error) = to_result(status) {
            // SAFETY: The device was enabled just above.
            unsafe { bindings::pci_disable_device(as_raw(device)) };
            return Err(error);
        }

        // SAFETY: The pointer is to a valid `struct pci_dev`. The state is for error recovery,
        // which only loses some capabilities' settings if this fails.
        unsafe { bindings::pci_save_state(as_raw(device)) };

        // INVARIANT: Both were done above.
        let device = device.into();
        Ok((Self { device, released }, function))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.released.wait_for_completion();
        // SAFETY: The regions are reserved and the device is enabled, by the type invariant, and
        // nothing is left that could use either.
        unsafe {
            bindings::pci_release_regions(as_raw(&self.device));
            bindings::pci_disable_device(as_raw(&self.device));
        }
    }
}
