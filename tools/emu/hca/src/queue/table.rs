// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds an object by its QPN, CQN, SRQN or EQN.

use rustc_hash::FxHashMap;

/// The objects of one kind that the adapter owns.
///
/// The low bits of a number choose the slot. Drivers vary the bits above them, so that a stale
/// number does not reach the slot's next object.
pub(crate) struct ObjectTable<T> {
    slots: FxHashMap<u32, (u32, T)>,
    mask: u32,
}

impl<T> Default for ObjectTable<T> {
    fn default() -> Self {
        Self::new(0)
    }
}

impl<T> ObjectTable<T> {
    pub(crate) fn new(log_size: u8) -> Self {
        Self {
            slots: FxHashMap::default(),
            mask: (1 << log_size) - 1,
        }
    }

    pub(crate) fn get(&self, number: u32) -> Option<&T> {
        let (own, object) = self.slots.get(&(number & self.mask))?;
        (*own == number).then_some(object)
    }

    pub(crate) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let (own, object) = self.slots.get_mut(&(number & self.mask))?;
        (*own == number).then_some(object)
    }

    /// Whether any object has the slot of `number`.
    pub(crate) fn is_taken(&self, number: u32) -> bool {
        self.slots.contains_key(&(number & self.mask))
    }

    pub(crate) fn insert(&mut self, number: u32, object: T) {
        self.slots.insert(number & self.mask, (number, object));
    }

    pub(crate) fn remove(&mut self, number: u32) -> Option<T> {
        self.get(number)?;
        self.slots
            .remove(&(number & self.mask))
            .map(|(_, object)| object)
    }
}
