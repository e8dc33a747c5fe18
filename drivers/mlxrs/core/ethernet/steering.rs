// SPDX-License-Identifier: GPL-2.0

//! Which frames an Ethernet port receives, and which QP gets them.
//!
//! | Mode | An address is | All other frames are |
//! |---|---|---|
//! | A0 | In the MAC table, or the multicast filter | A flag of the port |
//! | B0 | A group in the multicast table | The port's default groups |
//! | Device-managed | A rule | Default rules |
//!
//! In each mode, the frames for an address move to another QP in one step. So none is lost, and
//! none comes twice.

use super::{
    flow::Flow,
    port::Port, //
};
use crate::{
    caps::SteeringMode,
    cmd::Command,
    mcg::McgTable,
    rule,
    undo::Undo, //
};
use hca::{
    command::Opcode,
    connectx::{
        default_group,
        modifier,
        rule_priority,
        EthernetSpec,
        FlowRule,
        MulticastMode,
        PortSetting,
        QpnCalculation,
        RuleType,
        SpecHeader,
        SpecType,
        SteeringGid,
        BROADCAST_MAC,
        CLEAR_MULTICAST_FILTER,
        NO_VLAN_INDEX,
        PROTOCOL_ETHERNET,
        VLAN_MISS_INDEX, //
    },
    multicast::{
        Group,
        Member, //
    }, //
};
use kernel::{
    prelude::*,
    sync::atomic::Relaxed, //
};

/// With more groups than this, a port takes all multicast frames.
const MAX_GROUPS: usize = 1024;

/// What a port is to receive, besides broadcasts and frames for its own address.
#[derive(Default)]
pub struct Filter {
    /// Every frame.
    pub promiscuous: bool,
    /// Every multicast frame.
    pub all_multicast: bool,
    /// Frames for these further addresses.
    pub unicast: KVec<u64>,
    /// Frames for these groups.
    pub multicast: KVec<u64>,
}

/// Some frames.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    Unicast(u64),
    Multicast(u64),
    /// Those that nothing else matches. It only comes together with `OtherMulticast`.
    OtherUnicast,
    OtherMulticast,
}

struct Entry {
    frames: Match,
    /// Its rule, under device-managed steering.
    rule: Option<Undo>,
}

/// Sends a port's frames to one QP, until it is dropped.
pub struct Steering {
    entries: KVec<Entry>,
    /// The addresses that it has put in the MAC table.
    mac_table: KVec<u64>,
    /// The other port's count of removals at the last repair.
    mac_removals: u32,
    target: Target,
}

/// Where frames go.
struct Target {
    qpn: u32,
    /// Alternates, so that the rules for the next QP differ in priority from those that they replace.
    parity: bool,
    port: Port,
}

impl Steering {
    /// Starts with no addresses for `qpn`. Under A0 it must be aligned to the size of the MAC table.
    pub fn new(port: &Port, qpn: u32) -> Result<Self> {
        let target = Target {
            qpn,
            parity: false,
            port: port.clone(),
        };
        target.filter_multicast(modifier::DISABLE_MULTICAST_FILTER, 0)?;
        let steering = Self {
            entries: KVec::new(),
            mac_table: KVec::new(),
            mac_removals: 0,
            target,
        };
        if steering.target.mode() == SteeringMode::A0 {
            // Without this, the port would start with the QPN of its last use.
            steering.write_qpn_calculation()?;
        }
        Ok(steering)
    }

    /// Has the port receive frames for `address`, and what `filter` says. If that takes more entries
    /// than are to be had, it receives more.
    pub fn update(&mut self, address: u64, filter: &Filter) -> Result {
        let is_a0 = self.target.mode() == SteeringMode::A0;
        let room = if is_a0 {
            1
        } else {
            self.target.port.caps.macs.into()
        };
        let mut promiscuous = filter.promiscuous || filter.unicast.len() >= room;
        let mut further = if promiscuous {
            &[]
        } else {
            &filter.unicast[..]
        };
        match self.write_mac_table(address, further) {
            // RoCE has taken some of the room.
            Err(error) if error == ENOSPC => {
                (promiscuous, further) = (true, &[]);
                self.write_mac_table(address, further)
            }
            result => result,
        }?;

        let mut all_multicast = filter.all_multicast || filter.multicast.len() > MAX_GROUPS;
        let groups = if all_multicast {
            &[]
        } else {
            &filter.multicast[..]
        };
        let is_stale = |entry: &Entry| match entry.frames {
            Match::Unicast(mac) => mac != address && !further.contains(&mac),
            Match::Multicast(mac) => mac != BROADCAST_MAC && !groups.contains(&mac),
            _ => false,
        };
        self.add(Match::Unicast(address))?;
        self.add(Match::Multicast(BROADCAST_MAC))?;
        promiscuous |= further
            .iter()
            .any(|&mac| self.add(Match::Unicast(mac)).is_err());
        all_multicast |= groups
            .iter()
            .any(|&mac| self.add(Match::Multicast(mac)).is_err());
        all_multicast |= promiscuous;

        let defaults = [
            (Match::OtherMulticast, all_multicast),
            (Match::OtherUnicast, promiscuous),
        ];
        for (frames, _) in defaults.into_iter().filter(|&(_, wanted)| wanted) {
            self.add(frames)?;
        }
        self.remove(|entry| is_stale(entry) || defaults.contains(&(entry.frames, false)));
        if is_a0 {
            self.write_qpn_calculation()?;
            self.write_multicast_filter()?;
        }
        Ok(())
    }

