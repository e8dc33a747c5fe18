// SPDX-License-Identifier: GPL-2.0

//! A device's clock, as user space sees it in `/dev/ptp*`.
//!
//! C header: [`include/linux/ptp_clock_kernel.h`](srctree/include/linux/ptp_clock_kernel.h)

use crate::{
    bindings::{
        self,
        ptp_clock_info, //
    },
    ethtool::write_string, //
};
use core::ptr;
use kernel::{
    device::Device,
    error::from_err_ptr,
    prelude::*,
    sync::Arc,
    time::NSEC_PER_SEC,
    types::Opaque, //
};

/// A clock that can be set and steered. Times are in nanoseconds.
#[vtable]
pub trait Clock: Send + Sync + 'static {
    /// The most by which its frequency can be changed, in parts per billion.
    const MAX_ADJUSTMENT: i32;

    /// Reads it.
    fn time(&self) -> i64;

    /// Sets it.
    fn set_time(&self, time: i64);

    /// Moves it.
    fn adjust_time(&self, delta: i64);

    /// Makes it run faster than its nominal rate, by 2<sup>-16</sup> parts per million.
    fn adjust_frequency(&self, scaled_ppm: i64);
}

#[repr(C)]
struct Entry<T> {
    info: Opaque<ptp_clock_info>,
    clock: Arc<T>,
}

/// A registered clock. Dropping it waits until no callback runs.
///
/// # Invariants
///
/// `raw` is registered with the `info` of `entry`, or is null in a kernel without PTP.
pub struct Registration<T: Clock> {
    raw: *mut bindings::ptp_clock,
    _entry: KBox<Entry<T>>,
}

// SAFETY: Any thread may unregister a clock, and `T` is `Send` and `Sync`.
unsafe impl<T: Clock> Send for Registration<T> {}

// SAFETY: A shared reference only reads the index, which never changes.
unsafe impl<T: Clock> Sync for Registration<T> {}

impl<T: Clock> Registration<T> {
    /// Registers `clock` as a child of `parent`.
    pub fn new(parent: &Device, name: &CStr, clock: Arc<T>) -> Result<Self> {
        let mut info = ptp_clock_info {
            owner: (&raw mut kernel::bindings::__this_module).cast(),
            max_adj: T::MAX_ADJUSTMENT,
            adjfine: Some(Self::adjfine),
            adjtime: Some(Self::adjtime),
            gettime64: Some(Self::gettime),
            settime64: Some(Self::settime),
            ..ptp_clock_info::default()
        };
        write_string(&mut info.name, fmt!("{}", name));
        let info = Opaque::new(info);
        let entry = KBox::new(Entry { info, clock }, GFP_KERNEL)?;
        let (info, parent) = (ptr::from_ref(&*entry), ptr::from_ref(parent));
        // SAFETY: The entry starts with the structure, and stays in place until the clock is
        // unregistered. `Device` is transparent over `struct device`.
        let raw = from_err_ptr(unsafe {
            bindings::ptp_clock_register(info.cast_mut().cast(), parent.cast_mut().cast())
        })?;
        // INVARIANT: Done above.
        Ok(Self { raw, _entry: entry })
    }

    /// The number in the name of its device file, unless the kernel lacks PTP.
    pub fn index(&self) -> Option<u32> {
        // SAFETY: By the invariant a clock that is not null is registered.
        let index = (!self.raw.is_null()).then(|| unsafe { bindings::ptp_clock_index(self.raw) });
        index?.try_into().ok()
    }

    /// # Safety
    ///
    /// The caller is a callback of the clock of a `Registration<T>`, and was given `info`.
    unsafe fn clock<'a>(info: *mut ptp_clock_info) -> &'a T {
        // SAFETY: `info` is the first field of an entry, which outlasts the callbacks.
        unsafe { &(*info.cast::<Entry<T>>()).clock }
    }

    /// # Safety
    ///
    /// It is called as the callback of that name.
    unsafe extern "C" fn adjfine(info: *mut ptp_clock_info, scaled_ppm: c_long) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe { Self::clock(info) }.adjust_frequency(scaled_ppm as i64);
        0
    }

    /// # Safety
    ///
    /// It is called as the callback of that name.
    unsafe extern "C" fn adjtime(info: *mut ptp_clock_info, delta: i64) -> c_int {
        // SAFETY: By the safety requirements.
        unsafe { Self::clock(info) }.adjust_time(delta);
        0
    }

    /// # Safety
    ///
    /// It is called as the callback of that name.
    unsafe extern "C" fn gettime(
        info: *mut ptp_clock_info,
        out: *mut bindings::timespec64,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        let (time, out) = unsafe { (Self::clock(info).time(), &mut *out) };
        out.tv_sec = time.div_euclid(NSEC_PER_SEC);
        // CAST: It is less than a billion.
        out.tv_nsec = time.rem_euclid(NSEC_PER_SEC) as c_long;
        0
    }

    /// # Safety
    ///
    /// It is called as the callback of that name.
    unsafe extern "C" fn settime(
        info: *mut ptp_clock_info,
        time: *const bindings::timespec64,
    ) -> c_int {
        // SAFETY: By the safety requirements.
        let (clock, time) = unsafe { (Self::clock(info), &*time) };
        let seconds = time.tv_sec.saturating_mul(NSEC_PER_SEC);
        clock.set_time(seconds.saturating_add(time.tv_nsec as i64));
        0
    }
}

impl<T: Clock> Drop for Registration<T> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: By the invariant it is registered.
            unsafe { bindings::ptp_clock_unregister(self.raw) };
        }
    }
}
