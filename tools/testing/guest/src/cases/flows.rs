// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which raw packet QP gets a frame.

use std::net::Ipv4Addr;

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::frames::{Protocol::*, *};
use crate::rig;
use crate::verbs::{sys, Flow, Spec};

const FROM: &str = "203.0.113.1:1000";

fn of_type(endpoint: &Endpoint, type_: sys::ibv_flow_attr_type, flags: u32) -> Result<Flow<'_>> {
    let attr = sys::ibv_flow_attr {
        type_,
        flags,
        ..Default::default()
    };
    Ok(Flow::with(&endpoint.qp, attr, &[])?)
}

pub fn flow_matching() -> Result<()> {
    let pd = rig::open()?;
    let sender = Endpoint::sender(&pd)?;
    let (special, rest) = (Endpoint::receiver(&pd)?, Endpoint::receiver(&pd)?);
    let _rest = Flow::new(&rest.qp, 0xfff, &[to(RECEIVER)])?;
    let (host, any_host) = (Ipv4Addr::new(203, 0, 113, 2), Ipv4Addr::UNSPECIFIED);
    let vlan = Spec::Ethernet(sys::ibv_flow_eth_filter {
        dst_mac: RECEIVER,
        vlan_tag: 7u16.to_be(),
        ..Default::default()
    });
    let to_host = |protocol, port| packet(protocol, FROM, &format!("{host}:{port}"));
    let of_port = |spec| vec![to(RECEIVER), Spec::Ipv4(any_host), spec];

    for (specs, hit, misses) in [
        (
            vec![to(RECEIVER), Spec::Ipv4(host)],
            to_host(Udp, 1)?,
            [packet(Udp, FROM, "203.0.113.3:1")?, frame(RECEIVER, 60)],
        ),
        (
            of_port(Spec::Udp(53)),
            to_host(Udp, 53)?,
            [to_host(Udp, 54)?, to_host(Tcp, 53)?],
        ),
        (
            of_port(Spec::Tcp(80)),
            to_host(Tcp, 80)?,
            [to_host(Tcp, 81)?, to_host(Udp, 80)?],
        ),
        (
            vec![vlan],
            tagged(7, frame(RECEIVER, 60)),
            [tagged(8, frame(RECEIVER, 60)), frame(RECEIVER, 60)],
        ),
    ] {
        let flow = Flow::new(&special.qp, 1, &specs)?;
        sender.pass(&hit, &special.inbox)?;
        for miss in misses {
            sender.pass(&miss, &rest.inbox)?;
        }
        drop(flow);
        sender.pass(&hit, &rest.inbox)?;
    }
    expect_no_more(&[&special.inbox, &rest.inbox])
}

pub fn flow_source_and_type() -> Result<()> {
    let pd = rig::open()?;
    let (sender, receiver) = (Endpoint::sender(&pd)?, Endpoint::receiver(&pd)?);
    let spec = Spec::Ethernet(sys::ibv_flow_eth_filter {
        dst_mac: RECEIVER,
        src_mac: SENDER,
        ether_type: EXPERIMENT.to_be(),
        vlan_tag: 0,
    });
    let _flow = Flow::new(&receiver.qp, 0, &[spec])?;
    sender.pass(&frame(RECEIVER, 60), &receiver.inbox)?;
    // The last byte of the source, and of the type.
    for byte in [11, 13] {
        let mut other = frame(RECEIVER, 60);
        other[byte] ^= 8;
        sender.send(&other)?;
    }
    expect_no_more(&[&receiver.inbox]).context("the flow takes too much")
}

pub fn flow_defaults() -> Result<()> {
    let pd = rig::open()?;
    let sender = Endpoint::sender(&pd)?;
    let (owner, rest) = (Endpoint::receiver(&pd)?, Endpoint::receiver(&pd)?);
    let _own = Flow::new(&owner.qp, 0, &[to(RECEIVER)])?;

    let groups = of_type(&rest, sys::IBV_FLOW_ATTR_MC_DEFAULT, 0)?;
    sender.send(&frame(STRANGER, 60))?;
    sender.pass(&frame(GROUP, 61), &rest.inbox)?;
    drop(groups);

    let _all = of_type(&rest, sys::IBV_FLOW_ATTR_ALL_DEFAULT, 0)?;
    sender.pass(&frame(RECEIVER, 62), &owner.inbox)?;
    sender.pass(&frame(STRANGER, 63), &rest.inbox)?;
    sender.pass(&frame(GROUP, 64), &rest.inbox)?;
    expect_no_more(&[&owner.inbox, &rest.inbox])
}

/// A sniffer also sees what the port sends, and neither kind takes a frame from its owner.
pub fn flow_copies() -> Result<()> {
    let pd = rig::open()?;
    let (sender, owner) = (Endpoint::sender(&pd)?, Endpoint::receiver(&pd)?);
    let (sniffer, copier) = (Endpoint::receiver(&pd)?, Endpoint::receiver(&pd)?);
    let _flows = [
        Flow::new(&owner.qp, 0, &[to(RECEIVER)])?,
        of_type(&sniffer, sys::IBV_FLOW_ATTR_SNIFFER, 0)?,
        of_type(
            &copier,
            sys::IBV_FLOW_ATTR_NORMAL,
            sys::IBV_FLOW_ATTR_FLAGS_DONT_TRAP,
        )?,
    ];
    sender.pass(&frame(RECEIVER, 60), &owner.inbox)?;
    sender.send(&frame(GROUP, 61))?;
    for inbox in [&sniffer.inbox, &copier.inbox] {
        inbox.expect(&frame(RECEIVER, 60))?;
        inbox.expect(&frame(GROUP, 61))?;
    }
    owner.pass(&frame(STRANGER, 62), &sniffer.inbox)?;
    expect_no_more(&[&owner.inbox, &sniffer.inbox, &copier.inbox])
}

pub fn flow_refusals() -> Result<()> {
    let pd = rig::open()?;
    let receiver = Endpoint::receiver(&pd)?;
    let outcome = |priority, specs: &[Spec]| Flow::new(&receiver.qp, priority, specs).map(drop);

    let found = outcome(0x1000, &[to(RECEIVER)]);
    ensure!(
        found == Err(Errno::EINVAL),
        "too high a priority gives {found:?}"
    );
    // mlx4 says the first, and mlxrs the second.
    let found = outcome(0, &[to(RECEIVER), Spec::Ipv6]);
    ensure!(
        matches!(found, Err(Errno::EINVAL | Errno::EOPNOTSUPP)),
        "IPv6 gives {found:?}"
    );
    let found = rig::unprivileged(|| Ok(outcome(0, &[to(RECEIVER)])))?;
    ensure!(
        found == Err(Errno::EPERM),
        "a flow without privileges gives {found:?}"
    );
    Ok(())
}
