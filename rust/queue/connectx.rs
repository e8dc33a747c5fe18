// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX, ConnectX-2 and ConnectX-3.

pub mod cq;
pub mod layout;
mod receive;
pub mod roce;
pub mod send;

/// The queue formats of ConnectX.
pub enum ConnectX {}

/// The room that a QP for large sends keeps in each WQE for the packet headers, in bytes.
const LSO_ROOM: usize = 128;
