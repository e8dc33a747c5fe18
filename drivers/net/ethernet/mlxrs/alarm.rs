// SPDX-License-Identifier: GPL-2.0

//! How code that cannot sleep asks a port's worker for something.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    }, //
};
use mlxrs_core::client::LinkEvents;
use support::{
    new_irq_lock,
    IrqLock, //
};

/// Has the worker run now. It owns the worker, so dropping it may sleep.
pub(crate) type Bell = KBox<dyn Fn() + Send + Sync>;

/// What is wanted of one port's worker. Without a bell, it may be dropped in any context.
#[pin_data]
pub(crate) struct Alarm {
    link: Atomic<bool>,
    restart: Atomic<bool>,
    #[pin]
    bell: IrqLock<Option<Bell>>,
}

impl Alarm {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let alarm = pin_init!(Self {
            link: Atomic::new(false),
            restart: Atomic::new(false),
            bell <- new_irq_lock!(None),
        });
        Arc::pin_init(alarm, GFP_KERNEL)
    }

    /// Connects or disconnects the worker.
    pub(crate) fn set_bell(&self, bell: Option<Bell>) {
        let old = self.bell.with(|place| core::mem::replace(place, bell));
        drop(old);
    }

    pub(crate) fn ring(&self) {
        self.bell.with(|bell| bell.as_ref().map(|bell| bell()));
    }

    /// Asks for new rings at the worker's next run. That limits the rate if they fail too.
    #[cold]
    pub(crate) fn request_restart(&self) {
        self.restart.store(true, Relaxed);
    }

    pub(crate) fn take_restart(&self) -> bool {
        self.restart.xchg(false, Full)
    }

    /// Asks for the link to be looked at, at the worker's next run.
    pub(crate) fn request_link_check(&self) {
        self.link.store(true, Relaxed);
    }

    pub(crate) fn take_link_check(&self) -> bool {
        self.link.xchg(false, Full)
    }
}

impl LinkEvents for Alarm {
    fn link_changed(&self) {
        self.request_link_check();
        self.ring();
    }
}
