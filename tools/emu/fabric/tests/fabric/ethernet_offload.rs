// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The forms of an Ethernet send, and what the adapter does to a frame on its way out and in.

use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use hca::{
    command::Opcode,
    connectx::{self as cx, CqeOpcode},
    qp::QpMailbox,
    registers::UAR_BAR,
    wqe::{SendOpcode, Syndrome},
    PAGE_SIZE,
};
use mlxrs_emu_fabric::Rule;

use crate::{
    host::{addressed, inline, raw, tagged, tcp, udp, Action, Mode, Nic, UAR},
    offload::hex,
};

const V4: [&str; 2] = ["192.0.2.1:1234", "192.0.2.2:5678"];
const V6: [&str; 2] = ["[2001:db8::1]:1234", "[2001:db8::2]:5678"];

fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(60), 0);
    frame
}

#[test]
fn short_frames_are_padded_and_inline_ones_may_span_blocks_and_wrap() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let short = raw(b.mac, a.mac, 17);
    a.send_with(Nic::control(), &inline(&short));
    assert_eq!(b.frames(), [padded(short)]);

    // Each takes three blocks, so two of them wrap, each at another block.
    let frame = raw(b.mac, a.mac, 120);
    for _ in 0..1030 {
        a.send_with(
            Nic::control(),
            &[inline(&frame[..44]), inline(&frame[44..])].concat(),
        );
        assert_eq!(b.frames(), [&frame[..]]);
    }
}

#[test]
fn blueflame_sends_without_a_doorbell_or_a_tag() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let frame = raw(b.mac, a.mac, 80);
    let wqe = a.write_wqe(
        Nic::control().with_blueflame_qpn(a.tx.qpn),
        &a.buffer(&frame),
    );
    assert!(b.frames().is_empty());
    let uar_area = 1 << 20 << a.host.caps().log_uar_area_mib();
    a.host.world.borrow_mut().apply(Action {
        adapter: 0,
        bar: Some(UAR_BAR),
        offset: uar_area + UAR as usize * PAGE_SIZE,
        data: wqe,
    });
    assert_eq!(b.frames(), [frame]);
}

#[test]
fn checksums_are_filled_in_and_verified_behind_tags_and_before_padding() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    // Each frame, and where its checksums are.
    for (frame, checksums) in [
        (tcp(V4[0], V4[1], b"abc"), &[24, 50][..]),
        (udp(V4[0], V4[1], b"abc"), &[24, 40]),
        (tcp(V6[0], V6[1], b"abc"), &[70]),
        (udp(V6[0], V6[1], b"abc"), &[60]),
    ] {
        let good = addressed(b.mac, a.mac, frame);
        let mut bad = good.clone();
        checksums.iter().for_each(|&at| bad[at] ^= 0x55);
        bad.extend([0xee; 8]);

        a.send_with(Nic::offloading(), &a.buffer(&tagged(4, bad.clone())));
        a.send(&bad);
        let [mended, untouched] = &b.receive()[..] else {
            panic!("two frames were sent")
        };
        assert_eq!(mended.bytes[..good.len()], good);
        assert_eq!(untouched.bytes, padded(bad));
        let is_ipv4 = checksums.len() == 2;
        let cqe = mended.cqe;
        assert_eq!(
            (cqe.ipv4(), cqe.ipv6(), cqe.tcp() ^ cqe.udp()),
            (is_ipv4, !is_ipv4, true)
        );
        assert_eq!((cqe.ip_ok(), cqe.checksum()), (true, u16::MAX));
        assert_eq!(untouched.cqe.ip_ok(), !is_ipv4);
        assert_ne!(untouched.cqe.checksum(), u16::MAX);
    }
}

#[test]
fn other_ip_packets_get_the_sum_of_their_payload_and_pseudo_header() {
    // An ICMP echo request, whose own words add up to 0xffff.
    let ping = hex("000000000000 000000000000 0800 4500001c 00004000 4001b6dd c0000201 c0000202 0800f7fd 00010001");
    // 0xc000 + 0x0201 + 0xc000 + 0x0202, the protocol 1 and the length 8, with the carry.
    for (options, sum) in [("", 0x840d), (",checksum-modes=off", 0)] {
        let [mut a, mut b] = Nic::several(options, Mode::B0);
        a.send(&addressed(b.mac, a.mac, ping.clone()));
        let cqe = b.receive()[0].cqe;
        assert_eq!(
            (cqe.ip_ok(), cqe.tcp() || cqe.udp(), cqe.checksum()),
            (true, false, sum)
        );
    }
}

