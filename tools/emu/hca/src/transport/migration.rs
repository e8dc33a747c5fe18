// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Automatic path migration. Every packet says whether its sender is in the migrated state.

use hca::event::EventType;
use hca::qp::MigrationState;

use super::hal::Path;
use super::qp::Qp;
use crate::device::Device;

/// The port and the LIDs by which a packet came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Route {
    pub(super) port: u8,
    pub(super) own_lid: u16,
    pub(super) peer_lid: u16,
}

fn route_of(path: &Path, device: &Device) -> Option<Route> {
    let port = path.address.port();
    Some(Route {
        port,
        own_lid: device
            .port(port)?
            .source_lid(path.address.source_path_bits()),
        peer_lid: path.address.dlid(),
    })
}

/// Makes the alternate path the primary one, which gets a full count of retries.
pub(super) fn migrate(qp: &mut Qp, device: &mut Device) {
    qp.context = qp.context.with_migration_state(MigrationState::MIGRATED);
    if route_of(&qp.paths.alternate, device).is_none() {
        return device.raise_for(EventType::PATH_MIGRATION_FAILED, qp.number);
    }
    qp.paths.primary = qp.paths.alternate;
    qp.outstanding.retries = 0;
    device.raise_for(EventType::PATH_MIGRATED, qp.number);
}

/// Follows the state that a packet shows the peer to be in, and says whether the packet counts.
pub(super) fn follow_peer(qp: &mut Qp, device: &mut Device, route: Route, migrated: bool) -> bool {
    match (qp.context.migration_state(), migrated) {
        (MigrationState::REARM, false) if route_of(&qp.paths.primary, device) == Some(route) => {
            qp.context = qp.context.with_migration_state(MigrationState::ARMED)
        }
        (MigrationState::ARMED, true) if route_of(&qp.paths.alternate, device) == Some(route) => {
            migrate(qp, device)
        }
        (MigrationState::ARMED, true) => {
            device.raise_for(EventType::PATH_MIGRATION_FAILED, qp.number);
            return false;
        }
        _ => {}
    }
    true
}
