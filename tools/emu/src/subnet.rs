// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What lies outside an adapter's transport: messages, ports, management agents and the switch.

mod switch;

pub(crate) use switch::{Forwarding, Switch};
pub(crate) use wire::{
    mtu_bytes, Agent, Atomic, Extra, Message, Operation, Payload, Port, Response, GIDS,
};
