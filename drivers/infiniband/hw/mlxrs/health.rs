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
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use rdma::device::DeviceHandle;
use support::{
    pci::Registers,
    periodic::{
        Periodic,
        Task, //
    }, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);
const FLUSH_INTERVAL: Delta = Delta::from_millis(10);

/// How long consumers may take to let go before the log says so.
const PATIENCE: Delta = Delta::from_secs(10);

/// As much of the error buffer as is read.
const MAX_WORDS: usize = 16;

/// Where firmware writes when it halts.
struct ErrorBuffer {
    registers: Registers,
    /// The offsets of its words in the mapping.
    offsets: Range<usize>,
    /// How many of them are zero on a healthy adapter.
    telling: usize,
}

impl ErrorBuffer {
    fn map<C: Chip>(hardware: &Hardware<C>, words: usize) -> Result<Self> {
        let (info, function) = (&hardware.about.info, hardware.function());
        let bar = C::error_buffer_bar(info);
        // InfiniHost gives a bus address, and a BAR is aligned to its size.
        let start = usize::try_from(info.error_buffer() % function.resource_len(bar)?.max(1))?;
        let offsets = start % 8..start % 8 + 4 * words.min(MAX_WORDS);
        let mapped = offsets.end.next_multiple_of(8);
        Ok(Self {
            registers: Registers::map(function, bar, start - offsets.start, mapped)?,
            offsets,
            telling: C::TELLING_ERROR_WORDS,
        })
    }

    /// Its contents, if firmware has halted.
    fn failure(&self) -> Option<[u32; MAX_WORDS]> {
        let read = || (self.offsets.clone().step_by(4)).map(|at| self.registers.read32(at));
        read().take(self.telling).find(|&word| word != 0)?;
        let mut words = read();
        Some(core::array::from_fn(|_| words.next().unwrap_or(0)))
    }
}

pub(crate) struct Watchdog {
    error_buffer: Option<ErrorBuffer>,
    /// Since when the device has been leaving, and after how long that is next worth a message.
    waiting: Option<(Instant<Monotonic>, Delta)>,
    device: DeviceHandle,
    firmware: Arc<Firmware>,
    listeners: Arc<Listeners>,
}

impl Watchdog {
    pub(crate) fn start<C: Chip>(
        hardware: &Hardware<C>,
        listeners: &Arc<Listeners>,
    ) -> Result<Periodic<Self>> {
        // Without the buffer, a failure shows when the next command times out.
        let error_buffer = match hardware.about.info.error_buffer_words() {
            0 => None,
            words => ErrorBuffer::map(hardware, words as usize)
                .inspect_err(|_| dev_warn!(hardware, "cannot map the error buffer\n"))
                .ok(),
        };
        let watchdog = Self {
            error_buffer,
            waiting: None,
            device: hardware.device.clone(),
            firmware: hardware.firmware.clone(),
            listeners: listeners.clone(),
        };
        Periodic::new(hardware.function(), watchdog, static_lock_class!())
    }

    fn check_firmware(&self) {
        let failure = || self.error_buffer.as_ref()?.failure();
        if let Some(words) = self.firmware.while_running(failure).flatten() {
            dev_err!(
                self.firmware.function(),
                "catastrophic error: {:08x?}\n",
                words
            );
            self.firmware.abandon();
        }
    }

    /// Says who holds up the device's removal, at intervals that double.
    fn check_consumers(&mut self) {
        let Some(census) = self.device.leaving() else {
            return;
        };
        let (since, due) = self.waiting.get_or_insert((Instant::now(), PATIENCE));
        if since.elapsed() < *due {
            return;
        }
        if let Ok(held) = census.describe() {
            dev_warn!(
                self.firmware.function(),
                "waiting for consumers to let go of the device: after {} s they hold {}\n",
                due.as_millis() / 1000,
                &*held
            );
            *due += *due;
        }
    }
}

impl Task for Watchdog {
    fn run(&mut self) -> Delta {
        self.check_firmware();
        self.check_consumers();
        if !self.firmware.is_stopped() {
            return CHECK_INTERVAL;
        }
        self.listeners.wake_armed_cqs();
        FLUSH_INTERVAL
    }
}
