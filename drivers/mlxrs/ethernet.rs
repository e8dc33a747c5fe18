// SPDX-License-Identifier: GPL-2.0

//! The Ethernet driver, or its absence in a kernel that lacks what it needs.

#[cfg(not(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK)))]
pub(crate) use absent::*;
#[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
pub(crate) use mlxrs_en::{
    Attachment,
    DevlinkRegistration,
    Interfaces, //
};

/// Whether Ethernet ports are served.
pub(crate) const IS_BUILT: bool = cfg!(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK));

#[cfg(not(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK)))]
mod absent {
    use kernel::{
        device::Device,
        prelude::*,
        sync::{
            aref::ARef,
            Arc, //
        }, //
    };
    use mlxrs_core::{
        caps::Protocol,
        ethernet::{
            adapter::Adapter,
            port::Port, //
        },
        hca::Hca, //
    };

    pub(crate) enum Attachment {}

    pub(crate) enum DevlinkRegistration {}

    #[derive(Default)]
    pub(crate) struct Interfaces {}

    impl Interfaces {
        pub(crate) fn attach(
            &mut self,
            _: &Hca,
            _: Option<Arc<Adapter>>,
        ) -> Result<Option<Attachment>> {
            Ok(None)
        }

        pub(crate) fn port(&self, _: usize) -> Option<(Port, ARef<Device>)> {
            None
        }

        pub(crate) fn devlink_ports(&self) -> DevlinkPorts {
            DevlinkPorts
        }
    }

    pub(crate) struct DevlinkPorts;

    impl DevlinkPorts {
        pub(crate) fn register(
            &self,
            _: impl Fn(usize, Option<Protocol>) -> Result,
        ) -> Result<Option<DevlinkRegistration>> {
            Ok(None)
        }
    }
}
