// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which adapter to emulate, and how its firmware behaves.

mod features;
mod help;
mod model;
mod profile;
mod quirks;
mod sizing;

use std::str::FromStr;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Result};

pub(crate) use self::features::Feature;
pub use self::help::OPTIONS_HELP;
pub(crate) use self::model::Family;
use self::model::{Model, MODELS};
use self::profile::Profile;
pub(crate) use self::quirks::Quirk;
pub(crate) use self::sizing::Level;
use self::sizing::Sizing;
use crate::injection::{Effect, Injection, Occasion};

/// The protocols of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortType {
    /// Whether the port starts as InfiniBand, not Ethernet.
    pub(crate) infiniband: bool,
    pub(crate) dual_protocol: bool,
    /// Whether the other end of the cable runs only that protocol, which firmware senses.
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

    pub(crate) fn can_be_ethernet(self) -> bool {
        self.dual_protocol || !self.infiniband
    }

    /// Whether the port gets a link when it runs `ethernet`, or else InfiniBand.
    pub(crate) fn links_as(self, ethernet: bool) -> bool {
        !self.sensed || self.infiniband != ethernet
    }
}

/// How frames and multicast datagrams find their QPs. Firmware that offers one mode offers the
/// earlier ones too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SteeringMode {
    A0,
    B0,
    Managed,
}

