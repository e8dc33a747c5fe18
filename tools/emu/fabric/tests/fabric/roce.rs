// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Verbs on Ethernet ports. Soft-RoCE judges the frames themselves, in the lab.

use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etherparse::{Ipv4HeaderSlice, SlicedPacket, TransportSlice};
use hca::{
    command::Opcode,
    connectx::{
        self as cx, modifier, Cqe, DeviceConfig, MacEntry, MaskedAtomicSegment, PortGeneral,
        PortSetting, RoceAddress, RoceDatagramSegment, RoceVersion, VlanEntry,
    },
    packet::{Bth, Deth, Grh, MULTICAST_QPN, UD_SEND},
    qp::{AddressVector, QpContext, QpMailbox, Service},
    wqe::{AtomicSegment, DatagramSegment, SendOpcode as Op, Syndrome},
    Layout, PAGE_SIZE,
};
use mlxrs_emu_fabric::{Impairment, Rule};
use topology::End;

use crate::host::{bytes, command, inline, Mode, Nic, Qp, GROUP_GID, PD, QKEY};

const PRO: &str = ",device=1007,roce=on";
const UDP_PORT: u16 = 4791;
const SOURCE_PORT: u16 = 0xc123;
/// The VLAN at [`cx::FIRST_VLAN_INDEX`], and its tag with the priority that paths ask for.
const VLAN: u16 = 100;
const TAG: u16 = (3 << 13) | VLAN;

/// The entries of each port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Gid {
    V1,
    Ipv4,
    Ipv6,
}

const GIDS: [Gid; 3] = [Gid::V1, Gid::Ipv4, Gid::Ipv6];

impl Gid {
    fn of(self, nic: &Nic) -> [u8; 16] {
        let host = nic.host.index + 1;
        let text = match self {
            Self::Ipv4 => format!("::ffff:192.0.2.{host}"),
            Self::V1 | Self::Ipv6 => format!("2001:db8::{host}"),
        };
        text.parse::<Ipv6Addr>().unwrap().octets()
    }

    fn version(self) -> RoceVersion {
        match self {
            Self::V1 => RoceVersion::V1,
            Self::Ipv4 | Self::Ipv6 => RoceVersion::V2,
        }
    }

    fn towards(self, peer: &Nic) -> AddressVector {
        let address = AddressVector::zeroed().with_hop_limit(9);
        address.with_gid_index(self as u8).with_dgid(self.of(peer))
    }
}

fn set_gids(nic: &mut Nic, gids: &[Gid]) {
    let mut table = [RoceAddress::zeroed().to_bytes(); cx::GID_TABLE_ENTRIES];
    for &gid in gids {
        let entry = RoceAddress::zeroed().with_gid(gid.of(nic));
        let entry = entry.with_is_ipv6(gid == Gid::Ipv6);
        table[gid as usize] = entry.with_version(gid.version()).to_bytes();
    }
    let setting = PortSetting::ROCE_ADDRESSES;
    nic.host.set_port(setting, table.as_flattened()).unwrap();
}

fn pair() -> [Nic; 2] {
    Nic::several(PRO, Mode::B0).map(|mut nic| {
        let mac = MacEntry::zeroed().with_valid(true).with_mac(nic.mac);
        let mut vlans = [VlanEntry::zeroed().to_bytes(); cx::VLAN_TABLE_ENTRIES];
        let vlan = VlanEntry::zeroed().with_valid(true).with_vlan(VLAN);
        vlans[usize::from(cx::FIRST_VLAN_INDEX)] = vlan.to_bytes();
        let general = PortGeneral::zeroed().with_change_roce_v2(true);
        let macs = [bytes(&mac), vec![0; 8 * (cx::MAC_TABLE_ENTRIES - 1)]].concat();
        for (setting, inbox) in [
            (PortSetting::MAC_TABLE, &macs[..]),
            (PortSetting::VLAN_TABLE, vlans.as_flattened()),
            (PortSetting::GENERAL, &general.with_roce_v2(true).to_bytes()),
        ] {
            nic.host.set_port(setting, inbox).unwrap();
        }
        let config = DeviceConfig::zeroed().with_change_roce_v2_port(true);
        let set = command(Opcode::CONFIG_DEV, modifier::SET_CONFIG, 0);
        let inbox = config.with_roce_v2_port(UDP_PORT).to_bytes();
        nic.host.run(set, &inbox).unwrap();
        set_gids(&mut nic, &GIDS);
        nic
    })
}

