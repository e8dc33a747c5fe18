// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a frame finds its QP: the three steering modes, the filters, RSS and loopback.

use hca::{
    command::{Opcode, Status},
    connectx::{
        self as cx, modifier, rule_priority, EthernetSpec, FlowRule, HashFunction, InfinibandSpec,
        Ipv4Spec, RssContext, RuleType, SpecHeader, SpecType, TransportSpec, VlanFilter,
    },
    packet::MULTICAST_QPN,
    qp::{AddressVector, Service},
    wqe::SendOpcode,
};
use mlxrs_emu_fabric::Rule;

use crate::{
    host::{
        addressed, command, raw, tagged, tcp, udp, Host, Mode, Nic, World, BROADCAST, GROUP,
        GROUP_GID, GROUP_LID, MODES,
    },
    offload::hex,
};

const STRANGER: u64 = 0x0200_0000_0099;

/// Whether `b` receives a frame that `a` sends.
fn passes(a: &mut Nic, b: &mut Nic, frame: Vec<u8>) -> bool {
    a.send(&frame);
    let count = b.receive().len();
    assert!(count <= 1);
    count == 1
}

fn takes(a: &mut Nic, b: &mut Nic, to: u64) -> bool {
    passes(a, b, raw(to, a.mac, 60))
}

#[test]
fn a_port_takes_the_addresses_that_it_has_asked_for() {
    for mode in MODES {
        let [mut a, mut b] = Nic::several("", mode);
        let addresses = [b.mac, BROADCAST, STRANGER, GROUP];
        // A0 steering has one QP for all multicast frames.
        let usual = [true, true, false, mode == Mode::A0];
        for promiscuous in [true, false] {
            b.set_promiscuous(promiscuous);
            let taken = addresses.map(|to| takes(&mut a, &mut b, to));
            assert_eq!(taken, usual.map(|it| it || promiscuous), "{mode:?}");
        }
        if mode != Mode::A0 {
            [STRANGER, GROUP]
                .into_iter()
                .for_each(|mac| b.claim(mac, b.rx.qpn));
            assert_eq!(addresses.map(|to| takes(&mut a, &mut b, to)), [true; 4]);
        }
        assert!(a.receive().is_empty());
    }
}

#[test]
fn the_multicast_filter_stops_the_groups_that_it_lacks() {
    let [mut a, mut b] = Nic::several("", Mode::A0);
    let mut after = |modifier, input| {
        let set = command(Opcode::SET_MCAST_FLTR, modifier, 1).with_input(input);
        b.host.run(set, &[]).unwrap();
        [GROUP, GROUP + 1, BROADCAST].map(|to| takes(&mut a, &mut b, to))
    };
    let add = modifier::ADD_TO_MULTICAST_FILTER;
    assert_eq!(after(add, GROUP), [true; 3]);
    assert_eq!(
        after(modifier::ENABLE_MULTICAST_FILTER, 0),
        [true, false, true]
    );
    assert_eq!(
        after(add, cx::CLEAR_MULTICAST_FILTER | (GROUP + 1)),
        [false, true, true]
    );
    assert_eq!(after(modifier::DISABLE_MULTICAST_FILTER, 0), [true; 3]);
}

#[test]
fn the_vlan_filter_applies_once_it_is_set_unless_the_port_is_promiscuous() {
    for mode in MODES {
        let [mut a, mut b] = Nic::several("", mode);
        let mut taken = |b: &mut Nic| {
            [0, 7, 8].map(|vlan| {
                let frame = tagged((3 << 13) | vlan, raw(b.mac, a.mac, 60));
                passes(&mut a, b, frame)
            })
        };
        assert_eq!(taken(&mut b), [true; 3]);
        let mut filter = VlanFilter::zeroed();
        filter.set(7, true);
        b.host.must(Opcode::SET_VLAN_FLTR, 1, &filter.to_bytes());
        assert_eq!(taken(&mut b), [true, true, false]);
        b.set_promiscuous(true);
        assert_eq!(taken(&mut b), [true; 3]);
    }
}

