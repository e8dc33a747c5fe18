// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each quirk, beside the same adapter without it.

use hca::{
    command::{Opcode, Status},
    connectx::{self as cx, QueryFunc},
    event::{EventType, FatalWarningEqe, RecoverableError, RecoverableErrorEqe},
    firmware::{InitHca, QueryFw},
    infinihost::{self as ih, Ddr},
    mad::{Attribute, Class, Mad, NodeInfo},
    qp::{AddressVector, QpContext, QpMailbox, Service},
    registers::CQ_DOORBELL,
    wqe::{SendOpcode as Op, Syndrome},
    Layout,
};
use mlxrs_emu_fabric::Rule;

use crate::{
    host::{caps, command, pair, Host, CHIPS, CQ_TABLE, PD, RAM, UAR},
    offload::{hex, lso, TCP_IPV4},
};

/// What `observe` makes of a chip's configuration without a quirk, and with it.
fn compare<T>(chip: &str, quirk: &str, observe: impl Fn(&str) -> T) -> [T; 2] {
    [observe(chip), observe(&format!("{chip},quirk={quirk}"))]
}

#[test]
fn blueflame_count() {
    let seen = compare("connectx3", "blueflame-count", |config| {
        caps(config).log_blueflame_registers_per_page()
    });
    assert_eq!(seen, [3, 8]);
}

#[test]
fn boot_rom() {
    for chip in CHIPS {
        let config = format!("{chip},quirk=boot-rom");
        let mut host = Host::alone(&config);
        host.post(command(Opcode::NOP, 0, 0), &[]);
        assert_eq!(host.violations(), [Rule::CommandOrder]);
        host.reset();
        Host::new(&host.world, 0, &config).boot();
    }
}

#[test]
fn overheating_and_cable_events() {
    let mut host = Host::alone("connectx3,quirk=cable-events").boot();
    host.inject("overheat");
    host.inject("bad-cable:port=2");
    let [heat, cable] = host.events().try_into().unwrap();
    assert_eq!(
        [heat.kind(), cable.kind()],
        [EventType::FATAL_WARNING, EventType::RECOVERABLE_ERROR]
    );
    let heat = FatalWarningEqe::from_words(*heat.words());
    assert!(heat.temperature() > heat.threshold());
    let cable = RecoverableErrorEqe::from_words(*cable.words());
    assert_eq!(
        (cable.subtype(), cable.port()),
        (RecoverableError::BAD_CABLE, 2)
    );

    for (config, fault, cause) in [
        ("arbel", "overheat", "only connectx3"),
        ("connectx3", "bad-cable:port=1", "needs quirk=cable-events"),
        (
            "connectx3,quirk=cable-events,ports=1",
            "bad-cable:port=2",
            "no port 2",
        ),
    ] {
        assert!(Host::alone(config).ask(fault).contains(cause), "{cause}");
    }
}

#[test]
fn cleared_icm() {
    let seen = compare("arbel", "cleared-icm", |config| {
        let mut host = Host::alone(config).boot();
        let (cq, size) = (host.create_cq(2), host.caps().cq_entry_size());
        let context = host.cq_context(&cq, &cq.ring, 2);
        host.must(Opcode::HW2SW_CQ, cq.number, &[]);
        let index = u64::from(cq.number % 256);
        host.poke(RAM + CQ_TABLE + index * u64::from(size) + 9, &[1]);
        let result = host.run(command(Opcode::SW2HW_CQ, 0, cq.number), &context);
        (result.is_ok(), host.violations())
    });
    assert_eq!(seen, [(true, vec![]), (false, vec![Rule::BadParameter])]);
}

#[test]
fn clock_rates() {
    let rates = |config: &str| {
        let mut host = Host::alone(config).boot();
        assert!(host.caps().timestamps());
        [(); 2].map(|()| {
            host.must(Opcode::QUERY_HCA, 0, &[]);
            let rate = host.output::<InitHca>().clock_mhz();
            host.open_port(1);
            rate
        })
    };
    let [usual, late] = compare("connectx3", "late-clock-rate", rates);
    assert_eq!([usual, late], [[427, 427], [250, 427]]);
    assert_eq!(rates("connectx3,quirk=no-clock-rate"), [0, 0]);
}

#[test]
fn ddr_without_bar() {
    let seen = compare("tavor", "ddr-without-bar", |config| {
        let mut host = Host::alone(config).boot();
        host.must(Opcode::QUERY_DDR, 0, &[]);
        let bars = host.world.borrow_mut().fabric.function(0).bar_sizes();
        (
            host.output::<Ddr>().hidden(),
            bars[usize::from(ih::DDR_BAR)] != 0,
        )
    });
    assert_eq!(seen, [(false, true), (false, false)]);
}

#[test]
fn extra_uar() {
    let seen = compare("tavor", "extra-uar", |config| {
        let mut host = Host::alone(config).boot();
        let first = host.caps().reserved_uars().into();
        host.ring(first, ih::SEND_DOORBELL, &ih::TavorSendDoorbell::zeroed());
        host.violations()
    });
    assert_eq!(seen, [vec![], vec![Rule::BadDoorbell]]);
}

