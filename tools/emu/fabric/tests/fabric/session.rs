// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A good session, to be replayed with some of its writes damaged. The fuzz targets use it too.

use std::{cell::RefCell, rc::Rc, time::Duration};

use hca::{
    command::Opcode,
    connectx::{FlowRule, FrameCounter, SpecHeader, SpecType, TransportSpec},
    packet::MULTICAST_QPN,
    qp::{AddressVector, QpContext, Service},
    wqe::{AtomicSegment, BindSegment, SendFlags, SendOpcode as Op},
};
use mlxrs_emu_fabric::Rule;

use crate::{
    host::{
        addressed, raw, tagged, tcp, Action, Chip, Host, Mode, Nic, World, GROUP, GROUP_GID,
        GROUP_LID, PD,
    },
    offload::{hex, lso, TCP_IPV4},
};

/// Stands for a chip, to choose the session that sends frames.
pub const ETHERNET: &str = "connectx3,port1=eth";

/// Uses both steering modes that have tables, RSS and the offloads.
fn ethernet_session(world: &Rc<RefCell<World>>) {
    let mut a = Nic::new(world, 0, ETHERNET, Mode::B0);
    let mut b = Nic::new(world, 1, ETHERNET, Mode::Managed);
    let (rss, mut queues) = b.create_rss(1, |rss| rss.with_ipv4(true).with_tcp_ipv4(true));
    let any_tcp = TransportSpec::zeroed().with_header(SpecHeader::new(SpecType::TCP));
    b.host
        .attach(FlowRule::zeroed().with_qpn(rss), &any_tcp.to_bytes());
    a.set_promiscuous(true);
    let headers = addressed(b.mac, a.mac, tcp("192.0.2.1:1", "192.0.2.2:2", &[]));
    for _ in 0..3 {
        a.send_large(&headers, 100, &[7; 250]);
        let spread = queues.iter_mut().flat_map(|queue| b.receive_on(queue));
        assert_eq!(spread.count(), 3);
        b.send(&tagged(5, raw(GROUP, b.mac, 100)));
        assert_eq!(a.receive().len(), 1);
    }
    assert_eq!(b.count(FrameCounter::RX_FRAMES), 9);
}

/// Uses most of the adapter, and checks that it worked.
fn session(world: &Rc<RefCell<World>>, chip: &str) {
    let [mut a, mut b] = Host::bring_up(world, [chip, chip]);
    let (own, far) = (a.register(2), b.register(2));
    let (local, remote) = (own.local(4000, 200).to_bytes(), far.remote(8).to_bytes());

    let mut srq = b.create_srq(0);
    let mut to = b.create_qp_with(
        QpContext::zeroed().with_has_srq(true).with_srqn(srq.number),
        4,
    );
    let mut from = a.create_qp(Service::RC);
    a.connect(&from, b.lid(), to.number);
    b.connect(&to, a.lid(), from.number);
    b.arm(&to.cq, 1, false);
    let window = a.register_as(1, hca::memory::Mpt::zeroed().with_pd(PD));
    let bind = BindSegment::zeroed()
        .with_window_key(window.key)
        .with_region_key(own.key)
        .with_length(8);
    for _ in 0..3 {
        b.receive_shared(&mut srq, &[far.local(0, 100), far.local(4090, 100)]);
        a.send(&mut from, Op::SEND, &[&local]);
        a.send(&mut from, Op::WRITE, &[&remote, &local]);
        a.send(&mut from, Op::READ, &[&remote, &local]);
        a.send(
            &mut from,
            Op::FETCH_ADD,
            &[&remote, &AtomicSegment::zeroed().to_bytes(), &local],
        );
        a.send(&mut from, Op::BIND_WINDOW, &[&bind.to_bytes()]);
        assert_eq!(
            (a.errors(&mut from), b.errors(&mut to)),
            (vec![None; 5], vec![None])
        );
    }
    b.resize(&to.cq, 2).unwrap();

    let (mut sender, mut member) = a.connect_to(&mut b, Service::UD);
    b.join(&[&member], false);
    (0..2).for_each(|_| b.receive(&mut member, &[far.local(0, 300)]));
    let group = AddressVector::zeroed()
        .with_dlid(GROUP_LID)
        .with_has_grh(true)
        .with_dgid(GROUP_GID);
    let address = a.datagram(group, MULTICAST_QPN);
    a.send(&mut sender, Op::SEND, &[&address, &local]);
    assert_eq!(b.errors(&mut member), [None]);
    if a.chip == Chip::ConnectX {
        let flags = SendFlags::zeroed()
            .with_ip_checksum(true)
            .with_transport_checksum(true);
        b.receive(&mut member, &[far.local(0, 300)]);
        a.send_with(
            &mut sender,
            Op::LSO,
            flags,
            &[&address, &lso(128, &hex(TCP_IPV4)), &local],
        );
        assert_eq!(b.errors(&mut member), [None, None]);
    }
    b.must(Opcode::TO_ERR_QP, member.number, &[]);
    b.events();
}

/// All that two guests write in a good session.
pub fn record(chip: &str) -> Vec<Action> {
    let world = World::new(&[chip, chip]);
    match chip {
        ETHERNET => ethernet_session(&world),
        _ => session(&world, chip),
    }
    let history = world.borrow().history.clone();
    history
}

/// Returns the rules that `actions` break, after checking that the next guest is served.
pub fn replay(chip: &str, actions: impl IntoIterator<Item = Action>) -> Vec<Rule> {
    let world = World::new(&[chip, chip]);
    for action in actions {
        world.borrow_mut().apply(action);
    }
    (0..4).for_each(|_| world.borrow_mut().jump(Duration::from_millis(500)));
    let rules = world.borrow_mut().violations();

    // An adapter that is unplugged is as good as new. The switch keeps what it was told.
    world.borrow_mut().replace_guests(2);
    let mut host = Host::new(&world, 1, chip).boot();
    let mut qp = host.create_qp(Service::UC);
    host.connect(&qp, 0, 0);
    host.send(&mut qp, Op::NOP, &[]);
    assert_eq!(host.errors(&mut qp), [None]);
    rules
}
