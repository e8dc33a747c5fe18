// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The free list of a shared receive queue.
//!
//! Receives complete in any order, so the device follows links stored in the work requests, and
//! software appends each slot to the chain once its completion has been read. The last slot of the
//! chain is never posted: its link has yet to be written.
//!
//! The links are kept a second time in [`Slot`]s, so nothing is read back from device memory.

use core::mem;

/// Software's record of one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot<T> {
    /// In the free list, followed by this slot unless it is the last.
    Free(u32),
    /// Holds this request.
    Posted(T),
}

/// The ends of the chain of free slots.
///
/// Methods that change the chain call `link(from, to)` for each link that the device must see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FreeList {
    head: u32,
    tail: u32,
}

impl FreeList {
    /// Chains all of `slots` in order.
    pub fn new<T>(slots: &mut [Slot<T>], link: impl FnMut(u32, u32)) -> Self {
        let mut list = Self { head: 0, tail: 0 };
        list.extend(slots, 1, link);
        list
    }

    /// Appends the slots from `first` on, which have never been used.
    pub fn extend<T>(&mut self, slots: &mut [Slot<T>], first: u32, mut link: impl FnMut(u32, u32)) {
        for index in first..slots.len().try_into().unwrap_or(u32::MAX) {
            self.append(slots, index, &mut link);
        }
    }

    /// The slot that [`FreeList::post`] would take.
    #[inline]
    pub fn next(&self) -> u32 {
        self.head
    }

    /// Takes the slot in which the device expects the next request, unless the queue is full.
    ///
    /// `request` is given its index, and returns what it is to hold, or `None` to leave it free.
    #[inline(always)]
    pub fn post<T>(
        &mut self,
        slots: &mut [Slot<T>],
        request: impl FnOnce(u32) -> Option<T>,
    ) -> Option<u32> {
        let index = self.head;
        let slot = slots
            .get_mut(index as usize)
            .filter(|_| index != self.tail)?;
        let Slot::Free(next) = *slot else {
            return None;
        };
        *slot = Slot::Posted(request(index)?);
        self.head = next;
        Some(index)
    }

    /// Frees the slot that a completion names, and returns its request.
    ///
    /// The index comes from the device. One that names no posted slot changes nothing.
    #[inline]
    pub fn complete<T>(
        &mut self,
        slots: &mut [Slot<T>],
        index: u32,
        link: impl FnOnce(u32, u32),
    ) -> Option<T> {
        let slot = slots.get_mut(index as usize)?;
        match mem::replace(slot, Slot::Free(index)) {
            Slot::Posted(request) => {
                self.append(slots, index, link);
                Some(request)
            }
            free => {
                *slot = free;
                None
            }
        }
    }

    #[inline]
    fn append<T>(&mut self, slots: &mut [Slot<T>], index: u32, link: impl FnOnce(u32, u32)) {
        for linked in [self.tail, index] {
            if let Some(slot) = slots.get_mut(linked as usize) {
                *slot = Slot::Free(index);
            }
        }
        link(self.tail, index);
        self.tail = index;
    }
}

#[cfg(test)]
mod tests {
    use super::{
        FreeList,
        Slot, //
    };

    fn no_link(from: u32, to: u32) {
        panic!("linked {from} to {to}");
    }

    #[test]
    fn reuses_slots_in_the_order_of_their_completions() {
        let mut slots = [Slot::Free(0); 4];
        let mut list = FreeList::new(&mut slots, |from, to| assert_eq!(from + 1, to));
        let posted = [10, 11, 12, 13].map(|id| list.post(&mut slots, |_| Some(id)));
        assert_eq!(posted, [Some(0), Some(1), Some(2), None]);

        for (index, id, tail) in [(2, 12, 3), (0, 10, 2)] {
            let mut link = None;
            let found = list.complete(&mut slots, index, |from, to| link = Some((from, to)));
            assert_eq!((found, link), (Some(id), Some((tail, index))));
        }
        assert_eq!(list.next(), 3);
        let posted = [14, 15, 16].map(|id| list.post(&mut slots, |_| Some(id)));
        assert_eq!(posted, [Some(3), Some(2), None]);
    }

    #[test]
    fn ignores_a_completion_for_a_slot_that_is_not_posted() {
        let mut slots = [Slot::Free(0); 4];
        let mut list = FreeList::new(&mut slots, |_, _| {});
        assert_eq!(list.post(&mut slots, |_| Some(10)), Some(0));
        assert_eq!(list.complete(&mut slots, 0, |_, _| {}), Some(10));

        let before = (list.clone(), slots);
        for index in [0, 1, 3, 4, u32::MAX] {
            assert_eq!(list.complete(&mut slots, index, no_link), None);
        }
        assert_eq!((list, slots), before);
    }

    #[test]
    fn a_full_queue_grows_from_its_spare_slot() {
        let mut slots = [Slot::Free(0); 4];
        let mut list = FreeList::new(&mut slots[..2], |_, _| {});
        let posted = [10, 11].map(|id| list.post(&mut slots[..2], |_| Some(id)));
        assert_eq!(posted, [Some(0), None]);

        let mut links = [None; 4];
        list.extend(&mut slots, 2, |from, to| links[from as usize] = Some(to));
        assert_eq!(links, [None, Some(2), Some(3), None]);
        let posted = [11, 12, 13].map(|id| list.post(&mut slots, |_| Some(id)));
        assert_eq!(posted, [Some(1), Some(2), None]);
        assert_eq!(list.complete(&mut slots, 0, |_, _| {}), Some(10));
    }

    #[test]
    fn a_queue_without_a_spare_slot_takes_nothing() {
        for slots in [&mut [][..], &mut [Slot::Free(0)]] {
            assert_eq!(
                FreeList::new(slots, no_link).post(slots, |_| Some(10)),
                None
            );
        }
    }
}
