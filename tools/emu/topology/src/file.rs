// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads a topology file, and checks that its lines agree with each other.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{bail, ensure, Context, Result};

use crate::graph::{made_up_guid, Cable, End, Kind, Node, Topology};
use crate::line::{self, Limits, Line, PortLine};
use crate::rate::Rate;

pub const MAX_FILE_BYTES: u64 = 8 << 20;
pub const MAX_NODES: usize = 4096;

/// A port's line, whose far node may come later in the file.
struct Listed<'a> {
    number: usize,
    node: usize,
    line: PortLine<'a>,
    default: Rate,
}

/// The settings that apply to what follows.
#[derive(Default)]
struct Settings {
    vendor: Option<u32>,
    device: Option<u16>,
    system_guid: Option<u64>,
    /// By kind. Each counts on from node to node.
    guids: [Option<u64>; 3],
    rate: Rate,
}

#[derive(Default)]
struct Reader<'a> {
    settings: Settings,
    nodes: Vec<Node>,
    /// The number of each node's line.
    node_lines: Vec<usize>,
    ids: HashMap<&'a str, usize>,
    ports: Vec<Listed<'a>>,
}

/// A cable as one of its ends has it.
struct Plugged {
    far: End,
    number: usize,
    limits: Limits,
    default: Rate,
}

impl<'a> Reader<'a> {
    fn read(&mut self, number: usize, text: &'a str) -> Result<()> {
        let settings = &mut self.settings;
        match line::parse(text)? {
            Line::Nothing => {}
            Line::Vendor(vendor) => settings.vendor = Some(vendor),
            Line::Device(device) => settings.device = Some(device),
            Line::SystemGuid(guid) => settings.system_guid = Some(guid),
            Line::Guid(kind, guid) => settings.guids[kind as usize] = Some(guid),
            Line::Width(width) => settings.rate.width = width,
            Line::Speed(speed) => settings.rate.speed = speed,
            Line::Node {
                kind,
                ports,
                id,
                description,
            } => {
                let index = self.nodes.len();
                ensure!(index < MAX_NODES, "a fabric has at most {MAX_NODES} nodes");
                let earlier = self.ids.insert(id, index).map(|it| self.node_lines[it]);
                if let Some(earlier) = earlier {
                    bail!("line {earlier} has a node \"{id}\" too");
                }
                let node = settings.node(kind, id, ports, index);
                let description = description.unwrap_or(id).into();
                self.nodes.push(Node {
                    description,
                    ..node
                });
                self.node_lines.push(number);
            }
            Line::Port(line) => self.ports.push(Listed {
                number,
                node: self
                    .nodes
                    .len()
                    .checked_sub(1)
                    .context("a port comes before any node")?,
                line,
                default: settings.rate,
            }),
        }
        Ok(())
    }

    /// Checks that a port exists, and gives it its GUID.
    fn end(nodes: &mut [Node], index: usize, port: u8, guid: Option<u64>) -> Result<End> {
        let Node {
            id,
            kind,
            port_guids,
            ..
        } = &mut nodes[index];
        let own = port_guids.get_mut(usize::from(port) - 1);
        let own = own.with_context(|| format!("\"{id}\" has no port {port}"))?;
        *own = guid.filter(|_| *kind != Kind::Switch).unwrap_or(*own);
        Ok(End { node: index, port })
    }

    fn plug(&mut self, listed: &Listed, plugged: &mut BTreeMap<End, Plugged>) -> Result<()> {
        let line = &listed.line;
        let far_node = self.ids.get(line.far_node);
        let far_node =
            *far_node.with_context(|| format!("there is no node \"{}\"", line.far_node))?;
        let near = Self::end(&mut self.nodes, listed.node, line.port, line.guid)?;
        let far = Self::end(&mut self.nodes, far_node, line.far_port, line.far_guid)?;
        ensure!(near != far, "a cable has two ends");
        let name = |end: End| format!("\"{}\"[{}]", self.nodes[end.node].id, end.port);
        for (near, far) in [(near, far), (far, near)] {
            let cable = plugged.entry(near).or_insert(Plugged {
                far,
                number: listed.number,
                limits: line.limits,
                default: listed.default,
            });
            ensure!(
                cable.far == far,
                "line {} cables {} to {}",
                cable.number,
                name(near),
                name(cable.far)
            );
            // A link trains to the lesser of what its ends allow.
            let Limits { width, speed } = &mut cable.limits;
            *width = width.iter().copied().chain(line.limits.width).min();
            *speed = speed.iter().copied().chain(line.limits.speed).min();
        }
        Ok(())
    }

