// SPDX-License-Identifier: GPL-2.0 OR MIT

//! No input from a guest makes the emulator panic or hang, or spoils it for the next guest.
//!
//! Random bytes rarely get past the first check, so these tests replay a good session with a few
//! of its writes damaged.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use fastrand::Rng;
use hca::{
    command::Opcode,
    packet::MULTICAST_QPN,
    qp::{AddressVector, QpContext, Service},
    wqe::{AtomicSegment, BindSegment, SendFlags, SendOpcode as Op},
};

use crate::{
    host::{Action, Chip, Host, World, GROUP_GID, GROUP_LID, PD},
    offload::{hex, lso, TCP_IPV4},
};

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

fn damage(action: &mut Action, random: &mut Rng) {
    let Some(last) = action.data.len().checked_sub(1) else {
        return;
    };
    let at = random.usize(..=last);
    match random.u8(..8) {
        0 if action.bar.is_some() => action.offset ^= 1 << random.u8(..24),
        1 => action.data[at & !3..]
            .iter_mut()
            .take(8)
            .for_each(|byte| *byte = 0xff),
        2 => random.fill(&mut action.data[at..]),
        3 => action.data[at] = 0,
        _ => action.data[at] ^= 1 << random.u8(..8),
    }
}

fn survives_damage(chip: &str) {
    let good = World::new(&[chip, chip]);
    session(&good, chip);
    let history = good.borrow().history.clone();

    let seeds = std::env::var("MLXRS_GARBAGE_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let mut rules = BTreeSet::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let world = World::new(&[chip, chip]);
        // Early damage stops start-up, so most runs begin it later.
        let (start, rarity) = (random.usize(..history.len()), random.u32(4..64));
        for (index, mut action) in history.iter().cloned().enumerate() {
            if index >= start && random.u32(..rarity) == 0 {
                damage(&mut action, &mut random);
            }
            world.borrow_mut().apply(action);
        }
        (0..4).for_each(|_| world.borrow_mut().jump(Duration::from_millis(500)));
        rules.extend(
            world
                .borrow_mut()
                .violations()
                .into_iter()
                .map(|rule| rule.name()),
        );

        // An adapter that is unplugged is as good as new. The switch keeps what it was told.
        world.borrow_mut().replace_guests(2);
        let mut host = Host::new(&world, 1, chip).boot();
        let mut qp = host.create_qp(Service::UC);
        host.connect(&qp, 0, 0);
        host.send(&mut qp, Op::NOP, &[]);
        assert_eq!(host.errors(&mut qp), [None], "seed {seed}");
    }
    assert!(rules.len() >= 9, "the damage reached only {rules:?}");
}

#[test]
fn connectx_survives_damage() {
    survives_damage("connectx3");
}

#[test]
fn tavor_survives_damage() {
    survives_damage("tavor");
}

#[test]
fn arbel_survives_damage() {
    survives_damage("arbel");
}
