// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which adapter to emulate, and how its firmware behaves.

mod features;
mod profile;

use std::{str::FromStr, time::Duration};

use anyhow::{anyhow, bail, ensure, Context, Result};

use self::profile::{Level, Profile};
pub(crate) use self::{features::Feature, profile::few_objects};
use crate::{
    chip::{Family, Model, MODELS},
    injection::{Injection, Occasion},
};

/// The options of [`Config`], for `--help`.
pub const OPTIONS_HELP: &str = "\
CHIP is connectx3, tavor or arbel. The first value of each OPTION is its default.

Any chip:
  device=ID               PCI device ID. connectx3: 1003, 1007, 673c; tavor: 5a44, 6278;
                          arbel: 6282, and the one-port Sinai 6274 and 5e8c
  ports=2|1               Number of ports
  msix=on|off             With off, the adapter has INTx only
  contexts=usual|large    Sizes of the context tables' entries
  reserved=usual|few|many How many QPs, CQs, keys and so on firmware keeps for itself
  limits=usual|low|high   Limits on queues, requests, objects and commands at once
  slow-resizes=50|PERCENT Share of CQ resizes that start and complete late
  slow-commands=0|PERCENT The same for other commands, which then finish out of order
  command-delay=2000|USEC Longest delay of a slow command
  seed=1|NUMBER           Decides which commands are slow, and how slow
  fault=FAULT             Injects a fault; may be repeated
  trace=off|on            Logs each command and work request, field by field

connectx3:
  cqe-size=64|32          Largest completion entry offered
  eqe-size=32|64          Largest event entry offered
  port1=TYPE, port2=TYPE  ib or eth: that protocol only
                          vpi-ib or vpi-eth: both, and firmware suggests that one
                          sense-ib or sense-eth: both; firmware senses that one and
                          suggests the other
                          Only a port that ends up as InfiniBand gets a link.

tavor:
  ddr=visible|hidden      Whether the card's memory has a BAR

Optional capabilities are on|off. optional=off turns all of them off.
  atomics                 Atomic operations, which on connectx3 include the masked ones
  migration               Automatic path migration
  windows                 Memory windows
  checksums               IPoIB checksum offload (not tavor)
Those of connectx3 alone:
  blueflame               Requests written straight to the adapter
  fast-registration       Fast registration, and local and remote invalidation
  lso                     IPoIB large send offload, which needs checksums too
  management-events       Events for what the subnet manager changes
  port-diagnostics        Error counters for each port
  reserved-lkey           The L_Key that stands for bus addresses
  srq-resize              SRQs that grow
  timestamps              Completion timestamps, and the clock
  xrc                     Extended reliable connections

FAULT is EFFECT[:KEY=VALUE...]. These strike any command, those of :command=NAME, or with
:except=teardown those that take nothing back from the adapter:
  refuse:status=NAME      It fails without running
  drop, mute              It is never answered; with drop it does not run either
  delay:ms=N              It runs late
  delay-reply:ms=N        It runs at once, and is answered late
This needs :command=NAME:
  garble:word=N:value=HEX That word of its output mailbox is replaced
These need :command=NAME, unless a guest asks for them:
  catastrophe             The adapter reports a fatal error, and stops until it is reset
  vanish                  The adapter stops, and reads as all ones
These strike at what they name:
  no-marker               A ConnectX CQ is resized without its marker
  stray-qp, stray-index   A completion names a QP, or a request, that does not exist
  lose-message            A message that the adapter sends is lost, unless it is QP0's
  slow-reset:ms=N         A reset takes that long, and clears configuration space
All of those let :skip=0 chances pass, then take :every=1, :count=1|all times. These last:
  cut-cable:port=N        The port has no link
  lose-interrupts         MSI-X messages do not arrive
  few-objects             Firmware reports room for few QPs, CQs, SRQs, keys, PDs and groups";

/// The protocols of a ConnectX port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortType {
    /// What is at the other end of the cable.
    pub(crate) infiniband: bool,
    pub(crate) dual_protocol: bool,
    pub(crate) sensed: bool,
}

impl PortType {
    const fn new(infiniband: bool, dual_protocol: bool, sensed: bool) -> Self {
        Self {
            infiniband,
            dual_protocol,
            sensed,
        }
    }
}

const PORT_TYPES: [(&str, PortType); 6] = [
    ("ib", PortType::new(true, false, false)),
    ("eth", PortType::new(false, false, false)),
    ("vpi-ib", PortType::new(true, true, false)),
    ("vpi-eth", PortType::new(false, true, false)),
    ("sense-ib", PortType::new(true, true, true)),
    ("sense-eth", PortType::new(false, true, true)),
];
const SWITCH: [(&str, bool); 2] = [("on", true), ("off", false)];
const RESERVED: [(&str, Level); 3] = [
    ("usual", Level::Usual),
    ("few", Level::Low),
    ("many", Level::High),
];
const LIMITS: [(&str, Level); 3] = [
    ("usual", Level::Usual),
    ("low", Level::Low),
    ("high", Level::High),
];
const ENTRY_SIZES: [(&str, bool); 2] = [("32", false), ("64", true)];

