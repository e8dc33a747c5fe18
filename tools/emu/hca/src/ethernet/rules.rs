// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules of device-managed steering.

use std::collections::BTreeMap;

use hca::connectx::{
    EthernetSpec, FlowRule, InfinibandSpec, Ipv4Spec, RuleType, TransportSpec, BROADCAST_MAC,
};
use hca::multicast::Member;
use wire::offload::Flow;
use wire::Frame;

/// Bounds the work of steering one frame.
const MAX_RULES: usize = 4096;

pub(crate) enum Spec {
    Ethernet(EthernetSpec),
    Infiniband(InfinibandSpec),
    Ipv4(Ipv4Spec),
    Tcp(TransportSpec),
    Udp(TransportSpec),
}

fn agree<T: Into<u128>>(found: T, wanted: T, mask: T) -> bool {
    (found.into() ^ wanted.into()) & mask.into() == 0
}

fn ports_agree(ports: Option<[u16; 2]>, spec: &TransportSpec) -> bool {
    ports.is_some_and(|[source, destination]| {
        agree(source, spec.source(), spec.source_mask())
            && agree(destination, spec.destination(), spec.destination_mask())
    })
}

impl Spec {
    fn matches_frame(&self, frame: &Frame, flow: Option<&Flow>) -> bool {
        match (self, flow) {
            (Self::Ethernet(it), _) => {
                let tag = frame.tag().map_or(0, |tag| tag.control);
                agree(frame.destination(), it.destination(), it.destination_mask())
                    && agree(frame.source(), it.source(), it.source_mask())
                    && agree(tag, it.vlan_tag(), it.vlan_tag_mask())
                    && (!it.match_ether_type() || frame.ether_type() == Some(it.ether_type()))
            }
            (Self::Ipv4(it), Some(flow)) => flow.addresses.try_into().is_ok_and(|addresses| {
                let both = u64::from_be_bytes(addresses);
                agree((both >> 32) as u32, it.source(), it.source_mask())
                    && agree(both as u32, it.destination(), it.destination_mask())
            }),
            (Self::Tcp(it), Some(flow)) => ports_agree(flow.tcp_ports, it),
            (Self::Udp(it), Some(flow)) => ports_agree(flow.udp_ports, it),
            _ => false,
        }
    }

    fn matches_group(&self, gid: [u8; 16]) -> bool {
        let number = u128::from_be_bytes;
        matches!(self, Self::Infiniband(it)
            if agree(number(gid), number(it.gid()), number(it.gid_mask())))
    }
}

pub(crate) struct Rule {
    pub(crate) header: FlowRule,
    pub(crate) specs: Vec<Spec>,
}

impl Rule {
    fn member(&self) -> Member {
        Member::zeroed()
            .with_qpn(self.header.qpn())
            .with_block_loopback(!self.header.allow_loopback())
    }
}

#[derive(Default)]
pub(crate) struct RuleTable {
    /// By handle.
    rules: BTreeMap<u64, Rule>,
    last_handle: u64,
}

impl RuleTable {
    /// Returns the rule's handle, unless the table is full. No handle is 0, or is used twice.
    pub(crate) fn attach(&mut self, rule: Rule) -> Option<u64> {
        (self.rules.len() < MAX_RULES).then(|| {
            // Both halves of a handle differ from the last one's, so that a driver must keep both.
            self.last_handle = self.last_handle.wrapping_add((1 << 32) | 1);
            self.rules.insert(self.last_handle, rule);
            self.last_handle
        })
    }

    pub(crate) fn detach(&mut self, handle: u64) -> Option<Rule> {
        self.rules.remove(&handle)
    }

    fn of(&self, port: u8, kind: RuleType) -> impl Iterator<Item = &Rule> {
        let rules = self.rules.values();
        rules.filter(move |rule| (rule.header.port(), rule.header.kind()) == (port, kind))
    }

    /// The QPs of the regular rules that match and have the lowest priority number of those.
    fn best(&self, port: u8, matches: impl Fn(&[Spec]) -> bool) -> Vec<Member> {
        let rules = self.of(port, RuleType::REGULAR);
        let found: Vec<_> = rules.filter(|it| matches(&it.specs)).collect();
        let best = found.iter().map(|it| it.header.priority()).min();
        let winners = found.iter().filter(|it| Some(it.header.priority()) == best);
        winners.map(|it| it.member()).collect()
    }

    pub(super) fn for_frame(&self, port: u8, frame: &Frame, flow: Option<&Flow>) -> Vec<Member> {
        self.best(port, |specs| {
            specs.iter().all(|it| it.matches_frame(frame, flow))
        })
    }

    pub(super) fn for_group(&self, port: u8, gid: [u8; 16]) -> Vec<Member> {
        self.best(port, |specs| {
            !specs.is_empty() && specs.iter().all(|it| it.matches_group(gid))
        })
    }

    /// Whether a regular rule names the whole of `mac` as its destination.
    pub(super) fn has_destination(&self, port: u8, mac: u64) -> bool {
        let mut specs = self.of(port, RuleType::REGULAR).flat_map(|it| &it.specs);
        specs.any(|spec| {
            matches!(spec, Spec::Ethernet(it) if (it.destination(), it.destination_mask()) == (mac, BROADCAST_MAC))
        })
    }

    /// The QPs of the rules of a `kind` that has no specifications.
    pub(crate) fn unspecific(&self, port: u8, kind: RuleType) -> Vec<Member> {
        self.of(port, kind).map(Rule::member).collect()
    }
}
