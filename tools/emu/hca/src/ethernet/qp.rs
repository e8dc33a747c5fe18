// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an Ethernet QP has that others lack.

use std::time::Instant;

use hca::connectx::{QpContext, RssContext};

pub(crate) struct EthernetQp {
    pub(crate) keep_vlan: bool,
    pub(crate) keep_fcs: bool,
    /// Only a QP that passes its frames on to others has this.
    pub(crate) rss: Option<RssContext>,
    /// When a frame first found the receive queue empty, unless it has taken one since.
    pub(crate) empty_since: Option<Instant>,
    /// Whether the `stall-queue` fault has stopped the send queue.
    pub(crate) stalled: bool,
}

impl EthernetQp {
    pub(crate) fn new(context: QpContext) -> Self {
        Self {
            keep_vlan: context.keep_vlan(),
            keep_fcs: context.keep_fcs(),
            rss: context.rss().then(|| RssContext::zeroed().with_qp(context)),
            empty_since: None,
            stalled: false,
        }
    }
}