/// One adapter, parsed from `CHIP[,OPTION[=VALUE]...]`. See [`OPTIONS_HELP`].
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) model: &'static Model,
    pub(crate) ports: u8,
    pub(crate) port_types: [PortType; 2],
    pub(crate) msix: bool,
    pub(crate) cqe_64: bool,
    pub(crate) eqe_64: bool,
    features: Vec<Feature>,
    pub(crate) profile: Profile,
    pub(crate) hidden_ddr: bool,
    pub(crate) slow_resizes: u8,
    pub(crate) slow_commands: u8,
    pub(crate) command_delay: Duration,
    pub(crate) seed: u64,
    pub(crate) trace: bool,
    pub(crate) faults: Vec<Injection>,
}

impl Config {
    pub(crate) fn family(&self) -> Family {
        self.model.family
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    fn offer(&mut self, feature: Feature, offered: bool) {
        self.features.retain(|&other| other != feature);
        self.features.extend(offered.then_some(feature));
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match (name, self.family()) {
            ("device", family) => {
                let models = MODELS.iter().filter(|model| model.family == family);
                let ids: Vec<_> = models
                    .map(|m| (format!("{:04x}", m.device_id), m))
                    .collect();
                self.model = choose(&value.to_lowercase(), &ids)?;
            }
            ("ports", _) => self.ports = choose(value, &[("1", 1), ("2", 2)])?,
            ("msix", _) => self.msix = choose(value, &SWITCH)?,
            ("contexts", _) => {
                self.profile.large_contexts = choose(value, &[("usual", false), ("large", true)])?
            }
            ("reserved", _) => self.profile.reserved = choose(value, &RESERVED)?,
            ("limits", _) => self.profile.limits = choose(value, &LIMITS)?,
            ("optional", family) => {
                let offered = choose(value, &SWITCH)?;
                Feature::of(family).for_each(|(_, feature)| self.offer(feature, offered));
            }
            ("slow-resizes", _) => self.slow_resizes = number(value, 100)?,
            ("slow-commands", _) => self.slow_commands = number(value, 100)?,
            ("command-delay", _) => {
                self.command_delay = Duration::from_micros(number(value, 600_000_000)?)
            }
            ("seed", _) => self.seed = number(value, u64::MAX)?,
            ("trace", _) => self.trace = choose(value, &SWITCH)?,
            ("fault", _) => {
                let fault: Injection = value.parse()?;
                ensure!(
                    fault.occasion != Occasion::Request,
                    "at start this fault needs command="
                );
                self.faults.push(fault);
            }
            ("cqe-size", Family::ConnectX) => self.cqe_64 = choose(value, &ENTRY_SIZES)?,
            ("eqe-size", Family::ConnectX) => self.eqe_64 = choose(value, &ENTRY_SIZES)?,
            ("port1", Family::ConnectX) => self.port_types[0] = choose(value, &PORT_TYPES)?,
            ("port2", Family::ConnectX) => self.port_types[1] = choose(value, &PORT_TYPES)?,
            ("ddr", Family::Tavor) => {
                self.hidden_ddr = choose(value, &[("visible", false), ("hidden", true)])?
            }
            (_, family) => match Feature::of(family).find(|&(option, _)| option == name) {
                Some((_, feature)) => self.offer(feature, choose(value, &SWITCH)?),
                None => bail!("this chip has no such option (see --help)"),
            },
        }
        Ok(())
    }
}

impl FromStr for Config {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let chip = parts.next().unwrap_or_default();
        let chips = [
            ("connectx3", Family::ConnectX),
            ("tavor", Family::Tavor),
            ("arbel", Family::Arbel),
        ];
        let family = choose(chip, &chips).with_context(|| format!("unknown chip `{chip}`"))?;
        let mut config = Self {
            model: family.default_model(),
            ports: 2,
            port_types: [PORT_TYPES[0].1; 2],
            msix: true,
            cqe_64: family == Family::ConnectX,
            eqe_64: false,
            features: Feature::of(family).map(|(_, feature)| feature).collect(),
            profile: Profile::default(),
            hidden_ddr: false,
            slow_resizes: 50,
            slow_commands: 0,
            command_delay: Duration::from_millis(2),
            seed: 1,
            trace: false,
            faults: Vec::new(),
        };
        for option in parts {
            let (name, value) = option.split_once('=').unwrap_or((option, "on"));
            config
                .set(name, value)
                .with_context(|| format!("{chip} option `{option}`"))?;
        }
        config.ports = config.ports.min(config.model.ports);
        Ok(config)
    }
}

fn choose<T: Copy>(value: &str, choices: &[(impl AsRef<str>, T)]) -> Result<T> {
    let found = choices.iter().find(|(name, _)| name.as_ref() == value);
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name.as_ref()).collect();
        anyhow!("expected one of {}", names.join(", "))
    })
}

fn number<T: FromStr + PartialOrd + std::fmt::Display>(value: &str, max: T) -> Result<T> {
    let expected = || anyhow!("expected a whole number from 0 to {max}");
    let number: T = value.parse().map_err(|_| expected())?;
    ensure!(number <= max, expected());
    Ok(number)
}
