// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state of a fabric at one moment, so that it can be shown without holding the fabric up.

use bytesize::ByteSize;
use fabric::{Fabric, LinkState, LinkStatus};
use topology::Kind;

pub struct NodeStatus {
    /// What a command can call the node.
    pub name: String,
    pub description: String,
    pub is_switch: bool,
    pub has_guest: bool,
    pub has_failed: bool,
}

pub struct Snapshot {
    pub nodes: Vec<NodeStatus>,
    pub links: Vec<LinkStatus>,
}

impl Snapshot {
    pub fn take(fabric: &mut Fabric, labels: &[String]) -> Self {
        let nodes = fabric.topology().nodes().iter().enumerate();
        let nodes = nodes.map(|(index, node)| {
            let adapter = fabric.places().iter().position(|&place| place == index);
            NodeStatus {
                name: adapter.map_or(&node.id, |it| &labels[it]).clone(),
                description: node.description.clone(),
                is_switch: node.kind == Kind::Switch,
                has_guest: adapter.is_some(),
                has_failed: fabric.has_failed(index),
            }
        });
        Self {
            nodes: nodes.collect(),
            links: fabric.links(),
        }
    }

    /// A link's ends, its state, the bytes sent each way, and its impairment.
    pub fn describe(&self, link: &LinkStatus) -> String {
        let [a, b] = link
            .cable
            .ends
            .map(|end| format!("{}:{}", self.nodes[end.node].name, end.port));
        let state = match link.state {
            LinkState::Pulled => "pulled".into(),
            LinkState::Down => "down".into(),
            LinkState::Init(rate) => format!("init {rate}"),
            LinkState::Active(rate) => format!("active {rate}"),
            LinkState::Ethernet => "active Ethernet".into(),
        };
        let [there, back] = link.sent.map(ByteSize);
        let mut text = format!("{a} - {b}: {state}, {there} there, {back} back");
        let impairment = link.impairment;
        if !impairment.delay.is_zero() {
            text += &format!(", delay {:?}", impairment.delay);
        }
        if let Some(rate) = impairment.bits_per_second {
            text += &format!(", rate {} Mbit/s", rate as f64 / 1e6);
        }
        let chances = [
            ("loss", impairment.loss),
            ("reordering", impairment.reordering),
        ];
        for (name, chance) in chances.into_iter().filter(|&(_, chance)| chance > 0.0) {
            let percent = (chance * 100.0) as f32;
            text += &format!(", {name} {percent}% from seed {}", impairment.seed);
        }
        text
    }
}
