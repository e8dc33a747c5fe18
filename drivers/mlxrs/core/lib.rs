// SPDX-License-Identifier: GPL-2.0

//! Runs a ConnectX or InfiniHost adapter: firmware commands, ICM, EQs and hardware objects.
//!
//! It knows nothing of ib_core or net_device. The objects that it hands out give their resources
//! back when they are dropped, and it calls upwards only through the traits in `client`.
//!
//! The modules that are not marked `cfg(MODULE)` use no kernel API, and are tested on the host.

#![cfg_attr(not(MODULE), no_std, allow(dead_code))]
#![forbid(unsafe_code)]

pub mod address;
pub mod caps;
pub mod hal;
pub mod icm;
pub mod id;
pub mod mtt;
pub mod qp;

#[cfg(MODULE)]
pub mod av;
#[cfg(MODULE)]
pub mod client;
#[cfg(MODULE)]
pub mod clock;
#[cfg(MODULE)]
pub mod cmd;
#[cfg(MODULE)]
pub mod cq;
#[cfg(MODULE)]
pub mod crash_dump;
#[cfg(MODULE)]
pub mod eq;
#[cfg(MODULE)]
pub mod ethernet;
#[cfg(MODULE)]
pub mod events;
#[cfg(MODULE)]
pub mod firmware;
#[cfg(MODULE)]
pub mod groups;
#[cfg(MODULE)]
pub mod hca;
#[cfg(MODULE)]
pub mod health;
#[cfg(MODULE)]
mod mcg;
#[cfg(MODULE)]
pub mod mpt;
#[cfg(MODULE)]
pub mod pd;
#[cfg(MODULE)]
pub mod port;
#[cfg(MODULE)]
pub mod profile;
#[cfg(MODULE)]
pub mod records;
#[cfg(MODULE)]
pub mod registry;
#[cfg(MODULE)]
mod reset;
#[cfg(MODULE)]
pub mod rings;
#[cfg(MODULE)]
mod rule;
#[cfg(MODULE)]
pub mod srq;
#[cfg(MODULE)]
pub mod tables;
#[cfg(MODULE)]
pub mod undo;
