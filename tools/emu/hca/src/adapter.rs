// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter as its owner sees it.
//!
//! `lifecycle` has the type. Each of its faces has a file that builds on `lifecycle` alone:
//! `bars` and `config_space` face the host, and `link` and `frames` face the fabric.

mod activity;
mod bars;
mod config_space;
mod frames;
mod lifecycle;
mod link;
mod warnings;

pub use self::activity::ACTIVITY;
pub use self::lifecycle::Adapter;
