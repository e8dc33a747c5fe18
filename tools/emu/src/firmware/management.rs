// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX: the events that tell a driver what the subnet manager has changed.

use hca::{
    event::{EventType, ManagementEqe},
    mad::{Attribute, Class, Mad, MadStatus, Method, PortInfo},
};

pub(super) fn is_subnet_set(mad: &Mad) -> bool {
    matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED) && mad.method() == Method::SET
}

/// The event for a Set that came in by `port`, given its response and that to a Get just before.
pub(super) fn change(port: u8, before: &Mad, after: &Mad) -> Option<ManagementEqe> {
    if after.status() != MadStatus::OK {
        return None;
    }
    let modifier = after.attribute_modifier();
    let event = ManagementEqe::zeroed()
        .with_kind(EventType::PORT_MANAGEMENT_CHANGE)
        .with_attribute(after.attribute())
        .with_port(port);
    let entry_size = match after.attribute() {
        Attribute::PORT_INFO => {
            let named = Some(modifier as u8).filter(|&named| named != 0);
            return port_change(
                event.with_port(named.unwrap_or(port)),
                before.payload(),
                after.payload(),
            );
        }
        Attribute::PKEY_TABLE => size_of::<u16>(),
        Attribute::GUID_INFO => size_of::<u64>(),
        _ => return None,
    };
    let (old, new) = (before.data(), after.data());
    let entries = old.chunks(entry_size).zip(new.chunks(entry_size));
    let changed = entries
        .rev()
        .fold(0, |mask, (old, new)| (mask << 1) | u32::from(old != new));
    (changed != 0).then(|| {
        event
            .with_block(modifier & 0xffff)
            .with_changed_entries(changed)
    })
}

fn port_change(event: ManagementEqe, old: PortInfo, new: PortInfo) -> Option<ManagementEqe> {
    let unchanged = event
        .with_lid(new.lid())
        .with_sm_lid(new.sm_lid())
        .with_sm_service_level(new.sm_service_level())
        .with_gid_prefix(new.gid_prefix());
    let event = unchanged
        .with_lid_changed((old.lid(), old.lmc()) != (new.lid(), new.lmc()))
        .with_sm_lid_changed(old.sm_lid() != new.sm_lid())
        .with_sm_service_level_changed(old.sm_service_level() != new.sm_service_level())
        .with_gid_prefix_changed(old.gid_prefix() != new.gid_prefix())
        .with_client_reregister(new.client_reregister());
    (event != unchanged).then_some(event)
}
