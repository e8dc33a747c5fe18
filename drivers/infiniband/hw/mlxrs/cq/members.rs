// SPDX-License-Identifier: GPL-2.0

//! The QPs that complete on a kernel CQ.

use crate::{
    chip::Chip,
    qp::Queues, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use ring::table::{
    self,
    Slot, //
};

/// Found by number in constant time. It only allocates in [`Members::with_room`].
pub(super) struct Members<C: Chip> {
    slots: KVVec<Slot<Arc<Queues<C>>>>,
    count: usize,
}

impl<C: Chip> Members<C> {
    pub(super) fn with_room(count: usize) -> Result<Self> {
        let slots = KVVec::from_elem(None, 2 * count, GFP_KERNEL)?;
        Ok(Self { slots, count: 0 })
    }

    #[inline(always)]
    pub(super) fn get(&self, qpn: u32) -> Option<&Queues<C>> {
        table::get(&self.slots, qpn).map(|queues| &**queues)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Queues<C>> {
        self.slots.iter().flatten().map(|(_, queues)| &**queues)
    }

    fn has_room_for(&self, count: usize) -> bool {
        2 * count <= self.slots.len()
    }

    /// Adds `queues`, after trading places with `spare` if that is needed and will do.
    ///
    /// Otherwise it returns the room that a spare should have.
    pub(super) fn insert(
        &mut self,
        queues: &Arc<Queues<C>>,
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
        self.count +=
            usize::from(table::insert(&mut self.slots, queues.qpn, queues.clone()).is_ok());
        Ok(())
    }

    pub(super) fn remove(&mut self, qpn: u32) -> Option<Arc<Queues<C>>> {
        table::remove(&mut self.slots, qpn).inspect(|_| self.count -= 1)
    }
}
