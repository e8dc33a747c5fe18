// SPDX-License-Identifier: GPL-2.0

//! The ICM plan, and the arithmetic of ICM chunks and MTT segments.

use mlxrs_core::{
    icm::plan::{Area, Kind, Plan, CHUNK_SIZE},
    mtt::segments::{self, SEGMENT_ENTRIES},
};
use queue::Error;

const KINDS: [Kind; 8] = [
    Kind::Qp,
    Kind::Srq,
    Kind::Cq,
    Kind::Eq,
    Kind::Mpt,
    Kind::Mtt,
    Kind::Cmpt,
    Kind::UarContext,
];

#[test]
fn any_tables_are_aligned_to_their_sizes_with_no_gap_and_no_overlap() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let mut plan = Plan::default();
        for kind in KINDS {
            plan.request(kind, random.u32(..300), 1 << random.u8(..26));
        }
        let start = u64::from(random.u8(..)) << 40;
        plan.place(start..u64::MAX).unwrap();

        let mut areas = Vec::from_iter(KINDS.map(|kind| plan[kind]));
        areas.retain(|area| area.size() != 0);
        areas.sort_by_key(|area| area.base);
        let end = areas.iter().fold(start, |next, area| {
            let size = area.size().next_power_of_two().max(4096);
            assert_eq!((area.base, area.base % size), (next, 0));
            next + size
        });
        assert_eq!(start + plan.size, end);
        assert_eq!(plan.place(start..end), Ok(()));
        assert_eq!(plan.place(start..end - 1), Err(Error::Full));
    }
}

#[test]
fn absurd_tables_are_refused() {
    let mut plan = Plan::default();
    for kind in KINDS {
        plan.request(kind, 4096u32, 1);
    }
    assert_eq!(plan.validate(), Ok(()));
    for size in [0u32, 48, 8192] {
        plan.request(Kind::Cq, size, 1);
        assert_eq!(plan.validate(), Err(size));
    }
    plan.request(Kind::Mtt, u32::MAX, u32::MAX);
    assert_eq!(plan.place(0..u64::MAX), Err(Error::Full));
}

#[test]
fn entries_need_just_the_chunks_that_their_bytes_lie_in() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let area = Area {
            base: 0,
            entry_size: random.u32(1..1000),
            count: u32::MAX,
        };
        let first = random.u32(..1 << 31) & !random.u32(..4096);
        let end = first + random.u32(1..5000);
        let (first_byte, last_byte) = (area.offset(first), area.offset(end) - 1);
        assert_eq!(
            area.chunks(first..end),
            first_byte / CHUNK_SIZE..last_byte / CHUNK_SIZE + 1
        );
    }
}

#[test]
fn mtt_segments_hold_their_pages_and_avoid_firmwares_entries() {
    for (reserved, size) in [(0, 64), (1, 64), (16, 70), (17, 1 << 31)] {
        let usable = segments::entries(segments::within(reserved..size));
        assert!((reserved..reserved + SEGMENT_ENTRIES).contains(&usable.start));
        assert!((usable.end..usable.end + SEGMENT_ENTRIES).contains(&size));
    }
    for pages in 0..100 {
        let entries = segments::entries(3..3 + segments::needed_for(pages));
        assert!((pages..pages + SEGMENT_ENTRIES as usize).contains(&entries.len()));
    }
}