#[test]
fn the_rule_with_the_lowest_priority_number_wins() {
    let [mut a, mut b] = Nic::several("", Mode::Managed);
    let mut other = b.host.create_rx(None, |it| it);
    let ethernet = EthernetSpec::zeroed().with_header(SpecHeader::new(SpecType::ETHERNET));
    let subnet = Ipv4Spec::zeroed()
        .with_header(SpecHeader::new(SpecType::IPV4))
        .with_source(0xc000_0200)
        .with_source_mask(0xffff_ff00);
    let port = TransportSpec::zeroed()
        .with_header(SpecHeader::new(SpecType::UDP))
        .with_destination(53)
        .with_destination_mask(u16::MAX);
    let specs = [
        &ethernet.to_bytes()[..],
        &subnet.to_bytes(),
        &port.to_bytes(),
    ]
    .concat();
    let rule = FlowRule::zeroed().with_priority(rule_priority::ETHTOOL + 1);
    let diverting = b.host.attach(rule.with_qpn(other.qpn), &specs);

    let mut counts = |b: &mut Nic, frame| {
        a.send(&addressed(b.mac, a.mac, frame));
        [b.receive().len(), b.receive_on(&mut other).len()]
    };
    let query = udp("192.0.2.9:1", "192.0.2.2:53", b"?");
    assert_eq!(counts(&mut b, query.clone()), [0, 1]);
    for frame in [
        udp("198.51.100.9:1", "192.0.2.2:53", b"?"),
        udp("192.0.2.9:53", "192.0.2.2:1", b"?"),
        tcp("192.0.2.9:1", "192.0.2.2:53", b"?"),
        udp("[::192.0.2.9]:1", "[::1]:53", b"?"),
    ] {
        assert_eq!(counts(&mut b, frame), [1, 0]);
    }

    // A rule for a QP in the reset state drops its frames.
    let vlan = ethernet.with_vlan_tag(9).with_vlan_tag_mask(0xfff);
    let dropping = FlowRule::zeroed().with_priority(rule_priority::ETHTOOL);
    b.host.attach(dropping.with_qpn(0x7ff), &vlan.to_bytes());
    assert_eq!(counts(&mut b, tagged(9, query.clone())), [0, 0]);
    assert_eq!(counts(&mut b, tagged(10, query.clone())), [0, 1]);

    assert_eq!(b.host.detach(diverting), Ok(0));
    assert_eq!(counts(&mut b, query), [1, 0]);
    assert!(b.host.detach(diverting).is_err());
    assert_eq!(b.host.violations(), [Rule::ObjectState]);
}

#[test]
fn commands_of_another_steering_mode_and_bad_rules_are_refused() {
    let [Nic { mut host, .. }] = Nic::several("", Mode::B0);
    let rule = FlowRule::zeroed().with_port(1);
    host.must_break(Rule::CommandOrder, Opcode::ATTACH_FLOW, 4, &rule.to_bytes());

    let [Nic { mut host, .. }] = Nic::several("", Mode::Managed);
    host.must_break(Rule::CommandOrder, Opcode::READ_MCG, 0, &[]);
    let endless = SpecHeader::new(SpecType::IPV4).with_word_count(0);
    let inbox = [&rule.to_bytes()[..], &endless.to_bytes()].concat();
    host.must_break(Rule::BadParameter, Opcode::ATTACH_FLOW, 10, &inbox);
    // A verbs user can give a sniffer a specification, so that is no violation.
    let ipv4 = Ipv4Spec::zeroed().with_header(SpecHeader::new(SpecType::IPV4));
    let sniffer = rule.with_kind(RuleType::MIRROR_SENT).to_bytes();
    let inbox = [&sniffer[..], &ipv4.to_bytes()].concat();
    assert_eq!(
        host.run(command(Opcode::ATTACH_FLOW, 0, 10), &inbox),
        Err(Status::BAD_PARAM)
    );
}

