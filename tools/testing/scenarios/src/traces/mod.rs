// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compares what the C drivers and mlxrs give the firmware during one workload.

pub mod compare;
pub mod record;
pub mod table;
