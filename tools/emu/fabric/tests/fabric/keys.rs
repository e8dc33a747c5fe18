// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Protection: regions, windows, fast registration and invalidation.

use hca::{
    command::{modifier, Opcode, Status},
    connectx::{FastRegisterSegment, InvalidateSegment},
    event::EventType,
    memory::{key_to_index, Mpt, MptState, Mtt, WriteMtt},
    qp::{OptionalParams, Service},
    wqe::{AtomicSegment, BindSegment, RemoteSegment, SendFlags, SendOpcode as Op, Syndrome},
};
use mlxrs_emu_fabric::Rule;

use crate::host::{all_rights, command, pair, Host, CHIPS, PD};

/// The status of a write of eight bytes, on a connection of its own.
fn write(a: &mut Host, b: &mut Host, remote: RemoteSegment) -> Option<Syndrome> {
    let (mut qp, _) = a.connect_to(b, Service::RC);
    let source = a.register(1);
    a.write(&source, 0, b"contents");
    a.send(
        &mut qp,
        Op::WRITE,
        &[&remote.to_bytes(), &source.local(0, 8).to_bytes()],
    );
    a.errors(&mut qp)[0]
}

#[test]
fn remote_access_needs_the_key_the_pd_the_right_and_the_bounds() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let good = b.register(1);
        let foreign = b.register_as(1, all_rights().with_pd(PD + 1));
        let read_only = b.register_as(1, all_rights().with_remote_write(false));
        assert_eq!(write(&mut a, &mut b, good.remote(4088)), None);

        for remote in [
            good.remote(4089),
            good.remote(u64::MAX - 3),
            good.remote(0).with_key(good.key ^ (1 << 31)),
            foreign.remote(0),
            read_only.remote(0),
        ] {
            assert_eq!(
                write(&mut a, &mut b, remote),
                Some(Syndrome::REMOTE_ACCESS),
                "{remote:x?}"
            );
            assert_eq!(b.event_kinds(), [EventType::QP_ACCESS_ERROR]);
        }
        assert_eq!(b.read(&good, 4088, 8), b"contents");
    }
}

#[test]
fn a_qp_must_allow_the_operation() {
    let [mut a, mut b] = pair("arbel");
    let (mut from, to) = a.connect_to(&mut b, Service::RC);
    b.modify(
        &to,
        Opcode::RTS2RTS_QP,
        OptionalParams::zeroed().with_remote_read(true),
    );
    for opcode in [Op::WRITE, Op::READ] {
        a.send(&mut from, opcode, &[&RemoteSegment::zeroed().to_bytes()]);
    }
    assert_eq!(
        a.errors(&mut from),
        [None, Some(Syndrome::REMOTE_INVALID_REQUEST)]
    );
}

#[test]
fn a_bad_local_key_fails_the_request_that_has_it() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        let (source, read_only) = (
            a.register(1),
            b.register_as(1, all_rights().with_local_write(false)),
        );
        b.receive(&mut to, &[read_only.local(0, 8)]);
        a.send(&mut from, Op::SEND, &[&source.local(0, 8).to_bytes()]);
        assert_eq!(b.errors(&mut to), [Some(Syndrome::LOCAL_PROTECTION)]);
        assert_eq!(a.errors(&mut from), [Some(Syndrome::REMOTE_OPERATION)]);

        // Only a privileged QP may use the reserved key.
        let (mut from, _) = a.connect_to(&mut b, Service::RC);
        a.send(
            &mut from,
            Op::SEND,
            &[&source.local(a.outbox, 8).with_key(0x500).to_bytes()],
        );
        assert_eq!(a.errors(&mut from), [Some(Syndrome::LOCAL_PROTECTION)]);
    }
}

#[test]
fn a_bad_mtt_entry_is_the_fault_of_the_driver() {
    for (entry, rule) in [
        (Mtt::zeroed(), Rule::MissingPage),
        (Mtt::new(0x1000), Rule::UnmappedDma),
    ] {
        let [mut a, mut b] = pair("connectx3");
        let region = b.register(2);
        let header = WriteMtt::zeroed().with_mtt_address(region.mtt).to_bytes();
        b.must(
            Opcode::WRITE_MTT,
            2,
            &[&header[..], &entry.to_bytes().repeat(2)].concat(),
        );

        assert_eq!(
            write(&mut a, &mut b, region.remote(0)),
            Some(Syndrome::REMOTE_ACCESS)
        );
        assert_eq!(b.violations(), [rule]);
    }
}

