// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Management agents, links, routing and multicast.

use std::time::Duration;

use hca::{
    command::{Opcode, Status},
    event::{EventType, ManagementEqe, PortChange},
    mad::{
        Attribute, Class, Mad, MadStatus, Method, NodeInfo, NodeType, Notice, PhysicalState,
        PortCounters, PortCountersExtended, PortInfo, PortState,
    },
    packet::{Grh, MULTICAST_QPN},
    qp::{AddressVector, Service},
    wqe::{SendOpcode, Syndrome},
    Layout,
};

use crate::host::{command, pair, Host, World, CHIPS, GROUP_GID, GROUP_LID, SWITCH_LID};

fn set_port(info: PortInfo) -> Mad {
    Mad::get(Attribute::PORT_INFO, 1)
        .with_method(Method::SET)
        .with_payload(&info)
}

#[test]
fn a_port_follows_its_state_machine() {
    let mut host = Host::alone("connectx3,management-events=off").boot();
    assert_eq!(host.port_info().state(), PortState::DOWN);
    host.must(Opcode::INIT_PORT, 1, &[]);
    assert_eq!(host.port_info().state(), PortState::INIT);

    for (state, status) in [
        (PortState::ACTIVE, MadStatus::BAD_VALUE),
        (PortState::ARMED, MadStatus::OK),
        (PortState::ACTIVE, MadStatus::OK),
    ] {
        assert_eq!(
            host.local_mad(set_port(PortInfo::zeroed().with_state(state)))
                .status(),
            status
        );
    }
    host.must(Opcode::CLOSE_PORT, 1, &[]);
    let changes: Vec<_> = host
        .events()
        .iter()
        .map(|event| (event.port(), event.port_change()))
        .collect();
    assert_eq!(changes, [(1, PortChange::ACTIVE), (1, PortChange::DOWN)]);
}

#[test]
fn the_agent_answers_what_it_does_not_know_with_a_status() {
    let mut host = Host::alone("arbel").boot();
    for (request, status) in [
        (Mad::get(Attribute(0x777), 0), MadStatus::BAD_ATTRIBUTE),
        (Mad::get(Attribute::PORT_INFO, 3), MadStatus::BAD_VALUE),
        (Mad::get(Attribute::PKEY_TABLE, 2), MadStatus::BAD_VALUE),
        (
            Mad::get(Attribute::NODE_INFO, 0).with_class_version(2),
            MadStatus::BAD_VERSION,
        ),
    ] {
        let response = host.local_mad(request);
        assert_eq!(
            (response.method(), response.status()),
            (Method::GET_RESPONSE, status)
        );
    }
}

#[test]
fn an_m_key_guards_sets() {
    let mut host = Host::alone("tavor").boot();
    let request = set_port(PortInfo::zeroed().with_m_key(5));
    host.local_mad(request);

    assert_eq!(
        host.run(command(Opcode::MAD_IFC, 0, 1), &request.to_bytes()),
        Err(Status::BAD_PKT)
    );
    assert_eq!(host.port_info().m_key_violations(), 1);
    assert_eq!(
        host.local_mad(request.with_m_key(5)).status(),
        MadStatus::OK
    );
}

#[test]
fn directed_routes_reach_the_switch_and_go_beyond_it() {
    let [mut a, mut b] = pair("connectx3");
    let request = Mad::get(Attribute::NODE_INFO, 0);
    for response in [
        a.exchange_directed(&[1], request),
        a.exchange(SWITCH_LID, request),
    ] {
        let node: NodeInfo = response.unwrap().payload();
        assert_eq!((node.node_type(), node.local_port()), (NodeType::SWITCH, 1));
    }

    b.open_qp0();
    assert_eq!(a.exchange_directed(&[1, 3], request), None);
    let arrived = b.take_mad().unwrap();
    assert_eq!((arrived.hop_pointer(), arrived.return_path()[1]), (2, 1));

    b.exchange(hca::packet::PERMISSIVE_LID, arrived.with_returning(true));
    assert_eq!(a.take_mad().map(|mad| mad.hop_pointer()), Some(1));
}

