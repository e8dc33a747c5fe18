// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One boot of the lab: chips, drivers, kernel and firmware options.

use std::fmt;

use anyhow::Result;
use mlxrs_lab::{Chip, Driver, GuestConfig, Kernel, Link, ModuleParam, Provider};

// The options that are the lab's, and not the emulator's.
pub const HIGH_MEMORY: &str = "high-memory";
pub const IOMMU: &str = "iommu";
pub const ETHERNET: &str = "link=ethernet";
pub const BOTH_LINKS: &str = "link=ethernet,infiniband";
/// Has the driver use device-managed steering.
pub const FLOW_RULES: &str = "flow-rules";
/// Both ports can run either protocol, and sense Ethernet.
pub const DUAL_PORTS: &[&str] = &[ETHERNET, "port1=sense-eth", DUAL_SECOND_PORT];
pub const DUAL_SECOND_PORT: &str = "port2=sense-eth";
pub const ROCE: &str = "roce=on";
/// A ConnectX-3 Pro, whose RoCE includes v2.
pub const PRO: &str = "device=1007";
/// Guest 1 has virtio-net and Soft-RoCE in place of an adapter.
pub const RXE_PEER: &str = "rxe-peer";
const OF_THE_LAB: &[&str] = &[
    HIGH_MEMORY,
    IOMMU,
    ETHERNET,
    BOTH_LINKS,
    FLOW_RULES,
    RXE_PEER,
];

/// What a link or one of the emulator's profiles implies, as far as scenarios depend on it.
const PROFILES: &[(&str, &[&str])] = &[
    (ETHERNET, &["port1=eth", "port2=eth"]),
    (BOTH_LINKS, &["port1=eth"]),
    ("profile=connectx-2.6", &["firmware=2.6.900"]),
    ("profile=connectx2-2.8", &["firmware=2.8.0", "port2=eth"]),
    ("profile=connectx3-2.11", &["firmware=2.11.500"]),
    ("profile=infinihost3-4.6", &["firmware=4.6.2"]),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    /// One for all guests, or one for each.
    pub chips: Vec<Chip>,
    /// One for all guests, or one for each.
    pub drivers: Vec<Driver>,
    /// One for all guests, or one for each.
    pub providers: Vec<Provider>,
    pub kernel: Kernel,
    /// The emulator's options for every HCA, and the lab's own.
    pub options: &'static [&'static str],
}

impl Setup {
    pub fn new(chips: &[Chip], drivers: &[Driver], kernel: Kernel) -> Self {
        Self {
            chips: chips.to_vec(),
            drivers: drivers.to_vec(),
            providers: vec![Provider::Stock],
            kernel,
            options: &[],
        }
    }

    pub fn guests(&self) -> Vec<GuestConfig> {
        let count = self.chips.len().max(self.drivers.len()).max(2);
        let pairs = self.chips.iter().cycle().zip(self.drivers.iter().cycle());
        let guests = pairs.zip(self.providers.iter().cycle());
        let guests = guests.map(|((&chip, &driver), &provider)| GuestConfig {
            chip,
            driver,
            provider,
        });
        guests.take(count).collect()
    }

    pub fn is_uniform(&self) -> bool {
        self.chips.len() == 1 && self.drivers.len() == 1 && self.providers.len() == 1
    }

    pub fn has_our_provider(&self) -> bool {
        self.providers.contains(&Provider::Rust)
    }

    pub fn all_run_mlxrs(&self) -> bool {
        self.drivers == [Driver::Rust]
    }

    pub fn is_connectx(&self) -> bool {
        self.chips == [Chip::Connectx3]
    }

    pub fn is_stock(&self) -> bool {
        self.kernel == Kernel::Stock
    }

    pub fn is_debug(&self) -> bool {
        self.kernel == Kernel::Debug
    }

    /// The options that the profile implies, and then those that were given.
    fn all_options(&self) -> impl Iterator<Item = &'static str> + '_ {
        let profiles = PROFILES.iter().filter(|(p, _)| self.options.contains(p));
        let implied = profiles.flat_map(|&(_, options)| options);
        implied.chain(self.options).copied()
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.all_options().any(|own| own == option)
    }

    pub fn has_quirk(&self, quirk: &str) -> bool {
        self.has_option(&format!("quirk={quirk}"))
    }

    /// The last value of the option `name`.
    pub fn value_of(&self, name: &str) -> Option<&'static str> {
        let value = |option: &'static str| option.strip_prefix(name)?.strip_prefix('=');
        self.all_options().filter_map(value).last()
    }

    pub fn hca_options(&self) -> Vec<String> {
        let options = self
            .options
            .iter()
            .filter(|option| !OF_THE_LAB.contains(option));
        options.map(ToString::to_string).collect()
    }

    /// Whether the options take away one of the emulator's optional capabilities.
    pub fn lacks(&self, capability: &str) -> bool {
        self.has_option("optional=off") || self.has_option(&format!("{capability}=off"))
    }

    pub fn ports(&self) -> u8 {
        let one_port = ["ports=1", "device=6274", "device=5e8c"];
        2 - u8::from(one_port.iter().any(|option| self.has_option(option)))
    }

    pub fn is_ethernet(&self, port: u8) -> bool {
        let kind = self.value_of(&format!("port{port}"));
        kind.is_some_and(|kind| kind.ends_with("eth"))
    }

    /// Whether the lab sets Ethernet interfaces up.
    pub fn has_interfaces(&self) -> bool {
        self.value_of("link").is_some()
    }

    pub fn has_roce(&self) -> bool {
        self.has_option(ROCE)
    }

    /// Whether verbs can steer frames.
    pub fn has_flows(&self) -> bool {
        self.has_roce() && self.has_option(FLOW_RULES)
    }

    pub fn links(&self) -> [Link; 2] {
        [1, 2].map(
            |port| match self.has_interfaces() && self.is_ethernet(port) {
                true => Link::Ethernet,
                false => Link::Infiniband,
            },
        )
    }

    pub fn module_params(&self) -> Result<Vec<ModuleParam>> {
        let parameter = match self.all_run_mlxrs() {
            true => "flow_steering=1",
            false => "log_num_mgm_entry_size=-1",
        };
        let rules = self.has_option(FLOW_RULES).then_some(parameter);
        rules.into_iter().map(str::parse).collect()
    }

    pub fn infiniband_ports(&self) -> Vec<u8> {
        let ports = 1..=self.ports();
        ports.filter(|&port| !self.is_ethernet(port)).collect()
    }

    pub fn has_infiniband(&self) -> bool {
        !self.infiniband_ports().is_empty()
    }
}

fn list(items: &[impl ToString]) -> String {
    let names: Vec<_> = items.iter().map(ToString::to_string).collect();
    names.join(",")
}

/// `CHIPS[+OPTION...]/DRIVERS[+provider=PROVIDERS]/KERNEL`, in the words of `scripts/lab`.
impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(&self.chips))?;
        for option in self.options {
            write!(f, "+{option}")?;
        }
        write!(f, "/{}", list(&self.drivers))?;
        if self.has_our_provider() {
            write!(f, "+provider={}", list(&self.providers))?;
        }
        write!(f, "/{}", self.kernel)
    }
}
