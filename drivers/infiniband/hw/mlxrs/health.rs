// SPDX-License-Identifier: GPL-2.0

//! Noticing that the adapter has failed, and standing in for its interrupts from then on.
//!
//! Consumers wait for their requests before they let go of a device. Once it is stopped, polling a
//! kernel CQ flushes them, and this wakes whoever has armed one. Doing so by the clock keeps the
//! cost out of posting, and a consumer's handler out of its own call.

use crate::{
    chip::Chip,
    events::Listeners,
    firmware::Firmware,
    hardware::Hardware, //
};
use core::ops::Range;
use kernel::{
    prelude::*,
    static_lock_class,
    sync::Arc,
    time::Delta, //
};
use support::{
    pci::Registers,
    periodic::{
        Periodic,
        Task, //
    }, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);
const FLUSH_INTERVAL: Delta = Delta::from_millis(10);

/// As much of the error buffer as is read.
const MAX_WORDS: usize = 16;

pub(crate) struct Watchdog {
    /// Firmware writes here when it halts.
    error_buffer: Registers,
    /// The offsets of its words in the mapping.
    offsets: Range<usize>,
    firmware: Arc<Firmware>,
    listeners: Arc<Listeners>,
}

impl Watchdog {
    pub(crate) fn start<C: Chip>(
        hardware: &Hardware<C>,
        listeners: &Arc<Listeners>,
    ) -> Result<Periodic<Self>> {
        let (info, function) = (&hardware.about.info, hardware.function());
        let bar = C::error_buffer_bar(info);
        // InfiniHost gives a bus address, and a BAR is aligned to its size.
        let start = usize::try_from(info.error_buffer() % function.resource_len(bar)?.max(1))?;
        let size = 4 * (info.error_buffer_words() as usize).clamp(1, MAX_WORDS);
        let offsets = start % 8..start % 8 + size;
        let mapped = offsets.end.next_multiple_of(8);
        let watchdog = Self {
            error_buffer: Registers::map(function, bar, start - offsets.start, mapped)
                .inspect_err(|_| dev_err!(function, "cannot map the error buffer\n"))?,
            offsets,
            firmware: hardware.firmware.clone(),
            listeners: listeners.clone(),
        };
        Periodic::new(function, watchdog, static_lock_class!())
    }

    fn check(&self) {
        let mut words = [0; MAX_WORDS];
        for (word, offset) in words.iter_mut().zip(self.offsets.clone().step_by(4)) {
            *word = self.error_buffer.read32(offset);
        }
        if words != [0; MAX_WORDS] {
            dev_err!(
                self.firmware.function(),
                "catastrophic error: {:08x?}\n",
                words
            );
            self.firmware.abandon();
        }
    }
}

impl Task for Watchdog {
    fn run(&self) -> Delta {
        if self.firmware.is_running() {
            self.check();
        }
        if !self.firmware.is_stopped() {
            return CHECK_INTERVAL;
        }
        self.listeners.wake_armed_cqs();
        FLUSH_INTERVAL
    }
}
