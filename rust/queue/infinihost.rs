// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What Tavor and Arbel share.
//!
//! Their WQEs are chained: a doorbell describes the first WQE of a batch, and the header of each
//! WQE describes the one after it.

pub(crate) mod chain;
mod cqe;
pub mod layout;
