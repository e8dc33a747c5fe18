// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Requests in flight together, and on links that delay, limit or lose their packets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hca::{
    command::{modifier::NO_OUTPUT, Opcode},
    event::EventType,
    memory::key_to_index,
    packet::{Bth, Lrh},
    qp::{OptionalParams, QpContext, Service},
    wqe::{AtomicSegment, SendOpcode as Op, Syndrome},
    Layout, PAGE_SIZE,
};
use mlxrs_emu_fabric::Impairment;
use topology::End;

use crate::host::{command, pair, Host, Qp, Region, CHIPS};

const MILLISECOND: Duration = Duration::from_millis(1);
/// More than two bursts, and not a whole number of packets.
const LONG: usize = 150_001;
const LONG_PAGES: usize = LONG.div_ceil(PAGE_SIZE);

fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn impair(host: &Host, impairment: Impairment) {
    let (node, port) = (host.index, 1);
    let fabric = &mut host.world.borrow_mut().fabric;
    fabric.impair(End { node, port }, impairment).unwrap();
}

fn delay(delay: Duration) -> Impairment {
    Impairment {
        delay,
        ..Impairment::default()
    }
}

/// At which a packet of 2,048 bytes takes about 0.17 ms.
fn slow() -> Impairment {
    Impairment {
        bits_per_second: Some(100_000_000),
        ..Impairment::default()
    }
}

/// Has the adapter find all that `post` posts at once, as it does a chain of requests.
fn chained(host: &mut Host, qp: &mut Qp, post: impl FnOnce(&Host, &mut Qp)) {
    host.modify(qp, Opcode::RTS2SQD_QP, OptionalParams::zeroed());
    post(host, qp);
    host.modify(qp, Opcode::SQD2RTS_QP, OptionalParams::zeroed());
}

fn rdma(
    host: &Host,
    qp: &mut Qp,
    opcode: Op,
    (far, at): (&Region, u64),
    own: &Region,
    length: usize,
) {
    let segments = [
        far.remote(at).to_bytes(),
        own.local(0, length as u32).to_bytes(),
    ];
    host.send(qp, opcode, &[&segments.concat()]);
}

#[test]
fn only_a_fence_makes_a_request_wait_for_an_earlier_read() {
    for (chip, fenced) in CHIPS
        .into_iter()
        .flat_map(|chip| [(chip, false), (chip, true)])
    {
        let [mut a, mut b] = pair(chip);
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(1), b.register(1));
        a.write(&own, 0, b"stale");
        b.write(&far, 0, b"fresh");
        chained(&mut a, &mut qp, |a, qp| {
            rdma(a, qp, Op::READ, (&far, 0), &own, 5);
            qp.fenced = fenced;
            rdma(a, qp, Op::WRITE, (&far, 64), &own, 5);
        });
        assert_eq!(a.errors(&mut qp), [None, None]);
        assert_eq!(
            b.read(&far, 64, 5),
            if fenced { b"fresh" } else { b"stale" },
            "{chip}"
        );
    }
}

#[test]
fn a_requester_keeps_to_its_read_limit_and_a_responder_refuses_more_than_its_own() {
    let refused = vec![
        None,
        None,
        Some(Syndrome::REMOTE_INVALID_REQUEST),
        Some(Syndrome::FLUSHED),
    ];
    let within: fn(QpContext) -> QpContext = |it| it.with_log_initiator_depth(1);
    let beyond: fn(QpContext) -> QpContext = |it| it.with_log_initiator_depth(2);
    for (tune, expected) in [(within, vec![None; 4]), (beyond, refused)] {
        let [mut a, mut b] = pair("connectx3");
        a.tune = tune;
        b.tune = |it| it.with_log_responder_depth(1);
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(1), b.register(1));
        chained(&mut a, &mut qp, |a, qp| {
            (0..4).for_each(|_| rdma(a, qp, Op::READ, (&far, 0), &own, 8))
        });
        assert_eq!(a.errors(&mut qp), expected);
    }
}

