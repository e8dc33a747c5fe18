// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One port of an adapter or of a switch.

use std::time::Instant;

use hca::mad::{port_capability, MadStatus, PhysicalState, PortInfo, PortState};
use topology::{Rate, Speed, Width};

use crate::burst::{mtu_bytes, Burst};
use crate::counters::Counters;

/// Entries in a port's GID table. libmthca assumes this number.
pub const GIDS: usize = 32;

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;
/// What a port shows without a link.
const AT_REST: Rate = Rate {
    width: Width::X4,
    speed: Speed::Sdr,
};
/// The code for eight data VLs.
const EIGHT_VLS: u8 = 4;

/// The widths and speeds that one end of a link will accept.
#[derive(Clone, Copy)]
pub struct Offer {
    widths: u8,
    speeds: u8,
    best_speed: Speed,
}

impl Offer {
    /// The best that suits both ends and the cable between them.
    #[inline]
    pub fn agree(self, other: Self, cable: Rate) -> Option<Rate> {
        let width = Width::best_of(self.widths & other.widths & widths_up_to(cable.width))?;
        let best = cable.speed.min(self.best_speed).min(other.best_speed);
        let speed = match Speed::best_of(self.speeds & other.speeds & (2 * best.bit() - 1), 0)? {
            Speed::Qdr => best,
            slower => slower,
        };
        Some(Rate { width, speed })
    }
}

/// A port with `best` lanes can also use one, or four if it has them.
#[inline]
fn widths_up_to(best: Width) -> u8 {
    Width::X1.bit() | Width::X4.min(best).bit() | best.bit()
}

pub struct Port {
    pub info: PortInfo,
    pub counters: Counters,
    /// Whether the node wants a link on this port.
    pub open: bool,
    /// Whether the node's last port event said that the port is active.
    pub reported_active: bool,
    /// The link has no credits for data before this time. VL15 needs none.
    pub paused_until: Option<Instant>,
    best: Rate,
    rate: Option<Rate>,
    pub(crate) guids: [u64; GIDS],
    pub(crate) pkeys: Vec<u16>,
    pub(crate) sl_to_vl: [u8; 8],
    /// The subnet manager has asked for the link to be trained again.
    retrain: bool,
}

impl Port {
    pub(crate) fn new(guid: u64, best: Rate, max_mtu: u8, pkeys: u16) -> Self {
        let (widths, speeds) = (widths_up_to(best.width), 2 * best.speed.bit() - 1);
        let extended_speeds = (2 * best.speed.extended_bit()).saturating_sub(1);
        let capabilities = port_capability::SL_MAPPING
            | port_capability::SYSTEM_IMAGE_GUID
            | port_capability::CLIENT_REREGISTER;
        let info = PortInfo::zeroed()
            .with_gid_prefix(LINK_LOCAL_PREFIX)
            .with_capabilities(capabilities)
            .with_widths_supported(widths)
            .with_widths_enabled(widths)
            .with_width(AT_REST.width.bit())
            .with_speeds_supported(speeds)
            .with_speeds_enabled(speeds)
            .with_speed(AT_REST.speed.bit())
            .with_extended_speeds_supported(extended_speeds)
            .with_extended_speeds_enabled(extended_speeds)
            .with_state(PortState::DOWN)
            .with_physical_state(PhysicalState::POLLING)
            .with_link_down_default(PhysicalState::POLLING)
            .with_mtu(max_mtu)
            .with_max_mtu(max_mtu)
            .with_max_vls(EIGHT_VLS)
            .with_operational_vls(1)
            .with_guids(GIDS as u8)
            .with_response_time(16);
        let mut port = Self {
            info,
            counters: Counters::default(),
            open: false,
            reported_active: false,
            paused_until: None,
            best,
            rate: None,
            guids: [0; GIDS],
            pkeys: vec![0; pkeys.into()],
            sl_to_vl: [0; 8],
            retrain: false,
        };
        port.guids[0] = guid;
        port.pkeys[0] = 0xffff;
        port
    }

