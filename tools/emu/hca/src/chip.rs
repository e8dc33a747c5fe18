// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The chips. Each fills in the HALs, and so turns its own formats into the shared model's.

mod caps;
mod connectx;
mod doorbell_record;
mod hal;
mod infinihost;
mod receive_queue;
mod sizing;
mod wq_layout;

use hca::firmware::InitHca;

pub(crate) use self::hal::Chip;
use crate::config::{Config, Family};
use crate::device::Params;

pub(crate) fn of(config: &Config) -> &'static Chip {
    match config.family() {
        Family::ConnectX => &connectx::CONNECTX,
        Family::Tavor => &infinihost::TAVOR,
        Family::Arbel => &infinihost::ARBEL,
    }
}

/// Works out what firmware offers: the chip's usual, as the profile and then the options change it.
pub(crate) fn params(config: &Config, node: &topology::Node) -> Params {
    let usual = (of(config).caps)(config);
    let caps = sizing::apply(config, (config.profile.caps)(usual));
    Params {
        config: config.clone(),
        node: node.clone(),
        caps,
        few_objects: sizing::few_objects(config.family(), caps),
        init: InitHca::zeroed(),
    }
}
