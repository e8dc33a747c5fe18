// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Ethernet switch: learning, pause, impaired links, outlets and captures.

use std::{
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc, Mutex,
    },
    time::Duration,
};

use hca::{
    command::Opcode,
    connectx::{self as cx, FrameCounter, PauseCounters},
};
use mlxrs_emu_fabric::{Impairment, PAUSE_LIMIT};
use topology::End;

use crate::host::{inline, raw, Mode, Nic, BROADCAST, RX_DEPTH};

const MILLISECOND: Duration = Duration::from_millis(1);
const PEER: u64 = 0x0200_0000_0001;
/// More full frames than the buffers of two ports hold.
const FLOOD: u32 = 500;

/// Posts full frames, each with its number after the header.
fn flood(nic: &mut Nic, to: u64) {
    let rest = nic.buffer(&[0; 1486]);
    for number in 0..FLOOD {
        let head = [&raw(to, nic.mac, 24)[..], &number.to_be_bytes()].concat();
        nic.post(Nic::control(), &[inline(&head), rest.clone()].concat());
    }
}

fn number(frame: &[u8]) -> u32 {
    u32::from_be_bytes(frame[24..28].try_into().unwrap())
}

/// Takes frames until no more come, and returns their numbers.
fn drain(nic: &mut Nic) -> Vec<u32> {
    let batches = std::iter::repeat_with(|| {
        nic.host.wait(MILLISECOND);
        nic.frames()
    });
    let frames = batches.take_while(|batch| !batch.is_empty()).flatten();
    frames.map(|frame| number(&frame)).collect()
}

fn pauses(nic: &mut Nic) -> PauseCounters {
    nic.host
        .must(Opcode::DUMP_ETH_STATS, cx::DUMP_PAUSE_STATS | 1, &[]);
    nic.host.output()
}

fn impair(nic: &Nic, impairment: Impairment) {
    let (node, fabric) = (nic.host.index, &mut nic.host.world.borrow_mut().fabric);
    fabric.impair(End { node, port: 1 }, impairment).unwrap();
}

#[test]
fn the_switch_floods_until_it_has_learnt_an_address() {
    let [mut a, mut b, mut c] = Nic::several("", Mode::B0);
    c.set_promiscuous(true);
    let mut overheard = |from: &mut Nic, to: &mut Nic| {
        from.send(&raw(to.mac, from.mac, 60));
        assert_eq!(to.receive().len(), 1);
        c.receive().len()
    };
    assert_eq!(overheard(&mut a, &mut b), 1);
    assert_eq!(overheard(&mut b, &mut a), 0);
    assert_eq!(overheard(&mut a, &mut b), 0);

    b.host.must(Opcode::CLOSE_PORT, 1, &[]);
    b.host.open_port(1);
    assert_eq!(overheard(&mut a, &mut b), 1);
}

#[test]
fn pause_holds_the_sender_back_and_loses_nothing() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    flood(&mut a, b.mac);
    a.host.wait(PAUSE_LIMIT / 2);
    let early = a.sent().len();
    assert!(early < FLOOD as usize);

    assert_eq!(drain(&mut b), Vec::from_iter(0..FLOOD));
    assert_eq!(early + a.sent().len(), FLOOD as usize);
    assert_eq!(b.drops().rx_overflows(), 0);
    let half = PAUSE_LIMIT.as_micros() as u64 / 2;
    assert!(pauses(&mut a).rx_duration() >= half && pauses(&mut b).tx_duration() >= half);
}

#[test]
fn frames_that_wait_follow_a_change_of_steering() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    flood(&mut a, b.mac);
    b.rx = b.host.create_rx(None, |it| it);
    b.steer_to(b.rx.qpn);
    assert_eq!(drain(&mut b), Vec::from_iter(RX_DEPTH..FLOOD));
}

#[test]
fn a_receiver_that_is_stuck_or_sends_no_pause_drops_frames() {
    for (pause, patience) in [(true, PAUSE_LIMIT + MILLISECOND), (false, Duration::ZERO)] {
        let [mut a, mut b] = Nic::several("", Mode::B0);
        b.configure(1526, pause);
        flood(&mut a, b.mac);
        a.host.wait(patience);
        assert_eq!(a.sent().len(), FLOOD as usize);
        assert_eq!(b.drops().rx_overflows(), FLOOD - RX_DEPTH);
        assert_eq!(a.host.world.borrow().fabric.next_deadline(), None);
        assert_eq!(drain(&mut b), Vec::from_iter(0..RX_DEPTH));

        // A queue that has WQEs again is worth waiting for again.
        b.configure(1526, true);
        flood(&mut a, b.mac);
        assert_eq!(drain(&mut b).len(), FLOOD as usize);
    }
}

#[test]
fn queues_that_are_stuck_together_hold_the_port_up_once() {
    let [mut a, mut b] = Nic::several("", Mode::Managed);
    for _ in 0..3 {
        let stuck = b.host.create_rx(None, |it| it);
        b.claim(PEER, stuck.qpn);
    }
    flood(&mut a, PEER);
    a.host.wait(PAUSE_LIMIT + MILLISECOND);
    assert_eq!(a.sent().len(), FLOOD as usize);
}