#[test]
fn mirrors_and_sniffers_get_copies_and_never_hold_the_port_up() {
    // Of a unicast that comes in, a broadcast that comes in, and a frame that leaves.
    for (kind, wanted) in [
        (RuleType::MIRROR_RECEIVED, [1, 1, 0]),
        (RuleType::MIRROR_SENT, [0, 0, 1]),
        (RuleType::UNICAST_SNIFFER, [1, 0, 0]),
        (RuleType::MULTICAST_SNIFFER, [0, 1, 0]),
    ] {
        let [mut a, mut b] = Nic::several("", Mode::Managed);
        let mut watcher = b.host.create_rx(None, |context| context);
        let rule = FlowRule::zeroed().with_kind(kind).with_qpn(watcher.qpn);
        b.host.attach(rule, &[]);
        let mut copies = |a: &mut Nic, b: &mut Nic, to| {
            assert!(if to == a.mac {
                takes(b, a, to)
            } else {
                takes(a, b, to)
            });
            b.receive_on(&mut watcher).len()
        };
        let found = [b.mac, BROADCAST, a.mac].map(|to| copies(&mut a, &mut b, to));
        assert_eq!(found, wanted, "{kind}");
        let own = b.mac;
        assert!((0..40).all(|_| takes(&mut a, &mut b, own)), "{kind}");
    }
}

#[test]
fn infiniband_multicast_works_in_each_mode() {
    for mode in MODES {
        let config = "connectx3,port2=eth";
        let world = World::new(&[config; 2]);
        let hosts = [0, 1].map(|index| Host::new(&world, index, config).boot_steering(mode));
        let [mut a, mut b] = Host::form_subnet(hosts);
        let (mut sender, mut member) = a.connect_to(&mut b, Service::UD);
        if mode == Mode::Managed {
            let spec = InfinibandSpec::zeroed()
                .with_header(SpecHeader::new(SpecType::INFINIBAND))
                .with_gid(GROUP_GID)
                .with_gid_mask([0xff; 16]);
            let rule = FlowRule::zeroed().with_priority(1);
            b.attach(rule.with_qpn(member.number), &spec.to_bytes());
            // A rule for all frames takes no group's packets, whatever its priority.
            b.attach(FlowRule::zeroed().with_qpn(member.number + 1), &[]);
        } else {
            b.join(&[&member], false);
        }
        let (own, far) = (a.register(1), b.register(1));
        b.receive(&mut member, &[far.local(0, 100)]);
        for (gid, expected) in [([0xff; 16], 0), (GROUP_GID, 1)] {
            let group = AddressVector::zeroed()
                .with_dlid(GROUP_LID)
                .with_has_grh(true);
            let address = a.datagram(group.with_dgid(gid), MULTICAST_QPN);
            a.send(
                &mut sender,
                SendOpcode::SEND,
                &[&address, &own.local(0, 8).to_bytes()],
            );
            assert_eq!(b.errors(&mut member), vec![None; expected], "{mode:?}");
        }
    }
}

/// From Microsoft's "Verifying the RSS Hash Calculation": the key, and then each source and
/// destination with the hash of the addresses, and that of the addresses and the TCP ports.
const KEY: &str =
    "6d5a56da255b0ec2 4167253d43a38fb0 d0ca2bcbae7b30b4 77cb2da38030f20c 6a42b73bbeac01fa";
#[rustfmt::skip]
const VECTORS: [(&str, &str, u32, u32); 8] = [
    ("66.9.149.187:2794", "161.142.100.80:1766", 0x323e8fc2, 0x51ccc178),
    ("199.92.111.2:14230", "65.69.140.83:4739", 0xd718262a, 0xc626b0ea),
    ("24.19.198.95:12898", "12.22.207.184:38024", 0xd2d0a5de, 0x5c2b394a),
    ("38.27.205.30:48228", "209.142.163.6:2217", 0x82989176, 0xafc7327f),
    ("153.39.163.191:44251", "202.188.127.2:1303", 0x5d1809c5, 0x10e828a2),
    ("[3ffe:2501:200:1fff::7]:2794", "[3ffe:2501:200:3::1]:1766", 0x2cc18cd5, 0x40207d3d),
    ("[3ffe:501:8::260:97ff:fe40:efab]:14230", "[ff02::1]:4739", 0x0f0c461c, 0xdde51bbf),
    ("[3ffe:1900:4545:3:200:f8ff:fe21:67cf]:44251", "[fe80::200:f8ff:fe21:67cf]:38024", 0x4b61e985, 0x02d1feef),
];

