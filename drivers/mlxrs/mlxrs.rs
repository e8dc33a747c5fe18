// SPDX-License-Identifier: GPL-2.0

//! RDMA and Ethernet driver for Mellanox ConnectX and InfiniHost adapters.
//!
//! This crate is the module. It binds PCI functions, and joins `mlxrs_core`, which runs the adapter,
//! to `mlxrs_ib`, which makes it an RDMA device, and to `mlxrs_en`, which makes its Ethernet ports
//! network interfaces. `Documentation/architecture.md` has the whole picture.

#![forbid(unsafe_code)]

mod adapter;
mod cards;
#[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
mod devlink;
mod ethernet;
mod parameters;
mod port_mtu;
mod port_type;
mod probe;
mod recovery;
mod supervisor;
mod sysfs;
mod watchdog;

use kernel::{
    dma::DmaMask,
    pci,
    prelude::*,
    InPlaceModule, //
};
use probe::Card;
use supervisor::Supervisor;
use support::{
    debugfs::Dir,
    pci::Function, //
};

module! {
    type: Module,
    name: "mlxrs",
    description: "Mellanox ConnectX and InfiniHost InfiniBand and Ethernet driver",
    license: "GPL",
}

#[pin_data]
struct Module {
    #[pin]
    _driver: support::pci::Registration<Driver>,
}

impl InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            _driver <- support::pci::Registration::new(Driver::new()?, module),
        })
    }
}

struct Driver {
    debugfs: Dir,
}

impl Driver {
    fn new() -> Result<Self> {
        if !matches!(parameters::log_mtt_entries.value(), 0 | 12..=31) {
            pr_err!("log_mtt_entries must be 0, or from 12 to 31\n");
            return Err(EINVAL);
        }
        port_type::from_parameter()
            .inspect_err(|_| pr_err!("port_type_array takes 0, 1 or 2\n"))?;
        let debugfs = Dir::new(<Self as support::pci::Driver>::NAME)?;
        Ok(Self { debugfs })
    }
}

impl support::pci::Driver for Driver {
    type IdInfo = Card;
    type Data = Supervisor;

    const NAME: &'static CStr = c"mlxrs";
    const ID_TABLE: pci::IdTable<Card> = &cards::PCI_TABLE;
    const DMA_MASK: DmaMask = DmaMask::new::<64>();
    const DMA_SEGMENT_SIZE: u32 = 1 << 30;

    fn probe(&self, function: Function, card: Option<&Card>) -> Result<Supervisor> {
        if !parameters::auto_bind.value() && !function.is_assigned() {
            return Err(ENODEV);
        }
        let Some(card) = card else {
            dev_err!(function, "not an adapter that this driver knows\n");
            return Err(ENODEV);
        };
        function.print_link_status();
        Supervisor::new(function, *card, &self.debugfs)
    }

    fn before_reset(supervisor: &Supervisor) {
        supervisor.abandon();
    }

    fn after_reset(supervisor: &Supervisor) {
        supervisor.restart();
    }

    fn suspend(supervisor: &Supervisor) -> Result {
        supervisor.suspend()
    }

    fn shutdown(supervisor: &Supervisor) {
        supervisor.shutdown();
    }
}
