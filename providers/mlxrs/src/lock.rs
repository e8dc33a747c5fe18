// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lock of a queue, which a thread domain removes.

use spin::mutex::SpinMutex;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Whether an object's user has promised to use it from one thread at a time.
#[derive(Clone, Copy)]
pub struct Threads {
    are_many: bool,
}

impl Threads {
    pub const MANY: Self = Self { are_many: true };

    /// # Safety
    ///
    /// No two threads ever want a lock that is made with the result at the same time.
    pub unsafe fn one() -> Self {
        Self { are_many: false }
    }

    pub fn are_many(self) -> bool {
        self.are_many
    }
}

/// A spinlock. No thread takes one that it already holds.
pub struct Lock<T> {
    mutex: SpinMutex<T>,
    threads: Threads,
}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub fn new(value: T, threads: Threads) -> Self {
        Self {
            mutex: SpinMutex::new(value),
            threads,
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if self.threads.are_many {
            mem::forget(self.mutex.lock());
        }
        Guard(self)
    }

    /// Like [`Self::lock`], but does not wait, so that the caller need not save registers for that.
    #[inline(always)]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if self.threads.are_many {
            mem::forget(self.mutex.try_lock()?);
        }
        Some(Guard(self))
    }

    /// Takes up a guard that was forgotten, for a lock that is held from one verb to another.
    ///
    /// # Safety
    ///
    /// The calling thread holds the lock or is its only user, and has no other guard of it.
    #[inline(always)]
    pub unsafe fn resume(&self) -> Guard<'_, T> {
        Guard(self)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: This is the only guard, by the mutex or by the promise behind `Threads::one`.
        unsafe { &*self.0.mutex.as_mut_ptr() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: As for `deref`.
        unsafe { &mut *self.0.mutex.as_mut_ptr() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: This guard holds the mutex, or else nobody ever does. The store is cheaper than
        // asking which.
        unsafe { self.0.mutex.force_unlock() };
    }
}

/// Takes a sleeping lock. A verb that panicked has already failed with `EIO`.
pub fn wait_for<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
