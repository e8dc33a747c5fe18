// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the work queues of a QP lie in its memory. For a user QP this is part of the ABI.

use crate::Result;

/// The logarithm that contexts want for a size, rounded down. That of 0 is 0.
#[inline]
pub const fn log2(value: u32) -> u8 {
    // CAST: It is below 32.
    (value | 1).ilog2() as u8
}

/// The service that a QP gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// The sending end of XRC.
    XrcInitiator,
    /// The receiving end of XRC, which only uses SRQs.
    XrcTarget,
    /// Unreliable datagram.
    Ud,
    /// QP0.
    Smi,
    /// QP1.
    Gsi,
    /// Whole Ethernet frames, which only a process sends.
    RawPacket,
}

impl Transport {
    /// Whether this is QP0 or QP1, for which software builds the packet headers.
    #[inline]
    pub fn is_special(self) -> bool {
        matches!(self, Self::Smi | Self::Gsi)
    }

    /// Whether the QP has one peer.
    #[inline]
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Rc | Self::Uc) || self.is_xrc()
    }

    /// Whether this is either end of XRC.
    #[inline]
    pub fn is_xrc(self) -> bool {
        matches!(self, Self::XrcInitiator | Self::XrcTarget)
    }
}

/// The adapter's limits for a work queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct WqLimits {
    /// The most outstanding requests.
    pub max_wr: u32,
    /// The most scatter/gather entries in a request.
    pub max_sge: u32,
    /// The largest WQE, in bytes.
    pub max_wqe_size: u32,
}

/// The size that a consumer asked for, for one work queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct WqParams {
    /// Outstanding requests.
    pub max_wr: u32,
    /// Scatter/gather entries in a request.
    pub max_sge: u32,
}

/// The QP that a consumer asked for. Each size is within the adapter's [`WqLimits`].
#[derive(Clone, Copy, Debug)]
pub struct QpParams {
    /// The service.
    pub transport: Transport,
    /// The send queue.
    pub send: WqParams,
    /// The receive queue.
    pub receive: WqParams,
    /// Bytes of inline data in a send request.
    pub max_inline: u32,
    /// Whether the QP uses a receive queue of its own, and not an SRQ.
    pub has_rq: bool,
    /// Whether the QP will be asked for large send offload.
    pub lso: bool,
}

/// Where a work queue lies in its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WqLayout {
    /// The position of the first slot, in bytes.
    pub offset: u32,
    /// The number of slots. It is a power of two or zero, except in some libraries' queues.
    pub slots: u32,
    /// The logarithm of a slot's size in bytes. A slot is no larger than a page.
    pub log_stride: u8,
    /// How many requests may be outstanding.
    pub capacity: u32,
    /// The most scatter/gather entries in a request.
    pub max_sge: u32,
}

impl WqLayout {
    /// The size of all slots in bytes.
    pub fn size(&self) -> u32 {
        self.slots << self.log_stride
    }

    /// The bits of a counter that select a slot.
    #[inline(always)]
    pub fn mask(&self) -> u32 {
        self.slots.wrapping_sub(1)
    }

    /// The position in memory of the slot for `counter`.
    #[inline(always)]
    pub fn address(&self, counter: u32) -> u32 {
        let position = (counter & self.mask()).wrapping_shl(self.log_stride.into());
        self.offset.wrapping_add(position)
    }
}

/// The room for the packet headers of one request, where those lie outside the WQE.
pub const HEADER_STRIDE: u32 = 128;

/// The layout of a QP's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpLayout {
    /// The send queue.
    pub send: WqLayout,
    /// The receive queue.
    pub receive: WqLayout,
    /// Where the packet headers of QP0 or QP1 start, if they lie outside the WQEs. Each send slot
    /// has [`HEADER_STRIDE`] bytes there.
    pub packet_headers: Option<u32>,
    /// The size of it all in bytes.
    pub size: u32,
    /// The most bytes of inline data in a send request.
    pub max_inline: u32,
    /// The send queue's owner does not stamp unused WQEs, so the adapter must not read ahead.
    pub no_prefetch: bool,
}

/// How a chip's QPs are laid out.
pub trait QpFormat {
    /// Lays out a QP that this crate will post to.
    fn qp_layout(limits: &WqLimits, params: &QpParams) -> Result<QpLayout>;
}