#[test]
fn many_requests_share_one_round_trip() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(1), b.register(1));
        impair(&b, delay(MILLISECOND));
        (0..10).for_each(|_| rdma(&a, &mut qp, Op::WRITE, (&far, 0), &own, 3000));
        a.wait(2 * MILLISECOND - Duration::from_nanos(1));
        assert_eq!(a.errors(&mut qp), []);
        a.wait(Duration::from_nanos(1));
        assert_eq!(a.errors(&mut qp), [None; 10]);
    }
}

#[test]
fn one_error_cqe_of_tavor_stands_for_the_requests_in_flight() {
    let [mut a, mut b] = pair("tavor");
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (own, far) = (a.register(1), b.register(1));
    impair(&b, delay(MILLISECOND));
    for at in [0, 1 << 20, 0, 0] {
        rdma(&a, &mut qp, Op::WRITE, (&far, at), &own, 8);
    }
    a.wait(3 * MILLISECOND);
    let seen: Vec<_> = a
        .poll(&mut qp)
        .iter()
        .map(|wc| (wc.slot, wc.error, wc.doorbells))
        .collect();
    assert_eq!(seen, [(0, None, 0), (1, Some(Syndrome::REMOTE_ACCESS), 2)]);
}

#[test]
fn reliable_traffic_stays_intact_through_loss() {
    for seed in 0..9 {
        let [mut a, mut b] = pair(CHIPS[seed as usize % 3]);
        let tune = |it: QpContext| {
            let it = it
                .with_retry_count(7)
                .with_log_initiator_depth(2)
                .with_log_responder_depth(2);
            // The PSNs wrap around in the first message.
            it.with_send_psn(0xff_fff0).with_receive_psn(0xff_fff0)
        };
        (a.tune, b.tune) = (tune, tune);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        let [source, fetched, found] = [LONG_PAGES, LONG_PAGES, 1].map(|pages| a.register(pages));
        let [received, written, counter] =
            [LONG_PAGES, LONG_PAGES, 1].map(|pages| b.register(pages));
        let data = pattern(seed, LONG);
        a.write(&source, 0, &data);
        b.receive(&mut to, &[received.local(0, LONG as u32)]);
        b.receive(&mut to, &[]);
        let lossy = Impairment {
            loss: 0.05,
            reordering: 0.05 * (seed % 2) as f64,
            seed,
            ..delay(MILLISECOND / 4 * (seed as u32 / 3))
        };
        impair(&b, lossy);

        a.send(
            &mut from,
            Op::SEND,
            &[&source.local(0, LONG as u32).to_bytes()],
        );
        rdma(&a, &mut from, Op::WRITE, (&written, 0), &source, LONG);
        rdma(&a, &mut from, Op::READ, (&written, 0), &fetched, LONG);
        let one = AtomicSegment::zeroed().with_swap_or_add(1).to_bytes();
        for index in 0..12 {
            let result = found.local(8 * index, 8).to_bytes();
            a.send(
                &mut from,
                Op::FETCH_ADD,
                &[&counter.remote(0).to_bytes(), &one, &result],
            );
        }
        a.wait(Duration::from_secs(2));

        assert_eq!(a.errors(&mut from), [None; 15], "seed {seed}");
        let arrived: Vec<_> = b
            .poll(&mut to)
            .iter()
            .map(|wc| (wc.error, wc.length))
            .collect();
        assert_eq!(arrived, [(None, LONG as u32)]);
        assert!(b.read(&received, 0, LONG) == data && a.read(&fetched, 0, LONG) == data);
        let counts: Vec<_> = (0..12u64).flat_map(u64::to_le_bytes).collect();
        assert_eq!(
            (a.read(&found, 0, 96), b.read(&counter, 0, 1)),
            (counts, vec![12])
        );
        assert!(b.port_counters().receive_errors() > 0, "nothing was lost");
    }
}

