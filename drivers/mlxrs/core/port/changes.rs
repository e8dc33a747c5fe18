// SPDX-License-Identifier: GPL-2.0

//! Telling the client what the subnet manager has changed.
//!
//! Newer firmware announces it by events. With any other, the only notice is the subnet manager's
//! datagram on its way to firmware.

use super::state::Port;
use crate::{
    client::PortEvent,
    hca::Hca, //
};
use hca::{
    event::ManagementEqe,
    mad::{
        Attribute,
        Mad,
        PortInfo, //
    }, //
};

/// Raises each of `events` that has happened.
fn raise(hca: &Hca, port: &Port, events: &[(PortEvent, bool)]) {
    for &(event, _) in events.iter().filter(|(_, happened)| *happened) {
        if matches!(event, PortEvent::GidChange | PortEvent::PkeyChange) {
            let changes = &port.cache.table_changes;
            changes.set(changes.get().wrapping_add(1));
        }
        hca.cmd.client.port(port.number, event);
    }
}

fn table_events(attribute: Attribute) -> [(PortEvent, bool); 2] {
    [
        (PortEvent::PkeyChange, attribute == Attribute::PKEY_TABLE),
        (PortEvent::GidChange, attribute == Attribute::GUID_INFO),
    ]
}

/// Takes note of a Set that came in by `port`, and that firmware has carried out.
pub fn watch(hca: &Hca, port: &Port, set: &Mad, reply: &Mad) {
    let unannounced = !hca.caps.features.management_events;
    match set.attribute() {
        Attribute::PORT_INFO => {
            // The modifier may name the other port. Zero is the one that the packet came in by.
            let [named, ..] = set.attribute_modifier().to_le_bytes();
            let port = hca.port(named).unwrap_or(port);
            let info: PortInfo = reply.payload();
            let events = [
                (
                    PortEvent::GidChange,
                    info.gid_prefix() != port.cache.gid_prefix.get(),
                ),
                (
                    PortEvent::ClientReregister,
                    set.payload::<PortInfo>().client_reregister(),
                ),
                (
                    PortEvent::LidChange,
                    u32::from(info.lid()) != port.cache.lid.get(),
                ),
            ];
            port.cache.update(&info);
            if unannounced {
                raise(hca, port, &events);
            }
        }
        Attribute::SL_TO_VL_TABLE => port.cache.update_sl_to_vl(&reply.data()),
        attribute if unannounced => raise(hca, port, &table_events(attribute)),
        _ => {}
    }
}

/// Takes note of a change that firmware announces. Does not sleep.
pub(crate) fn announce(hca: &Hca, eqe: &ManagementEqe) {
    let Ok(port) = hca.port(eqe.port()) else {
        return;
    };
    match eqe.attribute() {
        Attribute::PORT_INFO => {}
        Attribute::SL_TO_VL_TABLE => return port.cache.sl_to_vl.set(eqe.sl_to_vl()),
        table => return raise(hca, port, &table_events(table)),
    }
    if eqe.sm_lid_changed() || eqe.sm_service_level_changed() {
        port.cache.sm_lid.set(eqe.sm_lid().into());
        port.cache
            .sm_service_level
            .set(eqe.sm_service_level().into());
    }
    let events = [
        (PortEvent::LidChange, eqe.lid_changed()),
        (PortEvent::GidChange, eqe.gid_prefix_changed()),
        (PortEvent::ClientReregister, eqe.client_reregister()),
    ];
    raise(hca, port, &events);
}
