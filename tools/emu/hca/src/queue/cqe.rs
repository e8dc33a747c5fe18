// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a CQE says, whatever the chip's format.

use hca::wqe::{SendOpcode, Syndrome};
use wire::offload::IpReport;
use wire::{Extra, VlanTag};

/// What a receive CQE says about its message.
#[derive(Clone, Copy)]
pub(crate) struct ReceiveInfo {
    pub(crate) is_write: bool,
    pub(crate) extra: Extra,
    pub(crate) length: u32,
    /// The sender's QPN, or on an XRC target the SRQN.
    pub(crate) source_qpn: u32,
    pub(crate) slid: u16,
    pub(crate) service_level: u8,
    pub(crate) path_bits: u8,
    pub(crate) has_grh: bool,
    /// The MAC and the tag of a RoCE packet.
    pub(crate) ethernet_source: Option<(u64, Option<VlanTag>)>,
    pub(crate) pkey_index: u8,
    pub(crate) solicited: bool,
    pub(crate) ip: IpReport,
}

/// What a receive CQE says about an Ethernet frame.
#[derive(Clone, Copy)]
pub(crate) struct FrameInfo {
    pub(crate) length: u32,
    pub(crate) hash: u32,
    pub(crate) tag: Option<VlanTag>,
    pub(crate) ip: IpReport,
    /// Whether the `garble-cqe` fault has struck.
    pub(crate) garbled: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Sent {
        opcode: SendOpcode,
        length: u32,
    },
    Received(ReceiveInfo),
    Frame(FrameInfo),
    Failed {
        is_send: bool,
        syndrome: Syndrome,
        /// The further doorbells whose WQEs this CQE also stands for.
        doorbells: u16,
        srqn: u32,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct Completion {
    pub(crate) qpn: u32,
    /// The WQE's index or address, whichever the chip reports.
    pub(crate) wqe: u32,
    pub(crate) outcome: Outcome,
}
