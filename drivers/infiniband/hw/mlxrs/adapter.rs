// SPDX-License-Identifier: GPL-2.0

//! Probing an adapter, and taking it down.

use crate::{
    chip::{
        self,
        Chip,
        Family,
        Model, //
    },
    eq::Interrupts,
    events::Listeners,
    firmware::{
        Firmware,
        Undo, //
    },
    hardware::Hardware,
    health::Watchdog,
    verbs::Verbs, //
};
use kernel::{
    device::Device,
    io::poll::read_poll_timeout,
    prelude::*,
    str::CString,
    sync::Arc,
    time::Delta, //
};
use rdma::{
    device::DeviceHandle,
    Registration, //
};
use support::{
    debugfs::{
        DeviceDir,
        Dir, //
    },
    pci::Function,
    periodic::Periodic,
    system, //
};

/// How long the objects of an adapter that has been unregistered may keep its successor waiting.
const GRACE: Delta = Delta::from_secs(10);
const POLL_INTERVAL: Delta = Delta::from_millis(10);

fn name(function: &Function) -> &CStr {
    let device: &Device = function.as_ref();
    device.name()
}

/// The registration of any chip.
trait Registered: Send + Sync {
    fn unregister(&mut self, function: &Function);
}

impl<C: Chip> Registered for Registration<Verbs<C>> {
    fn unregister(&mut self, function: &Function) {
        // It only fails for another function.
        let _ = Registration::unregister(self, function.as_ref());
    }
}

/// What only one adapter at a time can have. The fields are in the order of teardown.
struct Wiring<C: Chip> {
    _special_qps: [Option<Undo>; 2],
    _interrupts: Interrupts<C>,
}

/// An adapter of any chip, from one reset to the next. The fields are in the order of teardown.
///
/// Dropping it waits until consumers have destroyed every object.
pub(crate) struct Adapter {
    registration: KBox<dyn Registered>,
    _watchdog: Periodic<Watchdog>,
    wiring: Option<KBox<dyn Send + Sync>>,
    directory: DeviceDir,
    device: DeviceHandle,
    pub(crate) firmware: Arc<Firmware>,
}

impl Adapter {
    pub(crate) fn new(function: &Function, model: Model, debugfs: &Dir) -> Result<Self> {
        match model.family {
            Family::ConnectX => Self::start::<chip::ConnectX>(function, model, debugfs),
            Family::Tavor => Self::start::<chip::Tavor>(function, model, debugfs),
            Family::Arbel => Self::start::<chip::Arbel>(function, model, debugfs),
        }
    }

    // Inlining would add the three chips' stack frames up.
    #[inline(never)]
    fn start<C: Chip>(function: &Function, model: Model, debugfs: &Dir) -> Result<Self> {
        let bring_up = |allow_msix| -> Result<_> {
            let hardware = Hardware::<C>::new(function, model)?;
            let vectors = system::online_cpus().min(C::MAX_COMPLETION_QUEUES);
            let listeners = Listeners::new(hardware.limits(), vectors)?;
            let interrupts =
                Interrupts::new(&hardware, &listeners, allow_msix).inspect_err(|&error| {
                    if error != ENOLINK {
                        dev_err!(function, "cannot set up interrupts: {:?}\n", error);
                    }
                });
            Ok((hardware, listeners, interrupts?))
        };
        let (hardware, listeners, interrupts) = match bring_up(true) {
            Err(error) if error == ENOLINK => {
                dev_warn!(function, "MSI-X interrupts do not arrive; trying INTx\n");
                bring_up(false)
            }
            result => result,
        }?;

        let special_qps = C::assign_special_qps(&hardware)?;
        for port in hardware.about.ports.iter().filter(|port| port.infiniband) {
            port.prepare(&hardware)?;
        }
        let eqs = interrupts.numbers()?;
        let wiring = Wiring {
            _special_qps: special_qps,
            _interrupts: interrupts,
        };
        let wiring = KBox::new(wiring, GFP_KERNEL)?;
        let watchdog = Watchdog::start(&hardware, &listeners)?;
        let directory = debugfs.of_function(function, name(function))?;
        let registration = Verbs::register(&hardware, listeners, eqs, &directory)
            .inspect_err(|error| dev_err!(function, "cannot register: {:?}\n", error))?;
        Ok(Self {
            registration: KBox::new(registration, GFP_KERNEL)?,
            _watchdog: watchdog,
            wiring: Some(wiring),
            directory,
            device: hardware.device.clone(),
            firmware: hardware.firmware.clone(),
        })
    }

    /// Whether consumers still have objects, although the adapter has been unregistered.
    pub(crate) fn is_held(&self) -> bool {
        let census = self.device.leaving();
        census.is_some_and(|census| census.objects() != 0)
    }

    /// Unregisters the adapter, and makes way for another on the same function.
    ///
    /// If consumers keep objects, it returns what those need. That has been cut off from the
    /// hardware, and has `serial` in the name of its directory.
    pub(crate) fn retire(mut self, serial: u32) -> Option<Self> {
        let function = self.firmware.function();
        self.registration.unregister(function);
        let is_held = || Ok(self.is_held());
        read_poll_timeout(is_held, |held| !held, POLL_INTERVAL, GRACE).err()?;

        self.firmware.abandon();
        self.wiring = None;
        self.firmware.release();
        if let Ok(hidden) = CString::try_from_fmt(fmt!(".{}.{}", name(function), serial)) {
            self.directory.rename(&hidden);
        }
        Some(self)
    }
}
