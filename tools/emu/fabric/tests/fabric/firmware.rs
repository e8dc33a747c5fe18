// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command interface, its strictness, and the options that vary it.

use std::{sync::atomic::Ordering, time::Duration};

use hca::{
    command::{Opcode, Status},
    connectx::{self, QueryPort, SensedProtocol},
    firmware::{DeviceCaps, SetPort},
    memory::Mapping,
    qp::{QpMailbox, Service},
    registers,
    wqe::SendOpcode,
};
use mlxrs_emu_fabric::Rule;

use crate::host::{command, pair, Host, CHIPS, CQ_TABLE, RECORDS, UAR};

fn assert_refused(host: &Host, result: Result<u64, Status>, status: Status, rule: Rule) {
    assert_eq!((result, host.violations()), (Err(status), vec![rule]));
}

/// Posts a NOP that reports by event.
fn post_nop(host: &mut Host, token: u16) {
    let nop = command(Opcode::NOP, 0, 0).with_token(token);
    host.post(nop.with_control(nop.control().with_event(true)), &[]);
}

#[test]
fn commands_must_exist_and_come_in_order() {
    for chip in CHIPS {
        let mut host = Host::alone(chip);
        for (opcode, status, rule) in [
            (Opcode(0x777), Status::BAD_OP, Rule::UnknownCommand),
            (
                Opcode::QUERY_DEV_CAP,
                Status::BAD_SYS_STATE,
                Rule::CommandOrder,
            ),
            (Opcode::INIT_PORT, Status::BAD_SYS_STATE, Rule::CommandOrder),
        ] {
            let result = host.run(command(opcode, 0, 1), &[]);
            assert_refused(&host, result, status, rule);
        }
    }
}

#[test]
fn tables_must_not_overlap_or_pass_their_limits() {
    for chip in CHIPS {
        let mut host = Host::alone(chip);
        host.start_firmware();
        let good = host.tables();
        for bad in [good.with_mpt_base(good.cq_base()), good.with_log_eqs(8)] {
            let result = host.run(command(Opcode::INIT_HCA, 0, 0), &bad.to_bytes());
            assert_refused(&host, result, Status::BAD_PARAM, Rule::BadParameter);
        }
        host.must(Opcode::INIT_HCA, 0, &good.to_bytes());
    }
}

#[test]
fn a_context_needs_its_memory_for_as_long_as_it_lives() {
    for chip in ["connectx3", "arbel"] {
        let mut host = Host::alone(chip).boot();
        let cq = host.create_cq(2);
        let unmap = command(Opcode::UNMAP_ICM, 0, 16).with_input(CQ_TABLE);
        let result = host.run(unmap, &[]);
        assert_refused(&host, result, Status::RESOURCE_BUSY, Rule::ContextInUse);

        host.must(Opcode::HW2SW_CQ, cq.number, &[]);
        assert_eq!(host.run(unmap, &[]), Ok(0));
        let result = host.run(command(Opcode::SW2HW_CQ, 0, cq.number), &[0; 64]);
        assert_refused(&host, result, Status::ICM_ERROR, Rule::UnmappedContext);
    }
}

#[test]
fn a_mapping_may_be_repeated_but_not_changed() {
    let mut host = Host::alone("arbel").boot();
    let page = Mapping::zeroed()
        .with_icm_address(1 << 30)
        .with_frame((host.outbox >> 12) & !1);
    (0..2).for_each(|_| {
        assert_eq!(
            host.run(command(Opcode::MAP_ICM, 0, 1), &page.to_bytes()),
            Ok(0)
        )
    });
    for changed in [page.with_frame(page.frame() + 1), page.with_log_pages(1)] {
        let result = host.run(command(Opcode::MAP_ICM, 0, 1), &changed.to_bytes());
        assert_refused(&host, result, Status::BAD_PARAM, Rule::BadParameter);
    }

    // The repeat is not counted, so one command undoes both.
    host.run(
        command(Opcode::UNMAP_ICM, 0, 1).with_input(page.icm_address()),
        &[],
    )
    .unwrap();
    host.must(
        Opcode::MAP_ICM,
        1,
        &page.with_frame(page.frame() + 1).to_bytes(),
    );
}

