// SPDX-License-Identifier: GPL-2.0

//! What differs between the chips.
//!
//! Each hardware block has a small trait. Those in `blocks` and [`QpHal`] serve commands, and are
//! reached through the `Model` of a card. `QueueHal` and `EqHal` lie on the data path, and are
//! dispatched statically. A difference that is only a value goes into [`Features`] instead.
//!
//! [`Features`]: crate::caps::Features
//! [`QpHal`]: crate::qp::transition::QpHal

#[cfg(MODULE)]
pub mod arbel;
#[cfg(MODULE)]
pub mod blocks;
pub mod connectx;
pub mod infinihost;
#[cfg(MODULE)]
pub mod models;
#[cfg(MODULE)]
pub mod tavor;
