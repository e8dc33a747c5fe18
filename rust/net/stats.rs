// SPDX-License-Identifier: GPL-2.0

//! What an interface counts.

/// The counters that `ip -s link` shows. See `struct rtnl_link_stats64`.
#[derive(Clone, Copy, Default)]
pub struct LinkStats {
    /// Good packets received.
    pub rx: Traffic,
    /// Packets sent.
    pub tx: Traffic,
    /// Bad packets received, of any kind.
    pub rx_errors: u64,
    /// Packets that could not be sent for an error.
    pub tx_errors: u64,
    /// Good packets that were received but not passed on.
    pub rx_dropped: u64,
    /// Packets that the device dropped in place of sending them.
    pub tx_dropped: u64,
    /// Multicast packets received.
    pub multicast: u64,
    /// Packets received with a wrong length.
    pub rx_length_errors: u64,
    /// Packets received with a wrong FCS.
    pub rx_crc_errors: u64,
    /// Packets for which the host had no buffer.
    pub rx_missed_errors: u64,
}

/// An amount of traffic.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// Packets, as they are on the wire.
    pub packets: u64,
    /// Their bytes, without the FCS.
    pub bytes: u64,
}

impl core::iter::Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            packets: sum.packets.wrapping_add(part.packets),
            bytes: sum.bytes.wrapping_add(part.bytes),
        })
    }
}

/// The counters of one receive queue.
#[derive(Clone, Copy, Default)]
pub struct RxQueueStats {
    /// What it has received.
    pub traffic: Traffic,
    /// How often there was no memory for a packet.
    pub alloc_fail: u64,
}
