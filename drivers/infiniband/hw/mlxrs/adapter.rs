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
    prelude::*,
    sync::Arc, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::Periodic,
    system, //
};

/// An adapter in service. The fields are in the order of teardown.
struct Running<C: Chip> {
    _registration: rdma::Registration<Verbs<C>>,
    _watchdog: Periodic<Watchdog>,
    _special_qps: [Option<Undo>; 2],
    _interrupts: Interrupts<C>,
}

/// An adapter of any chip, from one reset to the next.
pub(crate) struct Adapter {
    _running: KBox<dyn Send + Sync>,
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
        let watchdog = Watchdog::start(&hardware, &listeners)?;
        let registration = Verbs::register(&hardware, listeners, interrupts.numbers()?, debugfs)
            .inspect_err(|error| dev_err!(function, "cannot register: {:?}\n", error))?;
        let running = Running {
            _registration: registration,
            _watchdog: watchdog,
            _special_qps: special_qps,
            _interrupts: interrupts,
        };
        Ok(Self {
            _running: KBox::new(running, GFP_KERNEL)?,
            firmware: hardware.firmware.clone(),
        })
    }
}
