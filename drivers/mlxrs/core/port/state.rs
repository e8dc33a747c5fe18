// SPDX-License-Identifier: GPL-2.0

//! What the driver remembers of a port.

use crate::caps::PortCaps;
use hca::mad::PortInfo;
use support::Volatile;

/// The rate of one lane at the slowest speed.
pub(crate) const SDR_MBPS: u32 = 2500;

/// A port of the adapter.
pub struct Port {
    /// Its number, counted from 1.
    pub number: u8,
    /// What it can do.
    pub caps: PortCaps,
    /// What the subnet manager last set.
    pub cache: PortCache,
    /// Not zero if its last event said that it is up.
    pub(crate) is_active: Volatile<u32>,
}

impl Port {
    pub(crate) fn new(number: u8, caps: PortCaps) -> Self {
        Self {
            number,
            caps,
            cache: PortCache::default(),
            is_active: Volatile::default(),
        }
    }
}

/// What the subnet manager last set, for code that cannot sleep to ask firmware.
#[derive(Default)]
pub struct PortCache {
    pub(crate) lid: Volatile<u32>,
    pub(crate) gid_prefix: Volatile<u64>,
    /// The subnet manager's LID.
    pub sm_lid: Volatile<u32>,
    /// The service level that reaches the subnet manager.
    pub sm_service_level: Volatile<u32>,
    /// The link's rate in Mb/s. Speeds beyond QDR count as QDR.
    pub(crate) rate: Volatile<u32>,
    /// The virtual lane of each service level, in four bits each, starting at the top.
    pub(crate) sl_to_vl: Volatile<u64>,
    /// Takes a new value whenever the GID or P_Key table has changed.
    pub table_changes: Volatile<u32>,
}

impl PortCache {
    pub(crate) fn update(&self, info: &PortInfo) {
        self.lid.set(info.lid().into());
        self.gid_prefix.set(info.gid_prefix());
        self.sm_lid.set(info.sm_lid().into());
        self.sm_service_level.set(info.sm_service_level().into());
        self.update_rate(info);
    }

    /// Takes the link's rate, which changes without any event.
    pub fn update_rate(&self, info: &PortInfo) {
        let lanes = match info.width() {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        };
        self.rate.set(lanes * u32::from(info.speed()) * SDR_MBPS);
    }

    /// Takes the payload of an SL-to-VL mapping table.
    pub(crate) fn update_sl_to_vl(&self, table: &[u8; 64]) {
        let first = table.first_chunk().copied().unwrap_or_default();
        self.sl_to_vl.set(u64::from_be_bytes(first));
    }

    /// The virtual lane of a service level.
    #[inline]
    pub fn virtual_lane(&self, service_level: u8) -> u8 {
        // CAST: Masked to four bits.
        (self.sl_to_vl.get() >> (60 - 4 * (service_level & 0xf)) & 0xf) as u8
    }
}