/// Returns a function that gives the queue and the hash of a frame, under RSS over four queues.
fn spreader(adjust: impl FnOnce(RssContext) -> RssContext) -> impl FnMut(Vec<u8>) -> (u32, u32) {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let (rss, mut queues) = b.create_rss(2, |it| adjust(it.with_ipv4(true).with_ipv6(true)));
    b.steer_to(rss);
    move |frame| {
        a.send(&addressed(b.mac, a.mac, frame));
        let mut found = Vec::new();
        for (index, queue) in (0..).zip(&mut queues) {
            found.extend(
                b.receive_on(queue)
                    .iter()
                    .map(|it| (index, it.cqe.rss_hash())),
            );
        }
        assert_eq!(found.len(), 1);
        found[0]
    }
}

#[test]
fn toeplitz_gives_the_published_hashes_and_their_low_bits_pick_the_queue() {
    for hashes_udp in [false, true] {
        let mut spread = spreader(|rss| {
            rss.with_function(HashFunction::TOEPLITZ)
                .with_key(hex(KEY).try_into().unwrap())
                .with_tcp_ipv4(true)
                .with_tcp_ipv6(true)
                .with_udp_ipv4(hashes_udp)
                .with_udp_ipv6(hashes_udp)
        });
        for (from, to, of_addresses, with_ports) in VECTORS {
            assert_eq!(
                spread(tagged(1, tcp(from, to, b"x"))),
                (with_ports % 4, with_ports)
            );
            let hash = if hashes_udp { with_ports } else { of_addresses };
            assert_eq!(spread(udp(from, to, b"x")), (hash % 4, hash));
        }
        assert_eq!(spread(raw(0, 0, 60)), (0, 0));
    }
}

#[test]
fn xor_spreads_flows_and_keeps_both_directions_together() {
    let mut spread = spreader(|rss| rss.with_tcp_ipv4(true));
    let queues = (1000..1004).map(|port| {
        let (client, server) = (format!("192.0.2.1:{port}"), "192.0.2.2:80");
        let there = spread(tcp(&client, server, b"x"));
        assert_eq!(there, spread(tcp(server, &client, b"x")));
        1 << there.0
    });
    assert_eq!(queues.sum::<u32>(), 0b1111);
}

#[test]
fn frames_are_looped_back_on_request() {
    for mode in MODES {
        let [mut a, mut b] = Nic::several("", mode);
        b.set_promiscuous(true);
        // The destination, whether it is repeated in the WQE, whether loopback is forced, and how
        // many frames the sender and its peer receive.
        for (to, repeated, forced, expected) in [
            (a.mac, true, false, [1, 0]),
            (a.mac, false, true, [1, 0]),
            (a.mac, false, false, [0, 0]),
            (b.mac, true, false, [0, 1]),
            (b.mac, false, true, [0, 0]),
            (BROADCAST, true, false, [1, 1]),
            (BROADCAST, false, false, [0, 1]),
        ] {
            let named = if repeated { to } else { 0 };
            let flags = Nic::control()
                .flags()
                .with_loopback_mac_high((named >> 32) as u16)
                .with_loopback_mac_low(named as u32)
                .with_bit_0(forced);
            a.send_with(
                Nic::control().with_flags(flags),
                &a.buffer(&raw(to, a.mac, 60)),
            );
            assert_eq!(
                [a.receive().len(), b.receive().len()],
                expected,
                "{mode:?} {to:x}"
            );
        }
    }
}

#[test]
fn a_port_without_a_cable_loops_frames_back_and_drops_the_rest() {
    let config = "connectx3,port1=eth";
    let topology = "Ca 2 \"a\"\n[2] \"b\"[1]\n\nSwitch 2 \"b\"\n";
    let world = World::within(topology.parse().unwrap(), &[config]);
    let mut a = Nic::new(&world, 0, config, Mode::B0);
    a.send(&raw(STRANGER, a.mac, 60));
    let forced = Nic::control().with_flags(Nic::control().flags().with_bit_0(true));
    a.send_with(forced, &a.buffer(&raw(a.mac, a.mac, 60)));
    assert_eq!(a.receive().len(), 1);
}
