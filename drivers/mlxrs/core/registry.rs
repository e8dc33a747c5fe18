// SPDX-License-Identifier: GPL-2.0

//! Finds the object that an event names, from interrupt context.

use core::convert::Infallible;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::{
    new_irq_lock,
    IrqLock, //
};

const LEAF_ENTRIES: usize = 256;

struct Leaf<T: ?Sized> {
    entries: KBox<[Option<Arc<T>>; LEAF_ENTRIES]>,
    used: usize,
}

/// A map from object numbers to `T`, with constant-time lookup.
///
/// An interrupt handler may drop the last reference to a `T`, so dropping one must not sleep.
#[pin_data]
pub struct Registry<T: ?Sized> {
    #[pin]
    leaves: IrqLock<KVVec<Option<Leaf<T>>>>,
}

#[inline(always)]
fn split(number: u32) -> (usize, usize) {
    (
        number as usize / LEAF_ENTRIES,
        number as usize % LEAF_ENTRIES,
    )
}

impl<T: ?Sized> Registry<T> {
    /// Creates a registry for the numbers below `count`.
    pub(crate) fn new(count: u32) -> Result<Arc<Self>> {
        let count = (count as usize).div_ceil(LEAF_ENTRIES);
        let mut leaves = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            leaves.push_within_capacity(None)?;
        }
        let registry = pin_init!(Self {
            leaves <- new_irq_lock!(leaves),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    /// Runs `f` on object `number` with the lock held, which spares counting a reference.
    #[inline(always)]
    pub(crate) fn with<R>(&self, number: u32, f: impl FnOnce(&Arc<T>) -> R) -> Option<R> {
        let (leaf, entry) = split(number);
        self.leaves.with(
            #[inline(always)]
            move |leaves| {
                let leaf = leaves.get(leaf)?.as_ref()?;
                Some(f(leaf.entries.get(entry)?.as_ref()?))
            },
        )
    }

    pub(crate) fn get(&self, number: u32) -> Option<Arc<T>> {
        self.with(number, Arc::clone)
    }

    /// Lists `object` until the result is dropped. `EBUSY` if the number is listed already.
    pub fn insert(self: &Arc<Self>, number: u32, object: Arc<T>) -> Result<Listing<T>> {
        let (leaf, entry) = split(number);
        let (mut object, mut spare) = (Some(object), None);
        loop {
            self.leaves.with(|leaves| -> Result {
                let leaf = leaves.get_mut(leaf).ok_or(EINVAL)?;
                if leaf.is_none() {
                    *leaf = spare.take();
                }
                if let Some(leaf) = leaf {
                    let free = leaf.entries.get_mut(entry).filter(|entry| entry.is_none());
                    let free = free.ok_or(EBUSY)?;
                    *free = object.take();
                    leaf.used += 1;
                }
                Ok(())
            })?;
            if object.is_none() {
                return Ok(Listing {
                    registry: self.clone(),
                    number,
                });
            }
            spare = Some(Leaf {
                entries: KBox::init(
                    pin_init::init_array_from_fn::<_, LEAF_ENTRIES, _, Infallible>(|_| None),
                    GFP_KERNEL,
                )?,
                used: 0,
            });
        }
    }

    /// Returns what is to be dropped once the lock is.
    fn remove(&self, number: u32) -> Option<(Arc<T>, Option<Leaf<T>>)> {
        let (leaf, entry) = split(number);
        self.leaves.with(|leaves| {
            let place = leaves.get_mut(leaf)?;
            let leaf = place.as_mut()?;
            let object = leaf.entries.get_mut(entry)?.take()?;
            leaf.used -= 1;
            Some((object, place.take_if(|leaf| leaf.used == 0)))
        })
    }
}

/// An entry in a [`Registry`].
pub struct Listing<T: ?Sized> {
    registry: Arc<Registry<T>>,
    number: u32,
}

impl<T: ?Sized> Drop for Listing<T> {
    fn drop(&mut self) {
        self.registry.remove(self.number);
    }
}