    /// Sends all frames to `qpn` from now on. If firmware refuses, the adapter is given up, since
    /// the QP before is about to go.
    pub fn retarget(&mut self, qpn: u32) {
        let old = core::mem::replace(&mut self.target.qpn, qpn);
        self.target.parity ^= true;
        let target = &self.target;
        let result = match target.mode() {
            SteeringMode::A0 => self.write_qpn_calculation(),
            _ => (self.entries.iter_mut()).try_for_each(|entry| target.take_over(entry, old)),
        };
        if result.is_err() {
            self.target.port.cmd().abandon();
        }
    }

    /// Call this from time to time. When one port gives an address up, old firmware takes it from
    /// the other too, as happens in a bond.
    pub fn repair(&mut self) -> Result {
        let port = &self.target.port;
        let other = port.adapter.tables.get(usize::from(port.number == 1));
        let other = other.and_then(Option::as_ref);
        let removals = other.map_or(0, |tables| tables.macs.removals.load(Relaxed));
        if removals != self.mac_removals && !port.hca().caps.dev.reassign_mac() {
            port.tables()?.macs.rewrite()?;
            self.mac_removals = removals;
        }
        Ok(())
    }

    /// Sends the frames that `flow` matches to `qpn`, until the result is dropped. Lower locations
    /// come first. After [`Self::retarget`], a flow can be added again before it is dropped.
    pub fn add_flow(&self, location: u16, flow: &Flow, qpn: u32) -> Result<Undo> {
        let rule = self
            .target
            .rule(rule_priority::ETHTOOL + 2 * location)
            .with_qpn(qpn);
        flow.attach(&self.target.port, rule)
    }

    fn has(&self, frames: Match) -> bool {
        self.entries.iter().any(|entry| entry.frames == frames)
    }

    fn add(&mut self, frames: Match) -> Result {
        if !self.has(frames) {
            self.entries.reserve(1, GFP_KERNEL)?;
            let rule = self.target.attach(frames)?;
            self.entries.push_within_capacity(Entry { frames, rule })?;
        }
        Ok(())
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Entry) -> bool) {
        let target = &self.target;
        self.entries.retain(|entry| {
            let is_unwanted = is_unwanted(entry);
            if is_unwanted && target.detach(entry.frames).is_err() {
                target.port.cmd().abandon();
            }
            !is_unwanted
        });
    }

    fn write_mac_table(&mut self, first: u64, further: &[u64]) -> Result {
        if self.mac_table.split_first() == Some((&first, further)) {
            return Ok(());
        }
        let mut table = KVec::with_capacity(1 + further.len(), GFP_KERNEL)?;
        table.push(first, GFP_KERNEL)?;
        table.extend_from_slice(further, GFP_KERNEL)?;
        let macs = &self.target.port.tables()?.macs;
        macs.exchange(&self.mac_table, &table)?;
        self.mac_table = table;
        Ok(())
    }

    /// Under A0 the port's address is the first in the MAC table, so its frames go to the base QPN.
    fn write_qpn_calculation(&self) -> Result {
        let Target { qpn, ref port, .. } = self.target;
        let calculation = QpnCalculation::zeroed()
            .with_base_qpn(qpn)
            .with_log_macs(queue::layout::log2(port.caps.macs.into()))
            .with_no_vlan_index(NO_VLAN_INDEX)
            .with_vlan_miss_index(VLAN_MISS_INDEX)
            .with_promiscuous(self.has(Match::OtherUnicast))
            .with_promiscuous_qpn(qpn)
            .with_multicast_mode(match port.hca().caps.dev.multicast_steering() {
                true => MulticastMode::DIRECT,
                false => MulticastMode::DEFAULT,
            })
            .with_multicast_qpn(qpn);
        port.cmd()
            .send(port.set_port(PortSetting::QPN_CALCULATION), &calculation)?;
        Ok(())
    }

    /// The filter is off while it is rewritten, and stays off if it has no room.
    fn write_multicast_filter(&self) -> Result {
        let (target, add) = (&self.target, modifier::ADD_TO_MULTICAST_FILTER);
        target.filter_multicast(modifier::DISABLE_MULTICAST_FILTER, 0)?;
        if self.has(Match::OtherMulticast) {
            return Ok(());
        }
        target.filter_multicast(add, CLEAR_MULTICAST_FILTER | BROADCAST_MAC)?;
        let is_complete = self.entries.iter().all(|entry| match entry.frames {
            Match::Multicast(mac) if mac != BROADCAST_MAC => {
                target.filter_multicast(add, mac).is_ok()
            }
            _ => true,
        });
        match is_complete {
            true => target.filter_multicast(modifier::ENABLE_MULTICAST_FILTER, 0),
            false => Ok(()),
        }
    }
}

