// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks of an RDMA device through libibverbs. They run in a guest, as `verbs-check`.

#![deny(unsafe_code)]

pub mod bench;
pub mod callers;
pub mod cases;
pub mod churn;
pub mod datapath;
pub mod exhaust;
pub mod failing;
mod frames;
pub mod outlive;
mod pattern;
mod rig;
mod sequence;
mod socket;
pub mod traffic;
mod usage;
#[expect(unsafe_code)]
mod verbs;
