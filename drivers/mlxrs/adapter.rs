// SPDX-License-Identifier: GPL-2.0

//! An adapter from one reset to the next, and taking it down.

use crate::{
    ethernet::Attachment,
    watchdog::Watchdog, //
};
use kernel::{
    device::Device,
    io::poll::read_poll_timeout,
    prelude::*,
    str::CString,
    sync::Arc,
    time::Delta, //
};
use mlxrs_core::{
    hca::Hca,
    undo::Undo, //
};
use mlxrs_ib::{
    Client,
    IbDevice, //
};
use support::{
    debugfs::{
        DeviceDir,
        File, //
    },
    periodic::Periodic, //
};

/// How long the objects of an adapter that has been unregistered may keep its successor waiting.
const GRACE: Delta = Delta::from_secs(10);
const POLL_INTERVAL: Delta = Delta::from_millis(10);

/// What only one adapter at a time can have. The fields are in the order of teardown.
pub(crate) struct Wiring {
    pub(crate) _special_qps: [Option<Undo>; 2],
    pub(crate) _interrupts: KBox<dyn Send + Sync>,
}

/// An adapter that has been probed. The fields are in the order of teardown.
///
/// Dropping it waits until consumers have destroyed every object.
pub(crate) struct Adapter {
    /// Absent if no port carries verbs. Its consumers take their leave over the Ethernet ports.
    pub(crate) ib: Option<KBox<dyn IbDevice>>,
    pub(crate) ethernet: Option<Attachment>,
    pub(crate) _resources: File,
    pub(crate) _watchdog: Periodic<Watchdog>,
    pub(crate) wiring: Option<Wiring>,
    pub(crate) directory: DeviceDir,
    pub(crate) client: Arc<Client>,
    pub(crate) hca: Arc<Hca>,
}

impl Adapter {
    /// Unregisters the adapter, and makes way for another on the same PCI function.
    ///
    /// If consumers keep objects, it returns what those need. That has been cut off from the
    /// hardware, and has `serial` in the name of its debugfs directory.
    pub(crate) fn retire(mut self, serial: u32) -> Option<Self> {
        if self.hca.cmd.is_stopped() {
            self.ethernet = None;
        }
        let function = self.hca.function();
        self.ib.as_mut()?.unregister(function);
        self.ethernet = None;
        let is_held = || Ok(self.client.is_held());
        read_poll_timeout(is_held, |held| !held, POLL_INTERVAL, GRACE).err()?;

        self.hca.cmd.abandon();
        self.wiring = None;
        self.hca.cmd.release();
        let device: &Device = function.as_ref();
        if let Ok(hidden) = CString::try_from_fmt(fmt!(".{}.{}", device.name(), serial)) {
            self.directory.rename(&hidden);
        }
        Some(self)
    }
}