#[test]
fn a_large_send_becomes_valid_segments() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let data: Vec<_> = (0..3000u32).map(|index| (index / 7) as u8).collect();
    for [from, to] in [V4, V6] {
        let headers = addressed(b.mac, a.mac, tcp(from, to, &[]));
        a.send_large(&headers, 1400, &data);

        let (mut joined, mut places) = (Vec::<u8>::new(), Vec::new());
        for frame in b.frames() {
            let packet = SlicedPacket::from_ethernet(&frame).unwrap();
            let Some(TransportSlice::Tcp(tcp)) = packet.transport else {
                panic!("{packet:?}")
            };
            let sum = match packet.net.unwrap() {
                NetSlice::Ipv4(ip) => {
                    let ip = ip.header().to_header();
                    assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                    assert_eq!(usize::from(ip.identification), places.len());
                    tcp.calc_checksum_ipv4(ip.source, ip.destination)
                }
                NetSlice::Ipv6(ip) => {
                    tcp.calc_checksum_ipv6(ip.header().source(), ip.header().destination())
                }
                other => panic!("{other:?}"),
            };
            assert_eq!(sum, Ok(tcp.checksum()));
            places.push((tcp.sequence_number(), tcp.psh()));
            joined.extend(tcp.payload());
        }
        assert_eq!(places, [(1000, false), (2400, false), (3800, true)]);
        assert_eq!(joined, data);
    }
}

#[test]
fn tags_are_inserted_and_stripped_unless_the_qp_keeps_them() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    let (frame, control) = (raw(b.mac, a.mac, 100), Nic::control().with_vlan_tag(0x6007));
    a.send_with(control.with_insert_cvlan(true), &a.buffer(&frame));
    a.send_with(control.with_insert_svlan(true), &a.buffer(&frame));
    a.send_with(control, &a.buffer(&frame));
    let found = b.receive().into_iter().map(|it| {
        assert_eq!(it.bytes, frame);
        (it.cqe.has_cvlan(), it.cqe.has_svlan(), it.cqe.vlan_tag())
    });
    assert_eq!(
        Vec::from_iter(found),
        [
            (true, false, 0x6007),
            (false, true, 0x6007),
            (false, false, 0)
        ]
    );

    b.rx = b.host.create_rx(None, |it| it.with_keep_vlan(true));
    b.steer_to(b.rx.qpn);
    a.send_with(control.with_insert_cvlan(true), &a.buffer(&frame));
    assert_eq!(b.frames(), [tagged(0x6007, frame)]);
}

#[test]
fn a_qp_can_keep_the_fcs() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    b.rx = b.host.create_rx(None, |it| it.with_keep_fcs(true));
    b.steer_to(b.rx.qpn);
    let frame = raw(b.mac, a.mac, 60);
    a.send(&frame);
    // Python's zlib.crc32 gave this, and the low byte goes first.
    assert_eq!(b.frames(), [[frame, hex("5306b19d")].concat()]);
}

#[test]
fn a_completion_has_the_time_at_which_its_frame_arrived() {
    let [mut a, mut b] = Nic::several("", Mode::B0);
    b.host.add_timestamps(&b.rx.cq);
    for _ in 0..2 {
        a.host.wait(Duration::from_millis(1));
        a.send(&raw(b.mac, a.mac, 60));
    }
    let times: Vec<_> = b.receive().iter().map(|it| it.cqe.timestamp()).collect();
    assert_eq!(times, [427_000, 854_000]);
}

#[test]
fn a_bad_send_fails_its_queue() {
    let no_icrc = Nic::control().flags().with_solicited(false);
    for (control, rules) in [
        (Nic::control().with_opcode(SendOpcode::WRITE), vec![]),
        (Nic::control().with_opcode(SendOpcode::LSO), vec![]),
        (Nic::control().with_flags(no_icrc), vec![Rule::BadHeader]),
    ] {
        let [mut a, mut b] = Nic::several("", Mode::B0);
        let body = a.buffer(&raw(b.mac, a.mac, 60));
        a.post(control, &body);
        a.post(Nic::control(), &body);
        let found: Vec<_> = a
            .sent()
            .iter()
            .map(|it| (it.opcode(), it.syndrome()))
            .collect();
        let expected =
            [Syndrome::LOCAL_QP_OPERATION, Syndrome::FLUSHED].map(|it| (CqeOpcode::ERROR, it));
        assert_eq!((found, a.host.violations()), (expected.to_vec(), rules));
        assert!(b.frames().is_empty());
    }
}

#[test]
fn a_context_may_ask_only_for_what_was_offered() {
    let [mut a] = Nic::several(",keep-fcs=off,udp-rss=off", Mode::B0);
    a.host.must(Opcode::QUERY_QP, a.rx.qpn, &[]);
    let path = cx::Path::zeroed().with_link_type(cx::LINK_TYPE_ETHERNET);
    let plain = cx::QpContext::zeroed()
        .with_shared(a.host.output::<QpMailbox>().context())
        .with_primary_path(path);
    let rss = cx::RssContext::zeroed()
        .with_qp(plain.with_rss(true))
        .with_function(cx::HashFunction::XOR);
    let mailbox = |context: cx::QpContext| {
        QpMailbox::zeroed()
            .with_context(context.shared())
            .to_bytes()
    };
    for context in [
        plain.with_keep_fcs(true),
        rss.with_udp_ipv4(true).qp(),
        rss.with_log_qps(2).with_base_qpn(0x602).qp(),
        rss.with_log_qps(8).qp(),
    ] {
        a.host.must_break(
            Rule::BadParameter,
            Opcode::RST2INIT_QP,
            0x700,
            &mailbox(context),
        );
    }
    a.host.must(Opcode::RST2INIT_QP, 0x700, &mailbox(rss.qp()));
}
