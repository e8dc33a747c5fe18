// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The capabilities that firmware may lack.

use super::model::Family::{self, Arbel, ConnectX, Tavor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    Atomics,
    BlueFlame,
    /// CONFIG_DEV, and the sum of any IP packet in its CQE.
    ChecksumModes,
    Checksums,
    /// QUERY_IF_STAT, and the pause counters.
    Counters,
    /// Fast registration, with local and remote invalidation.
    FastRegistration,
    KeepFcs,
    /// The register PTYS.
    LinkModes,
    Loopback,
    Lso,
    ManagementEvents,
    Migration,
    PortDiagnostics,
    ReservedLkey,
    SrqResize,
    Timestamps,
    UdpRss,
    Windows,
    Xrc,
}

const ALL: &[Family] = &[ConnectX, Tavor, Arbel];

/// Each feature with its option, and the families that can have it.
const FEATURES: &[(&str, Feature, &[Family])] = &[
    ("atomics", Feature::Atomics, ALL),
    ("blueflame", Feature::BlueFlame, &[ConnectX]),
    ("checksum-modes", Feature::ChecksumModes, &[ConnectX]),
    ("checksums", Feature::Checksums, &[ConnectX, Arbel]),
    ("counters", Feature::Counters, &[ConnectX]),
    ("fast-registration", Feature::FastRegistration, &[ConnectX]),
    ("keep-fcs", Feature::KeepFcs, &[ConnectX]),
    ("link-modes", Feature::LinkModes, &[ConnectX]),
    ("loopback", Feature::Loopback, &[ConnectX]),
    ("lso", Feature::Lso, &[ConnectX]),
    ("management-events", Feature::ManagementEvents, &[ConnectX]),
    ("migration", Feature::Migration, ALL),
    ("port-diagnostics", Feature::PortDiagnostics, &[ConnectX]),
    ("reserved-lkey", Feature::ReservedLkey, &[ConnectX]),
    ("srq-resize", Feature::SrqResize, &[ConnectX]),
    ("timestamps", Feature::Timestamps, &[ConnectX]),
    ("udp-rss", Feature::UdpRss, &[ConnectX]),
    ("windows", Feature::Windows, ALL),
    ("xrc", Feature::Xrc, &[ConnectX]),
];

impl Feature {
    /// The features that `family` can have, each with its option.
    pub(super) fn of(family: Family) -> impl Iterator<Item = (&'static str, Self)> {
        let possible = FEATURES.iter().filter(move |row| row.2.contains(&family));
        possible.map(|&(name, feature, _)| (name, feature))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_help_names_every_feature() {
        for (name, ..) in super::FEATURES {
            assert!(
                crate::OPTIONS_HELP.contains(&format!("\n  {name} ")),
                "{name}"
            );
        }
    }
}
