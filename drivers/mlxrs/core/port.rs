// SPDX-License-Identifier: GPL-2.0

//! Ports, and above all InfiniBand ones.

pub mod changes;
pub mod control;
pub mod state;