#[test]
fn a_link_delays_frames_and_loses_them_when_it_goes_down() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let delay = 10 * MILLISECOND;
    impair(
        &a,
        Impairment {
            delay,
            ..Impairment::default()
        },
    );
    for is_cut in [false, true] {
        a.send(&raw(b.mac, a.mac, 60));
        a.host.wait(delay - MILLISECOND);
        assert!(b.receive().is_empty());
        if is_cut {
            a.host.inject("cut-cable:port=1");
        }
        a.host.wait(MILLISECOND);
        assert_eq!(b.receive().len(), usize::from(!is_cut));
    }
}

#[test]
fn a_slow_link_at_either_end_paces_the_sender() {
    for slow in 0..2 {
        let mut nics: [Nic; 2] = Nic::several("", Mode::B0);
        // One full frame a millisecond.
        let bits_per_second = Some(1518 * 8 * 1000);
        impair(
            &nics[slow],
            Impairment {
                bits_per_second,
                ..Impairment::default()
            },
        );
        let [a, b] = &mut nics;
        flood(a, b.mac);
        a.host.wait(10 * MILLISECOND);
        assert!(a.sent().len() < FLOOD as usize / 2);
        assert_eq!(b.count(FrameCounter::RX_FRAMES), 10);
        assert_eq!(drain(b), Vec::from_iter(0..FLOOD));
    }
}

#[test]
fn a_damaged_frame_counts_as_an_fcs_error() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    impair(
        &b,
        Impairment {
            loss: 0.2,
            ..Impairment::default()
        },
    );
    flood(&mut a, b.mac);
    let (good, bad) = (drain(&mut b).len() as u32, b.drops().rx_fcs_errors());
    assert_eq!(good + bad, FLOOD);
    assert!((FLOOD / 10..FLOOD * 3 / 10).contains(&bad), "{bad}");
}

#[test]
fn a_link_that_reorders_loses_nothing() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let impairment = Impairment {
        reordering: 0.2,
        ..Impairment::default()
    };
    impair(&b, impairment);
    flood(&mut a, b.mac);
    let mut numbers = drain(&mut b);
    b.host.wait(2 * MILLISECOND);
    numbers.extend(drain(&mut b));
    assert!(!numbers.is_sorted());
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..FLOOD));
}

#[test]
fn an_outlet_is_one_more_port_and_a_capture_shows_each_frame_once() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let (world, wakes) = (a.host.world.clone(), Arc::new(AtomicUsize::new(0)));
    let (count, lengths) = (wakes.clone(), Arc::new(Mutex::new(Vec::new())));
    let notify = move || _ = count.fetch_add(1, Ordering::Relaxed);
    let outlet = world.borrow_mut().fabric.add_outlet(Box::new(notify));
    let seen = lengths.clone();
    let tap = move |bytes: &[u8]| seen.lock().unwrap().push(bytes.len());
    world.borrow_mut().fabric.set_frame_tap(Box::new(tap));

    a.send(&raw(PEER, a.mac, 70));
    world.borrow_mut().fabric.connect_outlet(outlet, true);
    assert!(world
        .borrow_mut()
        .fabric
        .offer_frame(outlet, &raw(BROADCAST, PEER, 42)));
    assert_eq!([a.frames()[0].len(), b.frames()[0].len()], [60; 2]);
    let replies = [80, 90].map(|length| raw(PEER, a.mac, length));
    replies.iter().for_each(|frame| a.send(frame));

    let taken = world.borrow_mut().fabric.take_frames(outlet);
    assert_eq!(Vec::from_iter(taken.iter().map(|it| it.bytes())), replies);
    assert_eq!(wakes.load(Ordering::Relaxed), 1);
    assert_eq!(*lengths.lock().unwrap(), [74, 64, 84, 94]);
}

#[test]
fn an_outlet_and_an_adapter_hold_each_other_back_but_not_for_ever() {
    let [mut a] = Nic::several("", Mode::B0);
    let world = a.host.world.clone();
    let outlet = world.borrow_mut().fabric.add_outlet(Box::new(|| {}));
    world.borrow_mut().fabric.connect_outlet(outlet, true);
    let frame = raw(a.mac, PEER, 1514);
    let offer = |_: &u32| world.borrow_mut().fabric.offer_frame(outlet, &frame);
    let accepted = (0..FLOOD).take_while(offer).count();
    assert!(accepted < FLOOD as usize);
    assert_eq!(drain(&mut a).len(), accepted);

    flood(&mut a, PEER);
    let early = a.sent().len();
    a.host.wait(PAUSE_LIMIT + MILLISECOND);
    assert!(early < FLOOD as usize && early + a.sent().len() == FLOOD as usize);
    assert!(world.borrow_mut().fabric.take_frames(outlet).len() < FLOOD as usize / 2);
}