#[test]
fn a_page_of_doorbell_records_may_move() {
    let mut host = Host::alone("arbel").boot();
    let unmap = command(Opcode::UNMAP_ICM, 0, 1).with_input(RECORDS);
    host.run(unmap, &[]).unwrap();
    let page = Mapping::zeroed().with_icm_address(RECORDS);
    for frame in [0, 1] {
        let page = page.with_frame((host.outbox >> 12) + frame);
        host.must(Opcode::MAP_ICM, 1, &page.to_bytes());
    }
}

#[test]
fn objects_must_be_in_the_right_state() {
    let mut host = Host::alone("connectx3").boot();
    let qp = host.create_qp(Service::RC);
    for (opcode, object, status) in [
        (Opcode::RTR2RTS_QP, qp.number, Status::BAD_QP_STATE),
        (Opcode::RST2INIT_QP, qp.number, Status::BAD_RES_STATE),
        (Opcode::SW2HW_CQ, 3, Status::BAD_RESOURCE),
        (Opcode::HW2SW_SRQ, 200, Status::BAD_RES_STATE),
    ] {
        let result = host.run(command(opcode, 0, object), &QpMailbox::zeroed().to_bytes());
        assert_refused(&host, result, status, Rule::ObjectState);
    }

    host.ring(
        UAR + 1,
        connectx::SEND_DOORBELL,
        &connectx::SendDoorbell::zeroed().with_qpn(qp.number),
    );
    host.write_register(0x100, 1);
    assert_eq!(host.violations(), [Rule::BadDoorbell, Rule::BadRegister]);
}

#[test]
fn a_mailbox_must_be_in_reach() {
    let mut host = Host::alone("arbel").boot();
    let result = host.run(command(Opcode::MGID_HASH, 0, 0).with_input(0x1000), &[]);
    assert_refused(&host, result, Status::INTERNAL_ERR, Rule::UnmappedDma);

    host.world.borrow_mut().fabric.write_config(0, 4, &[2, 0]);
    let result = host.run(command(Opcode::QUERY_FW, 0, 0), &[]);
    assert_refused(&host, result, Status::INTERNAL_ERR, Rule::UnmappedDma);
}

#[test]
fn late_doorbells_are_excused_from_a_reset_until_the_adapter_is_open_again() {
    for chip in CHIPS {
        let mut host = Host::alone(chip).boot();
        let cq = host.create_cq(2);
        host.reset();
        host.arm(&cq, 1, false);
        host.events();
        assert_eq!(host.violations(), []);

        let host = Host::new(&host.world, 0, chip).boot();
        host.arm(&cq, 1, false);
        assert_eq!(host.violations(), [Rule::BadDoorbell]);
    }
}

/// Linux clears the bit before a kexec, whatever `ib_mthca` and its users are doing.
#[test]
fn without_bus_mastering_doorbells_come_to_nothing_and_commands_are_mistakes() {
    for chip in CHIPS {
        let [mut host, mut peer] = pair(chip);
        let (mut qp, mut peer_qp) = host.connect_to(&mut peer, Service::RC);
        let cq = host.create_cq(2);
        let memory_space_only = [2, 0];
        (host.world.borrow_mut().fabric).write_config(host.index, 4, &memory_space_only);
        for _ in 0..2 {
            peer.receive(&mut peer_qp, &[]);
            host.send(&mut qp, SendOpcode::SEND, &[]);
        }
        host.arm(&cq, 1, false);
        assert_eq!(host.violations(), [], "{chip}");
        assert!(peer.poll(&mut peer_qp).is_empty(), "{chip}");

        host.post(command(Opcode::QUERY_FW, 0, 0), &[]);
        assert_eq!(host.violations(), [Rule::UnmappedDma], "{chip}");
    }
}

#[test]
fn ownership_outlives_a_reset_and_the_toggle_does_not() {
    let mut host = Host::alone("connectx3");
    assert_eq!(host.read_register(connectx::OWNERSHIP, 4), [0; 4]);
    host.must(Opcode::NOP, 0, &[]);
    host.write_register(registers::RESET, registers::RESET_VALUE);
    assert_ne!(host.read_register(connectx::OWNERSHIP, 4), [0; 4]);

    host.post(command(Opcode::NOP, 0, 0), &[]);
    assert_eq!(host.violations(), [Rule::CommandOrder]);
}

