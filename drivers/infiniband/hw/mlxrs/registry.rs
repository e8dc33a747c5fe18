// SPDX-License-Identifier: GPL-2.0

//! Finds the object that an event names, from interrupt context.

use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};

const LEAF_ENTRIES: usize = 256;

struct Leaf<T> {
    entries: KVec<Option<Arc<T>>>,
    used: usize,
}

/// A map from object numbers to `T`, with constant-time lookup.
///
/// An interrupt handler may drop the last reference to a `T`, so dropping one must not sleep.
#[pin_data]
pub(crate) struct Registry<T> {
    #[pin]
    leaves: SpinLockIrq<KVVec<Option<Leaf<T>>>>,
}

fn nones<T, A: kernel::alloc::Allocator>(count: usize) -> Result<Vec<Option<T>, A>> {
    let mut vector = Vec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        vector.push(None, GFP_KERNEL)?;
    }
    Ok(vector)
}

fn split(number: u32) -> (usize, usize) {
    (
        number as usize / LEAF_ENTRIES,
        number as usize % LEAF_ENTRIES,
    )
}

impl<T> Registry<T> {
    /// Creates a registry for the numbers below `count`.
    pub(crate) fn new(count: u32) -> Result<Arc<Self>> {
        let leaves = nones((count as usize).div_ceil(LEAF_ENTRIES))?;
        let registry = pin_init!(Self {
            leaves <- new_spinlock_irq!(leaves),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    #[inline]
    pub(crate) fn get(&self, number: u32) -> Option<Arc<T>> {
        let (leaf, entry) = split(number);
        let leaves = self.leaves.lock();
        leaves.get(leaf)?.as_ref()?.entries.get(entry)?.clone()
    }

    /// Every object that stays listed meanwhile, with no lock held between them.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Arc<T>> + '_ {
        let leaves = self.leaves.lock().len();
        let exists = |leaf: &usize| self.leaves.lock().get(*leaf).is_some_and(Option::is_some);
        (0..leaves)
            .filter(exists)
            .flat_map(|leaf| leaf * LEAF_ENTRIES..(leaf + 1) * LEAF_ENTRIES)
            .filter_map(|number| self.get(number.try_into().ok()?))
    }

    /// Lists `object` until the result is dropped. `EBUSY` if the number is listed already.
    pub(crate) fn insert(self: &Arc<Self>, number: u32, object: Arc<T>) -> Result<Listing<T>> {
        let (leaf, entry) = split(number);
        let mut spare = None;
        loop {
            let mut leaves = self.leaves.lock();
            let leaf = leaves.get_mut(leaf).ok_or(EINVAL)?;
            if leaf.is_none() {
                *leaf = spare.take();
            }
            if let Some(leaf) = leaf {
                let free = leaf.entries.get_mut(entry).filter(|entry| entry.is_none());
                *free.ok_or(EBUSY)? = Some(object);
                leaf.used += 1;
                return Ok(Listing {
                    registry: self.clone(),
                    number,
                });
            }
            drop(leaves);
            spare = Some(Leaf {
                entries: nones(LEAF_ENTRIES)?,
                used: 0,
            });
        }
    }

    /// Returns what is to be dropped once the lock is.
    fn remove(&self, number: u32) -> Option<(Arc<T>, Option<Leaf<T>>)> {
        let (leaf, entry) = split(number);
        let mut leaves = self.leaves.lock();
        let place = leaves.get_mut(leaf)?;
        let leaf = place.as_mut()?;
        let object = leaf.entries.get_mut(entry)?.take()?;
        leaf.used -= 1;
        Some((object, place.take_if(|leaf| leaf.used == 0)))
    }
}

/// An entry in a [`Registry`].
pub(crate) struct Listing<T> {
    registry: Arc<Registry<T>>,
    number: u32,
}

impl<T> Drop for Listing<T> {
    fn drop(&mut self) {
        self.registry.remove(self.number);
    }
}
