// SPDX-License-Identifier: GPL-2.0

//! The Ethernet driver, or its absence in a kernel without page pools.

#[cfg(CONFIG_PAGE_POOL)]
use mlxrs_core::ethernet::adapter::Adapter;
#[cfg(CONFIG_PAGE_POOL)]
pub(crate) use mlxrs_en::{
    Attachment,
    Interfaces, //
};
use {
    kernel::prelude::*,
    mlxrs_ib::Parts, //
};

/// Whether Ethernet ports are served.
pub(crate) const IS_BUILT: bool = cfg!(CONFIG_PAGE_POOL);

/// Puts the adapter under `interfaces`, or removes those if it has no Ethernet port.
#[cfg(CONFIG_PAGE_POOL)]
pub(crate) fn attach(interfaces: &mut Interfaces, parts: &Parts) -> Result<Option<Attachment>> {
    let Some(listeners) = &parts.listeners.ethernet else {
        *interfaces = Interfaces::default();
        return Ok(None);
    };
    let adapter = Adapter::new(&parts.hca, &parts.groups, listeners, &parts.eqs)?;
    interfaces.attach(&adapter).map(Some)
}

#[cfg(not(CONFIG_PAGE_POOL))]
#[derive(Default)]
pub(crate) struct Interfaces {}

#[cfg(not(CONFIG_PAGE_POOL))]
pub(crate) enum Attachment {}

#[cfg(not(CONFIG_PAGE_POOL))]
pub(crate) fn attach(_interfaces: &mut Interfaces, _parts: &Parts) -> Result<Option<Attachment>> {
    Ok(None)
}
