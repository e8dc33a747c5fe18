// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Ethernet ports: what firmware offers, their links, their protocol, their counters and faults.

use std::time::Duration;

use hca::{
    command::{modifier::RESET_FROM_ANY_STATE, Opcode},
    connectx::{
        self as cx, CounterValue, CqeOpcode, FrameCounter, InterfaceCounter, LinkMode, ModuleError,
        ModuleId, ModuleInfo, PortGeneral, PortSetting, Ptys, PtysAccess, RegisterAccess,
        RegisterId, RegisterMethod,
    },
    event::PortChange,
    firmware::SetPort,
    mad::{Attribute, Mad, PortState},
};
use mlxrs_emu_fabric::{LinkState, Rule};
use topology::End;

use crate::host::{caps, command, raw, tagged, Host, Mode, Nic, BROADCAST, GROUP};

const FIRST_PORT: End = End { node: 0, port: 1 };

fn changes(host: &mut Host) -> Vec<PortChange> {
    host.events().iter().map(|it| it.port_change()).collect()
}

#[test]
fn a_card_without_ethernet_offers_nothing_for_it() {
    for (options, expected) in [
        ("", [false; 4]),
        (",port2=eth,ports=1", [false; 4]),
        (",steering=managed", [true, true, false, false]),
        (",port2=vpi-ib", [true; 4]),
        (",port1=eth,steering=b0", [true, false, true, true]),
        (
            ",port1=eth,steering=a0,optional=off",
            [false, false, true, false],
        ),
    ] {
        let it = caps(&format!("connectx3{options}"));
        let offered = [
            it.unicast_steering(),
            it.managed_steering(),
            it.rss_toeplitz(),
            it.counters(),
        ];
        assert_eq!((offered, it.roce()), (expected, false), "{options}");
    }

    let mut host = Host::alone("connectx3").boot();
    host.must_break(Rule::UnknownCommand, Opcode::DUMP_ETH_STATS, 1, &[]);
    assert!(host.ask("runt").contains("needs an Ethernet port"));
    let mut host = Host::alone("connectx3,port2=eth").boot();
    host.must_break(Rule::BadParameter, Opcode::DUMP_ETH_STATS, 1, &[]);
}

#[test]
fn each_port_has_a_mac_of_its_own() {
    let [a, b] = Nic::several("", Mode::B0);
    assert_eq!([a.mac, b.mac], [0x0002_c900_0101, 0x0002_c900_0201]);
}

#[test]
fn the_link_follows_the_port_the_cable_and_the_switch() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    assert_eq!(changes(&mut a.host), [PortChange::ACTIVE]);
    a.host.open_port(1);
    assert_eq!(changes(&mut a.host), []);
    let state = a.host.world.borrow_mut().fabric.links()[0].state;
    assert_eq!(state, LinkState::Ethernet);

    let causes: [fn(&mut Host, bool); 4] = [
        |host, down| match down {
            true => drop(host.must(Opcode::CLOSE_PORT, 1, &[])),
            false => host.open_port(1),
        },
        |host, down| host.inject(if down { "cut-cable:port=1" } else { "clear" }),
        |host, down| {
            host.world
                .borrow_mut()
                .fabric
                .set_pulled(FIRST_PORT, down)
                .unwrap()
        },
        |host, down| host.world.borrow_mut().fabric.set_failed(2, down).unwrap(),
    ];
    for cause in causes {
        for (down, change) in [(true, PortChange::DOWN), (false, PortChange::ACTIVE)] {
            cause(&mut a.host, down);
            assert_eq!(changes(&mut a.host), [change]);
            assert_eq!(a.host.query_port().link_up(), !down);
            a.send(&raw(b.mac, a.mac, 60));
            b.send(&raw(a.mac, b.mac, 60));
            assert_eq!(
                [a.receive().len(), b.receive().len()],
                [usize::from(!down); 2]
            );
        }
    }
    assert_eq!(a.drops().tx_dropped(), 4);
}