#[test]
fn a_disabled_switch_port_takes_the_link_down_and_raises_a_trap() {
    let [mut a, mut b] = pair("connectx3");
    a.set_switch(
        Attribute::PORT_INFO,
        0,
        &PortInfo::zeroed()
            .with_lid(SWITCH_LID)
            .with_sm_lid(1)
            .to_bytes(),
    );
    let physical = |state| PortInfo::zeroed().with_physical_state(state).to_bytes();
    a.set_switch(Attribute::PORT_INFO, 3, &physical(PhysicalState::DISABLED));
    assert_eq!(b.events()[0].port_change(), PortChange::DOWN);

    a.wait(Duration::from_secs(2));
    let trap = a.take_mad().unwrap();
    assert_eq!(
        (trap.method(), trap.payload::<Notice>().trap()),
        (Method::TRAP, 128)
    );
    a.exchange(SWITCH_LID, trap.with_method(Method::TRAP_REPRESS));
    assert_eq!(
        a.world.borrow().fabric.next_deadline(),
        None,
        "an idle fabric sets no timer"
    );

    a.set_switch(Attribute::PORT_INFO, 3, &physical(PhysicalState::POLLING));
    assert_eq!(b.port_info().state(), PortState::INIT);
    let query = Mad::get(Attribute::PORT_COUNTERS, 0).with_class(Class::PERFORMANCE);
    assert_eq!(
        b.local_mad(query).payload::<PortCounters>().link_downed(),
        1
    );
}

#[test]
fn traffic_needs_a_route_and_a_common_partition() {
    let cut_route = |a: &mut Host, _: &mut Host| {
        a.set_switch(Attribute::LINEAR_FORWARDING, 0, &[0xff, 1, 0xff])
    };
    let change_partition = |_: &mut Host, b: &mut Host| {
        b.local_mad(
            Mad::get(Attribute::PKEY_TABLE, 0)
                .with_method(Method::SET)
                .with_data([0x81; 64]),
        );
    };
    for (separate, pkey_violations) in [
        (cut_route as fn(&mut Host, &mut Host), 0),
        (change_partition, 3),
    ] {
        let [mut a, mut b] = pair("arbel");
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        b.receive(&mut to, &[]);
        separate(&mut a, &mut b);
        a.send(&mut from, SendOpcode::SEND, &[]);
        a.wait(Duration::from_secs(1));

        assert_eq!(a.errors(&mut from), [Some(Syndrome::RETRY_EXCEEDED)]);
        assert_eq!(b.port_info().pkey_violations(), pkey_violations);
    }
}

#[test]
fn multicast_reaches_each_member_once() {
    let mut hosts = Host::bring_up(&World::new(&CHIPS), CHIPS);
    let mut sides = hosts.each_mut().map(|host| {
        let (mut qps, region) = (
            [(); 3].map(|()| host.create_qp(Service::UD)),
            host.register(1),
        );
        for qp in &mut qps {
            host.connect(qp, 0, 0);
            (0..4).for_each(|_| host.receive(qp, &[region.local(0, 64)]));
        }
        host.join(&[&qps[0], &qps[1]], host.index == 0);
        (qps, region)
    });

    let group = AddressVector::zeroed()
        .with_dlid(GROUP_LID)
        .with_has_grh(true)
        .with_dgid(GROUP_GID);
    for (host, (qps, _)) in hosts.iter_mut().zip(&mut sides) {
        let address = host.datagram(group, MULTICAST_QPN);
        host.send(&mut qps[0], SendOpcode::SEND, &[&address]);
    }

    for (host, (qps, region)) in hosts.iter().zip(&mut sides) {
        let received = qps
            .each_mut()
            .map(|qp| host.poll(qp).iter().filter(|wc| !wc.is_send).count());
        // The first adapter's sender has blocked its own loopback.
        assert_eq!(received, [if host.index == 0 { 2 } else { 3 }, 3, 0]);
        assert_eq!(
            Grh::read_from(&host.read(region, 0, Grh::SIZE)).dgid(),
            GROUP_GID
        );
    }
}

#[test]
fn counters_count_packets_until_they_are_cleared() {
    let [mut a, mut b] = pair("connectx3");
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (source, target) = (a.register(2), b.register(2));
    let query = Mad::get(Attribute::PORT_COUNTERS_EXTENDED, 0).with_class(Class::PERFORMANCE);
    let everything = PortCountersExtended::zeroed()
        .with_port(1)
        .with_select(0xff);
    a.local_mad(query.with_method(Method::SET).with_payload(&everything));
    a.send(
        &mut qp,
        SendOpcode::WRITE,
        &[
            &target.remote(0).to_bytes(),
            &source.local(0, 4100).to_bytes(),
        ],
    );

    let counters: PortCountersExtended = a.local_mad(query.with_payload(&everything)).payload();
    assert_eq!(
        (counters.transmitted_packets(), counters.received_packets()),
        (3, 1)
    );
    assert_eq!(counters.transmitted_words(), 1025 + 3 * 6);
}

