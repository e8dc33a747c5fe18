// SPDX-License-Identifier: GPL-2.0

//! The QPs that complete on a kernel CQ.

use super::qp::{
    Completers,
    Queues, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::records::QueueHal;
use ring::table::{
    self,
    Slot, //
};

/// A QP, with the ends of those of its queues that complete on the CQ.
pub(super) struct Member<Q: QueueHal> {
    pub(super) queues: Arc<Queues<Q>>,
    pub(super) ends: Completers,
}

impl<Q: QueueHal> Member<Q> {
    fn is_plain(&self) -> bool {
        self.queues.has_plain_receives || self.ends.receive.is_none()
    }
}

/// A hash table from QPN to member. Only [`Members::with_room`] allocates, so the rest may run
/// under a spinlock.
pub(super) struct Members<Q: QueueHal> {
    slots: KVVec<Slot<Member<Q>>>,
    count: u32,
    /// How many of them receive datagrams here, or from an SRQ.
    not_plain: u32,
}

impl<Q: QueueHal> Members<Q> {
    pub(super) fn with_room(count: usize) -> Result<Self> {
        let mut slots = KVVec::with_capacity(2 * count, GFP_KERNEL)?;
        for _ in 0..2 * count {
            slots.push_within_capacity(None)?;
        }
        Ok(Self {
            slots,
            count: 0,
            not_plain: 0,
        })
    }

    #[inline(always)]
    pub(super) fn get(&mut self, qpn: u32) -> Option<&mut Member<Q>> {
        table::get(&mut self.slots, qpn)
    }

    /// Whether all that receive here have plain receives.
    #[inline(always)]
    pub(super) fn are_plain(&self) -> bool {
        self.not_plain == 0
    }

    pub(super) fn iter(&mut self) -> impl Iterator<Item = &mut Member<Q>> {
        self.slots.iter_mut().flatten().map(|(_, member)| member)
    }

    fn has_room_for(&self, count: usize) -> bool {
        2 * count <= self.slots.len()
    }

    /// Takes `member` in. A table that is too full first moves into the memory of `spare`.
    ///
    /// If `spare` is too small as well, this returns the room that it should have.
    pub(super) fn insert(
        &mut self,
        member: &mut Option<Member<Q>>,
        spare: &mut Self,
    ) -> Result<(), usize> {
        let count = self.count as usize + 1;
        if !self.has_room_for(count) {
            if !spare.has_room_for(count) {
                return Err(2 * count);
            }
            core::mem::swap(&mut self.slots, &mut spare.slots);
            for (qpn, moved) in spare.slots.iter_mut().filter_map(Option::take) {
                // This cannot fail, as there is room and the QPNs differ.
                let _ = table::insert(&mut self.slots, qpn, moved);
            }
        }
        if let Some(new) = member.take() {
            let is_plain = new.is_plain();
            *member = table::insert(&mut self.slots, new.queues.qpn(), new).err();
            self.count += u32::from(member.is_none());
            self.not_plain += u32::from(member.is_none() && !is_plain);
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, qpn: u32) -> Option<Member<Q>> {
        let member = table::remove(&mut self.slots, qpn)?;
        self.count -= 1;
        self.not_plain -= u32::from(!member.is_plain());
        Some(member)
    }
}
