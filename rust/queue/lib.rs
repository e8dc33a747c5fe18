// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds WQEs and reads CQEs, over memory and doorbells that the caller provides.
//!
//! Nothing here allocates, takes a lock or knows the IDs of work requests, so the same code can run
//! in the kernel, in a user library and in tests on the host.
//!
//! Each kind of queue states what it needs of a chip as a small trait, such as
//! [`send::SendFormat`]. [`ConnectX`], [`Tavor`] and [`Arbel`] implement them.
//!
//! A position in a queue is a *counter*: a wrapping `u32` whose low bits select a slot. A *unit*
//! is 16 bytes, and words are in the adapter's byte order.

#![cfg_attr(not(MODULE), no_std)]
#![forbid(unsafe_code)]

mod arbel;
pub mod connectx;
pub mod cq;
pub mod cqe;
mod error;
pub mod ethernet;
pub mod infinihost;
pub mod inline;
pub mod layout;
pub mod memory;
pub mod receive;
pub mod segment;
pub mod send;
pub mod srq;
mod tavor;
pub mod wq;
pub mod wqe;

pub use arbel::Arbel;
pub use connectx::ConnectX;
pub use error::{Error, Result};
pub use tavor::Tavor;
