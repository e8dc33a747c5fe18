// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Messages between QPs, and the ways in which they fail.

use std::time::Duration;

use hca::{
    command::{input_modifier::SQ_DRAINED_EVENT, Opcode, Status},
    connectx::{self as cx, MaskedAtomicSegment},
    event::EventType,
    qp::{AddressVector, OptionalParams, QpContext, QpMailbox, QpState, Service},
    wqe::{AtomicSegment, RemoteSegment, SendFlags, SendOpcode as Op, Syndrome},
    PAGE_SIZE,
};
use mlxrs_emu_fabric::Rule;

use crate::host::{command, pair, Chip, Host, World, CHIPS};

const MILLISECOND: Duration = Duration::from_millis(1);

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn data_crosses_pages_and_segments_between_any_two_chips() {
    for chips in CHIPS.iter().flat_map(|&a| CHIPS.map(|b| [a, b])) {
        let [mut a, mut b] = Host::bring_up(&World::new(&chips), chips);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        let (source, target) = (a.register(3), b.register(3));
        let data = pattern(2 * PAGE_SIZE);
        a.write(&source, 5, &data);

        b.receive(&mut to, &[target.local(1, 100), target.local(201, 9000)]);
        let flags = SendFlags::zeroed().with_immediate(0xfeed);
        let gather = [
            source.local(5, 5000).to_bytes(),
            source.local(5005, 3192).to_bytes(),
        ];
        a.send_with(&mut from, Op::SEND_IMMEDIATE, flags, &[&gather.concat()]);

        let arrived = b.poll(&mut to);
        assert_eq!(
            (arrived[0].error, arrived[0].length, arrived[0].immediate),
            (None, 8192, 0xfeed)
        );
        assert_eq!(
            [b.read(&target, 1, 100), b.read(&target, 201, 8092)].concat(),
            data
        );
        assert_eq!(
            (b.read(&target, 101, 1), b.read(&target, 8293, 1)),
            (vec![0], vec![0])
        );
        assert_eq!(a.poll(&mut from), [], "the send was not signaled");
    }
}

#[test]
fn writes_and_reads_work_over_several_laps() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(1), b.register(2));
        for round in 0..20 {
            a.write(&own, 0, &[round; 16]);
            let remote = far.remote(PAGE_SIZE as u64 - 8).to_bytes();
            a.send(&mut qp, Op::WRITE, &[&remote, &own.local(0, 16).to_bytes()]);
            a.send(&mut qp, Op::READ, &[&remote, &own.local(64, 16).to_bytes()]);

            let slots: Vec<_> = a
                .poll(&mut qp)
                .iter()
                .map(|wc| (wc.error, wc.slot))
                .collect();
            let first = 2 * u32::from(round) % 16;
            assert_eq!(slots, [(None, first), (None, first + 1)]);
            assert_eq!(a.read(&own, 64, 16), [round; 16]);
        }
    }
}

#[test]
fn atomics_return_the_old_value_and_honour_their_masks() {
    let [mut a, mut b] = pair("connectx3");
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (own, far) = (a.register(1), b.register(1));
    let operands = |value, compare| {
        AtomicSegment::zeroed()
            .with_swap_or_add(value)
            .with_compare(compare)
    };
    let masked = MaskedAtomicSegment::zeroed().with_operands(operands(0xabcd, 0x77ff));

    for (opcode, segment, expected) in [
        (Op::FETCH_ADD, &operands(1, 0).to_bytes()[..], 0x200u64),
        (Op::MASKED_FETCH_ADD, &operands(1, 0x80).to_bytes(), 0x100),
        (Op::COMPARE_SWAP, &operands(5, 0x1ff).to_bytes(), 5),
        (Op::COMPARE_SWAP, &operands(5, 0x77ff).to_bytes(), 0x1ff),
        (
            Op::MASKED_COMPARE_SWAP,
            &masked
                .with_compare_mask(0xff)
                .with_swap_mask(0xf0)
                .to_bytes(),
            0x1cf,
        ),
    ] {
        b.write(&far, 8, &0x1ffu64.to_le_bytes());
        a.send(
            &mut qp,
            opcode,
            &[
                &far.remote(8).to_bytes(),
                segment,
                &own.local(0, 8).to_bytes(),
            ],
        );

        assert_eq!(a.errors(&mut qp), [None]);
        assert_eq!(a.read(&own, 0, 8), 0x1ffu64.to_le_bytes());
        assert_eq!(b.read(&far, 8, 8), expected.to_le_bytes(), "{opcode}");
    }
}

