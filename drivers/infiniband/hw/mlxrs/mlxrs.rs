// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for Mellanox ConnectX and InfiniHost InfiniBand adapters.
//!
//! `Documentation/architecture.md` describes the layers, the order of teardown and the locks.

#![forbid(unsafe_code)]

mod abi;
mod adapter;
mod ah;
mod chip;
mod context;
mod counters;
mod cq;
mod debugfs;
mod entries;
mod eq;
mod events;
mod firmware;
mod hardware;
mod health;
mod icm;
mod limits;
mod mad;
mod mr;
mod mtt;
mod multicast;
mod numbers;
mod port;
mod qp;
mod records;
mod recovery;
mod registry;
mod srq;
mod verbs;
mod xrc;

use kernel::{
    device_id::IdArray,
    dma::DmaMask,
    pci::{
        self,
        DeviceId,
        Vendor, //
    },
    prelude::*,
    InPlaceModule, //
};
use recovery::Supervisor;
use support::{
    debugfs::Dir,
    pci::Function, //
};

module! {
    type: Module,
    name: "mlxrs",
    description: "Mellanox ConnectX and InfiniHost InfiniBand driver",
    license: "GPL",
}

support::module_parameters! {
    auto_bind: bool as "bool" = true,
        "Bind every adapter that has no driver, and not only those whose driver_override is mlxrs";
    log_mtt_entries: u8 as "byte" = 0,
        "Log2 of the pages that can be registered at once, from 12 to 31 (0: to suit the machine)";
    srq_resize: bool as "bool" = false,
        "Let kernel SRQs grow on ConnectX, by a command that no card has been seen to run";
    tune_pci: bool as "bool" = false,
        "Raise the size of the adapter's PCI reads from what the BIOS has set to the largest";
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
        let debugfs = Dir::new(<Self as support::pci::Driver>::NAME)?;
        Ok(Self { debugfs })
    }
}

impl support::pci::Driver for Driver {
    type IdInfo = chip::Model;
    type Data = Supervisor;

    const NAME: &'static CStr = c"mlxrs";
    const ID_TABLE: pci::IdTable<chip::Model> = &PCI_TABLE;
    const DMA_MASK: DmaMask = DmaMask::new::<64>();
    const DMA_SEGMENT_SIZE: u32 = 1 << 30;

    fn probe(&self, function: Function, model: Option<&chip::Model>) -> Result<Supervisor> {
        if !parameters::auto_bind.value() && !function.is_assigned() {
            return Err(ENODEV);
        }
        let Some(model) = model else {
            dev_err!(function, "not an adapter that this driver knows\n");
            return Err(ENODEV);
        };
        Supervisor::new(function, *model, &self.debugfs)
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

const fn mellanox(device: u32) -> DeviceId {
    DeviceId::from_id(Vendor::MELLANOX, device)
}

const fn topspin(device: u32) -> DeviceId {
    DeviceId::from_id(Vendor::TOPSPIN, device)
}

// Not a `pci_device_table!`, whose aliases would have udev load this in the C drivers' place.
// Physical functions only: 0x1002 and 0x1004 are virtual ones.
static PCI_TABLE: IdArray<DeviceId, chip::Model, 35> = IdArray::new([
    // ConnectX and ConnectX-2.
    (mellanox(0x6340), &chip::CONNECTX),
    (mellanox(0x634a), &chip::CONNECTX),
    (mellanox(0x6354), &chip::CONNECTX),
    (mellanox(0x6732), &chip::CONNECTX),
    (mellanox(0x673c), &chip::CONNECTX),
    (mellanox(0x6368), &chip::CONNECTX),
    (mellanox(0x6750), &chip::CONNECTX),
    (mellanox(0x6372), &chip::CONNECTX),
    (mellanox(0x675a), &chip::CONNECTX),
    (mellanox(0x6764), &chip::CONNECTX),
    (mellanox(0x6746), &chip::CONNECTX),
    (mellanox(0x676e), &chip::CONNECTX),
    // ConnectX-3 and ConnectX-3 Pro.
    (mellanox(0x1003), &chip::CONNECTX_3),
    (mellanox(0x1005), &chip::CONNECTX_3),
    (mellanox(0x1006), &chip::CONNECTX_3),
    (mellanox(0x1007), &chip::CONNECTX_3),
    (mellanox(0x1008), &chip::CONNECTX_3),
    (mellanox(0x1009), &chip::CONNECTX_3),
    (mellanox(0x100a), &chip::CONNECTX_3),
    (mellanox(0x100b), &chip::CONNECTX_3),
    (mellanox(0x100c), &chip::CONNECTX_3),
    (mellanox(0x100d), &chip::CONNECTX_3),
    (mellanox(0x100e), &chip::CONNECTX_3),
    (mellanox(0x100f), &chip::CONNECTX_3),
    (mellanox(0x1010), &chip::CONNECTX_3),
    // InfiniHost.
    (mellanox(0x5a44), &chip::TAVOR),
    (topspin(0x5a44), &chip::TAVOR),
    (mellanox(0x6278), &chip::ARBEL_AS_TAVOR),
    (topspin(0x6278), &chip::ARBEL_AS_TAVOR),
    (mellanox(0x6282), &chip::ARBEL),
    (topspin(0x6282), &chip::ARBEL),
    (mellanox(0x6274), &chip::SINAI),
    (topspin(0x6274), &chip::SINAI),
    (mellanox(0x5e8c), &chip::SINAI),
    (topspin(0x5e8c), &chip::SINAI),
]);

/// The logarithm that contexts want for a size, rounded down. That of 0 is 0.
#[inline]
const fn log2(value: u32) -> u8 {
    // CAST: It is below 32.
    (value | 1).ilog2() as u8
}
