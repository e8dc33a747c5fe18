// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Firmware that hides the subnet manager's Sets, and how a driver then learns of its lanes.

use hca::{
    command::{Opcode, Status},
    connectx::MadDemux,
    event::ManagementEqe,
    mad::{Attribute, Mad, MadStatus, Method},
    packet::{self, Bth, Deth, Lrh},
    qp::{QpContext, Service},
    wqe::{SendFlags, SendOpcode},
};
use mlxrs_emu_fabric::Rule;

use crate::host::{bytes, command, inline, pair, set, Host, QKEY, QP0};

const SECURE: &str = "connectx3,quirk=secure-host";
const LANES: u64 = 0x1230_0000_0000_0003;

fn set_lanes() -> Mad {
    let mut data = [0; 64];
    data[..8].copy_from_slice(&LANES.to_be_bytes());
    set(Attribute::SL_TO_VL_TABLE, 0).with_data(data)
}

#[test]
fn sets_are_refused_until_firmware_has_been_given_what_it_asks_for() {
    let mut host = Host::alone(SECURE).boot();
    let try_set = |host: &mut Host| {
        let result = host.run(command(Opcode::MAD_IFC, 0, 1), &set_lanes().to_bytes());
        result.map(drop)
    };
    let nothing = MadDemux::zeroed().to_bytes();
    host.must_break(Rule::BadParameter, Opcode::MAD_DEMUX, 1, &nothing);
    assert_eq!(try_set(&mut host), Err(Status::BAD_PKT));
    host.demultiplex_mads();
    assert_eq!(try_set(&mut host), Ok(()));

    let mut usual = Host::alone("connectx3").boot();
    usual.must_break(Rule::UnknownCommand, Opcode::MAD_DEMUX, 1, &nothing);
}

#[test]
fn firmware_answers_sets_from_the_wire_and_leaves_the_rest_to_the_driver() {
    let [mut manager, mut host] = pair(SECURE);
    host.open_qp0();
    for response in [
        manager.exchange(host.lid(), set_lanes()),
        manager.exchange_directed(&[1, 3], set_lanes()),
    ] {
        let response = response.unwrap();
        assert_eq!(
            (response.method(), response.status(), response.data()),
            (Method::GET_RESPONSE, MadStatus::OK, set_lanes().data())
        );
        assert_eq!(host.take_mad(), None);
    }
    for mad in [
        Mad::get(Attribute::NODE_INFO, 0),
        set(Attribute::SM_INFO, 0),
    ] {
        assert_eq!(manager.exchange(host.lid(), mad), None);
        assert_eq!(host.take_mad(), Some(mad));
    }
}

#[test]
fn only_some_firmware_announces_new_lanes() {
    for (config, expected) in [
        ("connectx3", vec![]),
        (
            "connectx3,quirk=sl-to-vl-event",
            vec![(Attribute::SL_TO_VL_TABLE, 1, LANES)],
        ),
    ] {
        let mut host = Host::alone(config).boot();
        // The second Set changes nothing.
        for _ in 0..2 {
            host.local_mad(set_lanes());
        }
        let events = host.events().into_iter();
        let events = events.map(|event| ManagementEqe::from_words(*event.words()));
        let seen: Vec<_> = events
            .map(|e| (e.attribute(), e.port(), e.sl_to_vl()))
            .collect();
        assert_eq!(seen, expected);
    }
}

#[test]
fn what_qp1_sends_on_the_wrong_lane_is_lost() {
    let [mut a, mut b] = pair("connectx3");
    let context = QpContext::zeroed().with_service(Service::MLX);
    let mut qp1 = a.create_qp_with(context.with_qpn(QP0 + 2), 4);
    a.connect(&qp1, 0, 0);
    let (mut target, region) = (b.create_qp(Service::UD), b.register(1));
    b.connect(&target, 0, 0);
    b.receive(&mut target, &[region.local(0, 100)]);
    a.local_mad(set_lanes());

    for (lane, arrivals) in [(0, 0), (2, 1)] {
        let lrh = Lrh::zeroed()
            .with_service_level(1)
            .with_virtual_lane(lane)
            .with_next_header(packet::NEXT_IS_BTH)
            .with_dlid(b.lid())
            .with_packet_words(8);
        let bth = Bth::zeroed()
            .with_opcode(packet::UD_SEND)
            .with_pkey(0xffff)
            .with_qpn(target.number);
        let deth = Deth::zeroed().with_qkey(QKEY).with_source_qpn(1);
        let packet = [bytes(&lrh), bytes(&bth), bytes(&deth), vec![0; 4]].concat();
        let flags = SendFlags::zeroed().with_dlid(b.lid()).with_signaled(true);
        a.send_with(&mut qp1, SendOpcode::SEND, flags, &[&inline(&packet)]);
        assert_eq!(a.errors(&mut qp1), [None]);
        assert_eq!(b.poll(&mut target).len(), arrivals);
    }
}
