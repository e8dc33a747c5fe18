// SPDX-License-Identifier: GPL-2.0

//! Work that runs again and again until it is dropped.
//!
//! The `kernel` crate's work items cannot be cancelled, so one could outlive its module's code.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use crate::pci::Function;
use core::cell::UnsafeCell;
use kernel::{
    bindings,
    container_of,
    prelude::*,
    static_lock_class,
    sync::LockClassKey,
    time::{
        msecs_to_jiffies,
        Delta, //
    },
    types::Opaque, //
};

/// Something that is done from time to time.
pub trait Task: Send + 'static {
    /// Does it once, and returns how long to wait until the next time. May sleep.
    fn run(&mut self) -> Delta;
}

#[pin_data]
struct Item<T> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    task: UnsafeCell<T>,
    /// If the item is leaked, this keeps the module that has its code loaded.
    _function: Function,
}

/// Keeps a [`Task`] running on the system's workqueue. Dropping it waits for a run in progress.
///
/// # Invariants
///
/// The item's `work` is initialised, with [`Item::run`] as its function.
pub struct Periodic<T: Task>(Pin<KBox<Item<T>>>);

// SAFETY: A work item may be cancelled from any thread, and `T` is `Send`.
unsafe impl<T: Task> Send for Periodic<T> {}

// SAFETY: A shared reference can only queue the work, which any thread may do.
unsafe impl<T: Task> Sync for Periodic<T> {}

impl<T: Task> Item<T> {
    /// # Safety
    ///
    /// `work` belongs to the item of a [`Periodic<T>`] whose drop has not returned.
    unsafe fn queue(work: *mut bindings::delayed_work, delay: Delta) {
        let millis = delay.as_millis_ceil().max(0).try_into().unwrap_or(u32::MAX);
        // SAFETY: The system's workqueues always exist. The work is initialised, and is disabled
        // before it is freed.
        unsafe {
            bindings::queue_delayed_work_on(
                bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                bindings::system_dfl_long_wq,
                work,
                msecs_to_jiffies(millis),
            )
        };
    }

    /// # Safety
    ///
    /// `work` was queued by [`Item::queue`].
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: `work` is part of an item, and `Periodic::drop` waits for this call. Only this
        // uses the task, and a work item that keeps to one queue never runs twice at once.
        unsafe {
            let work = container_of!(work, bindings::delayed_work, work);
            let item = container_of!(Opaque::cast_from(work).cast_mut(), Self, work);
            Self::queue(work, (*(*item).task.get()).run());
        }
    }
}

/// It is neither generic nor inlined, since lockdep wants a key's name at one address.
///
/// # Safety
///
/// `timer` is valid for writing, and is that of a `delayed_work`.
#[inline(never)]
unsafe fn init_timer(timer: *mut bindings::timer_list) {
    // SAFETY: By the safety requirements. The name and the key are static.
    unsafe {
        bindings::timer_init_key(
            timer,
            Some(bindings::delayed_work_timer_fn),
            bindings::TIMER_IRQSAFE,
            c"Periodic::timer".as_char_ptr(),
            static_lock_class!().as_ptr(),
        );
    }
}

impl<T: Task> Periodic<T> {
    /// Runs `task` soon, and from then on as often as it asks.
    ///
    /// To lockdep a run holds a lock of class `work_key`, and dropping the result takes it.
    pub fn new(function: &Function, task: T, work_key: Pin<&'static LockClassKey>) -> Result<Self> {
        let item = pin_init!(Item {
            // INVARIANT: Initialised here.
            work <- Opaque::ffi_init(|slot: *mut bindings::delayed_work| {
                // SAFETY: `slot` is valid for writes, and the names and keys are static.
                unsafe {
                    bindings::init_work_with_key(
                        &raw mut (*slot).work,
                        Some(Item::<T>::run),
                        false,
                        c"Periodic::work".as_char_ptr(),
                        work_key.as_ptr(),
                    );
                    init_timer(&raw mut (*slot).timer);
                }
            }),
            task: UnsafeCell::new(task),
            _function: function.clone(),
        });
        let periodic = Self(KBox::pin_init(item, GFP_KERNEL)?);
        // SAFETY: The work is that of `periodic`.
        unsafe { Item::<T>::queue(periodic.0.work.get(), Delta::ZERO) };
        Ok(periodic)
    }

    /// Has the next run start now, or as soon as one in progress has ended.
    pub fn hasten(&self) {
        // SAFETY: The system's workqueues always exist, and the work is initialised.
        unsafe {
            bindings::mod_delayed_work_on(
                bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                bindings::system_dfl_long_wq,
                self.0.work.get(),
                0,
            )
        };
    }
}

impl<T: Task> Drop for Periodic<T> {
    fn drop(&mut self) {
        // SAFETY: The work is initialised, by the type invariant. Once it is disabled, a run in
        // progress cannot queue it again.
        unsafe { bindings::disable_delayed_work_sync(self.0.work.get()) };
    }
}
