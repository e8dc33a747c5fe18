// SPDX-License-Identifier: GPL-2.0

//! The ICM, an address space in which the adapter keeps its tables.
//!
//! The driver backs it with host memory on demand. A card with memory of its own keeps the tables
//! there instead, and only needs the [`plan`].

#[cfg(MODULE)]
pub(crate) mod memory;
pub mod plan;
#[cfg(MODULE)]
pub(crate) mod table;
