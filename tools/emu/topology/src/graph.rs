// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Nodes, cables, and the hosts and subnets that they make.

use std::collections::HashMap;

use anyhow::{bail, ensure, Result};

use crate::rate::Rate;

/// Mellanox's organisationally unique identifier.
pub const MELLANOX: u32 = 0x0002c9;
/// A SwitchX. The diagnostics know that it has FDR10.
const SWITCH_DEVICE: u16 = 0xc738;
/// An InfiniScale IV.
const STAR_DEVICE: u16 = 0xbd36;
const SWITCH_PORTS: u8 = 36;
/// A ConnectX-3.
const ADAPTER_DEVICE: u16 = 0x1003;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Adapter,
    Switch,
    Router,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: Kind,
    /// The name by which cables refer to the node.
    pub id: String,
    /// The NodeDescription. An emulated adapter makes one up if this is empty.
    pub description: String,
    pub guid: u64,
    pub system_guid: u64,
    pub vendor: u32,
    pub device: u16,
    /// The GUID of each port, from port 1 on. A switch's ports all have the node's.
    pub port_guids: Vec<u64>,
}

impl Node {
    pub(crate) fn new(kind: Kind, id: &str, ports: u8, guid: u64) -> Self {
        let step = u64::from(kind != Kind::Switch);
        Self {
            kind,
            id: id.into(),
            description: String::new(),
            guid,
            system_guid: guid,
            vendor: MELLANOX,
            device: match kind {
                Kind::Switch => SWITCH_DEVICE,
                _ => ADAPTER_DEVICE,
            },
            port_guids: (1..=ports.into())
                .map(|port: u64| guid.wrapping_add(step * port))
                .collect(),
        }
    }

    pub fn ports(&self) -> u8 {
        self.port_guids.len() as u8
    }

    /// The host's name, if the description is `HOST DEVICE`, as rdma-ndd sets it.
    fn host(&self) -> Option<&str> {
        let words: Vec<_> = self.description.split_whitespace().collect();
        (words.len() == 2).then(|| words[0])
    }

    /// Whether `name` is the node's id, its description or its GUID.
    pub fn is_called(&self, name: &str) -> bool {
        let digits = name.trim_start_matches("0x").trim_start_matches("0X");
        name.eq_ignore_ascii_case(&self.id)
            || !name.is_empty() && name.eq_ignore_ascii_case(&self.description)
            || u64::from_str_radix(digits, 16) == Ok(self.guid)
    }
}

/// A GUID for a node that is given none.
pub(crate) fn made_up_guid(serial: usize) -> u64 {
    (u64::from(MELLANOX) << 40) | (0x03 << 32) | ((serial as u64) << 8)
}

/// A port, by the index of its node and its own number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct End {
    pub node: usize,
    pub port: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cable {
    pub ends: [End; 2],
    /// The most that the link can train to.
    pub rate: Rate,
}

/// The adapters of one machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub adapters: Vec<usize>,
}

/// A fabric's map. Each cable joins two ports that exist, and no port has two cables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    pub(crate) nodes: Vec<Node>,
    pub(crate) cables: Vec<Cable>,
}

impl Topology {
    /// Adapters with two ports, and then a switch. Port `p` of adapter `n` leads to port `2n + p`.
    pub fn star(adapters: usize) -> Result<Self> {
        let room = usize::from(SWITCH_PORTS / 2);
        ensure!(adapters <= room, "the switch has room for {room} adapters");
        let adapter = |n| Node::new(Kind::Adapter, &format!("hca{n}"), 2, made_up_guid(n + 1));
        let switch = Node {
            description: "mlxrs-emu switch".into(),
            device: STAR_DEVICE,
            ..Node::new(Kind::Switch, "switch", SWITCH_PORTS, made_up_guid(0xff))
        };
        let end = |node, port: usize| End {
            node,
            port: port as u8 + 1,
        };
        let cable = |n| Cable {
            ends: [end(n / 2, n % 2), end(adapters, n)],
            rate: Rate::default(),
        };
        Ok(Self {
            nodes: (0..adapters).map(adapter).chain([switch]).collect(),
            cables: (0..2 * adapters).map(cable).collect(),
        })
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// The node that has `name` as its id, or else as its description or GUID.
    pub fn find(&self, name: &str) -> Result<usize> {
        if let Some(index) = self.nodes.iter().position(|node| node.id == name) {
            return Ok(index);
        }
        let mut called = (0..self.nodes.len()).filter(|&it| self.nodes[it].is_called(name));
        match (called.next(), called.next()) {
            (Some(index), None) => Ok(index),
            (Some(index), Some(_)) => bail!(
                "several nodes are called `{name}`; use an id, such as `{}`",
                self.nodes[index].id
            ),
            (None, _) => bail!("no node is called `{name}`"),
        }
    }

    /// The hosts, in the order of their first adapters.
    pub fn hosts(&self) -> Vec<Host> {
        let (mut hosts, mut places) = (Vec::<Host>::new(), HashMap::new());
        let nodes = self.nodes.iter().enumerate();
        for (index, node) in nodes.filter(|(_, node)| node.kind == Kind::Adapter) {
            let next = hosts.len();
            let place = node.host().map(|name| *places.entry(name).or_insert(next));
            match hosts.get_mut(place.unwrap_or(next)) {
                Some(host) => host.adapters.push(index),
                None => hosts.push(Host {
                    name: node.host().unwrap_or(&node.id).into(),
                    adapters: vec![index],
                }),
            }
        }
        hosts
    }

    /// Gives each cabled port a number that it shares with those that its subnet manager reaches.
    pub fn subnets(&self) -> HashMap<End, usize> {
        let directions = self.cables.iter().map(|cable| cable.ends);
        let far: HashMap<_, _> = directions.flat_map(|[a, b]| [(a, b), (b, a)]).collect();
        let (mut subnets, mut crossed) = (HashMap::new(), vec![false; self.nodes.len()]);
        for (subnet, cable) in self.cables.iter().enumerate() {
            let mut reached = vec![cable.ends[0]];
            while let Some(end) = reached.pop() {
                let Some(&other) = far.get(&end).filter(|_| !subnets.contains_key(&end)) else {
                    continue;
                };
                subnets.insert(end, subnet);
                reached.push(other);
                let node = &self.nodes[end.node];
                if node.kind == Kind::Switch && !std::mem::replace(&mut crossed[end.node], true) {
                    reached.extend((1..=node.ports()).map(|port| End { port, ..end }));
                }
            }
        }
        subnets
    }
}