#[test]
fn two_limited_members_of_a_partition_cannot_talk() {
    for (receiver, arrives) in [([0x80, 5], true), ([0, 5], false)] {
        let [mut a, mut b] = pair("tavor");
        a.set_own(Attribute::PKEY_TABLE, 0, &[0, 5]);
        b.set_own(Attribute::PKEY_TABLE, 0, &receiver);
        let (mut from, mut to) = a.connect_to(&mut b, Service::UC);
        b.receive(&mut to, &[]);
        a.send(&mut from, SendOpcode::SEND, &[]);
        assert_eq!(
            (b.poll(&mut to).len(), b.port_info().pkey_violations()),
            (arrives.into(), (!arrives).into())
        );
    }
}

#[test]
fn a_global_header_carries_the_chosen_gid_and_must_name_one_of_the_port() {
    let gid = |guid: u8| u128::from(guid).to_be_bytes();
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        a.set_own(Attribute::GUID_INFO, 0, &gid(0xa));
        b.set_own(Attribute::GUID_INFO, 0, &gid(0xb));
        let (mut from, mut to) = a.connect_to(&mut b, Service::UD);
        let target = b.register(1);
        b.receive(&mut to, &[target.local(0, 64)]);
        let global = AddressVector::zeroed()
            .with_dlid(b.lid())
            .with_has_grh(true)
            .with_gid_index(1)
            .with_flow_label(77);
        for (guid, arrivals) in [(0xc, 0), (0xb, 1)] {
            let address = a.datagram(global.with_dgid(gid(guid)), to.number);
            a.send(&mut from, SendOpcode::SEND, &[&address]);
            assert_eq!(b.poll(&mut to).len(), arrivals);
        }
        let grh = Grh::read_from(&b.read(&target, 0, Grh::SIZE));
        assert_eq!(
            (grh.sgid(), grh.dgid(), grh.flow_label()),
            (gid(0xa), gid(0xb), 77)
        );
    }
}

#[test]
fn firmware_reports_what_the_subnet_manager_changes_and_nothing_else() {
    let [_, mut host] = pair("connectx3");
    let any = ManagementEqe::zeroed()
        .with_kind(EventType::PORT_MANAGEMENT_CHANGE)
        .with_port(1);
    let (info, about) = (PortInfo::zeroed().with_lid(2), any.with_lid(2));
    let mut set = |attribute, modifier, value: &[u8], expected: Option<ManagementEqe>| {
        host.set_own(attribute, modifier, value);
        let events = host.events();
        let events = events
            .iter()
            .map(|event| ManagementEqe::from_words(*event.words()));
        assert_eq!(
            Vec::from_iter(events),
            Vec::from_iter(expected.map(|event| event.with_attribute(attribute)))
        );
    };

    for (info, expected) in [
        (info, None),
        (
            info.with_client_reregister(true),
            Some(about.with_client_reregister(true)),
        ),
        (
            info.with_sm_lid(7),
            Some(about.with_sm_lid(7).with_sm_lid_changed(true)),
        ),
        (
            info.with_sm_lid(7).with_lid(5).with_gid_prefix(9),
            Some(
                any.with_sm_lid(7)
                    .with_lid(5)
                    .with_lid_changed(true)
                    .with_gid_prefix(9)
                    .with_gid_prefix_changed(true),
            ),
        ),
    ] {
        set(Attribute::PORT_INFO, 1, &info.to_bytes(), expected);
    }
    set(Attribute::PKEY_TABLE, 0, &[0xff, 0xff], None);
    set(
        Attribute::PKEY_TABLE,
        1,
        &[0, 0, 0, 0, 0x80, 1],
        Some(any.with_block(1).with_changed_entries(0b100)),
    );
    set(
        Attribute::GUID_INFO,
        0,
        &[1; 16],
        Some(any.with_changed_entries(0b10)),
    );
}
