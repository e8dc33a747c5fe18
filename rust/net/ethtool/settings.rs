// SPDX-License-Identifier: GPL-2.0

//! The settings and reports that are plain values.

use crate::bindings;
use kernel::{
    fmt::{
        Arguments,
        Write, //
    },
    str::NullTerminatedFormatter, //
};

/// The size of rings, or the number of queues.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PerDirection {
    /// For receiving.
    pub rx: u32,
    /// For sending.
    pub tx: u32,
}

/// Which way pause frames work. They are not negotiated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Pause {
    /// The device obeys them.
    pub rx: bool,
    /// The device sends them.
    pub tx: bool,
}

/// How many pause frames have passed.
#[derive(Clone, Copy)]
pub struct PauseFrames {
    /// Those that the device has received.
    pub rx: u64,
    /// Those that it has sent.
    pub tx: u64,
}

/// How long an interrupt is held back: until either limit is reached.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Moderation {
    /// Microseconds after the first frame.
    pub usecs: u32,
    /// Frames.
    pub frames: u32,
}

/// One end of the scale on which adaptive moderation chooses a delay.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RateScale {
    /// Packets each second.
    pub rate: u32,
    /// The delay at that rate, and beyond.
    pub usecs: u32,
}

/// The settings of `ethtool -C`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Coalescing {
    /// For receiving.
    pub rx: Moderation,
    /// For sending.
    pub tx: Moderation,
    /// The delay for receiving follows the packet rate.
    pub adaptive_rx: bool,
    /// The low end of its scale.
    pub low: RateScale,
    /// The high end.
    pub high: RateScale,
    /// The least seconds between two measurements of the rate.
    pub sample_interval: u32,
}

/// The hash of receive-side scaling.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum HashFunction {
    /// Toeplitz, with a key.
    Toeplitz = 1 << bindings::ETH_RSS_HASH_TOP_BIT,
    /// Exclusive or.
    Xor = 1 << bindings::ETH_RSS_HASH_XOR_BIT,
}

/// Where a driver reports how it spreads flows. A slice is empty if the user has not asked for it.
pub struct Rss<'a> {
    /// The queue for each value of the hash's low bits.
    pub table: &'a mut [u32],
    /// The key.
    pub key: &'a mut [u8],
}

/// What a user wants changed about that. Sizes and queue numbers have been checked.
pub struct RssChange<'a> {
    /// The table.
    pub table: Option<&'a [u32]>,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The function.
    pub function: Option<HashFunction>,
}

/// What the hash covers besides the IP addresses.
#[derive(Clone, Copy)]
pub struct HashedFields {
    /// TCP's ports.
    pub tcp_ports: bool,
    /// UDP's ports.
    pub udp_ports: bool,
}

/// The random key that the machine's interfaces share. It has at most 52 bytes.
pub fn rss_key<const N: usize>() -> [u8; N] {
    const { assert!(N <= 52) };
    let mut key = [0; N];
    // SAFETY: The buffer is valid for writes, and is no longer than the kernel's key.
    unsafe { bindings::netdev_rss_key_fill(key.as_mut_ptr().cast(), N) };
    key
}

/// The bytes in the name of a statistic or a test.
pub(crate) type Name = [u8; bindings::ETH_GSTRING_LEN as usize];

/// Where a driver lists its statistics. The same code so gives their number, names and values.
pub struct Report<'a> {
    pub(crate) names: &'a mut [Name],
    pub(crate) values: &'a mut [u64],
    pub(crate) count: usize,
}

impl Report<'_> {
    /// Whether the values are of interest this time.
    pub fn wants_values(&self) -> bool {
        !self.values.is_empty()
    }

    /// Adds a statistic.
    pub fn add(&mut self, name: Arguments<'_>, value: u64) {
        if let Some(place) = self.names.get_mut(self.count) {
            write_string(place, name);
        }
        if let Some(place) = self.values.get_mut(self.count) {
            *place = value;
        }
        self.count += 1;
    }
}

/// Writes as much of `text` as fits, as a C string.
pub(crate) fn write_string(place: &mut [u8], text: Arguments<'_>) {
    if let Some(mut formatter) = NullTerminatedFormatter::new(place) {
        let _ = formatter.write_fmt(text);
    }
}