const PORT_TYPES: [(&str, PortType); 6] = [
    ("ib", PortType::new(true, false, false)),
    ("eth", PortType::new(false, false, false)),
    ("vpi-ib", PortType::new(true, true, false)),
    ("vpi-eth", PortType::new(false, true, false)),
    ("sense-ib", PortType::new(true, true, true)),
    ("sense-eth", PortType::new(false, true, true)),
];
const STEERING_MODES: [(&str, SteeringMode); 3] = [
    ("a0", SteeringMode::A0),
    ("b0", SteeringMode::B0),
    ("managed", SteeringMode::Managed),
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
    steering: Option<SteeringMode>,
    pub(crate) roce: bool,
    pub(crate) msix: bool,
    pub(crate) cqe_64: bool,
    pub(crate) eqe_64: bool,
    features: Vec<Feature>,
    quirks: Vec<Quirk>,
    pub(crate) profile: &'static Profile,
    pub(crate) sizing: Sizing,
    /// The firmware version to report in place of the model's.
    firmware: Option<[u16; 3]>,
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

    pub(crate) fn has_quirk(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    pub(crate) fn can_be_ethernet(&self) -> bool {
        let mut kinds = self.port_types.iter().take(self.ports.into());
        kinds.any(|kind| kind.can_be_ethernet())
    }

    /// The last steering mode that firmware offers.
    pub(crate) fn steering(&self) -> SteeringMode {
        self.steering.unwrap_or(match self.can_be_ethernet() {
            true => SteeringMode::Managed,
            false => SteeringMode::A0,
        })
    }

    pub(crate) fn firmware_version(&self) -> [u16; 3] {
        self.firmware.unwrap_or(self.model.firmware)
    }

    pub(crate) fn revision(&self) -> u8 {
        match self.has_quirk(Quirk::RevisionA0) {
            true => 0xa0,
            false => self.model.revision,
        }
    }

    pub(crate) fn log_max_commands(&self) -> u8 {
        self.sizing.log_max_commands(self.profile.log_max_commands)
    }

    /// Refuses a fault that a guest asks for if this adapter cannot have it.
    pub(crate) fn check_fault(&self, fault: &Injection) -> Result<()> {
        ensure!(
            !fault.is_event() || self.family() == Family::ConnectX,
            "only connectx3 has this event"
        );
        ensure!(
            !fault.needs_ethernet() || self.can_be_ethernet(),
            "this fault needs an Ethernet port"
        );
        if let Effect::BadCable(port) = fault.effect {
            ensure!(
                self.has_quirk(Quirk::CableEvents),
                "this fault needs quirk=cable-events"
            );
            ensure!(port <= self.ports, "there is no port {port}");
        }
        Ok(())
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
            ("profile", family) => self.profile = Profile::find(value, family)?,
            ("quirk", family) => self.quirks.push(choose(value, &Quirk::of(family))?),
            ("firmware", _) => self.firmware = Some(version(value)?),
            ("ports", _) => self.ports = choose(value, &[("1", 1), ("2", 2)])?,
            ("msix", _) => self.msix = choose(value, &SWITCH)?,
            ("contexts", _) => {
                self.sizing.large_contexts = choose(value, &[("usual", false), ("large", true)])?
            }
            ("reserved", _) => self.sizing.reserved = choose(value, &RESERVED)?,
            ("limits", _) => self.sizing.limits = choose(value, &LIMITS)?,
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
                ensure!(!fault.is_event(), "only a guest can ask for this fault");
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
            ("steering", Family::ConnectX) => self.steering = Some(choose(value, &STEERING_MODES)?),
            ("roce", Family::ConnectX) => self.roce = choose(value, &SWITCH)?,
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

    fn set_all<'a>(&mut self, options: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let chip = self.family().name();
        options.into_iter().try_for_each(|option| {
            let (name, value) = option.split_once('=').unwrap_or((option, "on"));
            self.set(name, value)
                .with_context(|| format!("{chip} option `{option}`"))
        })
    }

    /// Refuses a quirk that the other options leave nothing to act on.
    fn check_quirks(&self) -> Result<()> {
        for (name, quirk) in Quirk::of(self.family()) {
            let (option, feature) = match quirk {
                Quirk::SecureHost | Quirk::SlToVlEvent => {
                    ("management-events", Feature::ManagementEvents)
                }
                Quirk::LateClockRate | Quirk::NoClockRate => ("timestamps", Feature::Timestamps),
                _ => continue,
            };
            ensure!(
                !self.has_quirk(quirk) || self.has(feature),
                "quirk={name} needs {option}=on"
            );
        }
        Ok(())
    }
}

impl FromStr for Config {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.split(',');
        let chip = parts.next().unwrap_or_default();
        let chips = [Family::ConnectX, Family::Tavor, Family::Arbel].map(|f| (f.name(), f));
        let family = choose(chip, &chips).with_context(|| format!("unknown chip `{chip}`"))?;
        let mut config = Self {
            model: family.default_model(),
            ports: 2,
            port_types: [PORT_TYPES[0].1; 2],
            steering: None,
            roce: false,
            msix: true,
            cqe_64: family == Family::ConnectX,
            eqe_64: family == Family::ConnectX,
            features: Feature::of(family).map(|(_, feature)| feature).collect(),
            quirks: Vec::new(),
            profile: &profile::GENERIC,
            sizing: Sizing::default(),
            firmware: None,
            hidden_ddr: false,
            slow_resizes: 50,
            slow_commands: 0,
            command_delay: Duration::from_millis(2),
            seed: 1,
            trace: false,
            faults: Vec::new(),
        };
        let (profiles, others): (Vec<_>, _) = parts.partition(|part| part.starts_with("profile="));
        config.set_all(profiles)?;
        config.set_all(config.profile.options.iter().copied().chain(others))?;
        config.check_quirks()?;
        config.ports = config.ports.min(config.model.ports);
        ensure!(
            !config.roce || config.can_be_ethernet(),
            "roce=on needs a port that can be Ethernet"
        );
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

fn version(value: &str) -> Result<[u16; 3]> {
    let parts: Option<Vec<u16>> = value.split('.').map(|part| part.parse().ok()).collect();
    let version = parts.and_then(|parts| parts.try_into().ok());
    version.context("expected three numbers up to 65535, such as 2.9.1000")
}

fn number<T: FromStr + PartialOrd + std::fmt::Display>(value: &str, max: T) -> Result<T> {
    let expected = || anyhow!("expected a whole number from 0 to {max}");
    let number: T = value.parse().map_err(|_| expected())?;
    ensure!(number <= max, expected());
    Ok(number)
}
