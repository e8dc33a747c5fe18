// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an Ethernet port counts: the outputs of DUMP_ETH_STATS and QUERY_IF_STAT.
//!
//! The output of DUMP_ETH_STATS is too big for a kernel stack, so it is described in parts: the
//! [`FrameCounter`]s, the [`LengthErrors`] and the [`DropCounters`].

/// Bytes in the output of DUMP_ETH_STATS, whose input modifier is the port.
pub const ETHERNET_STATS_SIZE: usize = DropCounters::OFFSET + DropCounters::SIZE;
/// In the input modifier of DUMP_ETH_STATS: clear the counters after reading them.
pub const RESET_ETHERNET_STATS: u32 = 1 << 8;
/// In the same: read [`PauseCounters`] for each of the [`PRIORITIES`] instead.
pub const DUMP_PAUSE_STATS: u32 = 1 << 12;
/// In the input modifier of QUERY_IF_STAT, above the counter's index: clear it after reading it.
pub const RESET_INTERFACE_COUNTER: u32 = 1 << 31;
/// The priorities of VLAN tags, which are the first classes of a [`FrameCounter`].
pub const PRIORITIES: usize = 8;
/// The class of untagged frames.
pub const UNTAGGED_CLASS: usize = 8;
/// The class of frames that were looped back. Only the counters of sent frames have it.
pub const LOOPBACK_CLASS: usize = 9;
/// The longest frame, with its FCS, in each step of the size histograms. A last step reaches to
/// the port's frame size.
pub const SIZE_STEPS: [usize; 8] = [64, 127, 255, 511, 1023, 1518, 1522, 1548];

/// Where the output of DUMP_ETH_STATS holds a [`CounterValue`] for each class of frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameCounter {
    first: usize,
    stride: usize,
}

impl FrameCounter {
    /// Received frames that were longer than the port's frame size.
    pub const RX_GIANTS: Self = Self::new(0x288, 8);
    /// Good broadcast frames received.
    pub const RX_BROADCAST: Self = Self::new(0x2d0, 8);
    /// Other good multicast frames received.
    pub const RX_MULTICAST: Self = Self::new(0x318, 8);
    /// Good unicast frames received.
    pub const RX_UNICAST: Self = Self::new(0x360, 8);
    /// Bytes in good frames received.
    pub const RX_BYTES: Self = Self::new(0x3b8, 24);
    /// Frames received.
    pub const RX_FRAMES: Self = Self::new(0x480, 24);
    /// Frames to send that were longer than the port's frame size.
    pub const TX_GIANTS: Self = Self::new(0x868, 8);
    /// Broadcast frames sent.
    pub const TX_BROADCAST: Self = Self::new(0x8b8, 8);
    /// Other multicast frames sent.
    pub const TX_MULTICAST: Self = Self::new(0x908, 8);
    /// Unicast frames sent.
    pub const TX_UNICAST: Self = Self::new(0x958, 8);
    /// Bytes in frames sent.
    pub const TX_BYTES: Self = Self::new(0x9b8, 24);
    /// Frames sent.
    pub const TX_FRAMES: Self = Self::new(0xa98, 24);

    const fn new(first: usize, stride: usize) -> Self {
        Self { first, stride }
    }

    /// Received frames in one of the [`SIZE_STEPS`], or in the step after them.
    #[inline]
    pub const fn rx_size(step: u8) -> Self {
        Self::new(0x48 * step as usize, 8)
    }

    /// Sent frames, likewise.
    #[inline]
    pub const fn tx_size(step: u8) -> Self {
        Self::new(0x598 + 0x50 * step as usize, 8)
    }

    /// The byte offset of the value for `class`: a priority, [`UNTAGGED_CLASS`] or
    /// [`LOOPBACK_CLASS`].
    #[inline]
    pub const fn offset(self, class: usize) -> usize {
        self.first.wrapping_add(self.stride.wrapping_mul(class))
    }
}

layout! {
    /// One value of a [`FrameCounter`].
    pub struct CounterValue[0x08] {
        value, with_value: u64 = 0x00;
    }

    /// Received frames with a wrong length, in the output of DUMP_ETH_STATS.
    pub struct LengthErrors[0x20] {
        /// The length field disagrees with the frame.
        in_range, with_in_range: u64 = 0x00;
        /// The length field is neither a length nor a type.
        out_of_range, with_out_of_range: u64 = 0x08;
        too_long, with_too_long: u64 = 0x10;
        /// Errors of the physical coding sublayer.
        symbol_errors, with_symbol_errors: u64 = 0x18;
    }

    /// Frames that were discarded, in the output of DUMP_ETH_STATS.
    pub struct DropCounters[0x24] {
        /// Too long, and with a wrong FCS.
        rx_jabbers, with_rx_jabbers: u32 = 0x00;
        rx_fcs_errors, with_rx_fcs_errors: u32 = 0x04;
        /// Too short, and with a wrong FCS.
        rx_runts, with_rx_runts: u32 = 0x08;
        rx_too_short, with_rx_too_short: u32 = 0x0c;
        rx_dropped, with_rx_dropped: u32 = 0x10;
        /// For want of a receive WQE.
        rx_overflows, with_rx_overflows: u32 = 0x14;
        /// Longer than the port's frame size.
        rx_length_drops, with_rx_length_drops: u32 = 0x18;
        /// Not discarded: the good frames.
        rx_good_frames, with_rx_good_frames: u32 = 0x1c;
        tx_dropped, with_tx_dropped: u32 = 0x20;
    }

    /// The pause frames of one priority. Without priority flow control, all eight are alike.
    pub struct PauseCounters[0x40] {
        rx_frames, with_rx_frames: u64 = 0x00;
        /// In microseconds.
        rx_duration, with_rx_duration: u64 = 0x08;
        /// From paused to running.
        rx_transitions, with_rx_transitions: u64 = 0x10;
        tx_frames, with_tx_frames: u64 = 0x18;
        tx_duration, with_tx_duration: u64 = 0x20;
        tx_transitions, with_tx_transitions: u64 = 0x28;
    }

    /// The output of QUERY_IF_STAT: the traffic of the QPs with one
    /// [`counter_index`](super::Path::counter_index). The last index counts nothing.
    pub struct InterfaceCounter[0x30] {
        /// 0 for the fields below.
        mode, with_mode: u8 = 0x00[3:0];
        rx_frames, with_rx_frames: u64 = 0x10;
        rx_bytes, with_rx_bytes: u64 = 0x18;
        tx_frames, with_tx_frames: u64 = 0x20;
        tx_bytes, with_tx_bytes: u64 = 0x28;
    }
}

impl LengthErrors {
    /// Where they lie in the output.
    pub const OFFSET: usize = 0x578;
}

impl DropCounters {
    /// Where they lie in the output.
    pub const OFFSET: usize = 0xb88;
}
