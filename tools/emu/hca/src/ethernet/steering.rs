// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Picks the QPs for a frame or a multicast datagram, in the mode that INIT_HCA has selected.

use hca::connectx::{MulticastMode, QpnCalculation, RuleType, SteeringGid};
use hca::firmware::InitHca;
use hca::multicast::Member;
use wire::offload::Flow;
use wire::Frame;

use super::port::Filters;
use super::rules::RuleTable;
use crate::config::SteeringMode;
use crate::ports::McgTable;

/// The tables that steering reads.
pub(crate) struct Steering<'a> {
    mode: SteeringMode,
    mcgs: &'a McgTable,
    rules: &'a RuleTable,
}

fn only(qpn: Option<u32>) -> Vec<Member> {
    Vec::from_iter(qpn.map(|qpn| Member::zeroed().with_qpn(qpn)))
}

impl<'a> Steering<'a> {
    pub(crate) fn new(init: &InitHca, mcgs: &'a McgTable, rules: &'a RuleTable) -> Self {
        let mode = match (init.managed_steering(), init.unicast_steering()) {
            (true, _) => SteeringMode::Managed,
            (false, true) => SteeringMode::B0,
            (false, false) => SteeringMode::A0,
        };
        Self { mode, mcgs, rules }
    }

    /// The members of an InfiniBand multicast group.
    pub(crate) fn group(&self, port: u8, gid: [u8; 16]) -> Vec<Member> {
        match self.mode {
            SteeringMode::Managed => self.rules.for_group(port, gid),
            _ => self.mcgs.members(gid),
        }
    }

    /// Whether a QP of the port has asked for the frame's destination by name.
    pub(crate) fn is_own(&self, port: (u8, &Filters), frame: &Frame) -> bool {
        match self.mode {
            SteeringMode::Managed => self.rules.has_destination(port.0, frame.destination()),
            _ => !self.claimants(port, frame, None).is_empty(),
        }
    }

    /// The QPs that have asked for such a frame by its address, or by a regular rule.
    fn claimants(
        &self,
        (port, filters): (u8, &Filters),
        frame: &Frame,
        flow: Option<&Flow>,
    ) -> Vec<Member> {
        let mac = frame.destination();
        match self.mode {
            SteeringMode::Managed => self.rules.for_frame(port, frame, flow),
            SteeringMode::B0 => {
                let gid = SteeringGid::zeroed().with_port(port).with_mac(mac);
                self.mcgs
                    .members(gid.with_unicast(!frame.is_multicast()).to_bytes())
            }
            SteeringMode::A0 => {
                let index = filters.macs.iter().position(|&it| it == Some(mac));
                let found = filters.calculation.zip(index);
                only(found.map(|(it, index)| it.base_qpn() + index as u32))
            }
        }
    }

    /// The QPs that take the unicast or the multicast frames which nobody has asked for.
    fn defaults(&self, (port, filters): (u8, &Filters), multicast: bool) -> Vec<Member> {
        let calculated =
            |pick: fn(QpnCalculation) -> Option<u32>| only(filters.calculation.and_then(pick));
        match (self.mode, multicast) {
            (SteeringMode::Managed, false) => self.rules.unspecific(port, RuleType::ALL_DEFAULT),
            (SteeringMode::Managed, true) => [RuleType::ALL_DEFAULT, RuleType::MULTICAST_DEFAULT]
                .map(|kind| self.rules.unspecific(port, kind))
                .concat(),
            (SteeringMode::B0, false) => filters.default_unicast.clone(),
            (SteeringMode::B0, true) => filters.default_multicast.clone(),
            (SteeringMode::A0, false) => {
                calculated(|it| it.promiscuous().then_some(it.promiscuous_qpn()))
            }
            (SteeringMode::A0, true) => calculated(|it| {
                (it.multicast_mode() != MulticastMode::DIRECT_ONLY).then_some(it.multicast_qpn())
            }),
        }
    }

    /// The QPs for a frame that has come in by `port`, each named once.
    pub(crate) fn receivers(
        &self,
        port @ (_, filters): (u8, &Filters),
        frame: &Frame,
        flow: Option<&Flow>,
    ) -> Vec<Member> {
        let vlan = frame.tag().map_or(0, |tag| tag.vlan());
        let is_foreign = vlan != 0 && filters.vlans.as_ref().is_some_and(|it| !it.accepts(vlan));
        // mlx4_en leaves the VLAN filter as it is for a promiscuous port, which a bridge needs open.
        if is_foreign && self.defaults(port, false).is_empty() {
            return Vec::new();
        }
        let mut members = self.claimants(port, frame, flow);
        // mlx4_en turns the filter on in every mode, and yet a verbs flow can take all multicast.
        let is_unwanted = filters.filters_multicast
            && self.mode != SteeringMode::Managed
            && frame.is_multicast()
            && !frame.is_broadcast()
            && !filters.multicast.contains(&frame.destination());
        if members.is_empty() && !is_unwanted {
            members = self.defaults(port, frame.is_multicast());
        }
        members.sort_by_key(Member::qpn);
        members.dedup_by_key(|member| member.qpn());
        members
    }
}
