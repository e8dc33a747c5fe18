// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter keeps about its ports.

mod error_counts;
mod mcg;

use std::collections::VecDeque;

use hca::mad::port_capability;
use topology::{Node, Rate, Width};
use wire::agent::Chip;
use wire::{Agent, Burst};

use self::error_counts::ErrorCounts;
pub(crate) use self::error_counts::TransportError;
pub(crate) use self::mcg::{McgTable, MemberList};
use crate::config::{Config, Feature};

pub(crate) struct Ports {
    pub(crate) agent: Agent,
    /// The QPNs of port 1's QP0 and QP1. Each is followed by that of port 2.
    pub(crate) special_qps: [Option<u32>; 2],
    pub(crate) mcgs: McgTable,
    /// Whether MAD_DEMUX has told firmware to answer the subnet manager's Sets itself.
    pub(crate) intercepts_sets: bool,
    /// Firmware's responses to those Sets, and acknowledgements, each with the port to leave by.
    pub(crate) outbox: VecDeque<(u8, Burst)>,
    pub(crate) errors: ErrorCounts,
}

impl Ports {
    /// `node` gives the adapter its GUIDs and its description, and the rest is the model's.
    pub(crate) fn new(config: &Config, node: &Node, index: usize, max_mtu: u8) -> Self {
        let (model, mut node) = (config.model, node.clone());
        if node.description.is_empty() {
            node.description = format!("mlxrs-emu {} {index}", model.name);
        }
        (node.vendor, node.device) = (topology::MELLANOX, model.device_id);
        let second_guid = node.guid.wrapping_add(2);
        node.port_guids.resize(config.ports.into(), second_guid);
        let chip = Chip {
            revision: config.revision(),
            pkeys: config.profile.pkeys,
            max_mtu,
        };
        let (width, speed) = (Width::X4, model.speed);
        let mut agent = Agent::new(&node, chip, |_| Rate { width, speed });
        if config.has(Feature::Migration) {
            agent.add_capability(port_capability::PATH_MIGRATION);
        }
        Self {
            agent,
            special_qps: [None; 2],
            mcgs: McgTable::default(),
            intercepts_sets: false,
            outbox: VecDeque::new(),
            errors: ErrorCounts::default(),
        }
    }
}
