// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A minimal driver and subnet manager for every chip.

mod driver;
mod frames;
mod nic;
mod objects;
mod queues;
mod shared_memory;
mod sm;
mod world;

pub use driver::{all_rights, bytes, caps, command, Chip, Host, CHIPS, CQ_TABLE, PD, RECORDS, UAR};
pub use frames::{addressed, raw, tagged, tcp, udp, BROADCAST, GROUP};
pub use nic::{Mode, Nic, MODES, RX_DEPTH};
pub use objects::{Qp, Region, Srq};
pub use queues::{Wc, QKEY};
pub use shared_memory::{Guest, GuestDoorbells, GuestRecords, Span};
pub use sm::{inline, pair, set, GROUP_GID, GROUP_LID, QP0, SECOND_PORT_LIDS, SWITCH_LID};
pub use world::{Action, World, RAM};
