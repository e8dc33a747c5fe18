// SPDX-License-Identifier: GPL-2.0

//! A device together with its queues.

use crate::{
    device::{
        Device,
        DeviceInfo, //
    },
    rx,
    tx, //
};
use core::ops::Deref;
use kernel::{
    device::{
        self,
        Bound, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// A network interface whose queues have rings of types `R` and `T`.
///
/// # Invariants
///
/// There is one queue here for each that the device can have. Only a `Registration` that has
/// claimed the interface registers the device. It keeps the interface until it has unregistered
/// the device and stopped each queue.
pub struct Interface<R: rx::Ring, T: tx::Ring> {
    rx: KVec<Pin<KBox<rx::Queue<R>>>>,
    tx: KVec<Pin<KBox<tx::Queue<T>>>>,
    is_claimed: Atomic<bool>,
    device: Arc<Device>,
}

impl<R: rx::Ring, T: tx::Ring> Interface<R, T> {
    /// Allocates an interface. `parent` is the device that does the DMA, and is kept until the
    /// interface and all its rings have been dropped.
    pub fn new<P>(parent: P, info: DeviceInfo) -> Result<Arc<Self>>
    where
        P: AsRef<device::Device<Bound>> + Send + Sync + 'static,
    {
        let (rx_queues, tx_queues) = (info.max_rx_queues, info.max_tx_queues);
        let device = Device::new(parent, info)?;
        let mut rx = KVec::with_capacity(rx_queues.into(), GFP_KERNEL)?;
        for index in 0..rx_queues {
            // SAFETY: The device has that queue, and by the invariant it is kept for long enough.
            rx.push_within_capacity(unsafe { rx::Queue::new(&device, index) }?)?;
        }
        let mut tx = KVec::with_capacity(tx_queues.into(), GFP_KERNEL)?;
        for index in 0..tx_queues {
            // SAFETY: As above.
            tx.push_within_capacity(unsafe { tx::Queue::new(&device, index) }?)?;
        }
        // INVARIANT: The queues were made above, and nothing else has the device.
        let interface = Self {
            rx,
            tx,
            is_claimed: Atomic::new(false),
            device,
        };
        Ok(Arc::new(interface, GFP_KERNEL)?)
    }

    /// All receive queues, including those that are not in use.
    pub fn rx_queues(&self) -> &[Pin<KBox<rx::Queue<R>>>] {
        &self.rx
    }

    /// All transmit queues, including those that are not in use.
    pub fn tx_queues(&self) -> &[Pin<KBox<tx::Queue<T>>>] {
        &self.tx
    }

    /// Takes the right to register the device, which can be done once.
    pub(crate) fn claim(&self) -> Result {
        match self.is_claimed.xchg(true, Relaxed) {
            true => Err(EBUSY),
            false => Ok(()),
        }
    }
}

impl<R: rx::Ring, T: tx::Ring> Deref for Interface<R, T> {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}
