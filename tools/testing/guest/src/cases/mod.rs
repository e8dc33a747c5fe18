// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Self-contained checks on one port. Each runs in a process of its own.

mod errors;
mod resize;
mod transport;

/// Where a case applies. The exceptions are defects of the C drivers, which ours must not share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    /// After one failure to pin a ring, `mlx4_ib` refuses every resize of that CQ.
    ExceptMlx4,
    /// `ib_mthca` reports a shrink below the pending count as `ENOMEM`.
    ExceptMthca,
    /// Uses the mthca ABI, and `ib_mthca` takes a ring's L_Key on trust.
    RustInfiniHost,
    /// Both C drivers have the defect.
    Rust,
}

pub struct Case {
    pub name: &'static str,
    pub scope: Scope,
    pub run: fn() -> anyhow::Result<()>,
}

macro_rules! cases {
    ($($module:ident :: $name:ident : $scope:ident,)*) => {
        &[$(Case { name: stringify!($name), scope: Scope::$scope, run: $module::$name },)*]
    };
}

pub const CASES: &[Case] = cases![
    transport::send_scatter_gather: Everywhere,
    transport::rdma_write: Everywhere,
    transport::rdma_read: Everywhere,
    transport::immediate: Everywhere,
    transport::datagram: Everywhere,
    transport::multicast: Everywhere,
    transport::multicast_collisions: Everywhere,
    transport::multicast_attached_twice: Rust,
    transport::shared_receive_queue: Everywhere,
    errors::rnr_wait: Everywhere,
    errors::rnr_exhausted: Everywhere,
    errors::flush: Everywhere,
    errors::local_protection: Everywhere,
    errors::remote_protection: Everywhere,
    errors::receive_too_short: Everywhere,
    errors::cq_overrun: Everywhere,
    resize::resize_rounding: Everywhere,
    resize::resize_every_position: Everywhere,
    resize::resize_back_to_back: Everywhere,
    resize::resize_keeps_arming: Everywhere,
    resize::resize_keeps_solicited_arming: Everywhere,
    resize::resize_bad_size: Everywhere,
    resize::resize_below_pending: ExceptMthca,
    resize::resize_over_memlock: ExceptMlx4,
    resize::resize_from_two_threads: Everywhere,
    resize::resize_bad_lkey: RustInfiniHost,
    resize::resize_bad_response: Everywhere,
    resize::resize_to_maximum: Everywhere,
    resize::srq_cannot_grow: Everywhere,
];
