// SPDX-License-Identifier: GPL-2.0

//! The ID allocator, against a set of the IDs in use.

use mlxrs_core::id::bitmap::{Bits, IdBitmap};
use std::{collections::BTreeSet, ops::Range};

/// Panics at an index that is out of range, as the kernel's bitmap may.
struct Flags(Vec<bool>);

impl Flags {
    fn find(&self, start: usize, value: bool) -> Option<usize> {
        assert!(start < self.0.len());
        (start..self.0.len()).find(|&index| self.0[index] == value)
    }
}

impl Bits for Flags {
    fn next_clear(&self, start: usize) -> Option<usize> {
        self.find(start, false)
    }

    fn next_set(&self, start: usize) -> Option<usize> {
        self.find(start, true)
    }

    fn put(&mut self, index: usize, value: bool) {
        self.0[index] = value;
    }
}

fn bitmap(range: Range<u32>) -> IdBitmap<Flags> {
    IdBitmap::new(Flags(vec![false; range.len()]), range)
}

#[test]
fn ranges_are_aligned_and_apart_and_only_refused_if_none_is_free() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let range = random.u32(..20)..random.u32(..80);
        let (mut ids, mut held, mut used) = (bitmap(range.clone()), Vec::new(), BTreeSet::new());
        for _ in 0..300 {
            let (count, avoided) = (1 << random.u8(..4), random.u32(..4) << 3);
            let is_free = |first: u32| {
                first % count == 0
                    && first & avoided == 0
                    && (first..first + count).all(|id| range.contains(&id) && !used.contains(&id))
            };
            match ids.take_avoiding(count, avoided) {
                Some(grant) => {
                    assert!(is_free(grant.id));
                    used.extend(grant.id..grant.id + count);
                    held.push(grant.id..grant.id + count);
                }
                None => assert!(!range.clone().any(is_free)),
            }
            if !held.is_empty() && random.bool() {
                let freed = held.swap_remove(random.usize(..held.len()));
                used.retain(|id| !freed.contains(id));
                ids.free(freed);
            }
            assert_eq!(ids.used() as usize, used.len());
        }
    }
}

#[test]
fn an_id_is_reused_last_and_under_a_new_name() {
    let mut ids = bitmap(5..8);
    let grants = [(); 7].map(|()| {
        let grant = ids.take(1).unwrap();
        ids.free(grant.id..grant.id + 1);
        (grant.id, grant.name)
    });
    assert_eq!(
        grants,
        [(5, 5), (6, 6), (7, 7), (5, 13), (6, 14), (7, 15), (5, 21)]
    );
}

#[test]
fn a_name_never_reaches_the_bit_that_marks_an_xrc_target() {
    let last = (1 << 20) - 1;
    let mut ids = bitmap(last..last + 1);
    for lap in 0..20 {
        assert_eq!(ids.take(1).unwrap().name, last | ((lap % 8) << 20));
        ids.free(last..last + 1);
    }
}

#[test]
fn no_ids_at_all_cannot_be_had() {
    assert_eq!(bitmap(0..8).take(0), None);
}
