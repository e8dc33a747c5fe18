// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Injected faults.

use std::{
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc,
    },
    time::Duration,
};

use hca::{
    command::{Hcr, Opcode, Status},
    connectx::Cqe,
    event::{EventType, PortChange},
    firmware::QueryFw,
    mad::PortState,
    qp::Service,
    registers,
    wqe::{RemoteSegment, SendOpcode as Op, Syndrome},
    Layout,
};
use mlxrs_emu_fabric::{Config, Rule};

use crate::host::{command, pair, Host, CHIPS};

const MILLISECOND: Duration = Duration::from_millis(1);
const NO_REGISTER: usize = 0x100;

fn post_for_event(host: &mut Host, hcr: Hcr) {
    host.post(hcr.with_control(hcr.control().with_event(true)), &[]);
}

fn is_busy(host: &Host) -> bool {
    Hcr::read_from(&host.read_register(registers::HCR, Hcr::SIZE))
        .control()
        .go()
}

#[test]
fn the_chosen_commands_are_refused_and_counted() {
    let mut host =
        Host::alone("tavor,fault=refuse:command=NOP:status=BAD_SIZE:skip=1:every=3:count=2").boot();
    let refused =
        |host: &mut Host| host.run(command(Opcode::NOP, 0, 0), &[]) == Err(Status::BAD_SIZE);
    let positions: Vec<_> = (0..12).filter(|_| refused(&mut host)).collect();
    assert_eq!((positions, host.ask("count")), (vec![1, 4], "ok 2".into()));

    host.inject("refuse:status=BAD_SIZE:count=all");
    host.reset();
    assert!((0..5).all(|_| refused(&mut host)));
    assert_eq!(host.ask("clear"), "ok 0");
    assert!(!refused(&mut host));
}

#[test]
fn a_command_can_be_lost_or_late_before_or_after_it_runs() {
    // Whether it has run and whether it has been answered: after 4 ms, and after 5.
    for (fault, expected) in [
        ("drop", [(false, false), (false, false)]),
        ("mute", [(true, false), (true, false)]),
        ("delay:ms=5", [(false, false), (true, true)]),
        ("delay-reply:ms=5", [(true, false), (true, true)]),
    ] {
        for by_event in [true, false] {
            let mut host = Host::alone("connectx3").boot();
            host.poke(host.outbox, &QueryFw::zeroed().to_bytes());
            host.inject(fault);
            match by_event {
                true => post_for_event(&mut host, command(Opcode::QUERY_FW, 0, 0)),
                false => host.post(command(Opcode::QUERY_FW, 0, 0), &[]),
            }
            let seen = [4, 1].map(|time| {
                host.wait(time * MILLISECOND);
                let answered = if by_event {
                    host.event_kinds() == [EventType::COMMAND]
                } else {
                    !is_busy(&host)
                };
                (host.output::<QueryFw>().major() != 0, answered)
            });
            assert_eq!(seen, expected, "{fault}");
        }
    }
}

#[test]
fn a_catastrophe_shows_in_the_error_buffer_and_lasts_until_a_reset() {
    for chip in CHIPS {
        let [mut a, mut b] = pair(chip);
        let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
        b.must(Opcode::QUERY_FW, 0, &[]);
        let buffer = b.output::<QueryFw>().error_buffer() as usize % registers::CONTROL_SIZE;
        b.inject("catastrophe");
        b.send(&mut to, Op::NOP, &[]);
        b.arm(&to.cq, 1, false);
        b.post(command(Opcode::NOP, 0, 0), &[]);
        a.send(&mut from, Op::WRITE, &[&RemoteSegment::zeroed().to_bytes()]);
        a.wait(100 * MILLISECOND);
        assert_eq!(
            (a.errors(&mut from), b.errors(&mut to)),
            (vec![Some(Syndrome::RETRY_EXCEEDED)], vec![])
        );
        // The words that each family's C driver looks at.
        let watched = if chip == "connectx3" { 4 } else { 64 };
        assert!(is_busy(&b) && b.read_register(buffer, watched) != vec![0; watched]);

        b.reset();
        let b = Host::new(&b.world, 1, chip).boot();
        assert_eq!(b.read_register(buffer, watched), vec![0; watched]);
    }
}

