// SPDX-License-Identifier: GPL-2.0

//! Posting to kernel queues and polling them.
//!
//! The `queue` crate builds the WQEs and reads the CQEs. This adds the locks, and the IDs of the
//! requests. Posters hold a work queue's own lock and pollers the CQ's, and each side has its own
//! end of the queue's [ring of IDs](rdma::wq).

pub(crate) mod cq;
mod members;
mod packet;
mod poll;
pub(crate) mod post;
pub(crate) mod qp;
mod sges;
pub(crate) mod srq;
mod wc;
