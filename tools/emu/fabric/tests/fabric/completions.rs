// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Completion queues: ownership, arming, overrun and the three resize protocols.

use std::{sync::atomic::Ordering, time::Duration};

use hca::{
    command::{Opcode, Status},
    connectx::{modifier::MODERATE_CQ, Clock, CqContext, Cqe},
    event::{CqError, EventType},
    firmware::{InitHca, QueryFw},
    infinihost::CqCommand,
    qp::{QpContext, QpState, Service},
    wqe::{SendFlags, SendOpcode},
    Layout,
};
use mlxrs_emu_fabric::Rule;

use crate::host::{command, pair, Chip, Host, Qp, Wc, CHIPS};

/// An adapter, and a QP whose requests complete at once on a CQ of `2^log_size` slots.
fn producer(config: &str, log_size: u8) -> (Host, Qp) {
    let mut host = Host::alone(config).boot();
    let qp = add_producer(&mut host, log_size);
    (host, qp)
}

fn add_producer(host: &mut Host, log_size: u8) -> Qp {
    let qp = host.create_qp_with(QpContext::zeroed().with_service(Service::UC), log_size);
    host.connect(&qp, 0, 0);
    qp
}

fn produce(host: &Host, qp: &mut Qp, count: u32) {
    (0..count).for_each(|_| host.send(qp, SendOpcode::NOP, &[]));
}

fn slots(completions: &[Wc]) -> Vec<u32> {
    completions.iter().map(|wc| wc.slot).collect()
}

#[test]
fn a_resize_goes_on_at_the_right_slot_from_every_position() {
    let sizes = [(2, 3), (3, 2), (3, 1), (2, 2)];
    for (config, (old, new)) in ["connectx3,cqe-size=32"]
        .iter()
        .chain(&CHIPS)
        .flat_map(|c| sizes.map(|s| (c, s)))
    {
        for consumed in 0..2 << old {
            let mut host = Host::alone(config).boot();
            for pending in 0..1 << old.min(new) {
                let mut qp = add_producer(&mut host, old);
                for _ in 0..consumed {
                    produce(&host, &mut qp, 1);
                    assert_eq!(host.poll(&mut qp).len(), 1);
                }
                produce(&host, &mut qp, pending);
                let ring = host.resize(&qp.cq, new).unwrap();

                let mut next = consumed..;
                let mut expect = |count| {
                    next.by_ref()
                        .take(count as usize)
                        .map(|n| n % 16)
                        .collect::<Vec<_>>()
                };
                let drained: Vec<_> = (0..pending)
                    .filter_map(|_| host.poll_one(&mut qp.cq))
                    .collect();
                assert_eq!(slots(&drained), expect(pending));
                let marker = host.poll_one(&mut qp.cq).map(|wc| wc.is_marker);
                assert_eq!(marker, (host.chip == Chip::ConnectX).then_some(true));

                if host.chip == Chip::Tavor {
                    qp.cq.consumed %= 1 << old;
                }
                (qp.cq.ring, qp.cq.log_size) = (ring, new);
                // Each slot of the new ring must look empty until it is written.
                for _ in 0..=1 << new {
                    assert_eq!(host.poll(&mut qp), []);
                    produce(&host, &mut qp, 1);
                    assert_eq!(slots(&host.poll(&mut qp)), expect(1));
                }
            }
        }
    }
}

