// SPDX-License-Identifier: GPL-2.0

//! The numbers that name objects: QPNs, CQNs, MPT indices and their like.

#[cfg(MODULE)]
pub mod allocator;
pub mod bitmap;