#[test]
fn a_send_waits_for_a_late_receive_and_keeps_its_order() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        for immediate in [1, 2] {
            let flags = SendFlags::zeroed()
                .with_signaled(true)
                .with_immediate(immediate);
            a.send_with(&mut from, Op::SEND_IMMEDIATE, flags, &[]);
        }
        b.receive(&mut to, &[]);
        b.receive(&mut to, &[]);
        a.wait(MILLISECOND / 2);
        assert_eq!(a.poll(&mut from), [], "the RNR timer is still running");

        a.wait(MILLISECOND);
        assert_eq!(a.errors(&mut from), [None, None]);
        assert_eq!(
            b.poll(&mut to)
                .iter()
                .map(|wc| wc.immediate)
                .collect::<Vec<_>>(),
            [1, 2]
        );
    }
}

#[test]
fn retries_run_out_after_their_time() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut unready, _) = a.connect_to(&mut b, Service::RC);
        let mut unanswered = a.create_qp(Service::RC);
        a.connect(&unanswered, b.lid(), 0x999);
        a.send(&mut unready, Op::SEND, &[]);
        a.send(&mut unanswered, Op::SEND, &[]);

        a.wait(MILLISECOND);
        assert_eq!(a.errors(&mut unready), []);
        a.wait(MILLISECOND);
        assert_eq!(a.errors(&mut unready), [Some(Syndrome::RNR_RETRY_EXCEEDED)]);

        a.wait(10 * MILLISECOND);
        assert_eq!(a.errors(&mut unanswered), []);
        a.wait(MILLISECOND);
        assert_eq!(a.errors(&mut unanswered), [Some(Syndrome::RETRY_EXCEEDED)]);
        assert_eq!(a.state(&unanswered), QpState::ERROR);
    }
}

#[test]
fn a_failed_qp_flushes_what_was_posted_and_what_is_posted_later() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        for _ in 0..3 {
            a.send(&mut qp, Op::SEND, &[]);
            a.receive(&mut qp, &[]);
        }
        a.must(Opcode::TO_ERR_QP, qp.number, &[]);

        let flushed = a.poll(&mut qp);
        assert!(flushed.iter().all(|wc| wc.error == Some(Syndrome::FLUSHED)));
        for is_send in [true, false] {
            let side = flushed.iter().filter(|wc| wc.is_send == is_send);
            let side: Vec<_> = side.map(|wc| (wc.slot, wc.doorbells)).collect();
            let expected: &[_] = if a.chip == Chip::Tavor {
                &[(0, 2)]
            } else {
                &[(0, 0), (1, 0), (2, 0)]
            };
            assert_eq!(side, expected);
        }

        a.wait(Duration::from_secs(1));
        a.receive(&mut qp, &[]);
        a.wait(100 * MILLISECOND);
        a.send(&mut qp, Op::SEND, &[]);
        let later: Vec<_> = a
            .poll(&mut qp)
            .iter()
            .map(|wc| (wc.is_send, wc.slot))
            .collect();
        assert_eq!(later, [(false, 3), (true, 3)]);
    }
}

#[test]
fn a_message_longer_than_its_receive_fails_both_sides() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        let (source, target) = (a.register(1), b.register(1));
        b.receive(&mut to, &[target.local(0, 8)]);
        a.send(&mut from, Op::SEND, &[&source.local(0, 9).to_bytes()]);

        assert_eq!(b.errors(&mut to), [Some(Syndrome::LOCAL_LENGTH)]);
        assert_eq!(
            a.errors(&mut from),
            [Some(Syndrome::REMOTE_INVALID_REQUEST)]
        );
    }
}

#[test]
fn unreliable_services_drop_what_cannot_be_received() {
    let [mut a, mut b] = pair("arbel");
    let (mut from, mut to) = a.connect_to(&mut b, Service::UC);
    a.send(&mut from, Op::SEND, &[]);
    b.receive(&mut to, &[]);
    a.wait(100 * MILLISECOND);
    assert_eq!(
        (a.errors(&mut from), b.errors(&mut to)),
        (vec![None], vec![])
    );

    a.send(&mut from, Op::SEND, &[]);
    assert_eq!(b.errors(&mut to), [None]);
}

