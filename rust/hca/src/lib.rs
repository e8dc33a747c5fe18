// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Wire formats of Mellanox ConnectX and InfiniHost adapters.
//!
//! Every structure that crosses between host and adapter is declared here once, for the driver and
//! the emulator alike. The top-level modules hold what all chips share; [`connectx`] and
//! [`infinihost`] hold the rest. Nothing in this crate touches hardware, and no value makes it
//! panic.
//!
//! A structure is a `Copy` array of 32-bit words in wire (big-endian) byte order, so its words can
//! be stored to a ring or a register as they are:
//!
//! ```
//! use hca::wqe::DataSegment;
//!
//! let segment = DataSegment::zeroed().with_length(0x100).with_key(7);
//!
//! assert_eq!(segment.length(), 0x100);
//! assert_eq!(segment.to_bytes()[..8], [0, 0, 1, 0, 0, 0, 0, 7]);
//! assert_eq!(DataSegment::FIELD.key.word(), 1);
//! ```

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(CONFIG_RUST), no_std)]
#![forbid(unsafe_code)]

#[macro_use]
mod codes;
#[macro_use]
mod layout;

pub mod abi;
pub mod command;
pub mod connectx;
pub mod event;
pub mod firmware;
pub mod infinihost;
pub mod mad;
pub mod memory;
pub mod multicast;
pub mod packet;
pub mod qp;
pub mod registers;
pub mod wqe;

pub use layout::{Field, Layout};

/// The PCI vendor ID of Mellanox.
pub const PCI_VENDOR_MELLANOX: u16 = 0x15b3;
/// The PCI vendor ID of Topspin, who sold InfiniHost adapters too.
pub const PCI_VENDOR_TOPSPIN: u16 = 0x1867;

/// Log2 of the adapter's own page, the unit of context memory and the base of page-size fields.
pub const PAGE_SHIFT: u8 = 12;
/// The adapter's own page, in bytes.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;
