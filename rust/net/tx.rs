// SPDX-License-Identifier: GPL-2.0

//! Sending: queues, and the packets that they hold while the device reads them.
//!
//! A queue mirrors the device's ring of descriptors. A packet takes one or more adjacent *slots*,
//! and is named by the *counter* of its first: a wrapping `u32` whose low bits select a slot.
//! The queue does the flow control and the byte queue limits that follow from that.

mod completions;
mod in_flight;
mod outgoing;
mod queue;

pub use completions::Completions;
pub use outgoing::{
    Committed,
    Mapped,
    Outgoing,
    Segmentation,
    MAX_SEGMENTS, //
};
pub use queue::{
    Loaded,
    Queue,
    Ring, //
};