#[test]
fn a_vanished_adapter_reads_as_ones_until_the_faults_are_cleared() {
    let mut host = Host::alone("arbel,fault=vanish:command=NOP").boot();
    host.post(command(Opcode::NOP, 0, 0), &[]);
    host.write_register(registers::RESET, registers::RESET_VALUE);
    assert_eq!(
        [
            host.read_config(0, 4),
            host.read_register(registers::HCR, 4)
        ],
        [[0xff; 4]; 2]
    );

    host.inject("clear");
    assert_eq!(
        host.read_config(0, 2),
        hca::PCI_VENDOR_MELLANOX.to_le_bytes()
    );
    host.start_firmware();
}

#[test]
fn a_slow_reset_is_silent_and_loses_configuration_space() {
    const COMMAND: usize = 4;
    let host = Host::alone("connectx3,fault=slow-reset:ms=10");
    host.write_register(registers::RESET, registers::RESET_VALUE);
    host.write_config(COMMAND, &[6, 0]);
    for (time, expected) in [(9, [0xff; 2]), (1, [0; 2])] {
        host.wait(time * MILLISECOND);
        assert_eq!(host.read_config(COMMAND, 2), expected);
    }
}

#[test]
fn lost_messages_are_sent_again_until_the_retries_run_out() {
    for (count, status) in [(2, None), (3, Some(Syndrome::RETRY_EXCEEDED))] {
        let [mut a, mut b] = pair("arbel");
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        a.inject(&format!("lose-message:count={count}"));
        a.send(&mut qp, Op::WRITE, &[&RemoteSegment::zeroed().to_bytes()]);
        a.wait(100 * MILLISECOND);
        assert_eq!(a.errors(&mut qp), [status]);
    }
}

#[test]
fn a_cut_cable_keeps_its_link_down_until_it_is_mended() {
    let [_, mut host] = pair("tavor");
    host.inject("cut-cable:port=1");
    assert_eq!(host.events()[0].port_change(), PortChange::DOWN);
    assert_eq!(host.port_info().state(), PortState::DOWN);
    host.inject("clear");
    assert_eq!(host.port_info().state(), PortState::INIT);
}

#[test]
fn msix_messages_can_be_lost_while_intx_works() {
    const MSIX_CONTROL: usize = 0x9e;
    let mut host = Host::alone("connectx3,fault=lose-interrupts").boot();
    let messages = Arc::new(AtomicUsize::new(0));
    let count = messages.clone();
    let signal = Box::new(move || {
        count.fetch_add(1, Ordering::Relaxed);
    });
    host.world
        .borrow_mut()
        .fabric
        .function(0)
        .set_vector(0, Some(signal));

    for (line, msix, expected) in [
        ("count", 0x80, [0, 0]),
        ("count", 0, [0, 1]),
        ("clear", 0x80, [1, 1]),
    ] {
        host.inject(line);
        host.write_config(MSIX_CONTROL, &[0, msix]);
        host.events();
        post_for_event(&mut host, command(Opcode::NOP, 0, 0));
        assert_eq!(
            [&messages, &host.interrupts].map(|count| count.load(Ordering::Relaxed)),
            expected
        );
    }
}

#[test]
fn a_cq_can_be_given_nonsense_or_no_marker() {
    let [mut a, mut b] = pair("connectx3");
    let (mut qp, _) = a.connect_to(&mut b, Service::RC);
    a.inject("stray-qp");
    a.inject("stray-index");
    (0..3).for_each(|_| a.send(&mut qp, Op::NOP, &[]));
    let entries = a
        .poll(&mut qp)
        .into_iter()
        .map(|wc| Cqe::read_from(&wc.entry));
    let seen: Vec<_> = entries
        .map(|cqe| (cqe.qpn() == qp.number, cqe.wqe_index()))
        .collect();
    assert_eq!(seen, [(false, 0), (true, u16::MAX), (true, 2)]);

    a.inject("no-marker");
    a.resize(&qp.cq, 7).unwrap();
    assert_eq!(a.poll(&mut qp), []);
}