/// Takes a QP to RTS, with an MTU of 1024 bytes and up to seven retries.
fn start(nic: &mut Nic, qp: &Qp, path: cx::RocePath, version: RoceVersion, remote_qpn: u32) {
    let shared = QpContext::zeroed()
        .with_mtu(3)
        .with_log_max_message(30)
        .with_remote_qpn(remote_qpn)
        .with_retry_count(7);
    let context = cx::QpContext::zeroed()
        .with_shared(shared)
        .with_primary_path(path.path().with_ack_timeout(10));
    let context = cx::RoceContext::zeroed()
        .with_qp(context)
        .with_version(version)
        .with_udp_source_port(SOURCE_PORT);
    let mailbox = QpMailbox::zeroed().with_context(context.qp().shared());
    for opcode in [Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
        nic.host.must(opcode, qp.number, &mailbox.to_bytes());
    }
}

fn path(peer: &Nic, gid: Gid, tagged: bool) -> cx::RocePath {
    cx::RocePath::zeroed()
        .with_path(cx::Path::zeroed().with_address(gid.towards(peer)))
        .with_destination_mac(peer.mac)
        .with_tagged(tagged)
        .with_vlan_index(cx::FIRST_VLAN_INDEX)
        .with_priority(3)
}

fn connect(a: &mut Nic, b: &mut Nic, gid: Gid, tagged: bool) -> [Qp; 2] {
    let [own, other] = [&mut *a, &mut *b].map(|nic| nic.host.create_qp(Service::RC));
    start(a, &own, path(b, gid, tagged), gid.version(), other.number);
    start(b, &other, path(a, gid, tagged), gid.version(), own.number);
    [own, other]
}

fn datagram_qp(nic: &mut Nic) -> Qp {
    let qp = nic.host.create_qp(Service::UD);
    start(nic, &qp, cx::RocePath::zeroed(), RoceVersion::V1, 0);
    qp
}

fn destination(address: AddressVector, mac: u64, qpn: u32) -> RoceDatagramSegment {
    let segment = DatagramSegment::zeroed().with_address(address.with_port(1).with_pd(PD));
    RoceDatagramSegment::zeroed()
        .with_datagram(segment.with_qpn(qpn).with_qkey(QKEY))
        .with_destination_mac(mac)
}

/// Records each frame, without its FCS.
fn capture(nic: &Nic) -> Arc<Mutex<Vec<Vec<u8>>>> {
    let frames = Arc::new(Mutex::new(Vec::new()));
    let seen = frames.clone();
    let tap = move |it: &[u8]| seen.lock().unwrap().push(it[..it.len() - 4].to_vec());
    let fabric = &mut nic.host.world.borrow_mut().fabric;
    fabric.set_frame_tap(Box::new(tap));
    frames
}

/// Writes `length` bytes to the peer, and reads them back.
fn round_trip(a: &mut Nic, b: &mut Nic, qp: &mut Qp, length: usize) {
    let pages = length.div_ceil(PAGE_SIZE);
    let [source, copy] = [(); 2].map(|()| a.host.register(pages));
    let remote = b.host.register(pages).remote(0).to_bytes();
    let data: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
    a.host.write(&source, 0, &data);
    for (opcode, region) in [(Op::WRITE, &source), (Op::READ, &copy)] {
        let local = region.local(0, length as u32).to_bytes();
        a.host.send(qp, opcode, &[&remote, &local]);
    }
    a.host.wait(Duration::from_secs(2));
    assert_eq!(a.host.errors(qp), [None; 2]);
    assert!(a.host.read(&copy, 0, length) == data);
}

#[test]
fn each_version_carries_writes_and_reads_with_the_headers_that_its_path_names() {
    for (gid, tagged) in GIDS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let [mut a, mut b] = pair();
        let ([mut qp, _], frames) = (connect(&mut a, &mut b, gid, tagged), capture(&a));
        round_trip(&mut a, &mut b, &mut qp, 2501);

        // Three packets and their ACK, and then a request and three packets.
        let frames = frames.lock().unwrap();
        assert_eq!(frames.len(), 8);
        for frame in frames.iter() {
            let tag = [[0x81, 0], TAG.to_be_bytes()].concat();
            assert_eq!(frame[12..16] == tag, tagged);
            let packet = SlicedPacket::from_ethernet(frame).unwrap();
            let ether_type = packet.ether_payload().unwrap().ether_type.0;
            assert_eq!(ether_type, [0x8915, 0x0800, 0x86dd][gid as usize]);
            let ports = packet.transport.map(|it| match it {
                TransportSlice::Udp(udp) => (udp.source_port(), udp.destination_port()),
                other => panic!("{other:?}"),
            });
            assert_eq!(ports, (gid != Gid::V1).then_some((SOURCE_PORT, UDP_PORT)));
        }
        assert_eq!((a.frames().len(), b.frames().len()), (0, 0));
    }
}

