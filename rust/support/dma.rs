// SPDX-License-Identifier: GPL-2.0

//! Coherent memory that a device and several CPUs use at once.
//!
//! It is seen as [`Word`]s, which are only accessed with volatile reads and writes. Their bytes are
//! never swapped. All of it starts zeroed, and keeps its [`Function`] bound.

mod entries;
mod memory;
mod pool;
mod slots;

pub use entries::Entries;
pub use memory::{
    join,
    load,
    store,
    Buffer,
    Pages,
    Pair,
    Unit,
    Word, //
};
pub use pool::{
    Block,
    Pool, //
};
pub use slots::{
    Placement,
    Slots, //
};
