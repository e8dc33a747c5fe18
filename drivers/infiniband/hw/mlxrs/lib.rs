// SPDX-License-Identifier: GPL-2.0

//! The provider that makes an adapter an RDMA device: verbs, the user ABIs and MADs.
//!
//! `verbs` is what ib_core calls. It hands each verb to the module of its object, which builds on
//! the hardware objects of `mlxrs_core`. Posting and polling in the kernel are in `datapath`.

#![forbid(unsafe_code)]

mod abi;
mod ah;
mod attributes;
mod chip;
mod context;
mod cq;
mod datapath;
mod debugfs;
mod device;
mod events;
mod flow;
mod mad;
mod mr;
mod port;
mod port_tables;
mod qp;
mod qp_attr;
mod region;
mod register;
mod resize;
mod roce;
mod rss;
mod srq;
mod statistics;
mod user_srq;
mod verbs;
mod xrc;

pub use device::Parts;
pub use events::{
    Client,
    CqHandler, //
};
pub use register::{
    register_arbel,
    register_connectx,
    register_tavor,
    IbDevice,
    Register, //
};
pub use roce::Roce;
pub use support::LocalModule;