#[test]
fn set_port_selects_the_protocol_of_a_vpi_port() {
    // Whether there is a link as Ethernet, and as InfiniBand.
    for (kind, links) in [
        ("vpi-ib", [true, true]),
        ("vpi-eth", [true, true]),
        ("sense-ib", [false, true]),
        ("sense-eth", [true, false]),
    ] {
        let mut host = Host::alone(&format!("connectx3,port1={kind}")).boot();
        for ethernet in [true, false, true] {
            host.must(Opcode::CLOSE_PORT, 1, &[]);
            match ethernet {
                true => host
                    .set_port(PortSetting::GENERAL, &PortGeneral::zeroed().to_bytes())
                    .unwrap(),
                false => host.must(Opcode::SET_PORT, 1, &SetPort::zeroed().to_bytes()),
            };
            host.open_port(1);
            let found = [
                host.query_port().link_up(),
                host.port_info().state() == PortState::INIT,
            ];
            assert_eq!(
                found,
                [links[0] && ethernet, links[1] && !ethernet],
                "{kind}"
            );
        }
        if links[0] {
            host.must_break(
                Rule::CommandOrder,
                Opcode::SET_PORT,
                1,
                &SetPort::zeroed().to_bytes(),
            );
        }
    }
}

fn access_ptys(host: &mut Host, method: RegisterMethod, advertised: u32) -> Option<Ptys> {
    let ptys = Ptys::zeroed().with_port(1).with_ethernet(true);
    let access = PtysAccess::zeroed()
        .with_access(RegisterAccess::new(RegisterId::PTYS, method, Ptys::WORDS))
        .with_ptys(ptys.with_advertised(advertised));
    let result = host.run(command(Opcode::ACCESS_REG, 0, 0), &access.to_bytes());
    result.ok().map(|_| host.output::<PtysAccess>().ptys())
}

#[test]
fn a_slower_link_mode_takes_effect_when_the_port_opens() {
    let [Nic { mut host, .. }] = Nic::several("", Mode::B0);
    let slow = LinkMode::CR_10G.mask();
    access_ptys(&mut host, RegisterMethod::WRITE, slow).unwrap();
    assert_eq!(host.query_port().speed().megabits(), Some(40_000));

    host.must(Opcode::CLOSE_PORT, 1, &[]);
    host.open_port(1);
    assert_eq!(host.query_port().speed().megabits(), Some(10_000));
    let ptys = access_ptys(&mut host, RegisterMethod::QUERY, 0).unwrap();
    assert_eq!((ptys.advertised(), ptys.active()), (slow, slow));

    let refused = access_ptys(&mut host, RegisterMethod::WRITE, LinkMode::T_1G.mask());
    assert_eq!(
        (refused, host.violations()),
        (None, vec![Rule::BadParameter])
    );
}

#[test]
fn the_cable_has_an_eeprom_while_it_is_plugged_in() {
    let [Nic { mut host, .. }] = Nic::several("", Mode::B0);
    let read = |host: &mut Host, offset, size| {
        let request = ModuleInfo::zeroed().with_i2c_address(cx::MODULE_I2C_ADDRESS);
        let request = request.with_offset(offset).with_size(size);
        let response = host.local_mad(Mad::get(Attribute::MODULE_INFO, 0).with_payload(&request));
        match response.status().0 >> 8 {
            0 => Ok(response.payload::<ModuleInfo>().data()[..size.into()].to_vec()),
            error => Err(ModuleError(error as u8)),
        }
    };
    assert_eq!(read(&mut host, 0, 1), Ok(vec![ModuleId::QSFP_PLUS.0]));
    assert_eq!(read(&mut host, 148, 9), Ok(b"mlxrs-emu".to_vec()));
    assert_eq!(read(&mut host, 250, 7), Err(ModuleError::BAD_RANGE));
    assert_eq!(read(&mut host, 0, 49), Err(ModuleError::BAD_RANGE));
    host.inject("cut-cable:port=1");
    assert_eq!(read(&mut host, 0, 1), Err(ModuleError::NO_CABLE));
}

