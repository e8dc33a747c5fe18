// SPDX-License-Identifier: GPL-2.0

//! Turning the flows of verbs into the adapter's rules.

use hca::connectx::{
    EthernetSpec,
    Ipv4Spec,
    RuleType,
    SpecType,
    TransportSpec, //
};
use kernel::prelude::*;
use mlxrs_core::ethernet::{
    flow::{
        Flow,
        VerbsRules, //
    },
    port::Port, //
};
use rdma::flow::{
    self,
    Ends,
    FlowAttr,
    FlowType,
    Masked, //
};

/// The bit of a MAC that marks a group.
const MULTICAST: u64 = 1 << 40;

fn encode(attr: &FlowAttr) -> Result<Flow> {
    let flow::EthernetSpec {
        macs,
        ether_type,
        vlan_tag,
    } = attr.ethernet.unwrap_or_default();
    // The adapter has no mask for this field.
    if !matches!(ether_type.mask, 0 | u16::MAX) {
        return Err(EOPNOTSUPP);
    }
    let ports = |ends: Ends<u16>| {
        TransportSpec::zeroed()
            .with_destination(ends.destination.value)
            .with_destination_mask(ends.destination.mask)
            .with_source(ends.source.value)
            .with_source_mask(ends.source.mask)
    };
    Ok(Flow {
        ethernet: EthernetSpec::zeroed()
            .with_destination(macs.destination.value)
            .with_destination_mask(macs.destination.mask)
            .with_source(macs.source.value)
            .with_source_mask(macs.source.mask)
            .with_match_ether_type(ether_type.mask != 0)
            .with_ether_type(ether_type.value)
            .with_vlan_tag(vlan_tag.value)
            .with_vlan_tag_mask(vlan_tag.mask),
        ipv4: attr.ipv4.map(|ends| {
            Ipv4Spec::zeroed()
                .with_destination(ends.destination.value)
                .with_destination_mask(ends.destination.mask)
                .with_source(ends.source.value)
                .with_source_mask(ends.source.mask)
        }),
        transport: attr.transport.map(|spec| match spec {
            flow::TransportSpec::Tcp(ends) => (SpecType::TCP, ports(ends)),
            flow::TransportSpec::Udp(ends) => (SpecType::UDP, ports(ends)),
        }),
    })
}

/// The rules for a flow that takes no frame away. They can only tell unicast from multicast.
fn sniffers(port: &Port, attr: &FlowAttr) -> Result<&'static [RuleType]> {
    let mut ethernet = attr.ethernet.unwrap_or_default();
    let Masked { value, mask } = core::mem::take(&mut ethernet.macs.destination);
    let is_plain =
        ethernet == Default::default() && attr.ipv4.is_none() && attr.transport.is_none();
    if !port.hca().caps.dev.sniffer_rules() || !is_plain || attr.priority != 0 {
        return Err(EOPNOTSUPP);
    }
    match (mask, value) {
        (0, _) => Ok(&[RuleType::MULTICAST_SNIFFER, RuleType::UNICAST_SNIFFER]),
        (MULTICAST, 0) => Ok(&[RuleType::UNICAST_SNIFFER]),
        (MULTICAST, _) => Ok(&[RuleType::MULTICAST_SNIFFER]),
        _ => Err(EOPNOTSUPP),
    }
}

/// Steers frames that come in by `port` to the raw packet QP `qpn`.
pub(crate) fn create(port: &Port, qpn: u32, attr: &FlowAttr) -> Result<flow::Flow> {
    let rules = VerbsRules::new(port, qpn, attr.priority)?;
    let has_specs = attr.ethernet.is_some() || attr.ipv4.is_some() || attr.transport.is_some();
    let kinds: &[RuleType] = match (attr.flow_type, attr.dont_trap) {
        (FlowType::Normal, false) => {
            return Ok(KBox::new(rules.matching(&encode(attr)?)?, GFP_KERNEL)?)
        }
        (FlowType::Normal, true) => sniffers(port, attr)?,
        _ if has_specs => return Err(EINVAL),
        (FlowType::AllDefault, _) => &[RuleType::ALL_DEFAULT],
        (FlowType::MulticastDefault, _) => &[RuleType::MULTICAST_DEFAULT],
        (FlowType::Sniffer, _) => &[RuleType::MIRROR_RECEIVED, RuleType::MIRROR_SENT],
    };
    let mut attached = KBox::new([None, None], GFP_KERNEL)?;
    for (place, &kind) in attached.iter_mut().zip(kinds) {
        *place = Some(rules.of_kind(kind)?);
    }
    Ok(attached)
}