#[test]
fn a_message_larger_than_the_ports_buffers_survives_loss_and_reordering() {
    for (loss, reordering) in [(0.0, 0.0), (0.02, 0.0), (0.0, 0.05), (0.02, 0.05)] {
        let [mut a, mut b] = pair();
        let [mut qp, _] = connect(&mut a, &mut b, Gid::Ipv4, false);
        let impairment = Impairment {
            loss,
            reordering,
            ..Impairment::default()
        };
        let world = a.host.world.clone();
        let end = End { node: 1, port: 1 };
        world.borrow_mut().fabric.impair(end, impairment).unwrap();
        round_trip(&mut a, &mut b, &mut qp, 300_000);
    }
}

#[test]
fn a_packet_for_the_ports_own_address_is_looped_back() {
    let [mut a, _] = pair();
    let [mut from, mut to] = [(); 2].map(|()| a.host.create_qp(Service::RC));
    let own = path(&a, Gid::Ipv6, false);
    start(&mut a, &from, own, RoceVersion::V2, to.number);
    start(&mut a, &to, own, RoceVersion::V2, from.number);
    let region = a.host.register(1);
    a.host.receive(&mut to, &[region.local(0, 64)]);
    a.host.send(&mut from, Op::SEND, &[&inline(b"home")]);
    assert_eq!(a.host.errors(&mut from), [None]);
    assert_eq!(a.host.read(&region, 0, 4), b"home");
}

#[test]
fn an_atomic_keeps_its_masks() {
    let [mut a, mut b] = pair();
    let [mut qp, _] = connect(&mut a, &mut b, Gid::V1, false);
    let (own, far) = (a.host.register(1), b.host.register(1));
    b.host.write(&far, 0, &0x1234u64.to_le_bytes());
    let operands = AtomicSegment::zeroed().with_swap_or_add(0xffff);
    let masked = MaskedAtomicSegment::zeroed()
        .with_operands(operands.with_compare(4))
        .with_compare_mask(0xf)
        .with_swap_mask(0xf0);
    let (remote, local) = (far.remote(0).to_bytes(), own.local(0, 8).to_bytes());
    let segments = [&remote[..], &masked.to_bytes(), &local];
    a.host.send(&mut qp, Op::MASKED_COMPARE_SWAP, &segments);
    assert_eq!(a.host.read(&own, 0, 8), 0x1234u64.to_le_bytes());
    assert_eq!(b.host.read(&far, 0, 8), 0x12f4u64.to_le_bytes());
}

#[test]
fn a_datagram_has_the_version_of_its_source_gid_and_tells_where_it_came_from() {
    let [mut a, mut b] = pair();
    let (mut from, mut to) = (datagram_qp(&mut a), datagram_qp(&mut b));
    let region = b.host.register(1);
    for gid in GIDS {
        let tagged = gid == Gid::Ipv6;
        b.host.receive(&mut to, &[region.local(0, 64)]);
        let segment = destination(gid.towards(&b), b.mac, to.number);
        let segment = segment.with_tagged(tagged).with_vlan_tag(TAG).to_bytes();
        a.host
            .send(&mut from, Op::SEND, &[&segment, &inline(b"odd")]);

        let cqe = Cqe::from_bytes(&b.host.poll(&mut to)[0].entry);
        assert_eq!((cqe.source_mac(), cqe.has_grh()), (a.mac, true));
        let tag = cqe.has_cvlan().then_some(cqe.vlan_tag());
        assert_eq!((tag, cqe.length()), (tagged.then_some(TAG), 43));
        let header = b.host.read(&region, 0, Grh::SIZE);
        if gid == Gid::Ipv4 {
            let ip = Ipv4HeaderSlice::from_slice(&header[20..]).unwrap();
            assert_eq!((ip.source(), ip.ttl()), ([192, 0, 2, 1], 9));
            assert_eq!(ip.to_header().calc_header_checksum(), ip.header_checksum());
        } else {
            let grh = Grh::read_from(&header);
            let next = if gid == Gid::V1 { 0x1b } else { 17 };
            assert_eq!((grh.sgid(), grh.next_header()), (gid.of(&a), next));
        }
    }
}

#[test]
fn multicast_reaches_the_members_at_both_ends() {
    let mut nics = pair();
    let mut qps = nics.each_mut().map(|nic| {
        let (mut qp, region) = (datagram_qp(nic), nic.host.register(1));
        nic.host.receive(&mut qp, &[region.local(0, 64)]);
        nic.host.join(&[&qp], false);
        qp
    });
    let group = AddressVector::zeroed().with_dgid(GROUP_GID);
    let segment = destination(group, 0x3333_0000_0001, MULTICAST_QPN).to_bytes();
    nics[0].host.send(&mut qps[0], Op::SEND, &[&segment]);
    for (nic, qp) in nics.iter().zip(&mut qps) {
        assert_eq!(nic.host.poll(qp).iter().filter(|wc| !wc.is_send).count(), 1);
    }
}

