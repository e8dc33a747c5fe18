// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What is particular to ConnectX.

mod contexts;
mod ethernet;
mod firmware;
mod phy;
mod queues;
mod roce;
mod statistics;
mod steering;

pub use contexts::*;
pub use ethernet::*;
pub use firmware::*;
pub use phy::*;
pub use queues::*;
pub use roce::*;
pub use statistics::*;
pub use steering::*;

/// Reads 0 to whoever takes the adapter, who writes 0 to give it back. In the control BAR.
pub const OWNERSHIP: usize = 0x8_069c;
/// Must read 0 before a reset. In the control BAR.
pub const FLASH_SEMAPHORE: usize = 0xf_03fc;
/// The bytes in the [health buffer](crate::firmware::DeviceCaps::health_buffer). While the word after it
/// is 1, no read of the control BAR has a side effect.
pub const HEALTH_BUFFER_SIZE: usize = 0x40;
/// Firmware's filter of accesses to the control BAR. In that BAR.
pub const CR_FILTER: usize = 0xf_3f04;
/// The bit of [`CR_FILTER`] that turns it off.
pub const CR_FILTER_BYPASS: u32 = 1 << 6;
/// The [`SendDoorbell`], in a UAR page.
pub const SEND_DOORBELL: usize = 0x14;
/// The first [`EqDoorbell`], in a UAR page.
pub const EQ_DOORBELLS: usize = 0x800;
/// The distance between [`EqDoorbell`]s.
pub const EQ_DOORBELL_STRIDE: usize = 8;
/// [`EqDoorbell`]s in a UAR page.
pub const EQS_PER_UAR: usize = 4;
/// UAR pages that are kept for [`EqDoorbell`]s.
pub const EQ_UARS: usize = 128;
/// Marks the number of an XRC target QP, so that its completions are known to name an SRQ.
pub const XRC_TARGET_QPN: u32 = 1 << 23;
/// The bits that must be clear in the number of an Ethernet QP that sends by BlueFlame, because
/// they land on [`ControlSegment::insert_cvlan`] and [`ControlSegment::insert_svlan`].
pub const BLUEFLAME_QPN_CLASH: u32 = 0xc0;

/// The offset of an EQ's doorbell in the UAR BAR.
#[inline]
pub const fn eq_doorbell(eqn: u8) -> usize {
    let eqn = eqn as usize;
    eqn / EQS_PER_UAR * crate::PAGE_SIZE + EQ_DOORBELLS + eqn % EQS_PER_UAR * EQ_DOORBELL_STRIDE
}

/// Opcode modifiers.
pub mod modifier {
    /// MODIFY_CQ: move to a new ring.
    pub const RESIZE_CQ: u8 = 0;
    /// MODIFY_CQ: set the event moderation.
    pub const MODERATE_CQ: u8 = 1;
    /// SW2HW_CQ: software has initialised the ring.
    pub const CQ_INITIALISED: u8 = 1;
    /// MOD_STAT_CFG: read a [`PortId`](super::PortId). The port is in bits 15:8 of the input
    /// modifier.
    pub const QUERY_PORT_ID: u8 = 2;
    /// DIAG_RPRT: read the transport counters.
    pub const TRANSPORT_COUNTERS: u8 = 2;
    /// MAD_DEMUX: firmware takes over the MADs that a [`MadDemux`](super::MadDemux) lists.
    pub const CONFIGURE_DEMUX: u8 = 0;
    /// MAD_DEMUX: read the [`MadDemux`](super::MadDemux) that firmware insists on.
    pub const QUERY_DEMUX_RESTRICTIONS: u8 = 2;
    /// SET_PORT: the input modifier names a [`PortSetting`](super::PortSetting) of an Ethernet port.
    pub const ETHERNET_PORT: u8 = 1;
    /// SET_PORT: blink the port's LED for the seconds in the mailbox's first word.
    pub const BEACON: u8 = 4;
    /// SET_MCAST_FLTR: add the MAC in the immediate input. The input modifier is the port.
    pub const ADD_TO_MULTICAST_FILTER: u8 = 0;
    /// SET_MCAST_FLTR: let all multicast frames pass.
    pub const DISABLE_MULTICAST_FILTER: u8 = 1;
    /// SET_MCAST_FLTR: let only the addresses that were added pass.
    pub const ENABLE_MULTICAST_FILTER: u8 = 2;
    /// WRITE_MCG: the entry lists the QPs for frames that match no other. The input modifier is a
    /// [`default_group`](super::default_group).
    pub const DEFAULT_GROUP: u8 = 1;
    /// MGID_HASH: the input is a [`SteeringGid`](super::SteeringGid).
    pub const ETHERNET_HASH: u8 = 1;
    /// CONFIG_DEV: make the changes that a [`DeviceConfig`](super::DeviceConfig) selects.
    pub const SET_CONFIG: u8 = 0;
    /// CONFIG_DEV: read the [`DeviceConfig`](super::DeviceConfig).
    pub const QUERY_CONFIG: u8 = 1;
}
