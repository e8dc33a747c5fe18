// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A fabric of several switches, as a subnet manager sees it.

use std::time::Duration;

use hca::mad::{
    Attribute, ExtendedPortInfo, Mad, Method, NodeInfo, NodeType, Notice, PortInfo, PortState,
    SwitchInfo,
};
use mlxrs_emu_fabric::{Impairment, LinkState};
use topology::{End, Topology};

use crate::host::{set, Host, World};

const FILE: &str = include_str!("../../../../../samples/topology/two-leaves.topo");

/// The first adapter of host ash. Its first port leads to leaf0.
fn manager() -> Host {
    let topology: Topology = FILE.parse().unwrap();
    let mut host = Host::new(&World::within(topology, &["connectx3"]), 0, "connectx3").boot();
    host.open_port(1);
    host.open_qp0();
    host
}

fn get(host: &mut Host, path: &[u8], attribute: Attribute, modifier: u32) -> Option<Mad> {
    host.exchange_directed(path, Mad::get(attribute, modifier))
}

fn name(host: &mut Host, path: &[u8]) -> Option<String> {
    let data = get(host, path, Attribute::NODE_DESCRIPTION, 0)?.data();
    Some(String::from_utf8_lossy(&data).trim_end_matches('\0').into())
}

fn end(host: &Host, id: &str, port: u8) -> End {
    let node = host.world.borrow().fabric.topology().find(id).unwrap();
    End { node, port }
}

/// Gives the manager LID 1 and leaf0 LID 2, so that leaf0 can send traps.
fn adopt_leaf(host: &mut Host) {
    host.set_own(
        Attribute::PORT_INFO,
        1,
        &PortInfo::zeroed().with_lid(1).to_bytes(),
    );
    host.set_switch(
        Attribute::PORT_INFO,
        0,
        &PortInfo::zeroed().with_lid(2).with_sm_lid(1).to_bytes(),
    );
    host.set_switch(
        Attribute::SWITCH_INFO,
        0,
        &SwitchInfo::zeroed().with_linear_top(2).to_bytes(),
    );
    host.set_switch(Attribute::LINEAR_FORWARDING, 0, &[0xff, 1]);
}

#[test]
fn directed_routes_cross_switches_and_end_at_nodes_without_guests() {
    let mut host = manager();
    assert_eq!(name(&mut host, &[1, 7, 2, 8]).unwrap(), "spine1");
    assert_eq!(name(&mut host, &[1, 8, 2, 1]).unwrap(), "birch HCA-1");
    assert_eq!(
        name(&mut host, &[1, 8, 2, 1, 2]),
        None,
        "an adapter forwards nothing"
    );
    assert_eq!(name(&mut host, &[1, 3]), None, "that port has no cable");
    let cedar: NodeInfo = get(&mut host, &[1, 2], Attribute::NODE_INFO, 0)
        .unwrap()
        .payload();
    assert_eq!(
        (cedar.node_type(), cedar.ports(), cedar.local_port()),
        (NodeType::ADAPTER, 1, 1)
    );
}

#[test]
fn links_train_to_the_rates_of_their_cables() {
    let mut host = manager();
    let mut rate = |path: &[u8], port| {
        let info: PortInfo = get(&mut host, path, Attribute::PORT_INFO, port)
            .unwrap()
            .payload();
        let vendor = get(&mut host, path, Attribute::EXTENDED_PORT_INFO, port).unwrap();
        let fdr10 = vendor.payload::<ExtendedPortInfo>().fdr10_active();
        (info.width(), info.speed(), info.extended_speed(), fdr10)
    };
    let leaf0 = [1, 2, 7, 8].map(|port| rate(&[1], port));
    assert_eq!(
        leaf0,
        [
            (2, 4, 0, false),
            (2, 4, 1, false),
            (2, 4, 0, true),
            (8, 4, 0, false)
        ]
    );
    assert_eq!(
        [1, 7].map(|port| rate(&[1, 7, 2], port)),
        [(2, 2, 0, false), (2, 4, 2, false)]
    );
}

#[test]
fn a_pulled_cable_is_counted_and_trapped_until_the_manager_has_heard() {
    let mut host = manager();
    adopt_leaf(&mut host);
    let cable = end(&host, "spine0", 1);
    host.world
        .borrow_mut()
        .fabric
        .set_pulled(cable, true)
        .unwrap();
    let trap = host.take_mad().unwrap();
    assert_eq!(
        (trap.method(), trap.payload::<Notice>().trap()),
        (Method::TRAP, 128)
    );
    assert_eq!(name(&mut host, &[1, 7]), None);
    host.wait(Duration::from_secs(1));
    assert!(host.take_mad().is_some(), "the trap is repeated");
    host.exchange(2, trap.with_method(Method::TRAP_REPRESS));
    assert_eq!(host.world.borrow().fabric.next_deadline(), None);

    let states = host.world.borrow_mut().fabric.links();
    assert_eq!(
        states
            .iter()
            .filter(|it| it.state == LinkState::Pulled)
            .count(),
        1
    );
    host.world
        .borrow_mut()
        .fabric
        .set_pulled(cable, false)
        .unwrap();
    host.take_mad().unwrap();
    assert_eq!(name(&mut host, &[1, 7]).unwrap(), "spine0");
}

#[test]
fn a_failed_switch_takes_its_links_down_and_comes_back_unconfigured() {
    let mut host = manager();
    let lid = set(Attribute::PORT_INFO, 0).with_payload(&PortInfo::zeroed().with_lid(7));
    assert_eq!(
        host.exchange_directed(&[1, 7], lid)
            .unwrap()
            .payload::<PortInfo>()
            .lid(),
        7
    );
    let spine = end(&host, "spine0", 0).node;
    host.world
        .borrow_mut()
        .fabric
        .set_failed(spine, true)
        .unwrap();
    for path in [&[1][..], &[1, 8, 2]] {
        let info: PortInfo = get(&mut host, path, Attribute::PORT_INFO, 7)
            .unwrap()
            .payload();
        assert_eq!(info.state(), PortState::DOWN);
    }
    host.world
        .borrow_mut()
        .fabric
        .set_failed(spine, false)
        .unwrap();
    let info: PortInfo = get(&mut host, &[1, 7], Attribute::PORT_INFO, 0)
        .unwrap()
        .payload();
    assert_eq!(info.lid(), 0);
    assert!(host.world.borrow_mut().fabric.set_failed(0, true).is_err());
}

#[test]
fn a_lossy_link_raises_a_trap_and_loses_the_same_packets_for_the_same_seed() {
    let fates = |seed| {
        let mut host = manager();
        let (cable, loss) = (end(&host, "leaf0", 7), 0.3);
        let lossy = Impairment {
            loss,
            seed,
            ..Impairment::default()
        };
        host.world.borrow_mut().fabric.impair(cable, lossy).unwrap();
        let fates: Vec<_> = (0..20)
            .map(|_| name(&mut host, &[1, 7]).is_some())
            .collect();
        (host, fates)
    };
    let (mut host, first) = fates(1);
    assert!(first == fates(1).1 && first != fates(2).1);

    adopt_leaf(&mut host);
    let traps = (0..40).find_map(|_| {
        name(&mut host, &[1, 7]);
        host.wait(Duration::ZERO);
        host.take_mad()
    });
    let notice: Notice = traps.unwrap().payload();
    assert_eq!((notice.trap(), notice.lid(), notice.port()), (129, 2, 7));
}
