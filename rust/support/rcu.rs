// SPDX-License-Identifier: GPL-2.0

//! A table of objects that an interrupt handler reads with no lock and no atomic operation.
//!
//! C header: [`include/linux/rcupdate.h`](srctree/include/linux/rcupdate.h)

use crate::pci::Function;
// The `kernel` crate's atomics are calls into C. Those of `core` will do, as C never sees a table.
use core::{
    marker::PhantomData,
    ops::Deref,
    ptr,
    sync::atomic::{
        AtomicPtr,
        Ordering::{
            Acquire,
            Relaxed,
            Release, //
        }, //
    }, //
};
use kernel::{
    bindings,
    prelude::*,
    sync::{
        rcu::Guard,
        Arc, //
    },
    types::Opaque, //
};

/// Proof that no grace period can end during `'a`.
#[derive(Clone, Copy)]
pub struct Reading<'a>(PhantomData<&'a Guard>);

impl Reading<'_> {
    /// # Safety
    ///
    /// The result is used only within one RCU read-side critical section.
    #[inline(always)]
    pub(crate) unsafe fn new() -> Self {
        Self(PhantomData)
    }
}

impl<'a> From<&'a Guard> for Reading<'a> {
    fn from(_guard: &'a Guard) -> Self {
        Self(PhantomData)
    }
}

/// A `T` that is in a [`Table`], or has been. Dropping the `T` must not sleep.
#[repr(C)]
pub struct Entry<T> {
    head: Opaque<bindings::callback_head>,
    value: T,
}

// SAFETY: `head` is not tied to a thread.
unsafe impl<T: Send> Send for Entry<T> {}

// SAFETY: Only the entry's one `Listing` uses `head`.
unsafe impl<T: Sync> Sync for Entry<T> {}

impl<T> Deref for Entry<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

/// A map from small numbers to `T`. Dropping it may sleep.
///
/// # Invariants
///
/// Each slot is null, or holds a reference to an entry from [`Arc::into_raw`], which is given up only
/// a grace period after the slot has been cleared.
pub struct Table<T> {
    slots: KVVec<AtomicPtr<Entry<T>>>,
    _entries: PhantomData<Arc<Entry<T>>>,
    /// If the table is leaked, this keeps the module loaded for the entries that are yet to be freed.
    _function: Function,
}

impl<T: Send + Sync + 'static> Table<T> {
    /// Creates a table for the numbers below `count`.
    pub fn new(function: &Function, count: u32) -> Result<Arc<Self>> {
        let mut slots = KVVec::with_capacity(count as usize, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push_within_capacity(AtomicPtr::default())?;
        }
        // INVARIANT: All are null.
        let table = Self {
            slots,
            _entries: PhantomData,
            _function: function.clone(),
        };
        Ok(Arc::new(table, GFP_KERNEL)?)
    }

    /// The object with that `number`, which may be one whose listing has just ended.
    #[inline(always)]
    pub fn get<'a>(&self, number: u32, _reading: Reading<'a>) -> Option<&'a T> {
        let entry = self.slots.get(number as usize)?.load(Acquire);
        // SAFETY: By the invariant an entry lasts until a grace period has ended, and so for `'a`.
        Some(&unsafe { entry.as_ref() }?.value)
    }

    /// The numbers that are listed, each as of the moment that it is returned.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + '_ {
        let numbered = (0..).zip(&self.slots);
        numbered.filter_map(|(number, slot)| (!slot.load(Relaxed).is_null()).then_some(number))
    }

    /// Lists `value` in `table` until the result is dropped. `EBUSY` if the number is listed already.
    pub fn insert(table: &Arc<Self>, number: u32, value: T) -> Result<(Listing<T>, Arc<Entry<T>>)> {
        let slot = table.slots.get(number as usize).ok_or(EINVAL)?;
        let head = Opaque::zeroed();
        let entry = Arc::new(Entry { head, value }, GFP_KERNEL)?;
        let raw = Arc::into_raw(entry.clone()).cast_mut();
        // INVARIANT: The reference is from `into_raw`.
        if (slot.compare_exchange(ptr::null_mut(), raw, Release, Relaxed)).is_err() {
            // SAFETY: It is from `into_raw`, and nothing else has seen it.
            drop(unsafe { Arc::from_raw(raw) });
            return Err(EBUSY);
        }
        let table = table.clone();
        // INVARIANT: The slot has just been filled.
        Ok((Listing { table, number }, entry))
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: It has no requirement. It keeps `release` from running once the module has gone.
        unsafe { bindings::rcu_barrier() };
    }
}

/// An entry's place in a [`Table`]. Dropping it may sleep, and readers may still find the entry
/// just afterwards.
///
/// # Invariants
///
/// Slot `number` holds an entry that has been in no other, and only dropping this changes the slot.
pub struct Listing<T: Send + Sync + 'static> {
    table: Arc<Table<T>>,
    number: u32,
}

impl<T: Send + Sync + 'static> Drop for Listing<T> {
    fn drop(&mut self) {
        /// # Safety
        ///
        /// `head` starts an entry whose slot was cleared a grace period ago.
        unsafe extern "C" fn release<T>(head: *mut bindings::callback_head) {
            // SAFETY: This is the reference that the slot held.
            drop(unsafe { Arc::from_raw(head.cast::<Entry<T>>()) });
        }

        if let Some(slot) = self.table.slots.get(self.number as usize) {
            let entry = slot.load(Relaxed);
            slot.store(ptr::null_mut(), Relaxed);
            // SAFETY: By the invariant the entry is valid, and its head, which comes first, is unused.
            // INVARIANT: The reference is given up after a grace period.
            unsafe { bindings::call_rcu(entry.cast(), Some(release::<T>)) };
        }
    }
}