/// A router may change the TTL, and a switch the congestion bits. Nothing else may change.
#[test]
fn a_packet_is_dropped_if_a_byte_that_its_icrc_covers_has_changed() {
    let [mut a, mut b] = pair();
    let (mut from, mut to) = (datagram_qp(&mut a), datagram_qp(&mut b));
    let (frames, region) = (capture(&a), b.host.register(1));
    let segment = destination(Gid::Ipv6.towards(&b), b.mac, to.number).to_bytes();
    a.host
        .send(&mut from, Op::SEND, &[&segment, &inline(b"data")]);
    let frame = frames.lock().unwrap()[0].clone();

    b.host.receive(&mut to, &[region.local(0, 64)]);
    let arrives = |&at: &usize| {
        let mut changed = frame.clone();
        changed[at] ^= 1;
        a.send(&changed);
        b.frames();
        let has_arrived = !b.host.poll(&mut to).is_empty();
        if has_arrived {
            b.host.receive(&mut to, &[region.local(0, 64)]);
        }
        has_arrived
    };
    let free: Vec<_> = (14..frame.len()).filter(arrives).collect();
    // The traffic class, the flow label, the hop limit, the UDP checksum and the congestion bits.
    assert_eq!(free, [14, 15, 16, 17, 21, 60, 61, 66]);
}

#[test]
fn the_bad_icrc_fault_costs_one_retry() {
    let [mut a, mut b] = pair();
    let ([mut qp, _], frames) = (connect(&mut a, &mut b, Gid::Ipv4, false), capture(&a));
    let remote = b.host.register(1).remote(0).to_bytes();
    a.host.inject("bad-icrc");
    a.host
        .send(&mut qp, Op::WRITE, &[&remote, &inline(b"data")]);
    assert_eq!(a.host.errors(&mut qp), []);
    a.host.wait(Duration::from_millis(5));
    assert_eq!(a.host.errors(&mut qp), [None]);
    assert_eq!(frames.lock().unwrap().len(), 3);
}

#[test]
fn a_gid_that_has_gone_or_has_another_version_gets_nothing() {
    let [mut a, mut b] = pair();
    let [mut qp, _] = connect(&mut a, &mut b, Gid::Ipv6, false);
    set_gids(&mut b, &[Gid::V1]);
    let remote = b.host.register(1).remote(0).to_bytes();
    a.host.send(&mut qp, Op::WRITE, &[&remote]);
    a.host.wait(Duration::from_secs(1));
    assert_eq!(a.host.errors(&mut qp), [Some(Syndrome::RETRY_EXCEEDED)]);
}

#[test]
fn only_a_pro_has_version_2_and_no_card_has_roce_unasked() {
    for (options, offered) in [
        ("", [false; 2]),
        (",roce=on", [true, false]),
        (PRO, [true; 2]),
    ] {
        let [mut nic] = Nic::several(options, Mode::B0);
        let settings = [PortSetting::GID_TABLE, PortSetting::ROCE_ADDRESSES];
        for (setting, is_offered) in settings.into_iter().zip(offered) {
            let result = nic.host.set_port(setting, &[0; PAGE_SIZE]);
            assert_eq!(result.is_ok(), is_offered, "{options}: {setting}");
            let broken = (!is_offered).then_some(Rule::UnknownCommand);
            assert_eq!(nic.host.violations(), Vec::from_iter(broken));
        }
    }
}

/// The two were written apart, and etherparse checks the IPv4 header for the decoder.
#[test]
fn the_frames_that_the_driver_builds_for_qp1_are_those_that_the_adapter_would() {
    let [a, b] = pair();
    for (gid, tag) in GIDS
        .into_iter()
        .flat_map(|it| [(it, None), (it, Some(TAG))])
    {
        let grh = Grh::zeroed().with_sgid(gid.of(&a)).with_dgid(gid.of(&b));
        let route = queue::connectx::roce::Route {
            destination: b.mac,
            source: a.mac,
            tag,
            is_v2: gid != Gid::V1,
            grh: grh.with_traffic_class(0xb9).with_hop_limit(0xff),
        };
        let bth = Bth::zeroed().with_opcode(UD_SEND).with_qpn(1);
        let headers = route.headers((bth, Deth::zeroed().with_qkey(QKEY)), 256);
        let mut built: Vec<_> = headers
            .words()
            .iter()
            .flat_map(|it| it.to_ne_bytes())
            .collect();
        built.truncate(built.len() - usize::from(queue::connectx::roce::UNUSED_BYTES));
        built.extend([7; 256]);

        let unsealed = wire::Frame::new([&built[..], &[0; 4]].concat(), None);
        let packet = wire::Burst::from_unsealed_frame(&unsealed, Some(UDP_PORT)).unwrap();
        assert_eq!((packet.qkey, packet.payload.len()), (QKEY, 256));
        assert_eq!(packet.frame(false).unwrap().bytes()[..built.len()], built);
    }
}
