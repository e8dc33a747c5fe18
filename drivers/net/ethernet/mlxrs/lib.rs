// SPDX-License-Identifier: GPL-2.0

//! The driver that makes each Ethernet port of a ConnectX a network interface.
//!
//! An interface lasts as long as its PCI function is bound. The adapter under it may be replaced,
//! as it is after a fatal error, so a `Port` keeps every setting and can set an adapter up from
//! those alone. The same goes for its rings: to change them it builds new ones beside the old, and
//! moves the traffic over.

#![forbid(unsafe_code)]

mod alarm;
mod card;
mod clock;
mod config;
mod counters;
mod datapath;
mod ethtool;
mod flows;
mod link;
mod moderation;
mod netdev;
mod port;
mod rings;
mod running;
mod self_test;
mod statistics;
mod worker;

pub use card::{
    Attachment,
    Interfaces, //
};
pub use support::LocalModule;