#[test]
fn a_window_opens_part_of_a_region_and_holds_on_to_it() {
    let [mut a, mut b] = pair("connectx3");
    let region = b.register_as(1, all_rights().with_remote_write(false));
    let window = b.register_as(1, Mpt::zeroed().with_pd(PD));
    let (mut qp, _) = b.connect_to(&mut a, Service::RC);
    let key = window.key + 1;
    let bind = BindSegment::zeroed()
        .with_window_key(key)
        .with_region_key(region.key)
        .with_remote_write(true);
    b.send(
        &mut qp,
        Op::BIND_WINDOW,
        &[&bind.with_address(100).with_length(8).to_bytes()],
    );

    assert_eq!(
        write(&mut a, &mut b, window.remote(100).with_key(key)),
        None
    );
    assert_eq!(b.read(&region, 100, 8), b"contents");
    for outside in [window.remote(101).with_key(key), window.remote(100)] {
        assert_eq!(
            write(&mut a, &mut b, outside),
            Some(Syndrome::REMOTE_ACCESS)
        );
    }

    let deregister = command(
        Opcode::HW2SW_MPT,
        modifier::NO_OUTPUT,
        key_to_index(region.key),
    );
    assert_eq!(b.run(deregister, &[]), Err(Status::REG_BOUND));
    b.send(&mut qp, Op::BIND_WINDOW, &[&bind.to_bytes()]);
    assert_eq!(b.errors(&mut qp), [None, None]);
    assert_eq!(b.run(deregister, &[]), Ok(0));
}

#[test]
fn a_fast_registration_lasts_until_either_side_invalidates_it() {
    let [mut a, mut b] = pair("connectx3");
    let free = Mpt::zeroed()
        .with_state(MptState::FREE)
        .with_region(true)
        .with_pd(PD)
        .with_fast_registration(true)
        .with_remote_access(true)
        .with_local_invalidate(true)
        .with_remote_invalidate(true)
        .with_mtt_entries(2);
    let (region, list, page) = (b.register_as(2, free), b.allocate(1), b.allocate(1));
    b.poke(list, &Mtt::new(page).to_bytes());
    let (mut far, mut own) = a.connect_to(&mut b, Service::RC);
    let request = FastRegisterSegment::zeroed()
        .with_remote_write(true)
        .with_page_list(list)
        .with_page_shift(12);
    let register = |key| {
        request
            .with_key(key)
            .with_start(0x7010)
            .with_length(8)
            .to_bytes()
    };

    for (key, remotely) in [(region.key + 1, false), (region.key + 2, true)] {
        b.poke(page + 0x10, &[0; 8]);
        b.send(&mut own, Op::FAST_REGISTER, &[&register(key)]);
        assert_eq!(
            write(&mut a, &mut b, region.remote(0x7010).with_key(key)),
            None
        );
        assert_eq!(b.peek(page + 0x10, 8), b"contents");

        if remotely {
            b.receive(&mut own, &[]);
            a.send_with(
                &mut far,
                Op::SEND_INVALIDATE,
                SendFlags::zeroed().with_immediate(key),
                &[],
            );
        } else {
            b.send(
                &mut own,
                Op::LOCAL_INVALIDATE,
                &[&InvalidateSegment::zeroed().with_key(key).to_bytes()],
            );
        }
        assert_eq!(b.errors(&mut own), [None, None]);
        assert_eq!(
            write(&mut a, &mut b, region.remote(0x7010).with_key(key)),
            Some(Syndrome::REMOTE_ACCESS)
        );
    }

    (0..2).for_each(|_| b.send(&mut own, Op::FAST_REGISTER, &[&register(region.key)]));
    assert_eq!(
        b.errors(&mut own),
        [None, Some(Syndrome::WINDOW_BIND)],
        "it is valid already"
    );
}

