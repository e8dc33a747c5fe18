// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The multicast group table (MCG).

use hca::multicast::{Group, Member};
use hca::Layout;
use rustc_hash::FxHashMap;

/// How an MCG entry shows where its list of QPs ends.
#[derive(Clone, Copy, Default)]
pub(crate) enum MemberList {
    /// The entry has a count of members.
    #[default]
    Counted,
    /// Each member has a valid bit.
    Flagged,
}

#[derive(Default)]
pub(crate) struct McgTable {
    /// The entries that WRITE_MCG has written, by index. All others are zero.
    entries: FxHashMap<u32, Vec<u8>>,
    hash_size: u32,
    pub(crate) entry_size: usize,
    member_list: MemberList,
}

impl McgTable {
    pub(crate) fn new(hash_size: u32, entry_size: usize, member_list: MemberList) -> Self {
        Self {
            entries: FxHashMap::default(),
            hash_size,
            entry_size,
            member_list,
        }
    }

    /// The hash is the adapter's choice. This one is weak, so that ordinary use reaches the
    /// drivers' code for collisions.
    pub(crate) fn hash(&self, gid: [u8; 16]) -> u32 {
        gid.iter().map(|&byte| u32::from(byte)).sum::<u32>() % self.hash_size.max(1)
    }

    pub(crate) fn read(&self, index: u32) -> Vec<u8> {
        self.entries
            .get(&index)
            .cloned()
            .unwrap_or_else(|| vec![0; self.entry_size])
    }

    pub(crate) fn write(&mut self, index: u32, entry: Vec<u8>) {
        self.entries.insert(index, entry);
    }

    pub(crate) fn members(&self, gid: [u8; 16]) -> Vec<Member> {
        let first = self.entries.get(&self.hash(gid));
        let chain = std::iter::successors(first, |entry| {
            let next = Group::read_from(entry).next();
            self.entries.get(&next).filter(|_| next != 0)
        });
        // Software may have linked a loop.
        let mut chain = chain.take(self.entries.len());
        let Some(entry) = chain.find(|entry| Group::read_from(entry).gid() == gid) else {
            return Vec::new();
        };
        let members = entry[Group::SIZE..]
            .chunks_exact(Member::SIZE)
            .map(Member::read_from);
        match self.member_list {
            MemberList::Counted => members
                .take(Group::read_from(entry).member_count() as usize)
                .collect(),
            MemberList::Flagged => members.take_while(Member::valid).collect(),
        }
    }
}
