// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the adapter keeps about its ports.

mod error_counts;
mod mcg;

use std::collections::VecDeque;

use hca::mad::{port_capability, NodeInfo, NodeType};
use wire::{Agent, Message};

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
    /// Firmware's responses to those Sets that have yet to be sent, each with its port.
    pub(crate) responses: VecDeque<(u8, Message)>,
    pub(crate) errors: ErrorCounts,
}

impl Ports {
    /// The adapter's `index` makes its GUIDs and its node description unique.
    pub(crate) fn new(config: &Config, index: usize, max_mtu: u8) -> Self {
        let model = config.model;
        let node = NodeInfo::zeroed()
            .with_node_type(NodeType::ADAPTER)
            .with_ports(config.ports)
            .with_device_id(model.device_id)
            .with_pkeys(config.profile.pkeys)
            .with_revision(config.revision().into());
        let name = format!("mlxrs-emu {} {index}", model.name);
        let mut agent = Agent::new(node, index as u8 + 1, &name, model.speeds, max_mtu);
        if config.has(Feature::Migration) {
            agent.add_capability(port_capability::PATH_MIGRATION);
        }
        Self {
            agent,
            special_qps: [None; 2],
            mcgs: McgTable::default(),
            intercepts_sets: false,
            responses: VecDeque::new(),
            errors: ErrorCounts::default(),
        }
    }
}