impl Drop for Steering {
    fn drop(&mut self) {
        self.remove(|_| true);
        if let Ok(tables) = self.target.port.tables() {
            tables.macs.release(&self.mac_table);
        }
    }
}

impl Target {
    fn mode(&self) -> SteeringMode {
        self.port.hca().caps.features.steering
    }

    fn table(&self) -> Result<&McgTable> {
        self.port.adapter.groups.table.as_ref().ok_or(EINVAL)
    }

    /// What stands for `frames` in the multicast table, unless they have a default group.
    fn gid(&self, frames: Match) -> Option<[u8; 16]> {
        let (Match::Unicast(mac) | Match::Multicast(mac)) = frames else {
            return None;
        };
        let gid = SteeringGid::zeroed()
            .with_port(self.port.number)
            .with_unicast(matches!(frames, Match::Unicast(_)))
            .with_mac(mac);
        Some(gid.to_bytes())
    }

    fn rule(&self, priority: u16) -> FlowRule {
        FlowRule::zeroed()
            .with_priority(priority + u16::from(self.parity))
            .with_allow_loopback(true)
            .with_port(self.port.number)
            .with_qpn(self.qpn)
    }

    fn attach_rule(&self, frames: Match) -> Result<Undo> {
        let default = |kind| rule::attach(self.port.cmd(), self.rule(0).with_kind(kind), &[]);
        match frames {
            Match::OtherUnicast => default(RuleType::ALL_DEFAULT),
            Match::OtherMulticast => default(RuleType::MULTICAST_DEFAULT),
            Match::Unicast(mac) | Match::Multicast(mac) => {
                let ethernet = EthernetSpec::zeroed()
                    .with_header(SpecHeader::new(SpecType::ETHERNET))
                    .with_destination(mac)
                    .with_destination_mask(BROADCAST_MAC);
                rule::attach(
                    self.port.cmd(),
                    self.rule(rule_priority::NIC),
                    &[ethernet.words()],
                )
            }
        }
    }

    fn attach(&self, frames: Match) -> Result<Option<Undo>> {
        let member = Member::zeroed().with_qpn(self.qpn);
        match (self.mode(), self.gid(frames)) {
            (SteeringMode::A0, _) => {}
            (SteeringMode::B0, Some(gid)) => {
                self.table()?.attach(PROTOCOL_ETHERNET, gid, member)?
            }
            (SteeringMode::B0, None) => self.write_default_group(frames, true)?,
            (SteeringMode::DeviceManaged, _) => return self.attach_rule(frames).map(Some),
        }
        Ok(None)
    }

    /// Undoes [`Self::attach`], apart from dropping a rule.
    fn detach(&self, frames: Match) -> Result {
        match (self.mode(), self.gid(frames)) {
            (SteeringMode::B0, Some(gid)) => self.table()?.detach(gid, self.qpn),
            (SteeringMode::B0, None) => self.write_default_group(frames, false),
            _ => Ok(()),
        }
    }

    /// Moves the frames of `entry` here from QP `old`.
    fn take_over(&self, entry: &mut Entry, old: u32) -> Result {
        match (self.mode(), self.gid(entry.frames)) {
            (SteeringMode::B0, Some(gid)) => self.table()?.replace(gid, old, self.qpn)?,
            // The new rule is attached before the old one is dropped.
            _ => entry.rule = self.attach(entry.frames)?,
        }
        Ok(())
    }

    fn write_default_group(&self, frames: Match, is_member: bool) -> Result {
        let group = Group::zeroed()
            .with_protocol(PROTOCOL_ETHERNET)
            .with_member_count(is_member.into());
        let mut session = self.port.cmd().session();
        session.append(group.words());
        if is_member {
            session.append(Member::zeroed().with_qpn(self.qpn).words());
        }
        let which = default_group(self.port.number, frames == Match::OtherUnicast);
        session.execute(
            Command::on(Opcode::WRITE_MCG, which).with_modifier(modifier::DEFAULT_GROUP),
        )?;
        Ok(())
    }

    fn filter_multicast(&self, modifier: u8, parameter: u64) -> Result {
        let command = self
            .port
            .command(Opcode::SET_MCAST_FLTR)
            .with_modifier(modifier);
        self.port.cmd().run(command.with_parameter(parameter))?;
        Ok(())
    }
}
