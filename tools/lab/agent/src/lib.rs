// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the lab, the agent in each guest, and the programs that call on a lab have in common.

pub mod client;
mod protocol;
pub mod terminal;
mod tunnel;

pub use protocol::*;
pub use tunnel::Tunnels;
