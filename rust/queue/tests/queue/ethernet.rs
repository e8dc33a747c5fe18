// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The WQEs and CQEs of Ethernet ports.

use crate::mock::{accesses, Access, Device, Memory};
use hca::{
    connectx::{ControlSegment, Cqe, CqeOpcode, LsoSegment},
    wqe::{DataSegment, InlineSegment, SendOpcode, Syndrome, END_OF_LIST_KEY},
};
use queue::{
    cqe::Entries,
    ethernet::{
        cq::{Cq, Fault},
        receive::ReceiveRing,
        send::{self, Offloads, SendRing, Tag},
    },
    memory::{Records, Ring},
};

const KEY: u32 = 0x1234;
const BLOCKS: u32 = 8;

/// A ring that the test can still look at.
struct Borrowed<'a>(&'a Memory);

impl Ring for Borrowed<'_> {
    type Slot<'a>
        = <Memory as Ring>::Slot<'a>
    where
        Self: 'a;

    fn count(&self) -> u32 {
        self.0.count()
    }

    fn slot(&self, counter: u32) -> Self::Slot<'_> {
        self.0.slot(counter)
    }
}

fn control(memory: &Memory, counter: u32) -> ControlSegment {
    ControlSegment::from_words(memory.words(counter, 0))
}

fn is_valid(memory: &Memory, counter: u32) -> bool {
    control(memory, counter).owner() == (counter & BLOCKS != 0)
}

#[test]
fn a_simple_send_has_its_offloads() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    assert!(!is_valid(&memory, 3));
    let offloads = Offloads {
        checksum: true,
        tag: Some(Tag {
            is_service: false,
            control: 0x2005,
        }),
    };
    ring.post(ring.build_simple(3, (0x1_0000_2000, 60)), offloads);

    let (control, data) = (control(&memory, 3), memory.words(3, 1));
    assert!(is_valid(&memory, 3) && control.insert_cvlan() && !control.insert_svlan());
    assert_eq!((control.opcode(), control.size()), (SendOpcode::SEND, 2));
    assert_eq!(
        (control.vlan_tag(), control.words()[2]),
        (0x2005, 0x3e_u32.to_be())
    );
    let data = DataSegment::from_words(data);
    assert_eq!(
        (data.address(), data.length(), data.key()),
        (0x1_0000_2000, 60, KEY)
    );
}

#[test]
fn a_looped_send_names_its_destination() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    ring.post_looped(ring.build_simple(0, (64, 60)), 0x0002_c912_3456);

    let [.., flags, rest] = control(&memory, 0).words().map(u32::from_be);
    assert_eq!((flags, rest), (0x0002_000e, 0xc912_3456));
    assert!(is_valid(&memory, 0));
}

#[test]
fn a_ring_in_loopback_says_so_in_each_wqe() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY).with_loopback(true);
    ring.post(ring.build_simple(0, (64, 60)), Offloads::default());

    assert_eq!(u32::from_be(control(&memory, 0).words()[2]), 0xf);
}

#[test]
fn blueflame_gets_what_the_ring_has() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    let mapped = ring.build_simple(9, (64, 60));
    let inline = ring.build_inline(15, &[7; send::MAX_INLINE]);
    for (counter, wqe, units) in [(9, mapped, 2), (15, inline, 8)] {
        let mut blocks = vec![[0; 16]; wqe.blocks().into()];
        let log = accesses(|| ring.post_blueflame(wqe, false, 0x301, &mut blocks));

        assert_eq!(log.last(), Some(&Access::Write(counter % BLOCKS, 0)));
        for (counter, block) in (counter..).zip(blocks) {
            assert_eq!(block, memory.words(counter, 0));
        }
        let control = control(&memory, counter);
        assert_eq!(
            (control.blueflame_index().into(), control.blueflame_qpn()),
            (counter, 0x301)
        );
        assert!(control.owner() && control.size() == units);
    }
}