#[test]
fn a_type_2_window_belongs_to_its_qp_until_it_is_invalidated() {
    let [mut a, mut b] = pair("connectx3");
    let (source, region) = (a.register(1), b.register(1));
    let free = Mpt::zeroed()
        .with_pd(PD)
        .with_state(MptState::FREE)
        .with_bound_to_qp(true)
        .with_local_invalidate(true);
    let window = b.register_as(1, free);
    let (mut far, mut own) = a.connect_to(&mut b, Service::RC);
    let bind = BindSegment::zeroed()
        .with_type_2(true)
        .with_zero_based(true)
        .with_window_key(window.key)
        .with_region_key(region.key)
        .with_remote_write(true)
        .with_address(100)
        .with_length(8)
        .to_bytes();
    let invalidate = InvalidateSegment::zeroed().with_key(window.key).to_bytes();
    a.write(&source, 0, b"contents");
    let request = [window.remote(0).to_bytes(), source.local(0, 8).to_bytes()].concat();

    b.send(&mut own, Op::BIND_WINDOW, &[&bind]);
    a.send(&mut far, Op::WRITE, &[&request]);
    assert_eq!(b.read(&region, 100, 8), b"contents");
    assert_eq!(
        write(&mut a, &mut b, window.remote(0)),
        Some(Syndrome::REMOTE_ACCESS)
    );

    let (mut other, _) = b.connect_to(&mut a, Service::RC);
    b.send(&mut other, Op::BIND_WINDOW, &[&bind]);
    assert_eq!(b.errors(&mut other), [Some(Syndrome::WINDOW_BIND)]);

    b.send(&mut own, Op::LOCAL_INVALIDATE, &[&invalidate]);
    a.send(&mut far, Op::WRITE, &[&request]);
    assert_eq!(b.errors(&mut own), [None, None]);
    assert_eq!(a.errors(&mut far), [None, Some(Syndrome::REMOTE_ACCESS)]);
}

#[test]
fn a_region_that_is_edited_in_place_returns_with_sync_tpt() {
    let [mut a, mut b] = pair("connectx3");
    let region = b.register_as(1, all_rights().with_remote_write(false));
    let index = key_to_index(region.key);
    b.must(Opcode::QUERY_MPT, index, &[]);
    let old: Mpt = b.output();
    assert_eq!((old.state(), old.length()), (MptState::VALID, 4096));

    b.must(Opcode::HW2SW_MPT, index, &[]);
    b.poke(
        b.mpt_address(index),
        &old.with_remote_write(true).with_start(0x7000).to_bytes(),
    );
    assert_eq!(
        write(&mut a, &mut b, region.remote(0x7000)),
        Some(Syndrome::REMOTE_ACCESS)
    );
    b.must(Opcode::SYNC_TPT, 0, &[]);
    assert_eq!(write(&mut a, &mut b, region.remote(0x7000)), None);
    assert_eq!(b.read(&region, 0, 8), b"contents");
}

#[test]
fn reads_and_atomics_need_their_own_rights_and_atomics_their_alignment() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let operands = AtomicSegment::zeroed().to_bytes();
        for (opcode, rights, address, syndrome) in [
            (
                Op::READ,
                all_rights().with_remote_read(false),
                0,
                Syndrome::REMOTE_ACCESS,
            ),
            (
                Op::FETCH_ADD,
                all_rights().with_atomic(false),
                0,
                Syndrome::REMOTE_ACCESS,
            ),
            (
                Op::FETCH_ADD,
                all_rights(),
                4,
                Syndrome::REMOTE_INVALID_REQUEST,
            ),
        ] {
            let (mut qp, _) = a.connect_to(&mut b, Service::RC);
            let (own, far) = (a.register(1), b.register_as(1, rights));
            let operands = if opcode == Op::READ {
                &[][..]
            } else {
                &operands
            };
            a.send(
                &mut qp,
                opcode,
                &[
                    &far.remote(address).to_bytes(),
                    operands,
                    &own.local(0, 8).to_bytes(),
                ],
            );
            assert_eq!(a.errors(&mut qp), [Some(syndrome)]);
        }
    }
}
