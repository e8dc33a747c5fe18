// SPDX-License-Identifier: GPL-2.0

//! The Ethernet driver, or its absence in a kernel that lacks what it needs.

#[cfg(not(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK)))]
pub(crate) use absent::*;
#[cfg(all(CONFIG_PAGE_POOL, CONFIG_NET_DEVLINK))]
pub(crate) use mlxrs_en::{
    Attachment,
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
        ethernet::{
            adapter::Adapter,
            port::Port, //
        },
        hca::Hca, //
    };

    pub(crate) enum Attachment {}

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

        pub(crate) fn show_rdma_device(&self, _: &Hca, _: Option<&Device>) {}

        pub(crate) fn port(&self, _: usize) -> Option<(Port, ARef<Device>)> {
            None
        }
    }
}
