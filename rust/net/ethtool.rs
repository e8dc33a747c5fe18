// SPDX-License-Identifier: GPL-2.0

//! What `ethtool` asks of a driver.
//!
//! C header: [`include/linux/ethtool.h`](srctree/include/linux/ethtool.h)

mod flow;
mod link;
mod operations;
mod settings;

pub use flow::{
    FlowFields,
    FlowKind,
    FlowRule, //
};
pub use link::{
    Connector,
    LinkMode,
    LinkModes,
    LinkSettings,
    ModuleKind, //
};
pub use operations::Operations;
pub(crate) use settings::write_string;
pub use settings::{
    rss_key,
    Coalescing,
    HashFunction,
    HashedFields,
    Moderation,
    Pause,
    PauseFrames,
    PerDirection,
    RateScale,
    Report,
    Rss,
    RssChange, //
};
