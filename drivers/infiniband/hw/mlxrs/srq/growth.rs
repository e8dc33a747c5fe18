// SPDX-License-Identifier: GPL-2.0

//! Adding slots to a kernel SRQ while it is in use.
//!
//! The larger ring starts with the pages of the smaller one. So no request moves, and both page
//! lists are right for every slot in use, whenever the adapter changes over. The new slots join
//! the free list last, once nothing can fail.

use super::{
    arm,
    kernel_srq::{
        linker,
        unused_slots, //
    },
    KernelSrq, //
};
use crate::{
    chip::Chip,
    hardware::Hardware,
    mtt::PageList,
    qp::Geometry, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::dma;

/// What the adapter knows of a ring. It is more than the free list has, if a growth failed late.
pub(super) struct Mapping {
    geometry: Geometry,
    /// Set once the ring has grown.
    _list: Option<PageList>,
    pages: Arc<dma::Pages>,
}

impl Mapping {
    pub(super) fn new(geometry: Geometry, pages: Arc<dma::Pages>) -> Self {
        Self {
            geometry,
            _list: None,
            pages,
        }
    }
}

impl<C: Chip> KernelSrq<C> {
    /// Makes the SRQ hold at least `max_wr` requests, and arms it if there is a `limit`.
    ///
    /// # Errors
    ///
    /// After any of these the SRQ is as it was.
    ///
    /// - `EOPNOTSUPP`: the adapter cannot do it, or may not.
    /// - `EINVAL`: `max_wr` is below the current size or above the maximum, or `limit` is above the
    ///   new size.
    /// - `ENOMEM`.
    /// - `EIO`: the SRQ or the adapter has failed.
    pub(crate) fn grow(&self, hardware: &Hardware<C>, max_wr: u32, limit: Option<u32>) -> Result {
        if !C::grows_srqs(hardware) {
            return Err(EOPNOTSUPP);
        }
        let mut mapping = self.mapping.lock();
        let old = self.geometry();
        if !(old.capacity..=hardware.limits().max_srq_wr).contains(&max_wr) {
            return Err(EINVAL);
        }
        let count = (max_wr + 1).next_power_of_two();
        let new = Geometry {
            slots: count,
            capacity: count - 1,
            ..old
        };
        if limit.is_some_and(|limit| limit > new.capacity) {
            return Err(EINVAL);
        }

        let mut slots = unused_slots(count)?;
        if new.slots > mapping.geometry.slots {
            *mapping = self.map_more(hardware, &mapping, new)?;
        }
        let mut memory = new.find_slots(&mapping.pages)?;
        arm(hardware, self.srqn, limit)?;

        self.ring.with(|ring| {
            for (slot, used) in slots.iter_mut().zip(ring.slots.iter_mut()) {
                core::mem::swap(slot, used);
            }
            // The old records are freed after the lock has been released.
            core::mem::swap(&mut slots, &mut ring.slots);
            core::mem::swap(&mut memory, &mut ring.memory);
            ring.geometry = new;
            let link = linker::<C>(&ring.memory, &new);
            ring.free.extend(&mut ring.slots, old.slots, link);
        });
        Ok(())
    }

    /// Adds pages to the ring, and has the adapter use them.
    fn map_more(&self, hardware: &Hardware<C>, old: &Mapping, new: Geometry) -> Result<Mapping> {
        let pages = old.pages.extended(new.size() as usize)?;
        let list = hardware.tables.mtt.list(pages.addresses())?;
        C::grow_srq(hardware, self, &new, &list)?;
        Ok(Mapping {
            geometry: new,
            _list: Some(list),
            pages,
        })
    }
}