#[test]
fn a_short_frame_has_an_inline_segment_in_each_block() {
    for length in send::MIN_FRAME as u8..=send::MAX_INLINE as u8 {
        let memory = Memory::new(BLOCKS, 4);
        let ring = SendRing::new(Borrowed(&memory), KEY);
        let frame: Vec<u8> = (1..=length).collect();
        let wqe = ring.build_inline(BLOCKS - 1, &frame);
        assert!(!is_valid(&memory, BLOCKS - 1));
        ring.post(wqe, Offloads::default());

        let (mut sent, mut end) = (Vec::<u8>::new(), 0);
        for (block, start) in [(0, 16), (1, 0)].into_iter().take(wqe.blocks().into()) {
            let words = memory.words::<16>(BLOCKS - 1 + block, 0);
            let bytes = words.map(u32::to_ne_bytes).concat();
            let (header, rest) = bytes[start..].split_first_chunk().unwrap();
            let header = InlineSegment::from_bytes(header);
            assert!(header.is_inline() && header.length() != 0);
            sent.extend(&rest[..header.length().into()]);
            end = 64 * block as usize + start + 4 + usize::from(header.length());
        }
        assert_eq!(sent, frame);
        let units = control(&memory, BLOCKS - 1).size();
        assert_eq!(usize::from(units), end.div_ceil(16));
    }
}

#[test]
fn the_second_block_of_a_short_frame_becomes_valid_last() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    let log = accesses(|| {
        ring.build_inline(0, &[7; 60]);
    });

    let (body, end) = log.split_at(log.len() - 2);
    assert_eq!(end, [Access::Wmb, Access::Write(1, 0)]);
    assert!(!body.contains(&Access::Write(1, 0)) && !body.contains(&Access::Write(0, 0)));
}

#[test]
fn a_large_send_wraps_with_its_headers() {
    for length in 1..=130 {
        let memory = Memory::new(BLOCKS, 4);
        let ring = SendRing::new(Borrowed(&memory), KEY);
        let headers: Vec<u8> = (1..=length).collect();
        let segments = (1..=5).map(|index| (index << 12, 100));
        let wqe = ring.build(BLOCKS - 1, Some((&headers, 1448)), segments);
        assert!(!is_valid(&memory, BLOCKS - 1));
        ring.post(wqe, Offloads::default());

        let units = send::units(Some(headers.len()), 5);
        let control = control(&memory, BLOCKS - 1);
        assert_eq!(
            (control.opcode(), control.size().into()),
            (SendOpcode::LSO, units)
        );
        assert_eq!(usize::from(wqe.blocks()), units.div_ceil(4));
        let bytes: Vec<u8> = (0..wqe.blocks())
            .flat_map(|block| memory.words::<16>(BLOCKS - 1 + u32::from(block), 0))
            .flat_map(u32::to_ne_bytes)
            .collect();
        let prefix = LsoSegment::from_bytes(bytes[16..].first_chunk().unwrap());
        assert_eq!(
            (prefix.segment_size(), prefix.header_size()),
            (1448, length.into())
        );
        assert_eq!(bytes[20..][..headers.len()], headers);
        let last = DataSegment::from_bytes(bytes[16 * (units - 1)..].first_chunk().unwrap());
        assert_eq!((last.address(), last.length()), (5 << 12, 100));
    }
}

#[test]
fn each_block_becomes_valid_last_and_after_a_barrier() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    let log = accesses(|| {
        let wqe = ring.build(0, None, (0..9).map(|index| (index, 1)));
        ring.post(wqe, Offloads::default());
    });

    for block in 0..3 {
        let is_write = |access: &Access| matches!(access, Access::Write(at, _) if *at == block);
        let last = log.iter().rposition(is_write).unwrap();
        assert_eq!(log[last - 1..=last], [Access::Wmb, Access::Write(block, 0)]);
    }
    assert_eq!(log.last(), Some(&Access::Write(0, 0)));
}

