// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Objects that start with a structure of libibverbs, which C reads and writes as it pleases.

use crate::error::{check, status, Errno, Result, EIO, ENOMEM};
use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::panic::{self, AssertUnwindSafe};
use std::ptr::{self, NonNull};

#[repr(C)]
struct Object<V, T> {
    verbs: V,
    data: MaybeUninit<T>,
}

/// An object without its `T` yet. The kernel is told the address, so that must come first.
pub struct Blank<V, T>(NonNull<Object<V, T>>);

impl<V, T> Blank<V, T> {
    pub const SIZE: usize = {
        assert!(align_of::<Object<V, T>>() <= align_of::<libc::max_align_t>());
        size_of::<Object<V, T>>()
    };

    /// An object whose `V` is all zeros.
    pub fn new() -> Result<Self> {
        // SAFETY: `calloc` has no preconditions, and returns what `adopt` needs.
        unsafe { Self::adopt(libc::calloc(1, Self::SIZE).cast()) }
    }

    /// # Safety
    ///
    /// `memory` is null, or [`Self::SIZE`] bytes from `calloc` that nobody else frees.
    pub unsafe fn adopt(memory: *mut V) -> Result<Self> {
        NonNull::new(memory.cast()).map(Self).ok_or(ENOMEM)
    }

    pub fn verbs(&self) -> *mut V {
        self.0.as_ptr().cast()
    }

    /// Completes the object, which then belongs to C until [`destroy`].
    pub fn finish(self, data: T) -> *mut V {
        let verbs = self.verbs();
        // SAFETY: The memory is ours, and C knows nothing of this field.
        unsafe { (*self.0.as_ptr()).data.write(data) };
        mem::forget(self);
        verbs
    }
}

impl<V, T> Drop for Blank<V, T> {
    fn drop(&mut self) {
        // SAFETY: The memory is ours, and came from `calloc`.
        unsafe { libc::free(self.0.as_ptr().cast()) };
    }
}

/// # Safety
///
/// `verbs` came from [`Blank::finish`] with this `T`, and is not destroyed during `'a`.
#[inline(always)]
pub unsafe fn data<'a, V: 'a, T>(verbs: *mut V) -> &'a T {
    // SAFETY: By the safety requirements. No reference to the `V` is made.
    unsafe { (*verbs.cast::<Object<V, T>>()).data.assume_init_ref() }
}

/// Drops an object's `T`, and returns its memory.
///
/// # Safety
///
/// `verbs` came from [`Blank::finish`] with this `T`, and nothing else uses it any more.
pub unsafe fn destroy<V, T>(verbs: *mut V) -> Blank<V, T> {
    let object = verbs.cast::<Object<V, T>>();
    // SAFETY: By the safety requirements.
    unsafe {
        (*object).data.assume_init_drop();
        Blank(NonNull::new_unchecked(object))
    }
}

/// Destroys an object if the kernel's `command` succeeds.
///
/// # Safety
///
/// As for [`destroy`], and `command` may be called with `verbs`.
pub unsafe fn destroy_after<V, T>(
    verbs: *mut V,
    command: unsafe extern "C" fn(*mut V) -> c_int,
) -> Result {
    // SAFETY: By the safety requirements.
    unsafe { check(command(verbs)).map(|()| drop(destroy::<V, T>(verbs))) }
}

fn contain<T>(verb: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = panic::catch_unwind(AssertUnwindSafe(verb)).unwrap_or(Err(EIO));
    if let Err(Errno(errno)) = result {
        // SAFETY: It is this thread's `errno`.
        unsafe { *libc::__errno_location() = errno };
    }
    result
}

/// Runs a verb that returns zero or an errno.
pub fn verb(body: impl FnOnce() -> Result) -> c_int {
    status(contain(body))
}

/// Runs a verb that returns a new object, or else null with `errno` set.
pub fn create<V>(body: impl FnOnce() -> Result<*mut V>) -> *mut V {
    contain(body).unwrap_or(ptr::null_mut())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_error_to_c() {
        assert_eq!(verb(|| panic::resume_unwind(Box::new(()))), libc::EIO);
        assert!(create::<u8>(|| Err(ENOMEM)).is_null());
        assert_eq!(Errno::last(), ENOMEM);
    }
}
