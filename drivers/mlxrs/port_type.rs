// SPDX-License-Identifier: GPL-2.0

//! Choosing the protocol of a port that can run either, in the words of `mlx4_core`.

use crate::{
    ethernet,
    parameters, //
};
use kernel::{
    fmt,
    prelude::*, //
};
use mlxrs_core::caps::{
    Caps,
    PortCaps,
    PortType,
    Protocol, //
};

/// What is to run on ports 1 and 2.
pub(crate) type PortTypes = [PortType; 2];

/// What the module's parameter says. `EINVAL` if that is no type.
pub(crate) fn from_parameter() -> Result<PortTypes> {
    let [first, second] = parameters::port_type_array.value().map(|code| match code {
        0 => Ok(PortType::Default),
        1 => Ok(PortType::Fixed(Protocol::InfiniBand)),
        2 => Ok(PortType::Fixed(Protocol::Ethernet)),
        _ => Err(EINVAL),
    });
    Ok([first?, second?])
}

/// Notes what was sensed, so that a later probe chooses the same even if the link is down by then.
pub(crate) fn settle(types: &mut PortTypes, caps: &Caps) {
    for (wanted, port) in types.iter_mut().zip(&caps.ports) {
        if let Some(protocol) = port.protocol().filter(|_| port.is_sensed) {
            *wanted = PortType::Sensed(protocol);
        }
    }
}

/// Reads what was written to a port's file: a protocol, or none to follow the cable.
pub(crate) fn parse(text: &str) -> Result<Option<Protocol>> {
    match text.trim() {
        "ib" => Ok(Some(Protocol::InfiniBand)),
        "eth" => Ok(Some(Protocol::Ethernet)),
        "auto" => Ok(None),
        _ => Err(EINVAL),
    }
}

/// The type that makes `port` run `wanted`. `EOPNOTSUPP` if there is none.
pub(crate) fn resolve(wanted: Option<Protocol>, port: &PortCaps) -> Result<PortType> {
    let now = port.protocol().ok_or(ENODEV)?;
    match wanted {
        Some(protocol) if protocol == now => Ok(PortType::Fixed(now)),
        Some(protocol) if port.is_dual && ethernet::IS_BUILT => Ok(PortType::Fixed(protocol)),
        None if port.can_sense => Ok(PortType::Sensed(now)),
        _ => Err(EOPNOTSUPP),
    }
}

/// Writes the text of a port's file.
pub(crate) fn show(wanted: PortType, port: &PortCaps, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let name = if port.infiniband { "ib" } else { "eth" };
    match wanted {
        PortType::Sensed(_) => writeln!(f, "auto ({name})"),
        _ => writeln!(f, "{name}"),
    }
}
