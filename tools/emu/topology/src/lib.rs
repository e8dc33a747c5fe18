// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The nodes and cables of an InfiniBand fabric, and the file in which `ibnetdiscover` lists them.

#![forbid(unsafe_code)]

mod file;
mod graph;
mod line;
mod rate;

pub use file::{MAX_FILE_BYTES, MAX_NODES};
pub use graph::{Cable, End, Host, Kind, Node, Topology, MELLANOX};
pub use rate::{Rate, Speed, Width};