    pub fn guid(&self) -> u64 {
        self.guids[0]
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.info.state() == PortState::ACTIVE
    }

    #[inline]
    pub fn is_up(&self) -> bool {
        self.info.state() != PortState::DOWN
    }

    #[inline]
    fn path_mask(&self) -> u16 {
        (1 << self.info.lmc()) - 1
    }

    #[inline]
    pub fn has_lid(&self, lid: u16) -> bool {
        self.is_up() && lid != 0 && (lid ^ self.info.lid()) & !self.path_mask() == 0
    }

    #[inline]
    pub fn source_lid(&self, path_bits: u8) -> u16 {
        self.info.lid() | (u16::from(path_bits) & self.path_mask())
    }

    #[inline]
    pub fn path_bits(&self, dlid: u16) -> u8 {
        (dlid & self.path_mask()) as u8
    }

    pub fn gid(&self, index: u8) -> [u8; 16] {
        let guid = self.guids[usize::from(index) % GIDS];
        ((u128::from(self.info.gid_prefix()) << 64) | u128::from(guid)).to_be_bytes()
    }

    pub fn has_gid(&self, gid: [u8; 16]) -> bool {
        let gid = u128::from_be_bytes(gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.info.gid_prefix(), LINK_LOCAL_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    #[inline]
    pub fn pkey(&self, index: u8) -> u16 {
        self.pkeys.get(usize::from(index)).copied().unwrap_or(0)
    }

    pub fn virtual_lane(&self, service_level: u8) -> u8 {
        (u64::from_be_bytes(self.sl_to_vl) >> (60 - 4 * (service_level % 16))) as u8 % 16
    }

    /// Finds the P_Key table entry that matches `pkey`, looking at index `only` or else at all.
    /// A miss counts as a P_Key violation.
    #[inline]
    pub fn admit_pkey(&mut self, pkey: u16, only: Option<u8>) -> Option<u8> {
        const FULL_MEMBER: u16 = 0x8000;
        let mut candidates = only.map_or(0..=self.pkeys.len() as u8 - 1, |index| index..=index);
        let found = candidates.find(|&index| {
            let own = self.pkey(index);
            own & !FULL_MEMBER != 0
                && (own ^ pkey) & !FULL_MEMBER == 0
                && (own | pkey) & FULL_MEMBER != 0
        });
        if found.is_none() {
            self.info = self
                .info
                .with_pkey_violations(self.info.pkey_violations().saturating_add(1));
        }
        found
    }

    pub fn count_qkey_violation(&mut self) {
        self.info = self
            .info
            .with_qkey_violations(self.info.qkey_violations().saturating_add(1));
    }

    /// Counts a burst that is to leave, and says whether it can.
    #[inline]
    pub fn transmit(&mut self, burst: &Burst) -> bool {
        let fits = burst.payload.len().min(burst.mtu) <= mtu_bytes(self.info.mtu());
        let passes = fits && (self.is_active() || burst.management && self.is_up());
        match passes {
            true => self.counters.transmitted(burst.traffic()),
            false => self.counters.discarded(burst.traffic()),
        }
        passes
    }

    /// Counts a burst that arrives, and says whether it may enter.
    #[inline]
    pub fn receive(&mut self, burst: &Burst) -> bool {
        self.counters.received(burst.traffic());
        burst.management || matches!(self.info.state(), PortState::ARMED | PortState::ACTIVE)
    }

    /// What the link runs at, if it is up.
    pub fn rate(&self) -> Option<Rate> {
        self.rate
    }

    /// Whether the port can run at FDR10, which PortInfo shows as QDR.
    pub(crate) fn has_fdr10(&self) -> bool {
        self.best.speed >= Speed::Fdr10
    }

    /// What the port offers in training, unless it wants no link.
    #[inline]
    pub fn offer(&self) -> Option<Offer> {
        let willing = self.open && self.info.physical_state() != PhysicalState::DISABLED;
        willing.then(|| Offer {
            widths: self.info.widths_enabled(),
            speeds: self.info.speeds_enabled(),
            best_speed: self.best.speed,
        })
    }

    /// Whether the link must be trained before it is as `up` says.
    #[inline]
    pub fn needs_training(&self, up: bool) -> bool {
        self.retrain || self.is_up() != up
    }

    /// Brings the link up anew at `rate`, or leaves it down.
    pub fn train(&mut self, rate: Option<Rate>) {
        self.counters.link_downed += u64::from(self.is_up());
        let (state, physical) = match (rate, self.info.physical_state()) {
            (Some(_), _) => (PortState::INIT, PhysicalState::LINK_UP),
            (None, PhysicalState::DISABLED) => (PortState::DOWN, PhysicalState::DISABLED),
            (None, _) => (PortState::DOWN, PhysicalState::POLLING),
        };
        let Rate { width, speed } = rate.unwrap_or(AT_REST);
        self.info = self
            .info
            .with_state(state)
            .with_physical_state(physical)
            .with_width(width.bit())
            .with_speed(speed.bit())
            .with_extended_speed(speed.extended_bit());
        (self.rate, self.retrain) = (rate, false);
    }

    /// Applies a Set of PortInfo, wholly or not at all.
    pub(crate) fn set_info(&mut self, new: PortInfo) -> Result<(), MadStatus> {
        let old = self.info;
        let state = match (old.state(), new.state()) {
            (_, PortState::UNCHANGED | PortState::DOWN) => old.state(),
            (PortState::INIT, PortState::ARMED) | (PortState::ARMED, PortState::ACTIVE) => {
                new.state()
            }
            _ => return Err(MadStatus::BAD_VALUE),
        };
        let physical = match new.physical_state() {
            PhysicalState::UNCHANGED => old.physical_state(),
            PhysicalState::POLLING | PhysicalState::DISABLED => new.physical_state(),
            _ => return Err(MadStatus::BAD_VALUE),
        };
        if new.mtu() > old.max_mtu() || new.operational_vls() > old.max_vls() {
            return Err(MadStatus::BAD_VALUE);
        }
        self.retrain |= new.state() == PortState::DOWN || physical != old.physical_state();

        let unless_zero = |new: u8, old: u8| if new == 0 { old } else { new };
        self.info = old
            .with_state(state)
            .with_physical_state(physical)
            .with_m_key(new.m_key())
            .with_m_key_lease(new.m_key_lease())
            .with_m_key_protection(new.m_key_protection())
            .with_gid_prefix(new.gid_prefix())
            .with_lid(new.lid())
            .with_lmc(new.lmc())
            .with_sm_lid(new.sm_lid())
            .with_sm_service_level(new.sm_service_level())
            .with_widths_enabled(unless_zero(
                new.widths_enabled() & old.widths_supported(),
                old.widths_enabled(),
            ))
            .with_speeds_enabled(unless_zero(
                new.speeds_enabled() & old.speeds_supported(),
                old.speeds_enabled(),
            ))
            .with_mtu(unless_zero(new.mtu(), old.mtu()))
            .with_operational_vls(unless_zero(new.operational_vls(), old.operational_vls()))
            .with_vl_high_limit(new.vl_high_limit())
            .with_vl_stall_count(new.vl_stall_count())
            .with_head_of_queue_life(new.head_of_queue_life())
            .with_subnet_timeout(new.subnet_timeout())
            .with_error_thresholds(new.error_thresholds())
            .with_m_key_violations(new.m_key_violations().min(old.m_key_violations()))
            .with_pkey_violations(new.pkey_violations().min(old.pkey_violations()))
            .with_qkey_violations(new.qkey_violations().min(old.qkey_violations()));
        Ok(())
    }
}