#[test]
fn datagrams_need_the_right_qkey_and_must_fit_the_mtu() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::UD);
        let (source, target) = (a.register(1), b.register(1));
        let address = a.datagram(AddressVector::zeroed().with_dlid(b.lid()), to.number);
        a.write(&source, 0, b"hello");
        b.receive(&mut to, &[target.local(0, 4096)]);
        a.send(
            &mut from,
            Op::SEND,
            &[&address, &source.local(0, 5).to_bytes()],
        );
        assert_eq!(b.poll(&mut to)[0].length, 45);
        assert_eq!(b.read(&target, 40, 5), b"hello");

        b.receive(&mut to, &[target.local(0, 4096)]);
        b.modify(
            &to,
            Opcode::RTS2RTS_QP,
            OptionalParams::zeroed().with_qkey(true),
        );
        a.send(&mut from, Op::SEND, &[&address]);
        assert_eq!(
            (b.poll(&mut to), b.port_info().qkey_violations()),
            (vec![], 1)
        );

        a.send(
            &mut from,
            Op::SEND,
            &[&address, &source.local(0, 2049).to_bytes()],
        );
        assert_eq!(
            a.errors(&mut from),
            [None, None, Some(Syndrome::LOCAL_LENGTH)]
        );
        assert_eq!(a.state(&from), QpState::SQ_ERROR);
    }
}

#[test]
fn a_drained_send_queue_holds_its_requests() {
    let [mut a, mut b] = pair("tavor");
    let (mut qp, _) = a.connect_to(&mut b, Service::UC);
    let mailbox = QpMailbox::zeroed().to_bytes();
    a.must(Opcode::RTS2SQD_QP, qp.number | SQ_DRAINED_EVENT, &mailbox);
    a.send(&mut qp, Op::SEND, &[]);
    assert_eq!(
        (a.event_kinds(), a.errors(&mut qp)),
        (vec![EventType::SQ_DRAINED], vec![])
    );

    a.must(Opcode::SQD2RTS_QP, qp.number, &mailbox);
    assert_eq!(a.errors(&mut qp), [None]);
}

#[test]
fn a_send_queue_drains_only_when_its_started_request_ends() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        (0..2).for_each(|_| a.send(&mut from, Op::SEND, &[]));
        let mailbox = QpMailbox::zeroed().to_bytes();
        a.must(Opcode::RTS2SQD_QP, from.number | SQ_DRAINED_EVENT, &mailbox);
        assert_eq!(
            (a.state(&from), a.event_kinds()),
            (QpState::SQ_DRAINING, vec![])
        );
        let resume = command(Opcode::SQD2RTS_QP, 0, from.number);
        assert_eq!(a.run(resume, &mailbox), Err(Status::BAD_QP_STATE));

        (0..2).for_each(|_| b.receive(&mut to, &[]));
        a.wait(10 * MILLISECOND);
        assert_eq!(
            (a.state(&from), a.event_kinds()),
            (QpState::SQ_DRAINED, vec![EventType::SQ_DRAINED])
        );
        assert_eq!(a.errors(&mut from), [None]);
    }
}

#[test]
fn packets_must_have_the_size_that_the_receiver_expects() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, to) = (a.create_qp(Service::RC), b.create_qp(Service::RC));
        a.connect(&from, b.lid(), to.number);
        b.connect_with(
            &to,
            AddressVector::zeroed().with_dlid(a.lid()),
            from.number,
            1,
        );
        let (source, target) = (a.register(1), b.register(1));
        for length in [256, 257] {
            a.send(
                &mut from,
                Op::WRITE,
                &[
                    &target.remote(0).to_bytes(),
                    &source.local(0, length).to_bytes(),
                ],
            );
        }
        assert_eq!(
            a.errors(&mut from),
            [None, Some(Syndrome::REMOTE_INVALID_REQUEST)]
        );
        assert_eq!(b.event_kinds(), [EventType::QP_INVALID_REQUEST]);
    }
}

