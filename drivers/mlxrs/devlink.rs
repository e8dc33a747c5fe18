// SPDX-License-Identifier: GPL-2.0

//! A ConnectX's devlink commands, parameters and regions, under the names that `mlx4_core` has.

use crate::{
    probe::MAX_MACS,
    recovery::{
        Publish,
        Service, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    caps::Protocol,
    crash_dump, //
};
use net::devlink::{
    self,
    Name,
    Operations,
    Param,
    PortType,
    Region,
    SnapshotId, //
};

/// How many snapshots each region keeps.
const SNAPSHOTS: u32 = 8;

pub(crate) type Registration = devlink::Registration<Commands>;

pub(crate) struct Commands(Arc<Service>);

fn require(condition: bool, otherwise: &'static CStr) -> Result<(), &'static CStr> {
    condition.then_some(()).ok_or(otherwise)
}

impl Operations for Commands {
    const PARAMS: &'static [Param<Self>] = &[
        Param {
            name: Name::InternalErrorReset,
            at_runtime: true,
            check: |on| {
                let why = c"Only a reset stops a failed adapter's DMA; region_snapshot_enable saves its state";
                require(on != 0, why)
            },
            get: |_| 1,
            set: |_, _| Ok(()),
        },
        Param {
            name: Name::MaxMacs,
            at_runtime: false,
            check: |count| {
                let why = c"max_macs must be a power of two from 1 to 128";
                require(count.is_power_of_two() && count <= MAX_MACS.into(), why)
            },
            get: |this| this.0.state.lock().lasting.options.max_macs.into(),
            set: |this, count| {
                this.0.state.lock().lasting.options.max_macs = count.try_into()?;
                Ok(())
            },
        },
        Param {
            name: Name::RegionSnapshot,
            at_runtime: true,
            check: |_| Ok(()),
            get: |this| this.0.state.lock().dumps_crashes.into(),
            set: |this, on| this.0.state.lock().set_dumps_crashes(on != 0),
        },
        Param {
            name: Name::Flag(c"enable_64b_cqe_eqe"),
            at_runtime: false,
            check: |_| Ok(()),
            get: |this| this.0.state.lock().lasting.options.large_entries.into(),
            set: |this, on| {
                this.0.state.lock().lasting.options.large_entries = on != 0;
                Ok(())
            },
        },
        // With pages of 4 KiB both values mean the same.
        Param {
            name: Name::Flag(c"enable_4k_uar"),
            at_runtime: false,
            check: |on| {
                require(
                    on == 0 || PAGE_SIZE == 4096,
                    c"A UAR is always a whole page",
                )
            },
            get: |_| 0,
            set: |_, _| Ok(()),
        },
    ];

    fn set_port_type(&self, number: u32, wanted: PortType) -> Result {
        let protocol = match wanted {
            PortType::Auto => None,
            PortType::Ethernet => Some(Protocol::Ethernet),
            PortType::InfiniBand => Some(Protocol::InfiniBand),
        };
        self.0
            .set_port_type((number as usize).wrapping_sub(1), protocol)
    }

    fn reload_down(&self) -> Result {
        // The bus may be resetting the adapter. It holds the device's lock only during each callback.
        if !self.0.is_serving() {
            return Err(EBUSY);
        }
        self.0.suspend(|| ())?;
        self.0.state.lock().lasting.interfaces.remove();
        Ok(())
    }

    fn reload_up(&self) -> Result {
        self.0.resume().then_some(()).ok_or(EIO)
    }
}

/// Shows the function to devlink, unless it is an InfiniHost. Also returns what fills its regions.
pub(crate) fn register(service: &Arc<Service>) -> Result<Option<(Registration, Publish)>> {
    let Some(devlink) = service.state.lock().lasting.interfaces.devlink() else {
        return Ok(None);
    };
    let [cr_space, health] = crash_dump::SIZES;
    let regions = [
        Region::new(&devlink, c"cr-space", cr_space, SNAPSHOTS)?,
        Region::new(&devlink, c"fw-health", health, SNAPSHOTS)?,
    ];
    let registration = Registration::new(&devlink, Commands(service.clone()))?;
    let function = service.function.clone();
    let publish = move |parts: [KVVec<u8>; 2]| {
        let added = SnapshotId::new(&devlink).and_then(|id| {
            let mut each = regions.iter().zip(parts);
            each.try_for_each(|(region, bytes)| region.add(&id, bytes))?;
            Ok(id.get())
        });
        match added {
            Ok(id) => dev_info!(
                function,
                "devlink has the failed adapter's registers as snapshot {}\n",
                id
            ),
            Err(error) => dev_warn!(function, "cannot keep a snapshot: {:?}\n", error),
        }
    };
    Ok(Some((registration, KBox::new(publish, GFP_KERNEL)?)))
}
