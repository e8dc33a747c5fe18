// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which adapters each guest has, and which of their ports lead anywhere.

use crate::Config;
use anyhow::{ensure, Context, Result};
use std::collections::HashSet;
use topology::{End, Host, Topology};

/// As many as there are root ports for in a guest.
const MAX_ADAPTERS: usize = 8;
/// No emulated chip has more.
const MAX_PORTS: u8 = 2;

pub(crate) struct Adapter {
    pub guest: usize,
    /// `guestN`, or for later adapters of a guest `guestN.1` and so on.
    pub label: String,
    /// Its id in the topology, if the lab has one.
    pub node: Option<String>,
}

/// The GUIDs of a guest's ports that have cables, and of those on which it runs a subnet manager.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Ports {
    pub cabled: Vec<u64>,
    pub managed: Vec<u64>,
}

pub(crate) struct Wiring {
    /// In the emulator's order.
    pub adapters: Vec<Adapter>,
    /// For each guest, if the lab has a topology.
    pub ports: Vec<Ports>,
}

impl Wiring {
    pub fn of(config: &Config) -> Result<Self> {
        let Some(path) = &config.topology else {
            let guests = config.guests_with_adapters().filter(|_| config.hca);
            let adapters = guests.map(|guest| Adapter {
                guest,
                label: format!("guest{guest}"),
                node: None,
            });
            return Ok(Self {
                adapters: adapters.collect(),
                ports: Vec::new(),
            });
        };
        let wiring = Self::within(&Topology::read(path)?, &config.hosts, config.guests.len());
        wiring.with_context(|| path.display().to_string())
    }

    fn within(topology: &Topology, names: &[String], guests: usize) -> Result<Self> {
        let (subnets, mut managed) = (topology.subnets(), HashSet::new());
        let (mut adapters, mut all_ports) = (Vec::new(), Vec::new());
        for (guest, host) in choose(topology, names, guests)?.iter().enumerate() {
            let name = &host.name;
            ensure!(
                host.adapters.len() <= MAX_ADAPTERS,
                "a guest has at most {MAX_ADAPTERS} adapters, and host `{name}` has more"
            );
            let mut ports = Ports::default();
            for (index, &node) in host.adapters.iter().enumerate() {
                let own = &topology.nodes()[node];
                ensure!(
                    own.ports() <= MAX_PORTS,
                    "a guest's adapter has at most {MAX_PORTS} ports, and \"{}\" has more",
                    own.id
                );
                for (port, &guid) in (1..).zip(&own.port_guids) {
                    if let Some(&subnet) = subnets.get(&End { node, port }) {
                        ports.cabled.push(guid);
                        ports.managed.extend(managed.insert(subnet).then_some(guid));
                    }
                }
                let suffix = if index == 0 {
                    String::new()
                } else {
                    format!(".{index}")
                };
                adapters.push(Adapter {
                    guest,
                    label: format!("guest{guest}{suffix}"),
                    node: Some(own.id.clone()),
                });
            }
            ensure!(!ports.cabled.is_empty(), "host `{name}` has no cable");
            all_ports.push(ports);
        }
        Ok(Self {
            adapters,
            ports: all_ports,
        })
    }

    /// The emulator's numbers for a guest's adapters.
    pub fn of_guest(&self, guest: usize) -> impl Iterator<Item = usize> + '_ {
        (0..self.adapters.len()).filter(move |&index| self.adapters[index].guest == guest)
    }
}

/// The hosts with `names`, or else the first.
fn choose(topology: &Topology, names: &[String], guests: usize) -> Result<Vec<Host>> {
    let mut hosts = topology.hosts();
    let count = hosts.len();
    ensure!(
        guests <= count,
        "{guests} guests need as many hosts, and it has {count}"
    );
    if names.is_empty() {
        hosts.truncate(guests);
        return Ok(hosts);
    }
    let mut chosen = Vec::new();
    for name in names {
        let host = match hosts.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
            Some(host) => host,
            None => {
                let node = topology.find(name)?;
                let host = hosts.iter().find(|it| it.adapters.contains(&node));
                host.with_context(|| format!("`{name}` is no adapter"))?
            }
        };
        ensure!(
            !chosen.contains(host),
            "host `{}` is named twice",
            host.name
        );
        chosen.push(host.clone());
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"
        caguid=0x10
        Ca 2 "a0" # "ash HCA-1"
        [2] "s"[1]
        Ca 2 "b" # "birch HCA-1"
        [1] "s"[2]
        [2] "a1"[1]
        Ca 1 "a1" # "ash HCA-2"
        Ca 1 "alone"
        Ca 3 "wide"
        Switch 4 "s""#;

    fn wiring(names: &[&str], guests: usize) -> Result<Wiring> {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        Wiring::within(&FILE.parse()?, &names, guests)
    }

    #[test]
    fn a_guest_has_all_adapters_of_its_host_and_each_subnet_one_manager() {
        let wiring = wiring(&[], 2).unwrap();
        let adapters = wiring.adapters.iter();
        let adapters: Vec<_> = adapters
            .map(|it| (&*it.label, it.node.as_deref().unwrap()))
            .collect();
        assert_eq!(
            adapters,
            [("guest0", "a0"), ("guest0.1", "a1"), ("guest1", "b")]
        );
        let ports = |cabled: &[u64], managed: &[u64]| Ports {
            cabled: cabled.into(),
            managed: managed.into(),
        };
        assert_eq!(
            wiring.ports,
            [
                ports(&[0x12, 0x17], &[0x12, 0x17]),
                ports(&[0x14, 0x15], &[])
            ]
        );
    }

    #[test]
    fn hosts_are_chosen_by_their_names_or_an_adapters() {
        let wiring = wiring(&["Birch", "a1"], 2).unwrap();
        assert_eq!(wiring.of_guest(1).collect::<Vec<_>>(), [1, 2]);
    }

    #[test]
    fn a_host_that_cannot_be_a_guest_is_refused() {
        for (names, guests, cause) in [
            (&[][..], 5, "it has 4"),
            (&["oak"], 1, "no node is called `oak`"),
            (&["s"], 1, "`s` is no adapter"),
            (&["ash", "a0"], 2, "named twice"),
            (&["alone"], 1, "has no cable"),
            (&["wide"], 1, "at most 2 ports"),
        ] {
            let error = wiring(names, guests).err().unwrap().to_string();
            assert!(error.contains(cause), "{names:?}: {error}");
        }
    }
}