#[test]
fn an_unreliable_message_that_loses_a_packet_is_dropped_whole() {
    let [mut a, mut b] = pair("arbel");
    let (mut from, mut to) = a.connect_to(&mut b, Service::UC);
    let (source, target) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
    b.receive(&mut to, &[target.local(0, LONG as u32)]);
    for (loss, length) in [(0.2, LONG), (0.0, LONG - 1)] {
        impair(
            &b,
            Impairment {
                loss,
                ..Impairment::default()
            },
        );
        a.write(&source, 0, &pattern(length as u64, length));
        a.send(
            &mut from,
            Op::SEND,
            &[&source.local(0, length as u32).to_bytes()],
        );
    }
    assert_eq!(a.errors(&mut from), [None, None]);
    assert_eq!(
        b.poll(&mut to)
            .iter()
            .map(|wc| wc.length)
            .collect::<Vec<_>>(),
        [LONG as u32 - 1]
    );
    assert!(b.read(&target, 0, LONG - 1) == pattern(LONG as u64 - 1, LONG - 1));
}

#[test]
fn a_rate_limit_is_shared_and_causes_no_retry() {
    let [mut a, mut b] = pair("connectx3");
    a.tune = |it| it.with_retry_count(0);
    let mut qps = [(); 2].map(|()| a.connect_to(&mut b, Service::RC).0);
    let (own, far) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
    impair(&b, slow());
    qps.iter_mut()
        .for_each(|qp| rdma(&a, qp, Op::WRITE, (&far, 0), &own, LONG));
    // Each takes 12.1 ms alone, and the first one's last burst comes after two of the other's.
    a.wait(22 * MILLISECOND);
    assert_eq!(qps.each_mut().map(|qp| a.errors(qp)), [[], []]);
    a.wait(3 * MILLISECOND);
    assert_eq!(qps.each_mut().map(|qp| a.errors(qp)), [[None], [None]]);
}

#[test]
fn a_link_that_is_slow_and_long_causes_no_retry() {
    let [mut a, mut b] = pair("connectx3");
    a.tune = |it| it.with_retry_count(0);
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (own, far) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
    impair(
        &b,
        Impairment {
            delay: MILLISECOND,
            ..slow()
        },
    );
    rdma(&a, &mut qp, Op::WRITE, (&far, 0), &own, LONG);
    a.wait(20 * MILLISECOND);
    assert_eq!(a.errors(&mut qp), [None]);
}

#[test]
fn a_backlog_on_a_slow_link_does_not_postpone_the_timeout() {
    let [mut a, mut b] = pair("connectx3");
    a.tune = |it| it.with_retry_count(0);
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (own, far) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
    impair(
        &a,
        Impairment {
            loss: 1.0,
            ..slow()
        },
    );
    // These take 48 ms to leave, and the first burst 5.3 ms.
    (0..4).for_each(|_| rdma(&a, &mut qp, Op::WRITE, (&far, 0), &own, LONG));
    a.wait(12 * MILLISECOND);
    assert_eq!(
        a.errors(&mut qp).first(),
        Some(&Some(Syndrome::RETRY_EXCEEDED))
    );
}

#[test]
fn responses_on_a_slow_link_do_not_starve_requests() {
    let [mut a, mut b] = pair("connectx3");
    a.tune = |it| it.with_log_initiator_depth(2);
    b.tune = |it| it.with_log_responder_depth(2);
    let (mut reader, mut writer) = a.connect_to(&mut b, Service::RC);
    let (near, far) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
    impair(&b, slow());
    // The responses take 48 ms.
    (0..4).for_each(|_| rdma(&a, &mut reader, Op::READ, (&far, 0), &near, LONG));
    a.wait(MILLISECOND);
    rdma(&b, &mut writer, Op::WRITE, (&near, 0), &far, 8);
    a.wait(8 * MILLISECOND);
    assert_eq!(b.errors(&mut writer), [None]);
    a.wait(45 * MILLISECOND);
    assert_eq!(a.errors(&mut reader), [None; 4]);
}

