// SPDX-License-Identifier: GPL-2.0

//! The settings that rings are built for.

use hca::connectx::RSS_KEY_SIZE;
use kernel::prelude::*;
use mlxrs_core::ethernet::{
    port::Port as HwPort,
    qp::MAX_QUEUES, //
};
use net::{
    ethtool::{
        self,
        HashFunction,
        PerDirection, //
    },
    rx::BufferLayout,
    xdp::Program,
    Feature,
    Features,
    Timestamping, //
};
use queue::ethernet::receive::MAX_BUFFERS;
use support::system;

/// What a frame has besides its payload and FCS: a header and two VLAN tags.
const FRAME_OVERHEAD: u32 = 14 + 2 * 4;

/// The least MTU that IPv4 allows.
pub(crate) const MIN_MTU: u32 = 68;

const DEFAULT_MTU: u32 = 1500;
const DEFAULT_RING_SIZE: u32 = 1024;
const MIN_RING_SIZE: u32 = 64;
const MAX_RING_SIZE: u32 = 8192;

/// The most queues that a port starts with.
const DEFAULT_QUEUES: PerDirection = PerDirection { rx: 16, tx: 32 };
/// The queues that a port can have each way, however few CPUs there are.
const MIN_QUEUE_LIMIT: u32 = 8;

/// What a port and its adapter allow.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) max_mtu: u32,
    pub(crate) ring_size: u32,
    pub(crate) queues: u32,
    pub(crate) has_toeplitz: bool,
    pub(crate) has_xor: bool,
    pub(crate) hashes_udp: bool,
    pub(crate) loops_back: bool,
    pub(crate) counts_pauses: bool,
}

impl Limits {
    /// `ENODEV` if they allow too little.
    pub(crate) fn new(port: &HwPort) -> Result<Self> {
        let (dev, limits) = (&port.hca().caps.dev, port.hca().limits());
        let largest = BufferLayout::longest_frame(MAX_BUFFERS);
        let wqes = 1 << dev.log_max_qp_size().min(15);
        let this = Self {
            max_mtu: u32::from(port.caps.ethernet_mtu).min(largest - FRAME_OVERHEAD),
            ring_size: MAX_RING_SIZE.min(wqes).min(limits.max_cqe + 1),
            queues: system::online_cpus().clamp(MIN_QUEUE_LIMIT, MAX_QUEUES.into()),
            // Firmware that names neither function has Toeplitz.
            has_toeplitz: dev.rss_toeplitz() || !dev.rss_xor(),
            has_xor: dev.rss_xor(),
            hashes_udp: dev.udp_rss(),
            loops_back: dev.unicast_loopback(),
            counts_pauses: dev.pause_counters(),
        };
        let is_enough = this.max_mtu >= MIN_MTU && this.ring_size >= MIN_RING_SIZE;
        is_enough.then_some(this).ok_or(ENODEV)
    }
}

/// The size that a ring gets if `wanted` is asked for, or `EINVAL` if that is out of range.
pub(crate) fn ring_size(wanted: u32) -> Result<u32> {
    match wanted {
        MIN_RING_SIZE..=MAX_RING_SIZE => Ok(wanted.next_power_of_two()),
        _ => Err(EINVAL),
    }
}

/// How flows are spread over the receive queues.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rss {
    pub(crate) function: HashFunction,
    pub(crate) key: [u8; RSS_KEY_SIZE],
    /// The user wants only the first so many queues used, a power of two.
    pub(crate) queues: Option<u32>,
}

/// Changing any of this takes new rings, except for exchanging one XDP program for another.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) mtu: u32,
    pub(crate) ring_sizes: PerDirection,
    pub(crate) queues: PerDirection,
    pub(crate) features: Features,
    pub(crate) rss: Rss,
    pub(crate) timestamping: Timestamping,
    pub(crate) program: Option<Program>,
}

impl Config {
    pub(crate) fn new(limits: &Limits, vectors: usize, features: Features) -> Result<Self> {
        let (size, cpus) = (
            DEFAULT_RING_SIZE.min(limits.ring_size),
            system::online_cpus(),
        );
        let rx = cpus.min(vectors.try_into()?).clamp(1, DEFAULT_QUEUES.rx);
        Ok(Self {
            mtu: DEFAULT_MTU.min(limits.max_mtu),
            ring_sizes: PerDirection { rx: size, tx: size },
            queues: PerDirection {
                rx: 1 << rx.ilog2(),
                tx: cpus.clamp(1, DEFAULT_QUEUES.tx).min(limits.queues),
            },
            features,
            rss: Rss {
                function: match limits.has_toeplitz {
                    true => HashFunction::Toeplitz,
                    false => HashFunction::Xor,
                },
                key: ethtool::rss_key(),
                queues: None,
            },
            timestamping: Timestamping::default(),
            program: None,
        })
    }

    /// The longest frame, without its FCS.
    pub(crate) fn max_frame(&self) -> u32 {
        self.mtu + FRAME_OVERHEAD
    }

    /// `ERANGE` if the MTU is too large for XDP.
    pub(crate) fn buffer_layout(&self) -> Result<BufferLayout> {
        BufferLayout::new(self.max_frame(), self.program.is_some())
    }

    /// A CQE has room for either the tag or the time.
    pub(crate) fn strips_vlan(&self) -> bool {
        self.features.contains(Feature::VlanStrip) && !self.timestamping.rx
    }

    /// The most queues that RSS could use. The adapter has no table, and takes the hash's low bits.
    pub(crate) fn rss_table_size(&self) -> u32 {
        1 << self.queues.rx.max(1).ilog2()
    }

    /// The queues that it does use.
    pub(crate) fn rss_queues(&self) -> u32 {
        self.rss
            .queues
            .unwrap_or(u32::MAX)
            .min(self.rss_table_size())
    }
}