#[test]
fn gid_without_grh() {
    let seen = compare("arbel", "gid-without-grh", |config| {
        let [mut a, mut b] = pair(config);
        let (mut qp, peer) = a.connect_to(&mut b, Service::UD);
        for gid in [2u128, 0] {
            let address = AddressVector::zeroed().with_dgid(gid.to_be_bytes());
            let segment = a.datagram(address.with_dlid(b.lid()), peer.number);
            a.send(&mut qp, Op::SEND, &[&segment]);
        }
        a.errors(&mut qp)
    });
    assert_eq!(
        seen,
        [[None, None], [None, Some(Syndrome::LOCAL_QP_OPERATION)]]
    );
}

#[test]
fn no_error_buffer() {
    for chip in CHIPS {
        let seen = compare(chip, "no-error-buffer", |config| {
            let mut host = Host::alone(config);
            host.must(Opcode::QUERY_FW, 0, &[]);
            let info: QueryFw = host.output();
            host.read_register(info.error_buffer() as usize % (1 << 20), 4);
            (info.error_buffer_words(), host.violations())
        });
        assert_eq!(seen, [(16, vec![]), (0, vec![Rule::BadRegister])]);
    }
}

#[test]
fn no_rate_mask() {
    for (chip, has_all) in [
        ("tavor", false),
        ("arbel", false),
        ("arbel,device=6274", true),
    ] {
        let seen = compare(chip, "no-rate-mask", |config| {
            let mut host = Host::alone(config).boot();
            let qp = host.create_qp(Service::RC);
            let path = ih::Path::zeroed().with_address(AddressVector::zeroed().with_static_rate(3));
            let context = ih::QpContext::zeroed()
                .with_shared(QpContext::zeroed().with_mtu(4))
                .with_primary_path(path);
            let mailbox = QpMailbox::zeroed().with_context(context.shared());
            let result = host.run(
                command(Opcode::INIT2RTR_QP, 0, qp.number),
                &mailbox.to_bytes(),
            );
            assert_eq!(host.violations().is_empty(), result.is_ok());
            (host.caps().static_rates(), result.is_ok())
        });
        assert_eq!(seen, [(0b1111, true), (0, has_all)], "{chip}");
    }
}

#[test]
fn old_commands() {
    let seen = compare("connectx3", "old-commands", |config| {
        let mut host = Host::alone(config).boot();
        host.must(Opcode::MOD_STAT_CFG, 0, &[0; 4]);
        let port_id = command(Opcode::MOD_STAT_CFG, cx::modifier::QUERY_PORT_ID, 1 << 8);
        [port_id, command(Opcode::SET_NODE, 0, 1)].map(|command| host.run(command, &[0; 64]))
    });
    assert_eq!(seen, [[Ok(0); 2], [Err(Status::BAD_OP); 2]]);
}

#[test]
fn onboard_memory() {
    let mut host = Host::alone("arbel");
    let enable = command(Opcode::ENABLE_LAM, 0, 0);
    assert_eq!(host.run(enable, &[]), Err(Status::LAM_NOT_PRESENT));
    host.must_break(Rule::UnknownCommand, Opcode::SYS_DIS, 0, &[]);

    let mut host = Host::alone("arbel,quirk=onboard-memory");
    assert_eq!(host.run(enable, &[]), Ok(0));
    assert!(host.output::<Ddr>().hidden());
    for opcode in [Opcode::SYS_DIS, Opcode::DISABLE_LAM] {
        assert_eq!(host.run(command(opcode, 0, 0), &[]), Err(Status::BAD_OP));
    }
}

#[test]
fn prefetch() {
    let mut host = Host::alone("connectx3,quirk=prefetch").boot();
    let (cq, ring) = (host.create_cq(2), host.register(1));
    // Two slots of 128 bytes.
    let shared = QpContext::zeroed()
        .with_uar(UAR)
        .with_log_sq_size(1)
        .with_log_sq_stride(3)
        .with_send_cqn(cq.number)
        .with_receive_cqn(cq.number);
    let context = cx::QpContext::zeroed()
        .with_shared(shared)
        .with_pd(PD)
        .with_pages(ring.pages());
    let mailbox = |context: cx::QpContext| {
        QpMailbox::zeroed()
            .with_context(context.shared())
            .to_bytes()
    };

    host.must(
        Opcode::RST2INIT_QP,
        100,
        &mailbox(context.with_no_prefetch(true)),
    );
    for offset in [64, 192] {
        host.must_break(Rule::BadRing, Opcode::RST2INIT_QP, 101, &mailbox(context));
        host.write(&ring, offset, &cx::STAMP.to_be_bytes());
    }
    host.must(Opcode::RST2INIT_QP, 101, &mailbox(context));
}

#[test]
fn receive_underflow() {
    let [usual, quirky] = compare("arbel", "receive-underflow", |config| {
        let mut host = Host::alone(config).boot();
        let mut qp = host.create_qp(Service::RC);
        (0..16).for_each(|_| host.receive(&mut qp, &[]));
        host.must(Opcode::TO_ERR_QP, qp.number, &[]);
        let flushed = host.poll(&mut qp).into_iter();
        Vec::from_iter(flushed.map(|wc| ih::Cqe::read_from(&wc.entry).wqe()))
    });
    assert_eq!(quirky, [&usual[..15], &[usual[0] - 1]].concat());
}

