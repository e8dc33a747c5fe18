// SPDX-License-Identifier: GPL-2.0

//! The adapters, and what differs between them.
//!
//! Each module of the driver states what it needs of a chip as a trait of its own. [`Chip`] is
//! their sum, and the rest of the driver is generic over it, so nothing is dispatched at run time.

mod arbel;
mod connectx;
mod infinihost;
mod tavor;

pub(crate) use connectx::ConnectX;

use crate::{
    abi::UserAbi,
    ah::Addressing,
    cq::CompletionQueues,
    eq::EventQueues,
    firmware::Quirks,
    hardware::Boot,
    multicast::Multicast,
    port::Ports,
    qp::{
        Posting,
        QueuePairs, //
    },
    srq::SharedQueues, //
};
use hca::firmware::QueryFw;
use kernel::prelude::*;
use support::pci::Function;

pub(crate) type Tavor = infinihost::InfiniHost<tavor::Tavor>;
pub(crate) type Arbel = infinihost::InfiniHost<arbel::Arbel>;

pub(crate) trait Chip:
    Boot
    + EventQueues
    + Ports
    + Multicast
    + Addressing
    + CompletionQueues
    + QueuePairs
    + Posting
    + SharedQueues
    + UserAbi
    + Send
    + Sync
    + 'static
{
}

impl Chip for ConnectX {}
impl<G: infinihost::Generation> Chip for infinihost::InfiniHost<G> {}

/// A programming model.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    ConnectX,
    Tavor,
    Arbel,
}

/// What a PCI ID says about an adapter.
#[derive(Clone, Copy)]
pub(crate) struct Model {
    pub(crate) family: Family,
    pub(crate) quirks: Quirks,
    /// The part number that sysfs shows, unless it is made from the device ID.
    pub(crate) name: Option<&'static str>,
    /// ConnectX: the ports can sense their protocol, though firmware does not say so.
    pub(crate) senses_ports: bool,
    /// Sinai: memory keys follow a pattern that makes their lookup faster.
    pub(crate) sinai: bool,
    /// The last firmware that was released for it, if earlier ones are known to have faults.
    final_firmware: Version,
}

/// The major, minor and subminor number of a firmware.
type Version = [u16; 3];

impl Model {
    const fn connectx(senses_ports: bool) -> Self {
        Self {
            family: Family::ConnectX,
            quirks: Quirks {
                toggles: true,
                ownership: Some(hca::connectx::OWNERSHIP),
                flash_semaphore: Some(hca::connectx::FLASH_SEMAPHORE),
                internal_bridge: None,
            },
            name: None,
            senses_ports,
            sinai: false,
            final_firmware: [0; 3],
        }
    }

    const fn infinihost(family: Family, name: &'static str, final_firmware: Version) -> Self {
        Self {
            family,
            quirks: Quirks {
                toggles: false,
                ownership: None,
                flash_semaphore: None,
                internal_bridge: None,
            },
            name: Some(name),
            senses_ports: false,
            sinai: false,
            final_firmware,
        }
    }

    /// Suggests an update if the firmware is old.
    pub(crate) fn check_firmware(&self, function: &Function, info: &QueryFw) {
        let (found, [major, minor, subminor]) = (
            [info.major(), info.minor(), info.subminor()],
            self.final_firmware,
        );
        if found < self.final_firmware {
            dev_warn!(
                function,
                "firmware {}.{}.{} is old; if the adapter misbehaves, update it to {}.{}.{}\n",
                info.major(),
                info.minor(),
                info.subminor(),
                major,
                minor,
                subminor
            );
        }
    }
}

pub(crate) const CONNECTX: Model = Model::connectx(true);
pub(crate) const CONNECTX_3: Model = Model::connectx(false);
pub(crate) const TAVOR: Model = {
    let mut model = Model::infinihost(Family::Tavor, "MT23108", [3, 5, 0]);
    model.quirks.internal_bridge = Some(0x5a46);
    model
};
pub(crate) const ARBEL_AS_TAVOR: Model =
    Model::infinihost(Family::Tavor, "MT25208 (MT23108 compat mode)", [4, 8, 200]);
pub(crate) const ARBEL: Model = Model::infinihost(Family::Arbel, "MT25208", [5, 3, 0]);
pub(crate) const SINAI: Model = Model {
    sinai: true,
    ..Model::infinihost(Family::Arbel, "MT25204", [1, 2, 0])
};
