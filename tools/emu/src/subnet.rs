// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What lies outside an adapter's transport: messages, ports, management agents and the switch.

mod agent;
mod counters;
mod message;
mod packets;
mod port;
mod switch;

pub(crate) use agent::Agent;
pub(crate) use message::{Atomic, Extra, Message, Operation, Payload, Response};
pub(crate) use port::{Port, GIDS};
pub(crate) use switch::{Forwarding, Switch};

/// The bytes in an MTU, given its code.
pub(crate) fn mtu_bytes(code: u8) -> usize {
    128 << code.clamp(1, 5)
}