    /// Checks that no two nodes share a GUID, nor two ports that have their own.
    fn check_guids(&self) -> Result<()> {
        let (mut nodes, mut ports) = (HashMap::new(), HashMap::new());
        for (node, &number) in self.nodes.iter().zip(&self.node_lines) {
            let own = if node.kind == Kind::Switch {
                1
            } else {
                usize::MAX
            };
            let port_guids = node.port_guids.iter().take(own);
            let uses = port_guids.map(|&guid| (guid, ports.insert(guid, number)));
            for (guid, earlier) in [(node.guid, nodes.insert(node.guid, number))]
                .into_iter()
                .chain(uses)
            {
                ensure!(guid != 0, "line {number}: 0 is no GUID");
                if let Some(earlier) = earlier {
                    bail!("line {number}: the node on line {earlier} has the GUID {guid:#x} too");
                }
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Topology> {
        ensure!(!self.nodes.is_empty(), "it lists no node");
        let mut plugged = BTreeMap::new();
        for listed in std::mem::take(&mut self.ports) {
            let result = self.plug(&listed, &mut plugged);
            result.with_context(|| format!("line {}", listed.number))?;
        }
        self.check_guids()?;
        plugged.retain(|near, cable| *near < cable.far);
        let cable = |(near, cable): (End, Plugged)| Cable {
            ends: [near, cable.far],
            rate: Rate {
                width: cable.limits.width.unwrap_or(cable.default.width),
                speed: cable.limits.speed.unwrap_or(cable.default.speed),
            },
        };
        Ok(Topology {
            nodes: self.nodes,
            cables: plugged.into_iter().map(cable).collect(),
        })
    }
}

impl Settings {
    fn node(&mut self, kind: Kind, id: &str, ports: u8, index: usize) -> Node {
        // ibnetdiscover's ids are a letter, a hyphen and the GUID.
        let digits = id
            .split_once('-')
            .map(|(_, it)| it)
            .filter(|it| it.len() == 16);
        let in_id = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let counted = &mut self.guids[kind as usize];
        let guid = in_id.or(*counted).unwrap_or(made_up_guid(index + 1));
        let used = 1 + u64::from(ports) * u64::from(kind != Kind::Switch);
        *counted = counted.map(|_| guid.wrapping_add(used));

        let node = Node::new(kind, id, ports, guid);
        Node {
            system_guid: self.system_guid.take().unwrap_or(guid),
            vendor: self.vendor.unwrap_or(node.vendor),
            device: self.device.unwrap_or(node.device),
            ..node
        }
    }
}

impl FromStr for Topology {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(
            !text.contains('\0'),
            "it is not text in UTF-8; it may be in UTF-16"
        );
        let lines = text.trim_start_matches('\u{feff}').lines();
        let mut reader = Reader::default();
        for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r'))) {
            reader
                .read(number, line)
                .with_context(|| format!("line {number}"))?;
        }
        reader.finish()
    }
}

impl Topology {
    /// Reads a file in the format that `ibnetdiscover` prints and ibsim reads.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_FILE_BYTES + 1)
                .read_to_end(&mut bytes)?;
            let fits = bytes.len() as u64 <= MAX_FILE_BYTES;
            ensure!(fits, "a topology has at most {} MiB", MAX_FILE_BYTES >> 20);
            String::from_utf8_lossy(&bytes).parse()
        };
        read().with_context(|| path.display().to_string())
    }
}
