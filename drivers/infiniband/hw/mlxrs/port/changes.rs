// SPDX-License-Identifier: GPL-2.0

//! Telling ib_core what the subnet manager has changed.
//!
//! Newer firmware announces it by events. With any other, the only notice is the subnet manager's
//! datagram on its way to firmware.

use super::Port;
use crate::{
    chip::Chip,
    hardware::Hardware, //
};
use hca::{
    event::ManagementEqe,
    mad::{
        Attribute,
        Mad,
        PortInfo, //
    }, //
};
use rdma::device::PortEvent;

/// Raises each of `events` that has happened.
fn raise<C: Chip>(hardware: &Hardware<C>, port: &Port, events: &[(PortEvent, bool)]) {
    for &(event, _) in events.iter().filter(|(_, happened)| *happened) {
        if matches!(event, PortEvent::GidChange | PortEvent::PkeyChange) {
            let changes = &port.seen.table_changes;
            changes.set(changes.get().wrapping_add(1));
        }
        hardware.device.port_event(port.number, event);
    }
}

fn table_events(attribute: Attribute) -> [(PortEvent, bool); 2] {
    [
        (PortEvent::PkeyChange, attribute == Attribute::PKEY_TABLE),
        (PortEvent::GidChange, attribute == Attribute::GUID_INFO),
    ]
}

/// Takes note of a Set that came in by `port`, and that firmware has carried out.
pub(crate) fn watch<C: Chip>(hardware: &Hardware<C>, port: &Port, set: &Mad, reply: &Mad) {
    let unannounced = !C::announces_changes(hardware);
    match set.attribute() {
        Attribute::PORT_INFO => {
            // The modifier may name the other port. Zero is the one that the packet came in by.
            let [named, ..] = set.attribute_modifier().to_le_bytes();
            let port = hardware.port(named).unwrap_or(port);
            let info: PortInfo = reply.payload();
            let events = [
                (
                    PortEvent::GidChange,
                    info.gid_prefix() != port.seen.gid_prefix.get(),
                ),
                (
                    PortEvent::ClientReregister,
                    set.payload::<PortInfo>().client_reregister(),
                ),
                (
                    PortEvent::LidChange,
                    u32::from(info.lid()) != port.seen.lid.get(),
                ),
            ];
            port.seen.update(&info);
            if unannounced {
                raise(hardware, port, &events);
            }
        }
        Attribute::SL_TO_VL_TABLE => port.seen.update_lanes(&reply.data()),
        attribute if unannounced => raise(hardware, port, &table_events(attribute)),
        _ => {}
    }
}

/// Takes note of a change that firmware announces. Does not sleep.
pub(crate) fn announce<C: Chip>(hardware: &Hardware<C>, eqe: &ManagementEqe) {
    let Ok(port) = hardware.port(eqe.port()) else {
        return;
    };
    match eqe.attribute() {
        Attribute::PORT_INFO => {}
        Attribute::SL_TO_VL_TABLE => return port.seen.lanes.set(eqe.sl_to_vl()),
        table => return raise(hardware, port, &table_events(table)),
    }
    if eqe.sm_lid_changed() || eqe.sm_service_level_changed() {
        port.seen.sm_lid.set(eqe.sm_lid().into());
        port.seen
            .sm_service_level
            .set(eqe.sm_service_level().into());
    }
    let events = [
        (PortEvent::LidChange, eqe.lid_changed()),
        (PortEvent::GidChange, eqe.gid_prefix_changed()),
        (PortEvent::ClientReregister, eqe.client_reregister()),
    ];
    raise(hardware, port, &events);
}
