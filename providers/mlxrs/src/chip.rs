// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The three kinds of adapter.

use crate::sys::ibv_qp_cap;
use queue::cq::CqFormat;
use queue::layout::{QpLayout, QpParams, WqLimits};
use queue::send::SendFormat;
use queue::srq::SrqFormat;

/// Chooses among the chips where speed does not matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    ConnectX,
    Tavor,
    Arbel,
}

/// Chooses among them when posting and polling.
pub trait Format: SendFormat + SrqFormat + CqFormat + 'static {}

impl<F: SendFormat + SrqFormat + CqFormat + 'static> Format for F {}

impl Model {
    /// Whether the kernel takes a ring by the key of a region, and not by its address.
    pub fn registers_rings(self) -> bool {
        self != Self::ConnectX
    }

    pub fn qp_layout(self, limits: &WqLimits, params: &QpParams) -> queue::Result<QpLayout> {
        match self {
            Self::ConnectX => queue::connectx::layout::for_provider(limits, params),
            _ => queue::infinihost::layout::for_provider(limits, params),
        }
    }

    /// Lowers the limits of `layout` to those that the kernel has `granted`.
    ///
    /// Only the kernel knows an InfiniHost's largest WQE. For ConnectX it repeats the request.
    pub fn accept(self, layout: &mut QpLayout, granted: &ibv_qp_cap) {
        if self != Self::ConnectX {
            layout.send.max_sge = layout.send.max_sge.min(granted.max_send_sge);
            layout.receive.max_sge = layout.receive.max_sge.min(granted.max_recv_sge);
            layout.max_inline = layout.max_inline.min(granted.max_inline_data);
        }
    }
}
