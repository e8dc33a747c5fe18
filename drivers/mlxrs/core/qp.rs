// SPDX-License-Identifier: GPL-2.0

//! The contexts and the states of QPs.

pub mod rss;
#[cfg(MODULE)]
pub mod state;
pub mod transition;
