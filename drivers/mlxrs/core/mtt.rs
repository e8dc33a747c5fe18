// SPDX-License-Identifier: GPL-2.0

//! The memory translation table, which lists the pages of every region and ring.

pub mod segments;
#[cfg(MODULE)]
pub mod table;
