// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What passes between the nodes of an emulated fabric, and the ports that it passes through.
//!
//! This crate follows the InfiniBand and IP specifications, and knows no adapter's programming
//! interface. Adapters and the switch both build on it.

#![forbid(unsafe_code)]

pub mod agent;
mod buffer;
mod counters;
mod message;
pub mod offload;
mod packets;
mod port;

pub use agent::Agent;
pub use buffer::Buffer;
pub use counters::{Counters, Traffic};
pub use message::{mtu_bytes, Atomic, Extra, Message, Operation, Payload, Response};
pub use port::{Port, GIDS};
