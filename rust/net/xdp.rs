// SPDX-License-Identifier: GPL-2.0

//! XDP programs, and the frames that they send back.
//!
//! C header: [`include/net/xdp.h`](srctree/include/net/xdp.h)

use crate::bindings;
use core::ptr::NonNull;
use kernel::dma::DmaAddress;

/// A counted reference to an XDP program.
///
/// # Invariants
///
/// It owns one reference to a program of type XDP.
pub struct Program(NonNull<bindings::bpf_prog>);

// SAFETY: A program's count is atomic, and any CPU may run it.
unsafe impl Send for Program {}

// SAFETY: As above.
unsafe impl Sync for Program {}

impl Program {
    /// Takes a new reference, unless `raw` is null.
    ///
    /// # Safety
    ///
    /// `raw` is null, or a valid program of type XDP.
    pub(crate) unsafe fn get(raw: *mut bindings::bpf_prog) -> Option<Self> {
        let program = NonNull::new(raw)?;
        // SAFETY: By the safety requirements.
        unsafe { bindings::bpf_prog_inc(raw) };
        // INVARIANT: The reference was taken above.
        Some(Self(program))
    }

    #[inline(always)]
    pub(crate) fn as_raw(&self) -> *mut bindings::bpf_prog {
        self.0.as_ptr()
    }
}

impl Clone for Program {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant the program is valid.
        unsafe { bindings::bpf_prog_inc(self.as_raw()) };
        // INVARIANT: The reference was taken above.
        Self(self.0)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: By the invariant there is a reference to give up.
        unsafe { bindings::bpf_prog_put(self.as_raw()) }
    }
}

/// A received frame that a program wants sent. Keep it until the device has read it.
///
/// Dropping it gives its buffer back to the pool. That must not be done in a hard interrupt.
///
/// # Invariants
///
/// `buffer` points into a part of a page pool's page, and the frame owns that part.
pub struct Frame {
    pub(crate) buffer: NonNull<u8>,
    pub(crate) segment: (DmaAddress, u32),
}

// SAFETY: Any thread may give a page back to its pool.
unsafe impl Send for Frame {}

impl Frame {
    /// The frame's bus address and length. The device can read it while its
    /// [`Buffers`](crate::rx::Buffers) exist.
    #[inline(always)]
    pub fn segment(&self) -> (DmaAddress, u32) {
        self.segment
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant. A pool lasts until all its pages are back.
        unsafe { bindings::page_pool_put_va(self.buffer.as_ptr().cast()) }
    }
}

/// What a flow's hash covers.
#[derive(Clone, Copy, Default)]
pub struct HashKind {
    /// IPv4 addresses.
    pub ipv4: bool,
    /// IPv6 addresses.
    pub ipv6: bool,
    /// TCP ports.
    pub tcp: bool,
    /// UDP ports.
    pub udp: bool,
}

impl HashKind {
    pub(crate) fn to_raw(self) -> bindings::xdp_rss_hash_type {
        type Raw = bindings::xdp_rss_hash_type;

        let bit = |is_set, bit: Raw| if is_set { bit.0 } else { 0 };
        bindings::xdp_rss_hash_type(
            bit(self.ipv4, Raw::XDP_RSS_L3_IPV4)
                | bit(self.ipv6, Raw::XDP_RSS_L3_IPV6)
                | bit(self.tcp || self.udp, Raw::XDP_RSS_L4)
                | bit(self.tcp, Raw::XDP_RSS_L4_TCP)
                | bit(self.udp, Raw::XDP_RSS_L4_UDP),
        )
    }
}

/// Tells a program that asks what the device has said of the frame in slot `counter`.
pub trait Metadata {
    /// The hash of its flow.
    fn hash(&self, counter: u32) -> Option<(u32, HashKind)>;

    /// When it arrived, in nanoseconds of the device's clock.
    fn timestamp(&self, counter: u32) -> Option<i64>;
}
