// SPDX-License-Identifier: GPL-2.0

//! What all verbs objects of one adapter are created from.

use crate::{
    debugfs::Files,
    events::{
        Client,
        CqHandler, //
    },
    roce::Roce,
    statistics::Statistics, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    eq::EqNumbers,
    events::Listeners,
    groups::Groups,
    hca::Hca,
    records::QueueHal, //
};
use support::debugfs::DeviceDir;

/// An adapter whose interrupts work, as a probe hands it to this crate.
pub struct Parts {
    /// The name of its RDMA device, with `%d` for the lowest number that is free.
    pub name: &'static CStr,
    /// Ports 1 and 2, if they carry verbs over Ethernet.
    pub roce: [Option<Roce>; 2],
    /// The objects that its events can name.
    pub listeners: Arc<Listeners<CqHandler>>,
    /// Its EQs.
    pub eqs: Arc<EqNumbers>,
    /// Its multicast groups.
    pub groups: Arc<Groups>,
    /// The client that it was created with.
    pub client: Arc<Client>,
    /// The adapter.
    pub hca: Arc<Hca>,
}

/// The fields are in the order of teardown.
pub(crate) struct Device<Q> {
    pub(crate) files: Files,
    /// The resizes of all its CQs.
    pub(crate) resizes: Arc<Statistics>,
    roce: [Option<Roce>; 2],
    pub(crate) queues: Q,
    pub(crate) listeners: Arc<Listeners<CqHandler>>,
    pub(crate) eqs: Arc<EqNumbers>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) client: Arc<Client>,
    pub(crate) hca: Arc<Hca>,
}

impl<Q: QueueHal> Device<Q> {
    pub(crate) fn new(parts: Parts, debugfs: &DeviceDir) -> Result<Self> {
        let resizes = Arc::new(Statistics::new(), GFP_KERNEL)?;
        Ok(Self {
            files: Files::new(debugfs, &parts.hca, &resizes)?,
            resizes,
            roce: parts.roce,
            queues: Q::new(&parts.hca)?,
            listeners: parts.listeners,
            eqs: parts.eqs,
            groups: parts.groups,
            client: parts.client,
            hca: parts.hca,
        })
    }

    /// Port `number`, if it carries verbs over Ethernet.
    pub(crate) fn roce(&self, number: u8) -> Option<&Roce> {
        self.roce.get(usize::from(number).wrapping_sub(1))?.as_ref()
    }
}
