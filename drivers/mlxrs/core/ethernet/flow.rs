// SPDX-License-Identifier: GPL-2.0

//! The rules that users ask for, with ethtool or with verbs.

use super::port::Port;
use crate::{
    rule,
    undo::Undo, //
};
use hca::connectx::{
    rule_priority,
    EthernetSpec,
    FlowRule,
    Ipv4Spec,
    RuleType,
    SpecHeader,
    SpecType,
    TransportSpec, //
};
use kernel::prelude::*;

/// What a regular rule matches. The headers of the specifications need not be filled in.
pub struct Flow {
    /// The Ethernet header.
    pub ethernet: EthernetSpec,
    /// The IPv4 header.
    pub ipv4: Option<Ipv4Spec>,
    /// The TCP or UDP header.
    pub transport: Option<(SpecType, TransportSpec)>,
}

impl Flow {
    pub(super) fn attach(&self, port: &Port, rule: FlowRule) -> Result<Undo> {
        let ethernet = self
            .ethernet
            .with_header(SpecHeader::new(SpecType::ETHERNET));
        let ipv4 = self
            .ipv4
            .map(|ipv4| ipv4.with_header(SpecHeader::new(SpecType::IPV4)));
        let transport = self
            .transport
            .map(|(kind, ports)| ports.with_header(SpecHeader::new(kind)));
        let specifications = [
            &ethernet.words()[..],
            ipv4.as_ref().map_or(&[], |ipv4| ipv4.words()),
            transport.as_ref().map_or(&[], |ports| ports.words()),
        ];
        rule::attach(port.cmd(), rule, &specifications)
    }
}

/// Adds the rules of one raw packet QP. They come before those of ethtool and of the interface.
pub struct VerbsRules<'a> {
    port: &'a Port,
    rule: FlowRule,
}

impl<'a> VerbsRules<'a> {
    /// `EINVAL` for a `priority` that would reach into ethtool's.
    pub fn new(port: &'a Port, qpn: u32, priority: u16) -> Result<Self> {
        if priority >= rule_priority::ETHTOOL - rule_priority::VERBS {
            return Err(EINVAL);
        }
        let rule = FlowRule::zeroed()
            .with_priority(rule_priority::VERBS + priority)
            .with_port(port.number)
            .with_qpn(qpn);
        Ok(Self { port, rule })
    }

    /// Takes the frames that `flow` matches, until the result is dropped.
    pub fn matching(&self, flow: &Flow) -> Result<Undo> {
        flow.attach(self.port, self.rule)
    }

    /// The same for a `kind` of rule that has no specifications.
    pub fn of_kind(&self, kind: RuleType) -> Result<Undo> {
        rule::attach(self.port.cmd(), self.rule.with_kind(kind), &[])
    }
}
