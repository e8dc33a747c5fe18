// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A switch's tables. It forwards by what a subnet manager puts in them, and by nothing else.

use hca::mad::{Attribute, Mad, MadStatus, SwitchInfo};
use hca::packet::FIRST_MULTICAST_LID;
use wire::agent::{exchange_block, Answer};

const UNICAST_LIDS: usize = FIRST_MULTICAST_LID as usize;
const MULTICAST_LIDS: usize = 1024;
/// A multicast table has one bit for each of this many ports.
const PORTS_PER_MASK: u8 = 16;
const NO_ROUTE: u8 = 0xff;

pub(crate) struct Tables {
    ports: u8,
    info: SwitchInfo,
    unicast: Vec<u8>,
    multicast: Vec<Vec<u16>>,
}

impl Tables {
    pub(crate) fn new(ports: u8) -> Self {
        Self {
            ports,
            info: SwitchInfo::zeroed()
                .with_linear_capacity(UNICAST_LIDS as u16)
                .with_multicast_capacity(MULTICAST_LIDS as u16),
            unicast: vec![NO_ROUTE; UNICAST_LIDS],
            multicast: vec![vec![0; MULTICAST_LIDS]; usize::from(ports / PORTS_PER_MASK) + 1],
        }
    }

    pub(crate) fn route(&self, lid: u16) -> Option<u8> {
        let port = self.unicast.get(usize::from(lid)).copied();
        port.filter(|port| lid <= self.info.linear_top() && (1..=self.ports).contains(port))
    }

    /// The ports of a multicast LID.
    pub(crate) fn members(&self, lid: u16) -> impl Iterator<Item = u8> + '_ {
        let group = usize::from(lid - FIRST_MULTICAST_LID);
        (1..=self.ports).filter(move |port| {
            let mask = self.multicast[usize::from(port / PORTS_PER_MASK)].get(group);
            mask.is_some_and(|mask| mask & (1 << (port % PORTS_PER_MASK)) != 0)
        })
    }

    pub(crate) fn note_port_change(&mut self) {
        self.info = self.info.with_port_state_changed(true);
    }

    /// Answers a subnet management MAD, if it is about these tables.
    pub(crate) fn answer(&mut self, mad: &Mad, set: bool) -> Option<Answer> {
        let modifier = mad.attribute_modifier();
        Some(match mad.attribute() {
            Attribute::SWITCH_INFO => {
                if set {
                    let new: SwitchInfo = mad.payload();
                    let changed = self.info.port_state_changed() && !new.port_state_changed();
                    self.info = self
                        .info
                        .with_linear_top(new.linear_top())
                        .with_default_ports(new.default_ports())
                        .with_life_time(new.life_time())
                        .with_port_state_changed(changed);
                }
                Ok(mad.with_payload(&self.info))
            }
            Attribute::LINEAR_FORWARDING => {
                let table = &mut self.unicast;
                exchange_block(
                    mad,
                    set,
                    table,
                    modifier,
                    u8::from_be_bytes,
                    u8::to_be_bytes,
                )
            }
            Attribute::MULTICAST_FORWARDING => {
                let Some(table) = self.multicast.get_mut(modifier as usize >> 28) else {
                    return Some(Err(MadStatus::BAD_VALUE));
                };
                let block = modifier & 0x1ff;
                exchange_block(mad, set, table, block, u16::from_be_bytes, u16::to_be_bytes)
            }
            _ => return None,
        })
    }
}