#[test]
fn frames_are_counted_by_kind_size_and_priority() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    for (to, length) in [(b.mac, 20), (b.mac, 61), (GROUP, 1514), (BROADCAST, 60)] {
        a.send(&raw(to, a.mac, length));
    }
    a.send(&tagged(5 << 13, raw(b.mac, a.mac, 100)));

    let received = [
        FrameCounter::RX_UNICAST,
        FrameCounter::RX_MULTICAST,
        FrameCounter::RX_BROADCAST,
        FrameCounter::RX_BYTES,
        FrameCounter::rx_size(0),
        FrameCounter::rx_size(1),
        FrameCounter::rx_size(5),
    ];
    let sent = [
        FrameCounter::TX_UNICAST,
        FrameCounter::TX_MULTICAST,
        FrameCounter::TX_BROADCAST,
        FrameCounter::TX_BYTES,
        FrameCounter::tx_size(0),
        FrameCounter::tx_size(1),
        FrameCounter::tx_size(5),
    ];
    let expected = [2, 1, 1, 64 + 65 + 1518 + 64, 2, 1, 1];
    assert_eq!(received.map(|it| b.count(it)), expected);
    assert_eq!(sent.map(|it| a.count(it)), expected);
    let fifth: CounterValue = b.statistic(FrameCounter::RX_BYTES.offset(5));
    assert_eq!(fifth.value(), 108);

    // The QPs' own counter leaves out the group that nobody has joined.
    for frames in [4, 0] {
        b.host
            .must(Opcode::QUERY_IF_STAT, cx::RESET_INTERFACE_COUNTER, &[]);
        assert_eq!(b.host.output::<InterfaceCounter>().rx_frames(), frames);
    }
    b.host
        .must(Opcode::DUMP_ETH_STATS, cx::RESET_ETHERNET_STATS | 1, &[]);
    assert_eq!(b.count(FrameCounter::RX_BYTES), 0);
}

#[test]
fn a_frame_that_is_too_long_is_counted_and_takes_no_wqe() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    a.send(&raw(b.mac, a.mac, 1523));
    assert_eq!(a.count(FrameCounter::TX_GIANTS), 1);

    a.configure(9000, true);
    a.send(&raw(b.mac, a.mac, 1523));
    assert_eq!(b.count(FrameCounter::RX_GIANTS), 1);

    // This one fits the port, but not the WQE.
    b.configure(9000, true);
    a.send(&raw(b.mac, a.mac, 2049));
    let fitting = raw(b.mac, a.mac, 2048);
    a.send(&fitting);
    assert_eq!(
        (b.frames(), b.drops().rx_length_drops()),
        (vec![fitting], 2)
    );
}

#[test]
fn faults_falsify_one_receive_completion_each() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    for fault in ["runt", "giant", "frame-length:bytes=3", "garble-cqe"] {
        b.host.inject(fault);
    }
    (0..5).for_each(|_| a.send(&raw(b.mac, a.mac, 100)));

    let found = b.receive().into_iter();
    let found: Vec<_> = found
        .map(|it| (it.cqe.length(), it.cqe.opcode() == CqeOpcode::SEND))
        .collect();
    assert_eq!(
        found,
        [
            (10, true),
            (0xffff, true),
            (3, true),
            (u32::MAX, false),
            (100, true)
        ]
    );
}

#[test]
fn a_stalled_send_queue_stays_so_until_it_is_reset() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let frame = raw(b.mac, a.mac, 60);
    a.host.inject("stall-queue");
    for _ in 0..2 {
        a.post(Nic::control(), &a.buffer(&frame));
        a.host.wait(Duration::from_secs(20));
    }
    assert_eq!((a.sent().len(), b.receive().len()), (0, 0));

    let reset = command(Opcode::TO_RST_QP, RESET_FROM_ANY_STATE, a.tx.qpn);
    a.host.run(reset, &[]).unwrap();
    a.tx = a.host.create_tx();
    a.send(&frame);
    assert_eq!(b.frames(), [frame]);
}

/// As mlx4_en does while its port is stopped.
#[test]
fn arming_without_consuming_raises_events_slowly_and_may_outlast_the_cq() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    b.host.events();
    b.host.arm(&b.rx.cq, 1, false);
    a.send(&raw(b.mac, a.mac, 60));
    assert_eq!(b.host.events().len(), 1);

    b.host.arm(&b.rx.cq, 2, false);
    assert_eq!(b.host.events().len(), 0);
    b.host.wait(Duration::from_millis(10));
    assert_eq!(b.host.events().len(), 1);

    // A new CQE does not wait, and its event stands for the one that was held back.
    b.host.arm(&b.rx.cq, 3, false);
    a.send(&raw(b.mac, a.mac, 60));
    assert_eq!(b.host.events().len(), 1);
    b.host.wait(Duration::from_millis(10));
    assert_eq!(b.host.events().len(), 0);

    let other = b.host.create_cq(4);
    for (cq, rules) in [(&b.rx.cq, vec![]), (&other, vec![Rule::BadDoorbell])] {
        b.host.must(Opcode::HW2SW_CQ, cq.number, &[]);
        b.host.arm(cq, 0, false);
        assert_eq!(b.host.violations(), rules);
    }
}