#[test]
fn a_region_that_vanishes_in_mid_message_is_touched_no_more() {
    let cases = [
        (Op::WRITE, true, Syndrome::REMOTE_ACCESS),
        (Op::READ, true, Syndrome::REMOTE_ACCESS),
        (Op::WRITE, false, Syndrome::LOCAL_PROTECTION),
        (Op::READ, false, Syndrome::LOCAL_PROTECTION),
    ];
    for (opcode, is_far, syndrome) in cases {
        let [mut a, mut b] = pair("connectx3");
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        let (own, far) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
        let (source, target) = if opcode == Op::WRITE { (0, 1) } else { (1, 0) };
        let sides = |a: &Host, b: &Host, side| match side {
            0 => a.read(&own, 0, LONG),
            _ => b.read(&far, 0, LONG),
        };
        match source {
            0 => a.write(&own, 0, &vec![1; LONG]),
            _ => b.write(&far, 0, &vec![1; LONG]),
        }
        impair(&b, slow());
        rdma(&a, &mut qp, opcode, (&far, 0), &own, LONG);
        a.wait(MILLISECOND);
        let (owner, region) = if is_far { (&mut b, far) } else { (&mut a, own) };
        owner
            .run(
                command(Opcode::HW2SW_MPT, NO_OUTPUT, key_to_index(region.key)),
                &[],
            )
            .unwrap();
        let before = sides(&a, &b, target);
        a.wait(50 * MILLISECOND);

        assert_eq!(a.errors(&mut qp), [Some(syndrome)], "{opcode} {is_far}");
        let after = sides(&a, &b, target);
        assert_eq!((before[0], after[LONG - 1]), (1, 0));
        assert!(after == before || usize::from(is_far) == source);
    }
}

#[test]
fn messages_that_overlap_take_a_wqe_each_from_an_srq_and_a_failed_qp_returns_its_own() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let mut srq = b.create_srq(0);
        let mut ends = [0, 1, 2].map(|seed| {
            let to = b.create_qp_with(
                QpContext::zeroed().with_has_srq(true).with_srqn(srq.number),
                4,
            );
            let from = a.create_qp(Service::RC);
            a.connect(&from, b.lid(), to.number);
            b.connect(&to, a.lid(), from.number);
            let (source, target) = (a.register(LONG_PAGES), b.register(LONG_PAGES));
            a.write(&source, 0, &pattern(seed, LONG));
            b.receive_shared(&mut srq, &[target.local(0, LONG as u32)]);
            (from, to, source, target)
        });
        impair(&b, slow());
        for (from, _, source, _) in &mut ends {
            a.send(from, Op::SEND, &[&source.local(0, LONG as u32).to_bytes()]);
        }
        a.wait(20 * MILLISECOND);
        b.must(Opcode::TO_ERR_QP, ends[2].1.number, &[]);
        assert_eq!(b.event_kinds(), [EventType::LAST_WQE_REACHED]);
        a.wait(100 * MILLISECOND);

        for (index, (_, to, _, target)) in (0..).zip(&mut ends) {
            let seen: Vec<_> = b.poll(to).iter().map(|wc| (wc.slot, wc.error)).collect();
            assert_eq!(
                seen,
                [(index, (index == 2).then_some(Syndrome::FLUSHED))],
                "{chip}"
            );
            assert_eq!(
                b.read(target, 0, LONG) == pattern(index.into(), LONG),
                index < 2
            );
        }
    }
}

#[test]
fn a_capture_has_each_packet_with_its_opcode_psn_and_msn() {
    let [mut a, mut b] = pair("connectx3");
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    let (own, far) = (a.register(2), b.register(2));
    let packets = Arc::new(Mutex::new(Vec::new()));
    let seen = packets.clone();
    let tap = move |bytes: &[u8]| {
        let (bth, rest) = bytes[Lrh::SIZE..].split_at(Bth::SIZE);
        let bth = Bth::read_from(bth);
        let msn = [0x0d, 0x0f, 0x11].contains(&bth.opcode()).then(|| rest[3]);
        seen.lock().unwrap().push((bth.opcode(), bth.psn(), msn));
    };
    a.world.borrow_mut().fabric.set_tap(Box::new(tap));
    rdma(&a, &mut qp, Op::WRITE, (&far, 0), &own, 4097);
    rdma(&a, &mut qp, Op::READ, (&far, 0), &own, 4097);

    let write = [
        (0x06, 0, None),
        (0x07, 1, None),
        (0x08, 2, None),
        (0x11, 2, Some(1)),
    ];
    let read = [
        (0x0c, 3, None),
        (0x0d, 3, Some(2)),
        (0x0e, 4, None),
        (0x0f, 5, Some(2)),
    ];
    assert_eq!(*packets.lock().unwrap(), [write, read].concat());
}