#[test]
fn revision_a0() {
    let seen = compare("connectx3", "revision-a0", |config| {
        let [mut a, mut b] = pair(config);
        let (mut qp, peer) = a.connect_to(&mut b, Service::UD);
        let address = a.datagram(AddressVector::zeroed().with_dlid(b.lid()), peer.number);
        let data = a.register(1).local(0, 200).to_bytes();
        a.send(
            &mut qp,
            Op::LSO,
            &[&address, &lso(128, &hex(TCP_IPV4)), &data],
        );
        let node: NodeInfo = a.local_mad(Mad::get(Attribute::NODE_INFO, 0)).payload();
        (
            a.read_config(8, 1)[0],
            node.revision(),
            a.errors(&mut qp)[0],
        )
    });
    assert_eq!(
        seen,
        [
            (0, 0, None),
            (0xa0, 0xa0, Some(Syndrome::LOCAL_QP_OPERATION))
        ]
    );
}

#[test]
fn short_reads() {
    let seen = compare("connectx3", "short-reads", |config| {
        let [mut a, mut b] = pair(config);
        let (own, far) = (a.register(1), b.register(1));
        [30, 31].map(|entries| {
            let (mut qp, peer) = (a.create_wide_qp(), b.create_qp(Service::RC));
            a.connect(&qp, b.lid(), peer.number);
            b.connect(&peer, a.lid(), qp.number);
            let list = own.local(0, 1).to_bytes().repeat(entries);
            a.send(&mut qp, Op::READ, &[&far.remote(0).to_bytes(), &list]);
            a.errors(&mut qp)[0]
        })
    });
    assert_eq!(
        seen,
        [[None, None], [None, Some(Syndrome::LOCAL_QP_OPERATION)]]
    );
}

#[test]
fn strict_agent() {
    let congestion = Mad::get(Attribute::CLASS_PORT_INFO, 0).with_class(Class::CONGESTION);
    let vendor = Mad::get(Attribute::EXTENDED_PORT_INFO, 1);
    for (chip, expected) in [("connectx3", [true, true, false]), ("arbel", [false; 3])] {
        let seen = compare(chip, "strict-agent", |config| {
            let mut host = Host::alone(config).boot();
            [congestion, vendor, Mad::get(Attribute::SM_INFO, 0)].map(|mad| {
                let result = host.run(command(Opcode::MAD_IFC, 0, 1), &mad.to_bytes());
                assert_eq!(host.violations().is_empty(), result.is_ok());
                result.is_ok()
            })
        });
        assert_eq!(seen, [[true; 3], expected]);
    }
}

#[test]
fn system_eqs() {
    const CONFIG: &str = "connectx3,quirk=system-eqs";
    let mut host = Host::alone(CONFIG);
    host.start_firmware();
    let (own_count_only, good) = (host.tables(), host.init_hca());
    host.must_break(Rule::CommandOrder, Opcode::QUERY_FUNC, 0, &[]);
    for bad in [own_count_only, good.with_system_eqs(512)] {
        host.must_break(Rule::BadParameter, Opcode::INIT_HCA, 0, &bad.to_bytes());
    }

    let mut host = Host::alone(CONFIG).boot();
    host.must(Opcode::QUERY_FUNC, 0, &[]);
    let share: QueryFunc = host.output();
    let context = cx::EqContext::zeroed().with_pages(host.register(1).pages());
    for eqn in [share.reserved_eqs() - 1, share.max_eqs()] {
        host.must_break(
            Rule::ObjectState,
            Opcode::SW2HW_EQ,
            eqn.into(),
            &context.to_bytes(),
        );
    }
    host.must(
        Opcode::SW2HW_EQ,
        u32::from(share.max_eqs()) - 1,
        &context.to_bytes(),
    );

    let mut usual = Host::alone("connectx3").boot();
    usual.must_break(Rule::UnknownCommand, Opcode::QUERY_FUNC, 0, &[]);
}

#[test]
fn with_system_eqs_queues_may_use_the_pages_of_eq_doorbells() {
    let seen = compare("connectx3", "system-eqs", |config| {
        let mut host = Host::alone(config).boot();
        let cq = host.create_cq(2);
        let context = cx::CqContext::read_from(&host.cq_context(&cq, &cq.ring, 2));
        let create = command(Opcode::SW2HW_CQ, 0, cq.number + 1);
        let result = host.run(create, &context.with_uar(2).to_bytes());
        let arm = cx::CqDoorbell::zeroed().with_command(cx::ArmCommand::NEXT);
        host.ring(2, CQ_DOORBELL, &arm.with_cqn(cq.number + 1));
        (result.is_ok(), host.violations())
    });
    let mistakes = vec![Rule::BadParameter, Rule::BadRegister];
    assert_eq!(seen, [(false, mistakes), (true, vec![])]);
}
