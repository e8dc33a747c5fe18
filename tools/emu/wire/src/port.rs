// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One port of an adapter or of the switch.

use hca::mad::{port_capability, MadStatus, PhysicalState, PortInfo, PortState};

use crate::counters::Counters;
use crate::message::{mtu_bytes, Message};

/// Entries in a port's GID table. libmthca assumes this number.
pub const GIDS: usize = 32;

const LINK_LOCAL_PREFIX: u64 = 0xfe80 << 48;
const WIDTH_1X_OR_4X: u8 = 3;
const WIDTH_4X: u8 = 2;
/// The code for eight data VLs.
const EIGHT_VLS: u8 = 4;

pub struct Port {
    pub info: PortInfo,
    pub counters: Counters,
    /// Whether the node wants a link on this port.
    pub open: bool,
    /// Whether the node's last port event said that the port is active.
    pub reported_active: bool,
    pub(crate) guids: [u64; GIDS],
    pub(crate) pkeys: Vec<u16>,
    pub(crate) sl_to_vl: [u8; 8],
    /// The subnet manager has asked for the link to be trained again.
    retrain: bool,
}

impl Port {
    /// `speeds` is a mask in the encoding of PortInfo.
    pub(crate) fn new(guid: u64, speeds: u8, max_mtu: u8, pkeys: u16) -> Self {
        let capabilities = port_capability::SL_MAPPING
            | port_capability::SYSTEM_IMAGE_GUID
            | port_capability::CLIENT_REREGISTER;
        let info = PortInfo::zeroed()
            .with_gid_prefix(LINK_LOCAL_PREFIX)
            .with_capabilities(capabilities)
            .with_widths_supported(WIDTH_1X_OR_4X)
            .with_widths_enabled(WIDTH_1X_OR_4X)
            .with_width(WIDTH_4X)
            .with_speeds_supported(speeds)
            .with_speeds_enabled(speeds)
            .with_speed(1)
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
    fn is_up(&self) -> bool {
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

    /// Counts a message that is to leave, and says whether it can.
    #[inline]
    pub fn transmit(&mut self, message: &Message) -> bool {
        let fits = message.payload.len().min(message.mtu) <= mtu_bytes(self.info.mtu());
        let passes = fits
            && if message.management {
                self.is_up()
            } else {
                self.is_active()
            };
        if passes {
            self.counters.transmitted(message.traffic());
        } else {
            self.counters.discards = self.counters.discards.saturating_add(1);
        }
        passes
    }

    /// Counts a message that arrives, and says whether it may enter.
    #[inline]
    pub fn receive(&mut self, message: &Message) -> bool {
        self.counters.received(message.traffic());
        message.management || matches!(self.info.state(), PortState::ARMED | PortState::ACTIVE)
    }

    /// Brings the link between two ports up or down as they wish, and says whether it changed.
    pub fn train(a: &mut Self, b: &mut Self, cable_cut: bool) -> bool {
        let speeds = a.info.speeds_enabled() & b.info.speeds_enabled();
        let willing =
            |port: &Self| port.open && port.info.physical_state() != PhysicalState::DISABLED;
        let up = willing(a) && willing(b) && speeds != 0 && !cable_cut;
        if a.is_up() == up && b.is_up() == up && !a.retrain && !b.retrain {
            return false;
        }
        for port in [a, b] {
            let (state, physical) = match port.info.physical_state() {
                _ if up => (PortState::INIT, PhysicalState::LINK_UP),
                PhysicalState::DISABLED => (PortState::DOWN, PhysicalState::DISABLED),
                _ => (PortState::DOWN, PhysicalState::POLLING),
            };
            port.counters.link_downed = port
                .counters
                .link_downed
                .saturating_add(port.is_up().into());
            let speed = 1 << speeds.checked_ilog2().unwrap_or(0);
            port.info = port
                .info
                .with_state(state)
                .with_physical_state(physical)
                .with_speed(speed);
            port.retrain = false;
        }
        true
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
