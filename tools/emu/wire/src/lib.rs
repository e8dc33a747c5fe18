// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What passes between the nodes of an emulated fabric, and the ports that it passes through.
//!
//! This crate follows the InfiniBand, Ethernet and IP specifications, and knows no adapter's programming
//! interface. Adapters and switches both build on it.

#![forbid(unsafe_code)]

pub mod agent;
mod buffer;
mod burst;
mod counters;
mod envelope;
mod frame;
mod icrc;
pub mod offload;
mod packet;
mod payload;
mod port;
mod roce;
mod transport_headers;

pub use agent::Agent;
pub use buffer::Buffer;
pub use burst::{mtu_bytes, Atomic, Burst, Extra, Operation, Psn, Verdict};
pub use counters::{Counters, Traffic};
pub use envelope::{Encapsulation, Envelope, Udp};
pub use frame::{Frame, VlanTag};
pub use payload::Payload;
pub use port::{Offer, Port, GIDS};
pub use roce::RoceError;