#[test]
fn slow_commands_finish_out_of_order_as_the_seed_decides() {
    let order = |config: &str| {
        let mut host = Host::alone(config).boot();
        (0..16).for_each(|token| post_nop(&mut host, token));
        host.wait(Duration::from_millis(2));
        host.events()
            .iter()
            .map(|event| event.token())
            .collect::<Vec<_>>()
    };
    let in_order: Vec<_> = (0..16).collect();
    assert_eq!(order("tavor"), in_order);

    let mut slow = order("tavor,slow-commands=100");
    assert_eq!(slow, order("tavor,slow-commands=100"));
    assert_ne!(slow, order("tavor,slow-commands=100,seed=2"));
    assert_ne!(slow, in_order);
    slow.sort();
    assert_eq!(slow, in_order);
}

#[test]
fn commands_and_events_are_bounded() {
    let mut host = Host::alone("arbel,slow-commands=100").boot();
    (0..17).for_each(|token| post_nop(&mut host, token));
    assert_eq!(host.violations(), [Rule::CommandOrder]);

    let mut host = Host::alone("arbel").boot();
    (0..64).for_each(|token| post_nop(&mut host, token));
    assert_eq!(host.violations(), [Rule::EqOverflow]);
}

#[test]
fn intx_stays_asserted_until_it_is_cleared() {
    let mut host = Host::alone("connectx3,msix=off").boot();
    host.events();
    post_nop(&mut host, 0);
    let unmask = |host: &Host| {
        host.world.borrow_mut().fabric.function(0).mask_intx(false);
        host.interrupts.load(Ordering::Relaxed)
    };
    assert_eq!(unmask(&host), 2);

    host.must(Opcode::QUERY_ADAPTER, 0, &[]);
    let (word, mask) =
        registers::bit_position(host.output::<hca::firmware::QueryAdapter>().inta_pin());
    host.must(Opcode::QUERY_FW, 0, &[]);
    host.write_register(
        host.output::<hca::firmware::QueryFw>().clear_interrupt() as usize + word,
        mask,
    );
    assert_eq!(unmask(&host), 2);
}

#[test]
fn port_types_show_in_what_firmware_reports() {
    // Supports InfiniBand, supports Ethernet, suggests Ethernet, asks for sensing, senses InfiniBand.
    for (kind, expected) in [
        ("ib", [true, false, false, false, true]),
        ("eth", [false, true, true, false, false]),
        ("vpi-ib", [true, true, false, false, true]),
        ("vpi-eth", [true, true, true, false, false]),
        ("sense-ib", [true, true, true, true, true]),
        ("sense-eth", [true, true, false, true, false]),
    ] {
        let mut host = Host::alone(&format!("connectx3,port1={kind}")).boot();
        let sensed =
            host.must(Opcode::SENSE_PORT, 1, &[]) == u64::from(SensedProtocol::INFINIBAND.0);
        host.must(Opcode::QUERY_PORT, 1, &[]);
        let port: QueryPort = host.output();
        assert_eq!(
            [
                port.infiniband(),
                port.ethernet(),
                port.suggests_ethernet(),
                port.sense_by_default(),
                sensed
            ],
            expected
        );

        host.must(Opcode::INIT_PORT, 1, &[]);
        assert_eq!(
            host.port_info().state() == hca::mad::PortState::INIT,
            sensed,
            "{kind}"
        );
    }
}

#[test]
fn one_port_adapters_say_so() {
    for config in [
        "connectx3,ports=1",
        "arbel,device=6274",
        "arbel,device=5E8C",
    ] {
        let mut host = Host::alone(config).boot();
        host.must(Opcode::QUERY_DEV_CAP, 0, &[]);
        assert_eq!(host.output::<DeviceCaps>().ports(), 1);
        let result = host.run(command(Opcode::INIT_PORT, 0, 2), &[0; 4]);
        assert_refused(&host, result, Status::BAD_PARAM, Rule::BadParameter);
    }
}

#[test]
fn large_packets_leave_room_for_four_lanes_only() {
    let mut host = Host::alone("connectx3").boot();
    for (lanes, result) in [(8, Err(Status::BAD_SIZE)), (4, Ok(0))] {
        let request = SetPort::zeroed().with_change_vls(true).with_vls(lanes);
        assert_eq!(
            host.run(command(Opcode::SET_PORT, 0, 1), &request.to_bytes()),
            result
        );
    }
}
