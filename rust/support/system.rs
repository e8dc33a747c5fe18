// SPDX-License-Identifier: GPL-2.0

//! Facts about the machine that drivers size their tables by.

use kernel::{
    bindings,
    sync::atomic::{
        atomic_load,
        Relaxed, //
    },
    time::{
        ClockSource,
        RealTime, //
    }, //
};

/// The size of this machine's cache lines in bytes, which may differ from the kernel's guess.
pub fn cache_line_size() -> u32 {
    // SAFETY: It only reads what was found out at boot.
    unsafe { module_bindings::cpu_cache_line_size() }
}

/// The number of CPUs that are online now.
pub fn online_cpus() -> u32 {
    // SAFETY: The counter is a static `atomic_t`, which is an aligned `i32` that C only accesses
    // atomically.
    let count = unsafe {
        atomic_load(
            (&raw mut bindings::__num_online_cpus).cast::<i32>(),
            Relaxed,
        )
    };
    count.unsigned_abs()
}

/// The number of pages of usable RAM.
pub fn ram_pages() -> usize {
    let mut info = bindings::sysinfo::default();
    // SAFETY: `info` is valid for writes.
    unsafe { bindings::si_meminfo(&mut info) };
    info.totalram
}

/// The time of day, in nanoseconds since 1970.
pub fn wall_clock() -> i64 {
    <RealTime as ClockSource>::ktime_get()
}

/// Lets other tasks run, in a loop that could otherwise keep a CPU for long.
pub fn yield_if_needed() {
    kernel::task::might_sleep();
}
