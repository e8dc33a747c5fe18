// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A minimal driver and subnet manager for every chip.

mod driver;
mod objects;
mod queues;
mod shared_memory;
mod sm;
mod world;

pub use driver::{all_rights, bytes, caps, command, Chip, Host, CHIPS, CQ_TABLE, PD, RECORDS, UAR};
pub use objects::{Qp, Region, Srq};
pub use queues::{Wc, QKEY};
pub use shared_memory::{Guest, GuestDoorbells, GuestRecords, Span};
pub use sm::{inline, pair, set, GROUP_GID, GROUP_LID, QP0, SECOND_PORT_LIDS, SWITCH_LID};
pub use world::{Action, World, RAM};
