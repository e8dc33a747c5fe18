// SPDX-License-Identifier: GPL-2.0 OR MIT

//! MAD_IFC, and the events by which ConnectX tells a driver what the subnet manager has changed.

use hca::{
    command::{modifier, Status},
    event::{Eqe, EventType, ManagementEqe},
    mad::{Attribute, Class, Mad, MadStatus, Method, PortInfo},
};

use super::{Command, Reply};
use crate::{
    adapter::{Adapter, Device},
    chip::Family,
    config::Quirk,
};

const FIRST_VENDOR_ATTRIBUTE: u16 = 0xff00;

fn is_subnet(mad: &Mad) -> bool {
    matches!(mad.class(), Class::SUBNET | Class::SUBNET_DIRECTED)
}

pub(super) fn is_subnet_set(mad: &Mad) -> bool {
    is_subnet(mad) && mad.method() == Method::SET
}

/// Whether the chip's C driver ever passes such a MAD to firmware.
fn has_agent(family: Family, mad: &Mad) -> bool {
    let is_connectx = family == Family::ConnectX;
    match mad.class() {
        _ if is_subnet(mad) => {
            mad.attribute() != Attribute::SM_INFO
                && (is_connectx || mad.attribute().0 < FIRST_VENDOR_ATTRIBUTE)
        }
        Class::PERFORMANCE | Class::MELLANOX_1 | Class::MELLANOX_2 => true,
        Class::CONGESTION => is_connectx,
        _ => false,
    }
}

impl Adapter {
    pub(super) fn process_mad(&mut self, command: &Command) -> Reply {
        let mad: Mad = self.device.inbox(command)?.get();
        let outbox = self.device.outbox(command)?;
        self.port_of(command)?;
        let (device, port) = (&mut self.device, command.input_modifier as u8);
        require!(
            !device.config.has_quirk(Quirk::StrictAgent) || has_agent(device.config.family(), &mad),
            BadParameter,
            "no agent takes attribute {} of class {}",
            mad.attribute(),
            mad.class()
        );
        let locked = device.caps.mad_demux() && !device.intercepts_sets && is_subnet_set(&mad);
        if locked
            || command.modifier & modifier::IGNORE_M_KEY == 0 && !device.agent.admits(port, &mad)
        {
            return Err(Status::BAD_PKT.into());
        }
        // The adapter has sent no trap, so there is none to stop.
        if mad.method() == Method::TRAP_REPRESS {
            return outbox.put(&mad);
        }
        outbox.put(&device.respond(port, &mad))
    }
}

impl Device {
    /// The response to a MAD that came in by `port`. Raises an event for what it has changed.
    pub(super) fn respond(&mut self, port: u8, mad: &Mad) -> Mad {
        let watched = self.caps.port_management_events()
            && is_subnet_set(mad)
            && (self.caps.sl_to_vl_event() || mad.attribute() != Attribute::SL_TO_VL_TABLE);
        let before = watched.then(|| self.agent.respond(port, &mad.with_method(Method::GET)));
        let response = self.agent.respond(port, mad);
        if let Some(event) = before.and_then(|before| change(port, &before, &response)) {
            self.raise(Eqe::from_words(*event.words()));
        }
        response
    }
}

/// The event for a Set that came in by `port`, given its response and that to a Get just before.
fn change(port: u8, before: &Mad, after: &Mad) -> Option<ManagementEqe> {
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
