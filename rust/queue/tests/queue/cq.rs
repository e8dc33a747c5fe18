// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decoding CQEs, arming, and removing the CQEs of a QP.

use crate::mock::{Device, Memory};
use hca::{
    connectx as cx, infinihost as ih,
    wqe::{SendOpcode, Syndrome},
};
use queue::{
    cq::{self, CqDoorbell, CqFormat, CqRing},
    cqe::{self, Cqe, Entries, Entry, Origin, Received},
    layout::WqLayout,
    memory::Ring,
    Arbel, ConnectX, Tavor,
};
use ring::{Consumer, Protocol, Slots};

fn received<E: Cqe>(cqe: E) -> Option<Received> {
    E::RECEIVED[usize::from(cqe.receive_code())]
}

#[test]
fn a_receive_says_what_arrived() {
    let connectx = |opcode| received(cx::Cqe::zeroed().with_opcode(opcode));
    assert_eq!(connectx(cx::CqeOpcode::SEND), Some(Received::Send));
    assert_eq!(
        connectx(cx::CqeOpcode::SEND_INVALIDATE),
        Some(Received::SendInvalidate)
    );
    assert_eq!(
        connectx(cx::CqeOpcode::WRITE_IMMEDIATE),
        Some(Received::WriteImmediate)
    );
    assert_eq!(connectx(cx::CqeOpcode::RESIZE), None);
    // InfiniHost has the packet's opcode, whose top bits are the transport.
    for transport in [0x00, 0x20, 0x60] {
        let infinihost =
            |opcode: u8| received(ih::Cqe::zeroed().with_opcode(ih::CqeOpcode(transport | opcode)));
        assert_eq!([2, 4].map(infinihost), [Some(Received::Send); 2]);
        assert_eq!([3, 5].map(infinihost), [Some(Received::SendImmediate); 2]);
        assert_eq!([9, 11].map(infinihost), [Some(Received::WriteImmediate); 2]);
    }
}

/// The poll's fast path reads only some words, and relies on an error never looking like a success.
fn check_fast_path<E: Cqe>() {
    let (mut random, mut errors) = (fastrand::Rng::with_seed(5), 0);
    let entries = Entries(Memory::new(1, 2));
    for _ in 0..5000 {
        entries.overwrite(0, std::array::from_fn(|_| random.u32(..)));
        let [whole, part, first] = [u8::MAX, E::CONNECTED_WORDS, 1]
            .map(|words| E::new(cqe::read(entries.0.slot(0), words)));
        let success = |cqe: E| {
            (
                cqe.is_successful_send(),
                cqe.send_code(),
                received(cqe),
                cqe.origin().position,
                cqe.byte_count(),
                cqe.immediate_or_key(),
            )
        };
        assert_eq!(
            (first.origin().qpn, success(part)),
            (whole.origin().qpn, success(whole))
        );
        if whole.error().is_some() {
            errors += 1;
            assert_eq!((received(whole), whole.send_code().name()), (None, None));
        }
    }
    assert!(errors > 10);
}

#[test]
fn the_words_of_the_fast_path_are_enough_for_any_cqe() {
    check_fast_path::<cx::Cqe>();
    check_fast_path::<ih::Cqe>();
}

#[test]
fn an_infinihost_error_has_its_direction_in_the_opcode() {
    for (opcode, is_send) in [
        (ih::CqeOpcode::SEND_ERROR, true),
        (ih::CqeOpcode::RECEIVE_ERROR, false),
    ] {
        let cqe = ih::Cqe::zeroed()
            .with_opcode(opcode)
            .with_is_send(!is_send)
            .with_syndrome(Syndrome::FLUSHED)
            .with_vendor_syndrome(7);
        assert_eq!(
            (cqe.origin().is_send, cqe.error()),
            (is_send, Some((Syndrome::FLUSHED, 7)))
        );
    }
}

#[test]
fn an_infinihost_address_names_its_slot_even_before_the_first() {
    let layout = WqLayout {
        offset: 0x1000,
        slots: 8,
        log_stride: 6,
        ..WqLayout::default()
    };
    let slot = |address| ih::Cqe::slot_index(address, &layout) & layout.mask();
    assert_eq!([0x1000, 0x1043, 0x11c0, 0xfc0].map(slot), [0, 1, 7, 7]);
}

