// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is particular to InfiniHost: Tavor, and the mem-free Arbel and Sinai.
//!
//! "Arbel" stands for all mem-free chips.

mod contexts;
mod queues;

pub use contexts::*;
pub use queues::*;

/// The BAR of the card's own memory, unless that is hidden.
pub const DDR_BAR: u8 = 4;
/// Tavor: one bit for each EQ that has interrupted (64 bits). In the control BAR.
pub const EVENT_CAUSE: usize = 0x8_0700;
/// Tavor: clears bits of [`EVENT_CAUSE`] (64 bits). In the control BAR.
pub const CLEAR_EVENT_CAUSE: usize = 0x8_0708;
/// Tavor: the interrupt-clear register (64 bits). In the control BAR.
pub const CLEAR_INTERRUPT: usize = 0xf_00d8;
/// Arbel: the distance between the consumer index registers of EQs, of 32 bits each.
pub const EQ_CONSUMER_INDEX_STRIDE: usize = 8;
/// The send doorbell, in a UAR page.
pub const SEND_DOORBELL: usize = 0x10;
/// Tavor: the [`ReceiveDoorbell`], in a UAR page.
pub const RECEIVE_DOORBELL: usize = 0x18;
/// Tavor: the [`EqDoorbell`], in a UAR page.
pub const EQ_DOORBELL: usize = 0x28;

/// The static rates of firmware that reports none: the port's own, and code 1. A mem-free chip
/// with this mask sends at 2.5 Gb/s for any code but 0.
pub const BASIC_STATIC_RATES: u16 = 0b11;
/// All four static rates, which Sinai has whatever its firmware reports.
pub const ALL_STATIC_RATES: u16 = 0b1111;

codes! {
    /// A static rate of Tavor.
    pub struct TavorRate(u8) {
        FULL = 0,
        GBPS_2_5 = 1,
        GBPS_10 = 2,
        GBPS_5 = 3,
    }

    /// A static rate of a mem-free chip, as a share of the port's rate.
    pub struct MemFreeRate(u8) {
        FULL = 0,
        QUARTER = 1,
        EIGHTH = 2,
        HALF = 3,
    }
}

/// Opcode modifiers.
pub mod modifier {
    /// MODIFY_CQ: move to a new ring, keeping the producer's position.
    pub const RESIZE_CQ: u8 = 1;
    /// MODIFY_MPT: change the length and the MTT address only.
    pub const RESIZE_REGION: u8 = 3;
    /// CONF_SPECIAL_QP: the input modifier is QP0 of port 1, and port 2's follows it.
    pub const CONFIGURE_QP0: u8 = 0;
    /// CONF_SPECIAL_QP: likewise for QP1.
    pub const CONFIGURE_QP1: u8 = 1;
}
