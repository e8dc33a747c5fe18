// SPDX-License-Identifier: GPL-2.0

//! The speed and medium of a link.

use crate::bindings;

macro_rules! link_modes {
    ($($(#[$meta:meta])* $name:ident = $bit:ident,)+) => {
        kernel::impl_flags! {
            /// A set of link modes.
            #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
            pub struct LinkModes(u64);

            /// A member of [`LinkModes`]. Each speed is at full duplex.
            #[derive(Clone, Copy, Debug, Eq, PartialEq)]
            pub enum LinkMode {
                $($(#[$meta])* $name = 1 << bindings::$bit,)+
            }
        }
    };
}

link_modes! {
    /// Autonegotiation.
    Autoneg = ETHTOOL_LINK_MODE_Autoneg_BIT,
    /// Pause frames both ways.
    Pause = ETHTOOL_LINK_MODE_Pause_BIT,
    /// Pause frames one way.
    AsymmetricPause = ETHTOOL_LINK_MODE_Asym_Pause_BIT,
    /// Twisted pairs.
    TwistedPair = ETHTOOL_LINK_MODE_TP_BIT,
    /// A cage for a module.
    Fibre = ETHTOOL_LINK_MODE_FIBRE_BIT,
    /// A backplane.
    Backplane = ETHTOOL_LINK_MODE_Backplane_BIT,
    /// 100BASE-T.
    T100M = ETHTOOL_LINK_MODE_100baseT_Full_BIT,
    /// 1000BASE-T.
    T1G = ETHTOOL_LINK_MODE_1000baseT_Full_BIT,
    /// 1000BASE-X.
    X1G = ETHTOOL_LINK_MODE_1000baseX_Full_BIT,
    /// 1000BASE-KX.
    Kx1G = ETHTOOL_LINK_MODE_1000baseKX_Full_BIT,
    /// 10GBASE-T.
    T10G = ETHTOOL_LINK_MODE_10000baseT_Full_BIT,
    /// 10GBASE-KX4.
    Kx10G = ETHTOOL_LINK_MODE_10000baseKX4_Full_BIT,
    /// 10GBASE-KR.
    Kr10G = ETHTOOL_LINK_MODE_10000baseKR_Full_BIT,
    /// 10GBASE-CR.
    Cr10G = ETHTOOL_LINK_MODE_10000baseCR_Full_BIT,
    /// 10GBASE-SR.
    Sr10G = ETHTOOL_LINK_MODE_10000baseSR_Full_BIT,
    /// 20GBASE-KR2.
    Kr20G = ETHTOOL_LINK_MODE_20000baseKR2_Full_BIT,
    /// 40GBASE-KR4.
    Kr40G = ETHTOOL_LINK_MODE_40000baseKR4_Full_BIT,
    /// 40GBASE-CR4.
    Cr40G = ETHTOOL_LINK_MODE_40000baseCR4_Full_BIT,
    /// 40GBASE-SR4.
    Sr40G = ETHTOOL_LINK_MODE_40000baseSR4_Full_BIT,
    /// 56GBASE-KR4.
    Kr56G = ETHTOOL_LINK_MODE_56000baseKR4_Full_BIT,
    /// 56GBASE-CR4.
    Cr56G = ETHTOOL_LINK_MODE_56000baseCR4_Full_BIT,
    /// 56GBASE-SR4.
    Sr56G = ETHTOOL_LINK_MODE_56000baseSR4_Full_BIT,
}

impl LinkModes {
    /// Takes the known modes from the first word of a C mask.
    pub(crate) fn from_raw(word: u64) -> Self {
        Self(word & Self::all_bits())
    }
}

/// What a port's cable is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Connector {
    /// Twisted pairs.
    TwistedPair = bindings::PORT_TP as u8,
    /// Optical fibre.
    Fibre = bindings::PORT_FIBRE as u8,
    /// Copper with its modules attached.
    DirectAttach = bindings::PORT_DA as u8,
    /// There is none, as on a backplane.
    None = bindings::PORT_NONE as u8,
    /// Something else, or unknown.
    #[default]
    Other = bindings::PORT_OTHER as u8,
}

/// What `ethtool` shows of a link. A change uses `speed`, `autoneg` and `advertised`.
#[derive(Clone, Copy, Default)]
pub struct LinkSettings {
    /// In Mb/s, if it is known.
    pub speed: Option<u32>,
    /// The speed is negotiated.
    pub autoneg: bool,
    /// The cable.
    pub connector: Connector,
    /// What the port can do.
    pub supported: LinkModes,
    /// What it offers.
    pub advertised: LinkModes,
    /// What the other end offers.
    pub partner: LinkModes,
}

/// The standard that a cable module's EEPROM follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ModuleKind {
    /// SFP with diagnostics.
    Sff8472,
    /// QSFP.
    Sff8436,
    /// Later QSFP+, and QSFP28.
    Sff8636,
}

impl ModuleKind {
    /// Its code, and the length of its EEPROM.
    pub(crate) fn to_raw(self) -> (u32, u32) {
        use bindings::*;
        match self {
            Self::Sff8472 => (ETH_MODULE_SFF_8472, ETH_MODULE_SFF_8472_LEN),
            Self::Sff8436 => (ETH_MODULE_SFF_8436, ETH_MODULE_SFF_8436_MAX_LEN),
            Self::Sff8636 => (ETH_MODULE_SFF_8636, ETH_MODULE_SFF_8636_MAX_LEN),
        }
    }
}
