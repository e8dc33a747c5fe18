// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Accessors put each kind of field at the right bytes, and touch no others.

use hca::{
    command::{Hcr, HcrControl, Opcode, Status},
    connectx::{self, RingPages},
    event::EventType,
    mad::{Attribute, Mad, PortInfo},
    memory::{Mapping, Mtt},
    qp::AddressVector,
    Layout,
};

#[test]
fn fields_land_in_big_endian_order() {
    let control = HcrControl::zeroed()
        .with_go(true)
        .with_modifier(2)
        .with_opcode(Opcode::MAP_FA);
    let hcr = Hcr::zeroed()
        .with_output(0x0102_0304_0506_0708)
        .with_token(0xaabb)
        .with_control(control);

    assert_eq!(
        hcr.to_bytes()[12..],
        [1, 2, 3, 4, 5, 6, 7, 8, 0xaa, 0xbb, 0, 0, 0, 0x80, 0x2f, 0xff]
    );
    assert_eq!(Hcr::from_bytes(&hcr.to_bytes()), hcr);
    assert_eq!(hcr.control().opcode(), Opcode::MAP_FA);
}

#[test]
fn setters_keep_neighbours_and_drop_excess_bits() {
    let ones = RingPages::from_words([u32::MAX; 2]);
    assert_eq!(
        ones.with_mtt_offset(0).to_bytes(),
        [255, 255, 255, 0, 0, 0, 0, 0]
    );

    let pages = RingPages::zeroed().with_mtt_offset(u64::MAX);
    assert_eq!(
        (pages.log_page_size(), pages.mtt_offset()),
        (0, (1 << 40) - 1)
    );
    assert_eq!(
        RingPages::zeroed().with_log_page_size(255).to_bytes()[0],
        0x3f
    );
}

#[test]
fn addresses_share_a_word_with_flags() {
    assert_eq!(
        Mtt::new(0x1_0000_2000).to_bytes(),
        [0, 0, 0, 1, 0, 0, 0x20, 1]
    );

    let mapping = Mapping::zeroed().with_frame(0x40).with_log_pages(6);
    assert_eq!(mapping.to_bytes()[12..], [0, 4, 0, 6]);
}

#[test]
fn nested_layouts_and_byte_arrays_keep_their_order() {
    let gid = core::array::from_fn(|i| i as u8);
    let path = connectx::Path::zeroed().with_address(AddressVector::zeroed().with_dgid(gid));
    let context = connectx::QpContext::zeroed().with_alternate_path(path);

    assert_eq!(context.to_bytes()[0x54..0x64], gid);
    assert_eq!(context.alternate_path().address().dgid(), gid);
}

#[test]
fn short_buffers_are_tolerated() {
    assert_eq!(Hcr::read_from(&[0, 0, 0, 1, 9]).input(), 1 << 32);

    let mut bytes = [7; 6];
    Hcr::zeroed().write_to(&mut bytes);
    assert_eq!(bytes, [0, 0, 0, 0, 7, 7]);
}

#[test]
fn a_payload_starts_at_byte_64() {
    let mad = Mad::get(Attribute::PORT_INFO, 1).with_payload(&PortInfo::zeroed().with_lid(0x1234));

    assert_eq!(mad.to_bytes()[80..82], [0x12, 0x34]);
    assert_eq!(mad.payload::<PortInfo>().lid(), 0x1234);
}

#[test]
fn debug_names_codes_and_omits_zeros() {
    let control = HcrControl::zeroed()
        .with_status(Status::BAD_SIZE)
        .with_opcode(Opcode(0x777));

    assert_eq!(
        format!("{control:?}"),
        "HcrControl { status: BAD_SIZE, opcode: 0x777 }"
    );
}

#[test]
fn event_masks_do_not_overflow() {
    assert_eq!(EventType::COMMAND.mask(), 0x400);
    assert_eq!(EventType(0xff).mask(), 0);
}

#[test]
fn the_vlan_filter_is_one_big_endian_number() {
    let mut filter = connectx::VlanFilter::zeroed();
    for vlan in [0, 9, 100, 4095] {
        filter.set(vlan, true);
    }
    filter.set(100, false);

    let bitmap = filter.bitmap();
    assert_eq!((bitmap[0], bitmap[510], bitmap[511]), (0x80, 2, 1));
    assert!(filter.accepts(9) && !filter.accepts(100));
}

#[test]
fn a_steering_gid_ends_in_the_mac() {
    let mac = [2, 3, 4, 5, 6, 7];
    let gid = connectx::SteeringGid::zeroed()
        .with_port(1)
        .with_unicast(true)
        .with_mac(connectx::mac_from_bytes(mac));

    assert_eq!(gid.to_bytes()[4..], [0, 1, 0, 2, 0, 0, 2, 3, 4, 5, 6, 7]);
    assert_eq!(connectx::mac_to_bytes(gid.mac()), mac);
}

#[test]
fn a_timestamp_gets_the_carry_that_it_lacks() {
    let cqe = connectx::Cqe::zeroed().with_timestamp_high(5);

    assert_eq!(cqe.with_timestamp_low(0xffff).timestamp(), 0x5_ffff);
    assert_eq!(cqe.timestamp(), 0x6_0000);
}
