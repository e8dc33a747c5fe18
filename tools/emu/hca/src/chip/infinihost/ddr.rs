// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The DDR memory on an InfiniHost card.

/// Where DDR appears among bus addresses: above any guest's RAM.
pub(super) const DDR_START: u64 = 0xf_fe00_0000_0000;
pub(super) const DDR_SIZE: u64 = 128 << 20;
/// The address of the last byte.
pub(super) const DDR_END: u64 = DDR_START + DDR_SIZE - 1;
/// Tavor's firmware lives at the top of DDR.
pub(super) const FIRMWARE_START: u64 = DDR_START + DDR_SIZE - (6 << 20);
/// Tavor divides the MTT in its DDR into segments of at least this many bytes.
pub(super) const MTT_SEGMENT_SIZE: u64 = 64;
