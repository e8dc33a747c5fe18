// SPDX-License-Identifier: GPL-2.0

//! The calls that the core makes upwards. None may sleep, as most come from an interrupt handler.

use hca::event::EventType;
use kernel::prelude::*;

/// Something that has happened to a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortEvent {
    /// It has become active.
    Active,
    /// Its link has gone down.
    Down,
    /// It has a new LID.
    LidChange,
    /// Its GID table has changed.
    GidChange,
    /// Its P_Key table has changed.
    PkeyChange,
    /// The subnet manager asks clients to register with it again.
    ClientReregister,
}

/// Hears of the adapter as a whole.
pub trait DeviceEvents: Send + Sync {
    /// The adapter has failed, and has been stopped.
    fn fatal(&self);

    /// Something has happened to `port`.
    fn port(&self, port: u8, event: PortEvent);
}

/// Hears of one CQ. It is dispatched statically, because it lies on the data path.
pub trait CqEvents: Send + Sync + 'static {
    /// The CQ was armed, and has a new completion.
    fn completion(&self);

    /// The CQ has overrun, or cannot be written.
    fn error(&self);
}

impl CqEvents for KBox<dyn CqEvents> {
    #[inline]
    fn completion(&self) {
        (**self).completion();
    }

    fn error(&self) {
        (**self).error();
    }
}

/// Hears of one Ethernet port.
pub trait LinkEvents: Send + Sync {
    /// Its link has gone up or down.
    fn link_changed(&self);
}

/// Hears the asynchronous events of one QP or SRQ.
pub trait QueueEvents: Send + Sync {
    /// The adapter has raised `event`.
    fn event(&self, event: EventType);
}
