// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests and the demonstration that run in the lab's guests, driven from the host.

pub mod counts;
pub mod fabric;
pub mod parity;
pub mod plan;
pub mod setup;
pub mod suite;
pub mod traces;
pub mod transfer;
pub mod workload;
