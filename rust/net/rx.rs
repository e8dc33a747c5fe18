// SPDX-License-Identifier: GPL-2.0

//! Receiving: queues, their buffers, and the packets made of those.

mod buffers;
mod incoming;
mod pool;
mod queue;
mod receiver;
mod runner;

pub use buffers::{
    BufferLayout,
    Buffers, //
};
pub use incoming::Incoming;
pub use queue::{
    Poll,
    Queue,
    Ring, //
};
pub use receiver::Receiver;
pub use runner::{
    Runner,
    Verdict, //
};

pub(crate) use runner::METADATA_OPS;
