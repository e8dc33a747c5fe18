// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What mlxrs adds to the mlx4 and mthca ABIs for its own provider.
//!
//! The answer to the creation of a context ends with two more words, if there is room for them: the
//! signature, then the features. They are in the host's byte order.

/// Tells these words from any that Linux's drivers may come to put there.
pub const SIGNATURE: u32 = u32::from_be_bytes(*b"mlxr");
/// A user SRQ grows, given the address of its larger ring.
pub const SRQ_GROWTH: u32 = 1 << 0;
