// SPDX-License-Identifier: GPL-2.0

//! Receiving: queues, their buffers, and the packets made of those.

mod buffers;
mod incoming;
mod pool;
mod queue;

pub use buffers::{
    BufferLayout,
    Buffers,
    Receiver,
    Verdict, //
};
pub use incoming::Incoming;
pub use queue::{
    Poll,
    Queue,
    Ring, //
};
