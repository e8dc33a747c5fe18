// SPDX-License-Identifier: GPL-2.0

//! The tables of C callbacks, which call a driver.

mod context;
pub(crate) mod ethtool;
pub(crate) mod netdev;
pub(crate) mod queue_stats;
