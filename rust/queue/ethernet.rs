// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The queues of an Ethernet port, which only ConnectX has.
//!
//! Each QP here has one queue and a CQ to itself, and completes every WQE in order.

pub mod cq;
pub mod receive;
pub mod send;