#[test]
fn a_resize_that_does_not_fit_leaves_the_old_ring_live() {
    for chip in CHIPS {
        let (mut host, mut qp) = producer(chip, 3);
        produce(&host, &mut qp, 4);
        assert_eq!(host.resize(&qp.cq, 2).err(), Some(Status::BAD_SIZE));

        produce(&host, &mut qp, 1);
        assert_eq!(slots(&host.poll(&mut qp)), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_full_connectx_ring_has_no_room_for_the_marker() {
    let (mut host, mut qp) = producer("connectx3", 2);
    produce(&host, &mut qp, 4);
    assert_eq!(host.resize(&qp.cq, 4).err(), Some(Status::BAD_SIZE));
}

#[test]
fn an_overrun_fails_one_cq_once() {
    for chip in CHIPS {
        let (mut host, mut qp) = producer(chip, 2);
        let mut other = add_producer(&mut host, 2);
        let capacity = if host.chip == Chip::ConnectX { 4 } else { 3 };
        produce(&host, &mut qp, capacity);
        assert_eq!(host.events(), []);

        produce(&host, &mut qp, 3);
        let events = host.events();
        assert_eq!(
            events.iter().map(|event| event.kind()).collect::<Vec<_>>(),
            [EventType::CQ_ERROR, EventType::QP_FATAL]
        );
        assert_eq!(
            (events[0].object(), events[0].cq_error()),
            (qp.cq.number, CqError::OVERRUN)
        );
        assert_eq!(
            (host.poll(&mut qp).len() as u32, host.state(&qp)),
            (capacity, QpState::ERROR)
        );
        assert_eq!(host.resize(&qp.cq, 4).err(), Some(Status::BAD_RES_STATE));

        produce(&host, &mut other, 1);
        assert_eq!(host.errors(&mut other), [None]);
    }
}

#[test]
fn arming_raises_one_event_and_misses_nothing() {
    for chip in CHIPS {
        let (mut host, mut qp) = producer(chip, 4);
        host.arm(&qp.cq, 1, false);
        assert_eq!(host.events(), []);

        produce(&host, &mut qp, 2);
        host.arm(&qp.cq, 1, false);
        assert_eq!(host.interrupts.load(Ordering::Relaxed), 1);
        assert_eq!(
            host.event_kinds(),
            [EventType::COMPLETION],
            "the second request was stale"
        );

        host.arm(&qp.cq, 2, false);
        assert_eq!(
            host.event_kinds(),
            [EventType::COMPLETION],
            "entries are pending"
        );

        host.poll(&mut qp);
        host.arm(&qp.cq, 3, false);
        host.resize(&qp.cq, 5).unwrap();
        assert_eq!(host.events(), []);
        produce(&host, &mut qp, 1);
        assert_eq!(
            host.event_kinds(),
            [EventType::COMPLETION],
            "arming outlives a resize"
        );
    }
}

#[test]
fn solicited_arming_waits_for_a_solicited_message() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        for (solicited, events) in [(false, 0), (true, 1)] {
            b.receive(&mut to, &[]);
            a.send_with(
                &mut from,
                SendOpcode::SEND,
                SendFlags::zeroed().with_solicited(solicited),
                &[],
            );
            b.arm(&to.cq, 1, true);
            assert_eq!(b.events().len(), events);
        }
    }
}

#[test]
fn infinihost_checks_what_software_hands_back() {
    let (host, mut qp) = producer("tavor", 1);
    produce(&host, &mut qp, 1);
    host.tavor_cq(&qp.cq, CqCommand::ADVANCE, 1);
    assert_eq!(host.violations(), [Rule::BadDoorbell]);

    for _ in 0..2 {
        host.tavor_cq(&qp.cq, CqCommand::ADVANCE, 0);
        produce(&host, &mut qp, 1);
    }
    assert_eq!(
        host.violations(),
        [Rule::BadRing],
        "the owner bit was never set again"
    );
}

#[test]
fn moderation_holds_an_event_until_its_count_or_its_period() {
    let (mut host, mut qp) = producer("connectx3", 4);
    let moderation = CqContext::zeroed()
        .with_moderation_count(3)
        .with_moderation_period(100);
    host.run(
        command(Opcode::MODIFY_CQ, MODERATE_CQ, qp.cq.number),
        &moderation.to_bytes(),
    )
    .unwrap();
    let events_after = |host: &mut Host, microseconds| {
        host.wait(Duration::from_micros(microseconds));
        host.events().len()
    };

    host.arm(&qp.cq, 1, false);
    produce(&host, &mut qp, 2);
    assert_eq!(events_after(&mut host, 50), 0);
    produce(&host, &mut qp, 1);
    assert_eq!([0, 500].map(|time| events_after(&mut host, time)), [1, 0]);

    // The period runs from the first entry, which here is older than the arming.
    host.poll(&mut qp);
    produce(&host, &mut qp, 1);
    host.arm(&qp.cq, 2, false);
    assert_eq!(events_after(&mut host, 60), 0);
    produce(&host, &mut qp, 1);
    assert_eq!(
        [39, 1, 500].map(|time| events_after(&mut host, time)),
        [0, 1, 0]
    );

    host.arm(&qp.cq, 3, false);
    host.must(Opcode::HW2SW_CQ, qp.cq.number, &[]);
    assert_eq!(host.world.borrow().fabric.next_deadline(), None);
}

#[test]
fn timestamps_come_from_a_clock_that_runs_at_the_reported_rate() {
    let (mut host, mut qp) = producer("connectx3", 4);
    host.add_timestamps(&qp.cq);
    host.must(Opcode::QUERY_HCA, 0, &[]);
    let rate = u64::from(host.output::<InitHca>().clock_mhz());
    host.must(Opcode::QUERY_FW, 0, &[]);
    let register = host.output::<QueryFw>().clock() as usize;

    host.wait(Duration::from_secs(60));
    produce(&host, &mut qp, 1);
    let clock = Clock::read_from(&host.read_register(register, Clock::SIZE));
    let cqe = Cqe::read_from(&host.poll(&mut qp)[0].entry);
    let ticks = (u64::from(clock.high()) << 32) | u64::from(clock.low());
    assert!(clock.high() > 0 && ticks == 60_000_000 * rate);
    assert_eq!(
        (u64::from(cqe.timestamp_high()) << 16) | u64::from(cqe.timestamp_low()),
        ticks
    );
}
