// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Answers MADs, and raises the events that tell a driver what has changed on its ports.

use hca::event::{Eqe, EventType, ManagementEqe, PortChange};
use hca::mad::{Attribute, Class, Mad, MadStatus, Method, PortInfo};
use hca::packet::PERMISSIVE_LID;
use wire::{Burst, Payload};

use crate::device::Device;

pub(crate) fn is_subnet(mad: &Mad) -> bool {
    matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED)
}

pub(crate) fn is_subnet_set(mad: &Mad) -> bool {
    is_subnet(mad) && mad.method() == Method::SET
}

/// The response to a MAD that came in by `port`. Raises an event for what it has changed.
pub(crate) fn respond(device: &mut Device, port: u8, mad: &Mad) -> Mad {
    let watched = device.params.caps.port_management_events()
        && is_subnet_set(mad)
        && (device.params.caps.sl_to_vl_event() || mad.attribute() != Attribute::SL_TO_VL_TABLE);
    let before = watched.then(|| {
        device
            .ports
            .agent
            .respond(port, &mad.with_method(Method::GET))
    });
    let response = device.ports.agent.respond(port, mad);
    if let Some(event) = before.and_then(|before| change_event(port, &before, &response)) {
        device.raise(Eqe::from_words(*event.words()));
    }
    response
}

/// Takes a Set away from QP0, as secure-host firmware does. Says whether `burst` was one.
pub(crate) fn intercept(device: &mut Device, port: u8, burst: &Burst) -> bool {
    let is_own = |mad: &Mad| is_subnet_set(mad) && mad.attribute() != Attribute::SM_INFO;
    let candidate = (device.ports.intercepts_sets && burst.management).then(|| burst.mad());
    let Some(mad) = candidate.flatten().filter(is_own) else {
        return false;
    };
    let (directed, hops) = (mad.class() == Class::SUBNET_DIRECTED, mad.hop_count());
    let mut way_back = mad.return_path();
    let ends_here = mad.hop_pointer() == hops && usize::from(hops) < way_back.len();
    if directed && !ends_here || !device.ports.agent.admits(port, &mad) {
        return true;
    }

    let mut response = respond(device, port, &mad);
    let mut source = burst.dlid;
    if directed {
        way_back[usize::from(hops)] = port;
        response = response.with_returning(true).with_return_path(way_back);
        source = PERMISSIVE_LID;
    }
    let payload = Payload::Bytes(response.to_bytes().into());
    device
        .ports
        .outbox
        .push_back((port, Burst::datagram(source, burst.slid, payload)));
    true
}

/// Raises an event for each port that has become active, or has ceased to be.
pub(crate) fn report_port_changes(device: &mut Device) {
    for number in 1..=device.params.config.ports {
        let Some(port) = device.ports.agent.port_mut(number) else {
            continue;
        };
        let active = port.is_active();
        if std::mem::replace(&mut port.reported_active, active) != active {
            log::info!(
                "hca{}: port {number} is {}",
                device.monitor.index,
                port.info.state()
            );
            raise_port_change(device, number, active);
        }
    }
}

pub(crate) fn raise_port_change(device: &mut Device, port: u8, active: bool) {
    let change = if active {
        PortChange::ACTIVE
    } else {
        PortChange::DOWN
    };
    let event = Eqe::zeroed().with_kind(EventType::PORT_CHANGE);
    device.raise(event.with_port_change(change).with_port(port));
}

/// The event for a Set that came in by `port`, given its response and that to a Get just before.
fn change_event(port: u8, before: &Mad, after: &Mad) -> Option<ManagementEqe> {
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
            return port_info_event(
                event.with_port(named.unwrap_or(port)),
                before.payload(),
                after.payload(),
            );
        }
        Attribute::SL_TO_VL_TABLE => {
            let table = u64::from_be_bytes(*after.data().first_chunk()?);
            return (before.data() != after.data()).then(|| event.with_sl_to_vl(table));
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

fn port_info_event(event: ManagementEqe, old: PortInfo, new: PortInfo) -> Option<ManagementEqe> {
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
