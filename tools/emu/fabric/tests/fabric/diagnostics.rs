// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's counts of transport errors.

use std::time::Duration;

use hca::{
    command::{Opcode, Status},
    connectx::{modifier::TRANSPORT_COUNTERS, Diagnostics},
    qp::{AddressVector, Service},
    wqe::SendOpcode as Op,
};
use mlxrs_emu_fabric::Rule;

use crate::host::{command, pair, Host};

const NONE: Diagnostics = Diagnostics::zeroed();

fn counts(host: &mut Host, port: u32) -> Diagnostics {
    host.run(command(Opcode::DIAG_RPRT, TRANSPORT_COUNTERS, port), &[])
        .unwrap();
    host.output()
}

#[test]
fn an_access_error_counts_on_both_sides_and_on_its_own_port() {
    let [mut a, mut b] = pair("connectx3");
    let (mut from, mut to) = a.connect_to(&mut b, Service::RC);
    let (source, target) = (a.register(1), b.register(1));
    b.receive(&mut to, &[]);
    for _ in 0..3 {
        a.send(
            &mut from,
            Op::WRITE,
            &[
                &target.remote(4096).to_bytes(),
                &source.local(0, 1).to_bytes(),
            ],
        );
    }

    for (host, expected) in [
        (&mut a, NONE.with_sq_num_rae(1).with_sq_num_wrfe(2)),
        (&mut b, NONE.with_rq_num_rae(1).with_rq_num_wrfe(1)),
    ] {
        assert_eq!(
            [0, 1, 2].map(|port| counts(host, port)),
            [expected, expected, NONE]
        );
    }
}

#[test]
fn each_retry_and_each_dropped_datagram_counts() {
    let [mut a, mut b] = pair("connectx3");
    let (mut unready, _) = a.connect_to(&mut b, Service::RC);
    let (mut datagrams, to) = a.connect_to(&mut b, Service::UD);
    let mut unanswered = a.create_qp(Service::RC);
    a.connect(&unanswered, b.lid(), 0x999);
    a.send(&mut unready, Op::SEND, &[]);
    a.send(&mut unanswered, Op::SEND, &[]);
    let address = a.datagram(AddressVector::zeroed().with_dlid(b.lid()), to.number);
    a.send(&mut datagrams, Op::SEND, &[&address]);
    a.wait(Duration::from_secs(1));

    let sender = NONE
        .with_sq_num_rnr(3)
        .with_sq_num_rree(1)
        .with_sq_num_to(3)
        .with_sq_num_tree(1);
    assert_eq!(counts(&mut a, 0), sender);
    assert_eq!(
        counts(&mut b, 0),
        NONE.with_rq_num_rnr(3).with_rq_num_udsdprd(1)
    );
}

#[test]
fn counts_for_a_port_must_have_been_offered() {
    let mut host = Host::alone("connectx3,port-diagnostics=off").boot();
    assert_eq!(counts(&mut host, 0), NONE);
    let result = host.run(command(Opcode::DIAG_RPRT, TRANSPORT_COUNTERS, 1), &[]);
    assert_eq!(
        (result, host.violations()),
        (Err(Status::BAD_PARAM), vec![Rule::BadParameter])
    );
}
