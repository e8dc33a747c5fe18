// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The syntax of one line of a topology file.

use std::sync::LazyLock;

use anyhow::{bail, ensure, Context, Result};
use regex_lite::{Captures, Regex};

use crate::graph::Kind;
use crate::rate::{Speed, Width};

const MAX_PORTS: u8 = 254;

macro_rules! pattern {
    ($name:ident, $($part:literal),+) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(concat!("(?i)", $($part),+)).expect("it is valid"));
    };
}

pattern!(HEADING, r"^(#|$|chassis\b|non-chassis nodes|hostname:)");
pattern!(
    SETTING,
    r"^(?<name>\w+)\s*=\s*(?<value>[^\s(#]*)\s*(\(\w*\))?\s*(#.*)?$"
);
pattern!(
    NODE,
    r#"^(?<kind>switch|ca|hca|rt)\s*(?<ports>\d+)\s*"(?<id>[^"]+)"\s*"#,
    r#"(#\s*("(?<description>.*)"|(?<bare>.*?)( (base|enhanced) port | lid |$))?.*)?$"#
);
pattern!(
    PORT,
    r"^\[\s*(?<port>\d+)\s*\](\[ext \d+\])?\s*(\((?<guid>\w+)\))?\s*",
    r#""(?<far>[^"]+)"\s*(\[\s*(?<far_port>\d+)\s*\])?(\[ext \d+\])?\s*(\((?<far_guid>\w+)\))?"#,
    r#"(?<options>[^#]*)(#(.*")?(?<comment>.*))?$"#
);
pattern!(RATE, r"\b(?<lanes>\d+)x(?<speed>[a-z]dr\d*)\b");

/// What a line says about a link's rate.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub(crate) width: Option<Width>,
    pub(crate) speed: Option<Speed>,
}

pub(crate) struct PortLine<'a> {
    pub(crate) port: u8,
    pub(crate) guid: Option<u64>,
    pub(crate) far_node: &'a str,
    pub(crate) far_port: u8,
    pub(crate) far_guid: Option<u64>,
    pub(crate) limits: Limits,
}

pub(crate) enum Line<'a> {
    Nothing,
    Vendor(u32),
    Device(u16),
    SystemGuid(u64),
    /// The GUID of the next node of a kind.
    Guid(Kind, u64),
    /// The default for the ports that follow.
    Width(Width),
    Speed(Speed),
    Node {
        kind: Kind,
        ports: u8,
        id: &'a str,
        description: Option<&'a str>,
    },
    Port(PortLine<'a>),
}

pub(crate) fn parse(text: &str) -> Result<Line<'_>> {
    let text = text.trim();
    if let Some(parts) = PORT.captures(text) {
        return port(&parts).map(Line::Port);
    }
    if let Some(parts) = NODE.captures(text) {
        let part = |name| parts.name(name).map(|it| it.as_str());
        return Ok(Line::Node {
            kind: match parts["kind"].to_ascii_lowercase().as_str() {
                "switch" => Kind::Switch,
                "rt" => Kind::Router,
                _ => Kind::Adapter,
            },
            ports: port_number(&parts["ports"])?,
            id: part("id").unwrap_or_default(),
            description: part("description").or(part("bare").filter(|it| !it.is_empty())),
        });
    }
    if let Some(parts) = SETTING.captures(text) {
        return setting(&parts["name"].to_ascii_lowercase(), &parts["value"]);
    }
    let word = text.split_whitespace().next().unwrap_or_default();
    match word.to_ascii_lowercase().as_str() {
        _ if HEADING.is_match(text) => Ok(Line::Nothing),
        "switch" | "ca" | "hca" | "rt" => bail!("expected {word} PORTS \"ID\""),
        "include" | "do" | "module" => bail!("ibsim's `{word}` is not supported"),
        _ if word.starts_with('[') => bail!("expected [PORT] \"ID\"[PORT]"),
        _ => bail!("expected a node, a port or a setting, but found `{word:.40}`"),
    }
}

fn setting<'a>(name: &str, value: &str) -> Result<Line<'a>> {
    Ok(match name {
        "vendid" => {
            let vendor: u32 = number(value)?;
            ensure!(vendor >> 24 == 0, "`{value}` is too large");
            Line::Vendor(vendor)
        }
        "devid" => Line::Device(number(value)?),
        "sysimgguid" => Line::SystemGuid(number(value)?),
        "switchguid" | "switchguids" => Line::Guid(Kind::Switch, number(value)?),
        "caguid" | "hcaguid" | "hcaguids" => Line::Guid(Kind::Adapter, number(value)?),
        "rtguid" => Line::Guid(Kind::Router, number(value)?),
        "width" => Line::Width(widest(value)?),
        "speed" => Line::Speed(fastest(value)?),
        _ => bail!("there is no setting `{name:.40}`"),
    })
}

fn port<'a>(parts: &Captures<'a>) -> Result<PortLine<'a>> {
    let part = |name| parts.name(name).map(|it| it.as_str());
    let mut limits = Limits::default();
    let mut extended = None;
    let options = parts["options"].to_ascii_lowercase();
    for option in options.split_whitespace() {
        match option.split_once('=') {
            Some(("w", mask)) => limits.width = Some(widest(mask)?),
            Some(("s", mask)) => limits.speed = Some(fastest(mask)?),
            Some(("e", mask)) => extended = Speed::best_of(0, number(mask)?),
            _ if RATE.is_match(option) => {}
            _ => bail!("expected w=MASK, s=MASK, e=MASK or a rate, but found `{option:.40}`"),
        }
    }
    limits.speed = extended.or(limits.speed);
    if let Some(rate) = RATE
        .captures(&options)
        .or(part("comment").and_then(|it| RATE.captures(it)))
    {
        let has_lanes = |width: &Width| rate["lanes"].parse() == Ok(width.lanes());
        let has_name = |speed: &Speed| rate["speed"].eq_ignore_ascii_case(speed.name());
        let width = Width::ALL.into_iter().find(has_lanes);
        let known = width.zip(Speed::ALL.into_iter().find(has_name));
        let (width, speed) = known.with_context(|| format!("no link runs at {}", &rate[0]))?;
        limits.width.get_or_insert(width);
        limits.speed.get_or_insert(speed);
    }
    Ok(PortLine {
        port: port_number(&parts["port"])?,
        guid: part("guid").map(guid).transpose()?,
        far_node: part("far").unwrap_or_default(),
        far_port: part("far_port").map_or(Ok(1), port_number)?,
        far_guid: part("far_guid").map(guid).transpose()?,
        limits,
    })
}

fn port_number(text: &str) -> Result<u8> {
    let number = text.parse().ok().filter(|it| (1..=MAX_PORTS).contains(it));
    number.with_context(|| format!("ports count from 1 to {MAX_PORTS}, and not to {text:.40}"))
}

fn guid(text: &str) -> Result<u64> {
    let digits = text.trim_start_matches("0x").trim_start_matches("0X");
    let guid = u64::from_str_radix(digits, 16).ok();
    guid.with_context(|| format!("`{text:.40}` is no GUID"))
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T> {
    let value = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = value
        .ok()
        .with_context(|| format!("`{text:.40}` is no number"))?;
    T::try_from(value)
        .ok()
        .with_context(|| format!("`{text}` is too large"))
}

fn widest(mask: &str) -> Result<Width> {
    Width::best_of(number(mask)?).with_context(|| format!("the mask {mask} has no width"))
}

fn fastest(mask: &str) -> Result<Speed> {
    Speed::best_of(number(mask)?, 0).with_context(|| format!("the mask {mask} has no speed"))
}
