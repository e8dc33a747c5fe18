// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Real cards, as their owners' kernel logs describe them. `Documentation/cards.md` has the sources.

use anyhow::{bail, ensure, Result};
use hca::firmware::DeviceCaps;
use hca::infinihost::CLEAR_INTERRUPT;
use hca::registers::{CONTROL_BAR, UAR_BAR};

use super::model::Family;

/// What a card's firmware reports, as far as no option can say it.
#[derive(Debug)]
pub(crate) struct Profile {
    name: &'static str,
    /// The chip of the card, or `None` if the profile suits every chip.
    family: Option<Family>,
    /// The options that the profile implies.
    pub(super) options: &'static [&'static str],
    /// Amends the chip's usual capabilities.
    pub(crate) caps: fn(DeviceCaps) -> DeviceCaps,
    pub(super) log_max_commands: u8,
    pub(crate) firmware_pages: u16,
    /// Firmware wants one auxiliary page for this many bytes of ICM.
    pub(crate) icm_per_aux_page: u64,
    /// The BAR of the register that lowers INTx, and its offset there.
    pub(crate) clear_interrupt: (u8, usize),
    pub(crate) pkeys: u16,
}

/// The emulator's own firmware, which no card has.
pub(super) const GENERIC: Profile = Profile {
    name: "generic",
    family: None,
    options: &[],
    caps: |caps| caps,
    log_max_commands: 4,
    firmware_pages: 1024,
    icm_per_aux_page: 4 << 20,
    clear_interrupt: (CONTROL_BAR, CLEAR_INTERRUPT),
    pkeys: 64,
};

const CONNECTX: Profile = Profile {
    family: Some(Family::ConnectX),
    firmware_pages: 6168 / 4,
    icm_per_aux_page: 2 << 20,
    clear_interrupt: (CONTROL_BAR, 0xf_0058),
    pkeys: 128,
    ..GENERIC
};

static PROFILES: [Profile; 5] = [
    GENERIC,
    Profile {
        name: "connectx-2.6",
        options: &[
            "device=673c",
            "firmware=2.6.900",
            "steering=a0",
            "checksum-modes=off",
            "counters=off",
            "keep-fcs=off",
            "link-modes=off",
            "loopback=off",
            "udp-rss=off",
            "cqe-size=32",
            "eqe-size=32",
            "management-events=off",
            "port-diagnostics=off",
            "timestamps=off",
            "windows=off",
        ],
        caps: |caps| connectx(caps).with_mixed_ports(false),
        ..CONNECTX
    },
    Profile {
        name: "connectx2-2.8",
        options: &[
            "device=6746",
            "firmware=2.8.0",
            "port2=eth",
            "steering=b0",
            "checksum-modes=off",
            "counters=off",
            "keep-fcs=off",
            "link-modes=off",
            "cqe-size=32",
            "eqe-size=32",
            "management-events=off",
            "port-diagnostics=off",
            "timestamps=off",
            "windows=off",
        ],
        caps: |caps| connectx(caps).with_reserved_uars(2),
        clear_interrupt: (UAR_BAR, 0x1000),
        ..CONNECTX
    },
    Profile {
        name: "connectx3-2.11",
        options: &[
            "firmware=2.11.500",
            "steering=b0",
            "checksum-modes=off",
            "link-modes=off",
            "port-diagnostics=off",
            "timestamps=off",
            "windows=off",
        ],
        caps: |caps| {
            // The doorbells of 28 of the 32 EQs lie in the reserved UARs.
            connectx(caps)
                .with_log_max_eqs(5)
                .with_reserved_uars(7)
                .with_log_reserved_mpts(8)
                .with_log_reserved_mtts(5)
                .with_log_max_pds(17)
                .with_port_widths(2)
                .with_reserved_lkey(if caps.has_reserved_lkey() { 0x8000 } else { 0 })
        },
        ..CONNECTX
    },
    Profile {
        name: "infinihost3-4.6",
        family: Some(Family::Tavor),
        options: &["device=6278", "firmware=4.6.2"],
        caps: |caps| {
            caps.with_log_max_qps(24)
                .with_log_max_cqs(24)
                .with_log_max_pds(24)
                .with_reserved_pds(0)
        },
        log_max_commands: 6,
        ..GENERIC
    },
];

/// What the logs of ConnectX cards have in common.
fn connectx(caps: DeviceCaps) -> DeviceCaps {
    caps.with_log_max_qps(24)
        .with_log_max_cqs(24)
        .with_log_max_srqs(24)
        .with_log_max_eqs(9)
        .with_log_max_pds(23)
        .with_log_min_page_size(9)
        .with_max_icm_size(1 << 52)
        .with_sense_port(false)
}

impl Profile {
    pub(super) fn find(name: &str, family: Family) -> Result<&'static Self> {
        let suits = |profile: &&Self| profile.family.is_none_or(|own| own == family);
        let Some(profile) = PROFILES.iter().find(|profile| profile.name == name) else {
            let names: Vec<_> = PROFILES.iter().filter(suits).map(|p| p.name).collect();
            bail!("this chip's profiles are {}", names.join(", "));
        };
        let chip = profile.family.unwrap_or(family);
        ensure!(
            chip == family,
            "that profile is for the chip {}",
            chip.name()
        );
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_help_names_every_profile() {
        for profile in &super::PROFILES {
            let line = format!("\n  {} ", profile.name);
            assert!(crate::OPTIONS_HELP.contains(&line), "{}", profile.name);
        }
    }
}