#[test]
fn the_first_packet_to_a_qp_that_cannot_send_yet_is_reported() {
    let [mut a, mut b] = pair("connectx3");
    let (mut from, to) = (a.create_qp(Service::RC), b.create_qp(Service::RC));
    a.connect(&from, b.lid(), to.number);
    let shared = QpContext::zeroed().with_mtu(4).with_remote_qpn(from.number);
    let path = cx::Path::zeroed().with_address(AddressVector::zeroed().with_dlid(a.lid()));
    let context = cx::QpContext::zeroed()
        .with_shared(shared)
        .with_primary_path(path);
    b.must(
        Opcode::INIT2RTR_QP,
        to.number,
        &QpMailbox::zeroed()
            .with_context(context.shared())
            .to_bytes(),
    );

    (0..2).for_each(|_| a.send(&mut from, Op::WRITE, &[&RemoteSegment::zeroed().to_bytes()]));
    assert_eq!(a.errors(&mut from), [None, None]);
    assert_eq!(b.event_kinds(), [EventType::COMMUNICATION_ESTABLISHED]);
}

#[test]
fn a_broken_srq_fails_once_and_takes_down_each_qp_that_needs_it() {
    let [mut a, mut b] = pair("connectx3");
    let mut srq = b.create_srq(0);
    b.receive_shared(&mut srq, &[]);
    b.write(
        &srq.ring,
        0,
        &cx::SrqLinkSegment::zeroed().with_next(99).to_bytes(),
    );

    let events = [
        EventType::SRQ_FATAL,
        EventType::QP_FATAL,
        EventType::LAST_WQE_REACHED,
    ];
    for expected in [&events, &events[1..]] {
        let to = b.create_qp_with(
            QpContext::zeroed().with_has_srq(true).with_srqn(srq.number),
            4,
        );
        let mut from = a.create_qp(Service::RC);
        a.connect(&from, b.lid(), to.number);
        b.connect(&to, a.lid(), from.number);
        a.send(&mut from, Op::SEND, &[]);
        assert_eq!(a.errors(&mut from), [Some(Syndrome::REMOTE_OPERATION)]);
        assert_eq!(b.event_kinds(), expected);
    }
    assert_eq!(b.violations(), [Rule::BadRing]);
}

#[test]
fn an_srq_reports_its_limit_once_and_a_qp_its_last_request() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let mut srq = b.create_srq(0);
        let mut to = b.create_qp_with(
            QpContext::zeroed().with_has_srq(true).with_srqn(srq.number),
            4,
        );
        let mut from = a.create_qp(Service::RC);
        a.connect(&from, b.lid(), to.number);
        b.connect(&to, a.lid(), from.number);
        (0..4).for_each(|_| b.receive_shared(&mut srq, &[]));
        b.run(command(Opcode::ARM_SRQ, 0, srq.number).with_input(3), &[])
            .unwrap();

        for (slot, events) in [&[][..], &[EventType::SRQ_LIMIT], &[]]
            .into_iter()
            .enumerate()
        {
            a.send(&mut from, Op::SEND, &[]);
            assert_eq!(b.poll(&mut to)[0].slot, slot as u32);
            assert_eq!(b.event_kinds(), events);
        }
        b.must(Opcode::TO_ERR_QP, to.number, &[]);
        assert_eq!(
            (b.event_kinds(), b.poll(&mut to)),
            (vec![EventType::LAST_WQE_REACHED], vec![])
        );
    }
}

#[test]
fn xrc_completes_on_the_cq_of_the_srq_that_the_sender_names() {
    let [mut a, mut b] = pair("connectx3");
    let (mut from, mut target) = a.connect_to(&mut b, Service::XRC);
    let mut cq = b.create_cq(2);
    let mut srq = b.create_srq(cq.number);
    b.receive_shared(&mut srq, &[]);
    for srqn in [srq.number, srq.number + 1] {
        a.send_with(
            &mut from,
            Op::SEND,
            SendFlags::zeroed().with_signaled(true).with_srqn(srqn),
            &[],
        );
    }

    assert_eq!(
        a.errors(&mut from),
        [None, Some(Syndrome::REMOTE_INVALID_REQUEST)]
    );
    assert_eq!(
        (b.poll_one(&mut cq).map(|wc| wc.error), b.poll(&mut target)),
        (Some(None), vec![])
    );
}
