// SPDX-License-Identifier: GPL-2.0

//! The driver's tracepoints, which `include/trace/events/mlxrs.h` declares.

use kernel::device::Device;
use module_bindings as bindings;

/// What a tracepoint records. It is shown as `DEVICE WHAT object=N DETAIL=VALUE`.
pub struct Step<'a> {
    /// What happened.
    pub what: &'a str,
    /// The number of the object that it happened to.
    pub object: u32,
    /// The name and value of one more fact.
    pub detail: (&'a str, u64),
}

macro_rules! tracepoints {
    ($($(#[$doc:meta])* $name:ident = $enabled:ident, $record:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name<'a>(device: &impl AsRef<Device>, step: impl FnOnce() -> Step<'a>) {
            // SAFETY: It only tests a static key.
            if unsafe { bindings::$enabled() } {
                let Step { what, object, detail: (detail, value) } = step();
                // CAST: `Device` is a transparent wrapper of an `Opaque<bindings::device>`.
                let device = core::ptr::from_ref(device.as_ref()).cast();
                // SAFETY: The device is valid, and each text has the length that follows it.
                unsafe {
                    bindings::$record(
                        device,
                        what.as_ptr(),
                        what.len(),
                        object,
                        detail.as_ptr(),
                        detail.len(),
                        value,
                    )
                }
            }
        }
    )*};
}

tracepoints! {
    /// A firmware command starts.
    command = trace_mlxrs_command_enabled, trace_mlxrs_command;
    /// It has ended.
    answer = trace_mlxrs_answer_enabled, trace_mlxrs_answer;
    /// An event has been taken from an event queue.
    event = trace_mlxrs_event_enabled, trace_mlxrs_event;
    /// A resize of a CQ has reached a phase.
    resize = trace_mlxrs_resize_enabled, trace_mlxrs_resize;
}
