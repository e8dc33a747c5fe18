// SPDX-License-Identifier: GPL-2.0

//! A bound PCI function: its service, and the ways in which the bus and users reach that.

#[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
use crate::devlink;
use crate::{
    probe::Card,
    recovery::{
        Replacer,
        Service, //
    },
    sysfs::{
        self,
        PortFile, //
    }, //
};
use kernel::{
    prelude::*,
    static_lock_class,
    sync::Arc, //
};
use support::{
    debugfs::Dir,
    pci::Function,
    periodic::Periodic,
    sysfs::Attribute, //
};

/// The fields are in the order of teardown.
pub(crate) struct Supervisor {
    #[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
    _devlink: Option<devlink::Registration>,
    _port_files: Option<KVec<Attribute<PortFile>>>,
    replacer: Periodic<Replacer>,
    service: Arc<Service>,
}

impl Supervisor {
    /// Probes the first adapter of `function`, and keeps it in service.
    pub(crate) fn new(function: Function, card: Card, debugfs: &Dir) -> Result<Self> {
        let service = Service::new(function, card, debugfs)?;
        let port_files = card
            .has_port_types()
            .then(|| sysfs::port_files(&service))
            .transpose()?;
        #[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
        let (devlink, publish) = devlink::register(&service)?.unzip();
        #[cfg(not(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK)))]
        let publish = None;
        let replacer = Replacer::new(service.clone(), publish);
        Ok(Self {
            #[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
            _devlink: devlink,
            _port_files: port_files,
            replacer: Periodic::new(&service.function, replacer, static_lock_class!())?,
            service,
        })
    }

    pub(crate) fn abandon(&self) {
        self.service.abandon(|| self.replacer.hasten());
    }

    pub(crate) fn suspend(&self) -> Result {
        self.service.suspend(|| self.replacer.hasten())
    }

    /// Replaces the adapter, which has been reset.
    pub(crate) fn restart(&self) {
        if self.service.is_serving() {
            self.abandon();
        }
        self.service.resume();
    }

    pub(crate) fn shutdown(&self) {
        self.service.shutdown();
    }
}
