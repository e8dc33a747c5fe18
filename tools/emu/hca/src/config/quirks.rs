// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What only some cards do. Linux's C drivers have code for each; see `Documentation/cards.md`.

use super::model::Family::{self, Arbel, ConnectX, Tavor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quirk {
    BlueFlameCount,
    BootRom,
    CableEvents,
    ClearedIcm,
    DdrWithoutBar,
    ExtraUar,
    GidWithoutGrh,
    HealthBuffer,
    LateClockRate,
    NoClockRate,
    NoErrorBuffer,
    NoRateMask,
    OldCommands,
    OnboardMemory,
    Prefetch,
    ReceiveUnderflow,
    RevisionA0,
    SecureHost,
    ShortReads,
    SlToVlEvent,
    StrictAgent,
    SystemEqs,
}

const ALL: &[Family] = &[ConnectX, Tavor, Arbel];
const INFINIHOST: &[Family] = &[Tavor, Arbel];

/// Each quirk with its name, and the families that can have it.
const QUIRKS: &[(&str, Quirk, &[Family])] = &[
    ("blueflame-count", Quirk::BlueFlameCount, &[ConnectX]),
    ("boot-rom", Quirk::BootRom, ALL),
    ("cable-events", Quirk::CableEvents, &[ConnectX]),
    ("cleared-icm", Quirk::ClearedIcm, &[Arbel]),
    ("ddr-without-bar", Quirk::DdrWithoutBar, &[Tavor]),
    ("extra-uar", Quirk::ExtraUar, INFINIHOST),
    ("gid-without-grh", Quirk::GidWithoutGrh, &[Arbel]),
    ("health-buffer", Quirk::HealthBuffer, &[ConnectX]),
    ("late-clock-rate", Quirk::LateClockRate, &[ConnectX]),
    ("no-clock-rate", Quirk::NoClockRate, &[ConnectX]),
    ("no-error-buffer", Quirk::NoErrorBuffer, ALL),
    ("no-rate-mask", Quirk::NoRateMask, INFINIHOST),
    ("old-commands", Quirk::OldCommands, &[ConnectX]),
    ("onboard-memory", Quirk::OnboardMemory, &[Arbel]),
    ("prefetch", Quirk::Prefetch, &[ConnectX]),
    ("receive-underflow", Quirk::ReceiveUnderflow, &[Arbel]),
    ("revision-a0", Quirk::RevisionA0, &[ConnectX]),
    ("secure-host", Quirk::SecureHost, &[ConnectX]),
    ("short-reads", Quirk::ShortReads, &[ConnectX]),
    ("sl-to-vl-event", Quirk::SlToVlEvent, &[ConnectX]),
    ("strict-agent", Quirk::StrictAgent, ALL),
    ("system-eqs", Quirk::SystemEqs, &[ConnectX]),
];

impl Quirk {
    /// The quirks that `family` can have, each with its name.
    pub(super) fn of(family: Family) -> Vec<(&'static str, Self)> {
        let possible = QUIRKS.iter().filter(|row| row.2.contains(&family));
        possible.map(|&(name, quirk, _)| (name, quirk)).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_help_names_every_quirk() {
        for (name, ..) in super::QUIRKS {
            let line = format!("\n  {name} ");
            assert!(crate::OPTIONS_HELP.contains(&line), "{name}");
        }
    }
}
