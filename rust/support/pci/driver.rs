// SPDX-License-Identifier: GPL-2.0

//! A PCI driver that has module-wide state, and callbacks for resets, sleep and shutdown.

use super::function::{
    Function,
    Lease, //
};
use kernel::{
    bindings,
    device::CoreInternal,
    dma::DmaMask,
    pci,
    prelude::*, //
};

/// A PCI driver. The value itself is the state that all of its devices share.
pub trait Driver: Sync + Sized + 'static {
    /// What the ID table says about a device.
    type IdInfo: 'static;

    /// The state of one bound device. Dropping it is the driver's remove callback.
    type Data: Send + Sync + 'static;

    /// The name under which the device's regions are reserved.
    const NAME: &'static CStr;

    /// The devices to bind.
    const ID_TABLE: pci::IdTable<Self::IdInfo>;

    /// The addresses that the devices can reach, for streaming and coherent DMA.
    const DMA_MASK: DmaMask;

    /// The longest scatterlist segment that the devices can take, in bytes.
    const DMA_SEGMENT_SIZE: u32;

    /// Takes over a function, which is enabled but not yet a bus master.
    ///
    /// `info` is `None` for a device that is bound by `driver_override`.
    fn probe(&self, function: Function, info: Option<&Self::IdInfo>) -> Result<Self::Data>;

    /// Stops using a function that is about to be reset, or that a bus error has cut off.
    ///
    /// After an error its registers may read as all ones, and it may never come back.
    fn before_reset(data: &Self::Data);

    /// Uses the function again, after a reset or sleep. Its configuration space has been restored.
    ///
    /// A function that was bound during the reset gets this call without the other.
    fn after_reset(data: &Self::Data);

    /// Stops using a function that is about to lose power. An error keeps the system awake.
    fn suspend(data: &Self::Data) -> Result;

    /// Stops DMA and interrupts, ahead of a reboot or kexec.
    fn shutdown(data: &Self::Data);
}

pub(super) struct Binding<T: Driver> {
    pub(super) data: T::Data,
    // Last, as it waits for the handles in `data`.
    pub(super) _lease: Lease,
}

/// Calls `callback` with the state of `device`.
///
/// # Safety
///
/// `device` is valid and bound to a `Registration<T>`, and its lock is held. The PCI and PM cores
/// see to that for each callback but `probe`.
pub(super) unsafe fn with_data<T: Driver, R>(
    device: *mut bindings::pci_dev,
    callback: fn(&T::Data) -> R,
) -> R {
    // SAFETY: The device is valid, and its lock is held.
    let device = unsafe { &*device.cast::<pci::Device<CoreInternal<'_>>>() };
    // SAFETY: Probing stored a `Binding<T>`, and the lock keeps the device bound.
    let binding = unsafe { device.as_ref().drvdata_borrow::<Binding<T>>() };
    callback(&binding.data)
}
