// SPDX-License-Identifier: GPL-2.0

//! A device as `devlink` shows it: its ports, parameters and regions, and reloading it.
//!
//! C header: [`include/net/devlink.h`](srctree/include/net/devlink.h)

mod instance;
mod param;
mod port;
mod region;
mod registration;

pub use instance::{
    Devlink,
    PortType, //
};
pub use param::{
    Name,
    Param, //
};
pub use port::Port;
pub use region::{
    Region,
    SnapshotId, //
};
pub use registration::{
    Operations,
    Registration, //
};
