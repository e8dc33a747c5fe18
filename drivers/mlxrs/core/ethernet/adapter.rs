// SPDX-License-Identifier: GPL-2.0

//! What the Ethernet ports of one adapter share.

use super::addresses::AddressTable;
use crate::{
    eq::EqNumbers,
    events::EthernetListeners,
    groups::Groups,
    hal::connectx::datapath::Queues,
    hca::Hca,
    mpt::{
        Extent,
        Region, //
    },
    pd::Pd,
    records::QueueHal, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Atomic,
        Arc, //
    }, //
};
use queue::wqe::Access;

/// The address tables of one port.
pub(super) struct PortTables {
    pub(super) macs: Arc<AddressTable>,
    pub(super) vlans: Arc<AddressTable>,
    /// The MAC of its interface.
    pub(super) address: Atomic<u64>,
}

/// An adapter that is ready for Ethernet queues. The fields are in the order of teardown.
pub struct Adapter {
    /// All bus addresses, in a PD that only these queues have.
    pub(super) memory: Region<()>,
    pub(super) records: Queues,
    pub(super) groups: Arc<Groups>,
    pub(super) listeners: Arc<EthernetListeners>,
    pub(super) eqs: Arc<EqNumbers>,
    /// Those of ports 1 and 2, if they run Ethernet.
    pub(super) tables: [Option<PortTables>; 2],
    /// The adapter as a whole.
    pub hca: Arc<Hca>,
}

impl Adapter {
    /// Registers the memory that frames will lie in.
    pub fn new(
        hca: &Arc<Hca>,
        groups: &Arc<Groups>,
        listeners: &Arc<EthernetListeners>,
        eqs: &Arc<EqNumbers>,
    ) -> Result<Arc<Self>> {
        let extent = Extent {
            length: u64::MAX,
            page_shift: hca::PAGE_SHIFT,
            ..Extent::default()
        };
        let access = Access {
            local_write: true,
            ..Access::default()
        };
        let mut tables = [None, None];
        for ((number, port), tables) in (1..).zip(&hca.caps.ports).zip(&mut tables) {
            if port.ethernet {
                *tables = Some(PortTables {
                    macs: AddressTable::of_macs(&hca.cmd, number, port.macs)?,
                    vlans: AddressTable::of_vlans(&hca.cmd, number, port.vlans)?,
                    address: Atomic::new(port.mac),
                });
            }
        }
        let adapter = Self {
            tables,
            memory: Region::new(hca, &Pd::new(&hca.tables)?, access, extent)?,
            records: Queues::new(hca)?,
            groups: groups.clone(),
            listeners: listeners.clone(),
            eqs: eqs.clone(),
            hca: hca.clone(),
        };
        Ok(Arc::new(adapter, GFP_KERNEL)?)
    }

    /// How many completion vectors there are. It is at least 1.
    pub fn vectors(&self) -> usize {
        self.eqs.completion.len()
    }

    /// The vector that serves queue `index`.
    pub(super) fn vector(&self, index: usize) -> usize {
        index.checked_rem(self.vectors()).unwrap_or(0)
    }

    /// The interrupt that serves queue `index`.
    pub fn irq(&self, index: usize) -> Option<u32> {
        self.eqs.irqs.get(self.vector(index)).copied()
    }
}