#[test]
fn stamped_blocks_are_not_valid_in_the_next_lap() {
    let memory = Memory::new(BLOCKS, 4);
    let ring = SendRing::new(Borrowed(&memory), KEY);
    for start in [BLOCKS - 1, 2 * BLOCKS - 1, u32::MAX] {
        let wqe = ring.build(start, None, (0..9).map(|index| (index, 1)));
        ring.post(wqe, Offloads::default());
        ring.stamp(start, start.wrapping_add(3));

        for counter in (0..3).map(|block| start.wrapping_add(BLOCKS + block)) {
            assert!(!is_valid(&memory, counter));
            assert_eq!(u32::from_be(memory.words::<1>(counter, 0)[0]) << 1, !1);
        }
    }
}

#[test]
fn a_receive_is_padded_and_keeps_its_lengths() {
    let (memory, device) = (Memory::new(4, 4), Device::default());
    let ring = ReceiveRing::new(Borrowed(&memory), &device);
    ring.write(1, KEY, 3712, [10, 20, 30].into_iter());
    ring.replace(5, 1, 99);
    ring.post_all(0xffff);

    let segment = |unit| DataSegment::from_words(memory.words(1, unit));
    assert_eq!([0, 1, 2].map(|unit| segment(unit).address()), [10, 99, 30]);
    assert_eq!((segment(1).length(), segment(1).key()), (3712, KEY));
    assert_eq!(
        (segment(3).length(), segment(3).key()),
        (0, END_OF_LIST_KEY)
    );
    assert_eq!(u32::from_be((&device).counter()), 3);
}

#[test]
fn cqes_are_decoded_and_bad_ones_told_apart() {
    let (memory, device) = (Memory::new(8, 2), Device::default());
    let good = Cqe::zeroed()
        .with_opcode(CqeOpcode::SEND)
        .with_length(64)
        .with_rss_hash(7)
        .with_tcp(true)
        .with_ip_ok(true)
        .with_checksum(u16::MAX);
    let failed = good
        .with_opcode(CqeOpcode::ERROR)
        .with_syndrome(Syndrome::FLUSHED);
    let cqes = [
        good,
        good.with_checksum(1).with_has_svlan(true).with_vlan_tag(5),
        good.with_bad_fcs(true),
        good.with_is_send(true).with_wqe_index(9),
        failed,
        good.with_owner(true),
    ];
    for (counter, cqe) in (0..).zip(cqes) {
        Entries(Borrowed(&memory)).overwrite(counter, *cqe.words());
    }
    let cq = Cq::new(Borrowed(&memory), &device, &device, 1);
    let received = |counter| cq.received(counter);

    assert_eq!((cq.waiting(8), cq.waiting(2)), (5, 2));
    let [first, second] = [0, 1].map(|counter| received(counter).unwrap());
    assert_eq!((first.length(), first.hash(), first.tag()), (64, 7, None));
    assert!(first.is_verified() && !second.is_verified());
    assert!(second
        .tag()
        .is_some_and(|tag| tag.is_service && tag.control == 5));
    let faults = [
        Fault::BadFcs,
        Fault::Garbled,
        Fault::Failed(Syndrome::FLUSHED),
    ];
    let fault = |counter| cq.get(counter).unwrap().check(false).err();
    assert_eq!([2, 3, 4].map(fault), faults.map(Some));
    assert!((2..=5).all(|counter| received(counter).is_none()));
    assert_eq!(cq.sent(3).unwrap().wqe(), 9);
    cq.report(5);
    assert_eq!((cq.waiting(8), u32::from_be((&device).counter())), (0, 5));
}

#[test]
fn the_short_test_of_a_cqe_agrees_with_the_long_one() {
    let (memory, device) = (Memory::new(8, 2), Device::default());
    let cq = Cq::new(Borrowed(&memory), &device, &device, 1);
    for (tag, counter) in (0..=u8::MAX).flat_map(|tag| [(tag, 0), (tag, 8)]) {
        let mut entry = [0; 8];
        entry[7] = u32::from_ne_bytes([0xff, 0xff, 0xff, tag]);
        Entries(Borrowed(&memory)).overwrite(counter, entry);

        let is_good = |is_send| {
            cq.get(counter)
                .is_some_and(|cqe| cqe.check(is_send).is_ok())
        };
        assert_eq!(cq.sent(counter).is_some(), is_good(true));
        assert_eq!(cq.received(counter).is_some(), is_good(false));
    }
}
