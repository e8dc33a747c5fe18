// SPDX-License-Identifier: GPL-2.0

//! The speeds and the cable of a port, in ethtool's terms.

use hca::connectx::{
    LinkMode as Mode,
    ModuleId, //
};
use kernel::prelude::*;
use mlxrs_core::ethernet::{
    phy,
    port::Port as HwPort, //
};
use net::ethtool::{
    Connector,
    LinkMode,
    LinkModes,
    LinkSettings,
    ModuleKind,
    Pause, //
};

/// Each mode of the adapter, with ethtool's name for it, its Mb/s and its cable.
const MODES: [(Mode, LinkMode, u32, Connector); 17] = {
    use Connector::{
        DirectAttach,
        Fibre,
        None as Backplane,
        TwistedPair, //
    };
    [
        (Mode::TX_100M, LinkMode::T100M, 100, TwistedPair),
        (Mode::T_1G, LinkMode::T1G, 1_000, TwistedPair),
        (Mode::T_10G, LinkMode::T10G, 10_000, TwistedPair),
        (Mode::CX_SGMII_1G, LinkMode::X1G, 1_000, Fibre),
        (Mode::SR_10G, LinkMode::Sr10G, 10_000, Fibre),
        (Mode::SR4_40G, LinkMode::Sr40G, 40_000, Fibre),
        (Mode::SR4_56G, LinkMode::Sr56G, 56_000, Fibre),
        (Mode::CR_10G, LinkMode::Cr10G, 10_000, DirectAttach),
        (Mode::CR4_40G, LinkMode::Cr40G, 40_000, DirectAttach),
        (Mode::CR4_56G, LinkMode::Cr56G, 56_000, DirectAttach),
        (Mode::KX_1G, LinkMode::Kx1G, 1_000, Backplane),
        (Mode::KX4_10G, LinkMode::Kx10G, 10_000, Backplane),
        (Mode::KR_10G, LinkMode::Kr10G, 10_000, Backplane),
        (Mode::KR2_20G, LinkMode::Kr20G, 20_000, Backplane),
        (Mode::KR4_40G, LinkMode::Kr40G, 40_000, Backplane),
        (Mode::KR4_56G, LinkMode::Kr56G, 56_000, Backplane),
        (Mode::CX4_10G, LinkMode::Kx10G, 10_000, Connector::Other),
    ]
};

/// The least revision of a QSFP+ module that follows SFF-8636.
const SFF_8636_REVISION: u8 = 3;

/// What a user has chosen to offer the other end.
#[derive(Clone, Copy)]
pub(crate) struct Offer {
    /// A mask of the adapter's modes.
    pub(crate) modes: u32,
    pub(crate) autoneg: bool,
}

fn names(mask: u32) -> LinkModes {
    let modes = MODES.iter().filter(|(mode, ..)| mask & mode.mask() != 0);
    modes.fold(LinkModes::empty(), |all, &(_, name, ..)| all | name)
}

fn connector(mask: u32) -> Connector {
    let first = MODES.iter().find(|(mode, ..)| mask & mode.mask() != 0);
    first.map_or(Connector::Other, |&(.., connector)| connector)
}

fn only_if(condition: bool, mode: LinkMode) -> LinkModes {
    match condition {
        true => mode.into(),
        false => LinkModes::empty(),
    }
}

/// Old firmware tells only the speed.
pub(crate) fn settings(port: &HwPort, pause: Pause) -> Result<LinkSettings> {
    let link = port.query()?;
    let autoneg = only_if(
        link.autoneg() && port.hca().caps.dev.reports_autoneg(),
        LinkMode::Autoneg,
    );
    let mut settings = LinkSettings {
        speed: link.speed().megabits().filter(|_| link.link_up()),
        autoneg: link.autoneg_complete(),
        connector: Connector::Other,
        supported: autoneg | LinkMode::Pause | LinkMode::AsymmetricPause,
        advertised: autoneg
            | only_if(pause.rx, LinkMode::Pause)
            | only_if(pause.rx != pause.tx, LinkMode::AsymmetricPause),
        partner: only_if(link.autoneg_complete(), LinkMode::Autoneg),
    };
    if port.hca().caps.dev.ptys() {
        let modes = phy::link_modes(port)?;
        let in_use = Some(modes.active()).filter(|&mask| mask != 0);
        settings.connector = connector(in_use.unwrap_or(modes.supported()));
        settings.supported |= names(modes.supported());
        settings.supported |= match connector(modes.supported()) {
            Connector::TwistedPair => LinkMode::TwistedPair,
            Connector::None => LinkMode::Backplane,
            _ => LinkMode::Fibre,
        };
        settings.advertised |= names(modes.advertised());
        settings.partner |= names(modes.partner_advertised());
    }
    Ok(settings)
}

/// What to offer for `wanted`. `EINVAL` if the port has none of those modes.
pub(crate) fn offer(port: &HwPort, wanted: &LinkSettings) -> Result<Offer> {
    let is_wanted = |name, speed| match wanted.autoneg {
        true => wanted.advertised.contains(name),
        false => wanted.speed.is_none_or(|wanted| wanted == speed),
    };
    let chosen = MODES
        .iter()
        .filter(|&&(_, name, speed, _)| is_wanted(name, speed));
    let modes = chosen.fold(0, |mask, (mode, ..)| mask | mode.mask());
    match modes & phy::link_modes(port)?.supported() {
        0 => Err(EINVAL),
        modes => Ok(Offer {
            modes,
            autoneg: wanted.autoneg,
        }),
    }
}

pub(crate) fn module_kind(port: &HwPort) -> Result<ModuleKind> {
    let mut start = [0; 2];
    phy::read_module(port, false, 0, &mut start)?;
    let [id, revision] = start;
    match ModuleId(id) {
        ModuleId::SFP => Ok(ModuleKind::Sff8472),
        ModuleId::QSFP28 => Ok(ModuleKind::Sff8636),
        ModuleId::QSFP_PLUS if revision >= SFF_8636_REVISION => Ok(ModuleKind::Sff8636),
        ModuleId::QSFP | ModuleId::QSFP_PLUS => Ok(ModuleKind::Sff8436),
        _ => Err(EINVAL),
    }
}
