// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Firmware that differs from the usual holds a driver to what it reports.

use hca::{
    command::{Opcode, Status},
    connectx::{self as cx, InvalidateSegment},
    firmware::DeviceCaps,
    memory::{Mpt, WriteMtt},
    qp::Service,
    wqe::{AtomicSegment, BindSegment, RemoteSegment, SendOpcode as Op, Syndrome},
};
use mlxrs_emu_fabric::Rule;

use crate::host::{all_rights, bytes, caps, command, pair, Host, CHIPS};

#[test]
fn each_optional_capability_has_a_switch_of_its_own() {
    type Offered = fn(&DeviceCaps) -> bool;
    let features: [(&str, Offered); 13] = [
        ("atomics", DeviceCaps::atomics),
        ("blueflame", DeviceCaps::blueflame),
        ("checksums", DeviceCaps::ipoib_checksum),
        ("fast-registration", DeviceCaps::fast_registration),
        ("lso", |caps| caps.log_max_lso_size() != 0),
        ("management-events", DeviceCaps::port_management_events),
        ("migration", DeviceCaps::path_migration),
        ("port-diagnostics", DeviceCaps::diagnostics_per_port),
        ("reserved-lkey", DeviceCaps::has_reserved_lkey),
        ("srq-resize", DeviceCaps::resize_srq),
        ("timestamps", DeviceCaps::timestamps),
        ("windows", DeviceCaps::windows),
        ("xrc", DeviceCaps::xrc),
    ];
    let (all, none) = (caps("connectx3"), caps("connectx3,optional=off"));
    for (name, offered) in features {
        let without = caps(&format!("connectx3,{name}=off"));
        assert_eq!(
            [&all, &without, &none].map(offered),
            [true, false, false],
            "{name}"
        );
    }
}

#[test]
fn requests_that_firmware_does_not_offer_fail() {
    let atomic = [
        bytes(&RemoteSegment::zeroed()),
        bytes(&AtomicSegment::zeroed()),
    ]
    .concat();
    let [mut a, mut b] = pair("connectx3,optional=off");
    for (opcode, body) in [
        (Op::FETCH_ADD, atomic.clone()),
        (Op::MASKED_FETCH_ADD, atomic),
        (Op::BIND_WINDOW, bytes(&BindSegment::zeroed())),
        (Op::LOCAL_INVALIDATE, bytes(&InvalidateSegment::zeroed())),
        (Op::FAST_REGISTER, bytes(&cx::FastRegisterSegment::zeroed())),
        (Op::SEND_INVALIDATE, vec![]),
    ] {
        let (mut qp, _) = a.connect_to(&mut b, Service::RC);
        a.send(&mut qp, opcode, &[&body]);
        assert_eq!(
            a.errors(&mut qp),
            [Some(Syndrome::LOCAL_QP_OPERATION)],
            "{opcode}"
        );
    }

    let result = a.run(
        command(Opcode::SW2HW_MPT, 0, 99),
        &Mpt::zeroed().with_key(99).with_pd(9).to_bytes(),
    );
    assert_eq!(
        (result, a.violations()),
        (Err(Status::BAD_PARAM), vec![Rule::BadParameter])
    );
}

#[test]
fn tables_laid_out_for_the_usual_contexts_do_not_hold_large_ones() {
    for chip in CHIPS {
        for (contexts, fits) in [("usual", true), ("large", false)] {
            let mut host = Host::alone(&format!("{chip},contexts={contexts}"));
            host.start_firmware();
            let tables = host.tables();
            let end = (tables.cq_base() & !0xff)
                + (u64::from(caps(chip).cq_entry_size()) << tables.log_cqs());
            let tight = tables.with_srq_base(end).with_log_srqs(4);
            let result = host.run(command(Opcode::INIT_HCA, 0, 0), &tight.to_bytes());
            assert_eq!(
                (result.is_ok(), host.violations().is_empty()),
                (fits, fits),
                "{chip}"
            );
        }
    }
}

#[test]
fn what_firmware_reserves_is_out_of_bounds() {
    for (reserved, free) in [("few", true), ("usual", false)] {
        let mut host = Host::alone(&format!("connectx3,reserved={reserved}")).boot();
        let entries = WriteMtt::zeroed().with_mtt_address(16);
        let region = all_rights().with_key(99).with_pd(2);
        for (opcode, object, mailbox) in [
            (Opcode::WRITE_MTT, 2, bytes(&entries)),
            (Opcode::SW2HW_MPT, 99, bytes(&region)),
        ] {
            let result = host.run(command(opcode, 0, object), &mailbox);
            assert_eq!(
                (result.is_ok(), host.violations().is_empty()),
                (free, free),
                "{opcode}"
            );
        }
        host.ring(0, cx::eq_doorbell(0), &cx::EqDoorbell::zeroed());
        assert_eq!(host.violations(), [Rule::BadDoorbell]);
    }
}

#[test]
fn low_limits_apply() {
    let mut host = Host::alone("connectx3,limits=low,slow-commands=100").boot();
    let nop = command(Opcode::NOP, 0, 0);
    (0..3).for_each(|_| host.post(nop.with_control(nop.control().with_event(true)), &[]));
    assert_eq!(host.violations(), [Rule::CommandOrder]);

    host.wait(std::time::Duration::from_secs(1));
    let srq = cx::SrqContext::zeroed().with_log_size(12);
    let result = host.run(command(Opcode::SW2HW_SRQ, 0, 99), &srq.to_bytes());
    assert_eq!(
        (result, host.violations()),
        (Err(Status::BAD_PARAM), vec![Rule::BadParameter])
    );
}
