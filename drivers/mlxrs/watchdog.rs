// SPDX-License-Identifier: GPL-2.0

//! Noticing that the adapter has failed, and standing in for its interrupts from then on.
//!
//! Consumers wait for their requests before they let go of a device. Once it is stopped, polling a
//! kernel CQ flushes them, and the watchdog wakes whoever has armed one. Doing that by the clock
//! keeps the cost out of posting, and keeps a consumer's handler from running inside its own call.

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
use mlxrs_core::{
    cmd::Cmd,
    events::Listeners,
    health::ErrorBuffer, //
};
use mlxrs_ib::{
    Client,
    CqHandler,
    Parts, //
};
use support::periodic::{
    Periodic,
    Task, //
};

const CHECK_INTERVAL: Delta = Delta::from_secs(1);
const FLUSH_INTERVAL: Delta = Delta::from_millis(10);

/// How long consumers may take to let go before the log says so.
const PATIENCE: Delta = Delta::from_secs(10);

pub(crate) struct Watchdog {
    error_buffer: Option<ErrorBuffer>,
    /// Since when the device has been leaving, and after how long that is next worth a message.
    waiting: Option<(Instant<Monotonic>, Delta)>,
    client: Arc<Client>,
    cmd: Arc<Cmd>,
    listeners: Arc<Listeners<CqHandler>>,
}

impl Watchdog {
    pub(crate) fn start(parts: &Parts) -> Result<Periodic<Self>> {
        let watchdog = Self {
            error_buffer: ErrorBuffer::find(&parts.hca),
            waiting: None,
            client: parts.client.clone(),
            cmd: parts.hca.cmd.clone(),
            listeners: parts.listeners.clone(),
        };
        Periodic::new(parts.hca.function(), watchdog, static_lock_class!())
    }

    /// Says who holds up the device's removal, at intervals that double.
    fn check_consumers(&mut self) {
        if !self.client.is_leaving() {
            return;
        }
        let (since, due) = self.waiting.get_or_insert((Instant::now(), PATIENCE));
        if since.elapsed() < *due {
            return;
        }
        if let Some(held) = self.client.describe_holders() {
            dev_warn!(
                self.cmd.function(),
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
        if let Some(error_buffer) = &self.error_buffer {
            error_buffer.check();
        }
        self.check_consumers();
        if !self.cmd.is_stopped() {
            return CHECK_INTERVAL;
        }
        self.listeners.wake_armed_cqs();
        FLUSH_INTERVAL
    }
}
