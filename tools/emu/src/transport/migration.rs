// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Automatic path migration. Every packet says whether its sender is in the migrated state.

use hca::{event::EventType, qp::MigrationState};

use super::{Path, Qp};
use crate::adapter::Device;

/// The way that a packet came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub(super) port: u8,
    pub(super) own_lid: u16,
    pub(super) peer_lid: u16,
}

impl Path {
    fn route(&self, device: &Device) -> Option<Route> {
        let port = self.address.port();
        Some(Route {
            port,
            own_lid: device
                .agent
                .port(port)?
                .source_lid(self.address.source_path_bits()),
            peer_lid: self.address.dlid(),
        })
    }
}

impl Qp {
    pub(super) fn is_migrated(&self) -> bool {
        self.context.migration_state() == MigrationState::MIGRATED
    }

    pub(super) fn is_armed(&self) -> bool {
        self.context.migration_state() == MigrationState::ARMED
    }

    /// Makes the alternate path the primary one, which gets a full count of retries.
    pub(super) fn migrate(&mut self, device: &mut Device) {
        self.context = self.context.with_migration_state(MigrationState::MIGRATED);
        if self.paths.alternate.route(device).is_none() {
            return device.raise_for(EventType::PATH_MIGRATION_FAILED, self.number);
        }
        self.paths.primary = self.paths.alternate;
        self.attempts.timeouts = 0;
        device.raise_for(EventType::PATH_MIGRATED, self.number);
    }

    /// Follows the state that a packet shows the peer to be in, and says whether the packet counts.
    pub(super) fn follow_peer(
        &mut self,
        device: &mut Device,
        route: Route,
        migrated: bool,
    ) -> bool {
        match (self.context.migration_state(), migrated) {
            (MigrationState::REARM, false) if self.paths.primary.route(device) == Some(route) => {
                self.context = self.context.with_migration_state(MigrationState::ARMED)
            }
            (MigrationState::ARMED, true) if self.paths.alternate.route(device) == Some(route) => {
                self.migrate(device)
            }
            (MigrationState::ARMED, true) => {
                device.raise_for(EventType::PATH_MIGRATION_FAILED, self.number);
                return false;
            }
            _ => {}
        }
        true
    }
}
