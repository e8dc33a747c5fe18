// SPDX-License-Identifier: GPL-2.0

//! The QPs that complete on a kernel CQ.

use crate::{
    chip::Chip,
    qp::{
        Completers,
        Queues, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use ring::table::{
    self,
    Slot, //
};

/// A QP, with the ends of those of its queues that complete on the CQ.
pub(super) struct Member<C: Chip> {
    pub(super) queues: Arc<Queues<C>>,
    pub(super) ends: Completers,
}

/// Found by number in constant time. It only allocates in [`Members::with_room`].
pub(super) struct Members<C: Chip> {
    slots: KVVec<Slot<Member<C>>>,
    count: usize,
}

impl<C: Chip> Members<C> {
    pub(super) fn with_room(count: usize) -> Result<Self> {
        let mut slots = KVVec::with_capacity(2 * count, GFP_KERNEL)?;
        for _ in 0..2 * count {
            slots.push_within_capacity(None)?;
        }
        Ok(Self { slots, count: 0 })
    }

    #[inline(always)]
    pub(super) fn get(&mut self, qpn: u32) -> Option<&mut Member<C>> {
        table::get(&mut self.slots, qpn)
    }

    pub(super) fn iter(&mut self) -> impl Iterator<Item = &mut Member<C>> {
        self.slots.iter_mut().flatten().map(|(_, member)| member)
    }

    fn has_room_for(&self, count: usize) -> bool {
        2 * count <= self.slots.len()
    }

    /// Takes `member` in, after trading places with `spare` if that is needed and will do.
    ///
    /// Otherwise it returns the room that a spare should have.
    pub(super) fn insert(
        &mut self,
        member: &mut Option<Member<C>>,
        spare: &mut Self,
    ) -> Result<(), usize> {
        let count = self.count + 1;
        if !self.has_room_for(count) {
            if !spare.has_room_for(count) {
                return Err(2 * count);
            }
            core::mem::swap(&mut self.slots, &mut spare.slots);
            for (qpn, moved) in spare.slots.iter_mut().filter_map(Option::take) {
                // There is room, and the numbers differ.
                let _ = table::insert(&mut self.slots, qpn, moved);
            }
        }
        if let Some(new) = member.take() {
            *member = table::insert(&mut self.slots, new.queues.qpn, new).err();
            self.count += usize::from(member.is_none());
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, qpn: u32) -> Option<Member<C>> {
        table::remove(&mut self.slots, qpn).inspect(|_| self.count -= 1)
    }
}