#[test]
fn a_bad_fault_is_explained_and_changes_nothing() {
    let mut host = Host::alone("arbel");
    for (fault, cause) in [
        ("", "no such fault"),
        ("refuse", "needs status="),
        ("refuse:status=OK", "status must be"),
        ("drop:command=nop", "command must be"),
        ("drop:count", "expected KEY=VALUE"),
        ("drop:count=0", "count must be"),
        ("drop:every=0", "every must be"),
        ("drop:skip=-1", "skip must be"),
        ("drop:skip=1:skip=2", "given twice"),
        ("drop:ms=5", "takes no ms="),
        ("delay:ms=99999999999", "ms must be"),
        ("cut-cable:port=3", "port must be"),
        ("catastrophe:skip=1", "takes no skip="),
    ] {
        let error = format!("arbel,fault={fault}")
            .parse::<Config>()
            .unwrap_err();
        assert!(
            format!("{error:#}").contains(cause) && host.ask(fault).contains(cause),
            "{fault}"
        );
    }
    assert!("arbel,fault=vanish".parse::<Config>().is_err());
    host.must(Opcode::NOP, 0, &[]);

    (0..64).for_each(|_| host.inject("no-marker"));
    assert_eq!(host.ask("no-marker"), "there are 64 faults already");
}

/// Breaks one rule about registers, and one about commands.
fn misbehave(host: &mut Host) -> Vec<Rule> {
    host.write_register(NO_REGISTER, 1);
    host.run(command(Opcode::RUN_FW, 0, 0), &[]).unwrap_err();
    host.violations()
}

#[test]
fn a_garbled_answer_excuses_only_what_believing_it_can_cause() {
    let both = [Rule::BadRegister, Rule::CommandOrder];
    let mut host = Host::alone("connectx3").boot();
    let garble = |host: &mut Host, value: u32| {
        host.inject(&format!("garble:command=QUERY_FW:word=0:value={value:x}"));
        host.must(Opcode::QUERY_FW, 0, &[]);
        assert_eq!(host.output::<QueryFw>().words()[0].to_be(), value);
    };
    host.must(Opcode::QUERY_FW, 0, &[]);
    let truth = host.output::<QueryFw>().words()[0].to_be();

    garble(&mut host, truth);
    assert_eq!(misbehave(&mut host), both);
    garble(&mut host, !truth);
    assert_eq!(misbehave(&mut host), [Rule::CommandOrder]);
    host.reset();
    host.write_register(NO_REGISTER, 1);
    assert_eq!(host.violations(), [Rule::BadRegister]);
}

#[test]
fn a_flood_of_violations_is_summed_up_and_hides_no_later_one() {
    const SECOND: Duration = Duration::from_secs(1);
    let mut host = Host::alone("connectx3").boot();
    let flood = |host: &Host, count| {
        (0..count).for_each(|_| host.write_register(NO_REGISTER, 1));
        host.wait(SECOND);
        host.violations().len()
    };
    assert_eq!(flood(&host, 10_000), 10_000);
    assert!((1..=2).contains(&flood(&host, 5000)));
    assert_eq!(flood(&host, 0), 0);

    host.run(command(Opcode::RUN_FW, 0, 0), &[]).unwrap_err();
    host.wait(SECOND);
    assert_eq!(host.violations(), [Rule::CommandOrder]);
}

#[test]
fn a_held_command_runs_once_the_faults_are_cleared() {
    let mut host = Host::alone("arbel").boot();
    host.inject("hold:command=NOP");
    host.post(command(Opcode::NOP, 0, 0), &[]);
    host.wait(Duration::from_secs(3600));
    assert!(is_busy(&host));
    host.ask("clear");
    host.wait(MILLISECOND);
    assert!(!is_busy(&host));
}