#[test]
fn arming_repeats_the_doorbell_in_the_record() {
    let device = Device::default();
    device.records[0][0].set(0x1234_u32.to_be());
    let record = |index: usize| device.records[index].each_ref().map(|word| word.get());

    CqDoorbell::<ConnectX, _, _>::new(&device, &device, 0xab_cdef).arm(7, true);
    let doorbell = cx::CqDoorbell::zeroed()
        .with_sequence(3)
        .with_command(cx::ArmCommand::SOLICITED)
        .with_cqn(0xab_cdef)
        .with_consumer_index(0x1234);
    let expected = cx::CqRecord::zeroed()
        .with_consumer_index(0x1234)
        .with_arm_sequence(3)
        .with_arm_command(cx::ArmCommand::SOLICITED)
        .with_arm_index(0x1234);
    assert_eq!(
        (device.rung.take(), record(0)),
        (vec![*doorbell.words()], *expected.words())
    );

    CqDoorbell::<Arbel, _, _>::new(&device, &device, 0xab_cdef).arm(7, true);
    let expected = ih::Record::zeroed()
        .with_counter(0x1234)
        .with_queue(0xab_cdef)
        .with_kind(ih::RecordKind::CQ_ARM)
        .with_arm_sequence(3)
        .with_arm_command(cx::ArmCommand::SOLICITED);
    assert_eq!(
        (device.rung.take(), record(1)),
        (vec![*doorbell.words()], *expected.words())
    );
}

fn check_clean<F: CqFormat>(encode: fn(Origin) -> Entry) {
    const SLOTS: u32 = 32;
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..300 {
        let (start, count) = (random.u32(..64).wrapping_sub(32), random.u32(..SLOTS));
        let origin = |position| Origin {
            qpn: random.u32(1..4),
            is_send: random.bool(),
            position,
        };
        let pending = Vec::from_iter((0..count).map(origin));
        let mut entries = Entries(Memory::new(SLOTS, 2));
        for index in 0..SLOTS {
            let counter = start.wrapping_add(index);
            match pending.get(index as usize).copied().map(encode) {
                Some(entry) => entries.store(
                    counter,
                    entry,
                    F::Protocol::ready_at(entry[7].to_ne_bytes()[3], counter, SLOTS),
                ),
                None => {
                    let last_lap = F::Protocol::ready_at(1, counter.wrapping_sub(SLOTS), SLOTS);
                    entries.set_tag(counter, F::Protocol::RELEASED.unwrap_or(last_lap));
                }
            }
        }

        let (mut ring, mut freed) = (
            CqRing::<F, _>::new(Consumer::new(entries, start)),
            Vec::new(),
        );
        while !cq::clean::<F>(&mut ring, 2, random.u32(1..8), |position| {
            freed.push(position)
        }) {}
        let left = std::iter::from_fn(|| {
            let entry = ring.peek().map(|counter| ring.slots().load(counter))?;
            ring.consume();
            Some(F::Cqe::new(entry).origin())
        });
        let (removed, kept): (Vec<_>, Vec<_>) = pending.into_iter().partition(|it| it.qpn == 2);
        assert_eq!(Vec::from_iter(left), kept);
        let receives = removed.iter().rev().filter(|it| !it.is_send);
        assert_eq!(freed, Vec::from_iter(receives.map(|it| it.position)));
        assert_eq!(
            ring.take_progress().map_or(0, |progress| progress.freed),
            count
        );
    }
}

#[test]
fn cleaning_removes_one_qps_cqes_and_keeps_the_order_of_the_others() {
    check_clean::<ConnectX>(|origin| {
        let cqe = cx::Cqe::zeroed()
            .with_qpn(origin.qpn)
            .with_is_send(origin.is_send)
            .with_send_opcode(SendOpcode::SEND);
        *cqe.with_wqe_index(origin.position as u16).words()
    });
    let infinihost = |origin: Origin| {
        let cqe = ih::Cqe::zeroed()
            .with_qpn(origin.qpn)
            .with_is_send(origin.is_send);
        *cqe.with_wqe(origin.position).words()
    };
    check_clean::<Tavor>(infinihost);
    check_clean::<Arbel>(infinihost);
}
