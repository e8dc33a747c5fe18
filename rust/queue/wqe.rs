// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The body of a send WQE, which is the same on all chips that have the operation.
//!
//! Whatever can be wrong with a request is found before its slot is touched, because the adapter
//! may already be reading it.

use crate::{
    memory::Slot,
    segment::{self, SgList},
    Error, Result,
};
use hca::{
    qp::AddressVector,
    wqe::{
        AtomicSegment, BindSegment, DatagramSegment, RemoteSegment, SendFlags, SendOpcode, UNIT,
    },
};

/// The options of a send request, as bits with the values that verbs give them.
pub mod option {
    /// Wait for earlier reads and atomics.
    pub const FENCE: u32 = 1 << 0;
    /// Report a completion even on success.
    pub const SIGNALED: u32 = 1 << 1;
    /// Ask the receiver for a solicited event.
    pub const SOLICITED: u32 = 1 << 2;
    /// Compute the IP checksums.
    pub const IP_CHECKSUM: u32 = 1 << 4;
}

/// The first word of [`SendFlags`] for each combination of options.
const FLAGS: [u32; 32] = {
    let (mut table, mut options) = ([0; 32], 0);
    while options < 32 {
        let checksum = options & option::IP_CHECKSUM != 0;
        table[options as usize] = SendFlags::zeroed()
            .with_signaled(options & option::SIGNALED != 0)
            .with_solicited(options & option::SOLICITED != 0)
            .with_ip_checksum(checksum)
            .with_transport_checksum(checksum)
            .words()[0];
        options += 1;
    }
    table
};

/// The units in a datagram's WQE before its data.
pub(crate) const DATAGRAM_HEADER_UNITS: usize = 1 + DatagramSegment::SIZE / UNIT;

/// What the first segment of a send WQE, or its doorbell, has to say about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wqe {
    /// The operation.
    pub opcode: SendOpcode,
    /// The size of the whole WQE in units.
    pub size: u8,
    /// Wait for earlier reads and atomics.
    pub fence: bool,
    /// The headers of a large send take more than 64 bytes.
    pub big_headers: bool,
    /// The priority of a ready-made frame.
    pub priority: u8,
    /// The flags and the immediate data.
    pub flags: SendFlags,
    /// Its position in memory, once it has been committed.
    pub address: u32,
}

/// A buffer of the responder.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The address, in the region that `rkey` names.
    pub address: u64,
    /// The key of a remote region.
    pub rkey: u32,
}

/// The destination of a datagram.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// An address vector, or on some chips a pointer to one.
    pub address: &'a [u32; AddressVector::WORDS],
    /// The last two words of the segment, which have the tag and the MAC of RoCE.
    pub ethernet: [u32; 2],
    /// The destination QP.
    pub qpn: u32,
    /// Its Q_Key.
    pub qkey: u32,
}

/// What may be done to a region, besides reading it locally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// The adapter may write to it for local requests.
    pub local_write: bool,
    /// Peers may read it.
    pub remote_read: bool,
    /// Peers may write to it.
    pub remote_write: bool,
    /// Peers may use atomics on it.
    pub remote_atomic: bool,
    /// Windows may be bound to it.
    pub bind: bool,
}

/// The fast registration of a region.
#[derive(Clone, Copy, Debug)]
pub struct FastRegister {
    /// The key that the region is to have.
    pub key: u32,
    /// The access that it is to allow.
    pub access: Access,
    /// The bus address of its MTT entries, which the adapter copies.
    pub page_list: u64,
    /// The address of its first byte.
    pub iova: u64,
    /// Its length in bytes.
    pub length: u64,
    /// The logarithm of its page size.
    pub page_shift: u32,
}

/// An operation of a connection that not every chip has.
#[derive(Clone, Copy, Debug)]
pub enum Extended {
    /// Send a message, and invalidate this key of the responder.
    SendInvalidate(u32),
    /// Compare and swap, with the operands and then their masks, each as `[compare, swap]`.
    MaskedCompareSwap(Remote, [u64; 2], [u64; 2]),
    /// Fetch and add, with the addend and then the top bit of each field.
    MaskedFetchAdd(Remote, u64, u64),
    /// Invalidate this local key.
    LocalInvalidate(u32),
    /// Register a region.
    FastRegister(FastRegister),
    /// Bind a window.
    Bind(BindSegment),
}

/// Writes all of one send WQE but its first unit. Each operation consumes the builder.
#[derive(Clone, Copy)]
pub struct WqeBuilder<S, L> {
    pub(crate) slot: S,
    pub(crate) sges: L,
    pub(crate) options: u32,
    /// The first word of the flags that every WQE of the QP has.
    pub(crate) standing_flags: u32,
    pub(crate) reliable: bool,
    pub(crate) reads_ahead: bool,
}

#[inline(always)]
pub(crate) fn atomic_segment(swap_or_add: u64, compare: u64) -> AtomicSegment {
    AtomicSegment::zeroed()
        .with_swap_or_add(swap_or_add)
        .with_compare(compare)
}

impl<S: Slot, L: SgList> WqeBuilder<S, L> {
    /// A send on a connection.
    #[inline(always)]
    pub fn send(self, immediate: Option<u32>) -> Wqe {
        let opcode = immediate.map_or(SendOpcode::SEND, |_| SendOpcode::SEND_IMMEDIATE);
        self.finish(opcode, 1, immediate.unwrap_or(0))
    }

    /// A send on a UD QP.
    #[inline(always)]
    pub fn send_to(self, to: Datagram<'_>, immediate: Option<u32>) -> Wqe {
        let opcode = immediate.map_or(SendOpcode::SEND, |_| SendOpcode::SEND_IMMEDIATE);
        let wqe = self.finish(opcode, DATAGRAM_HEADER_UNITS, immediate.unwrap_or(0));
        self.put_datagram(to);
        wqe
    }

    /// A whole Ethernet frame. The adapter loops it back by its `destination`, not by its data.
    pub fn frame(self, [a, b, c, d, e, f]: [u8; 6]) -> Wqe {
        let wqe = self.send(None);
        let flags = (wqe.flags)
            // On a frame, this keeps the adapter from adding an ICRC.
            .with_solicited(true)
            .with_loopback_mac_high(u16::from_be_bytes([a, b]))
            .with_loopback_mac_low(u32::from_be_bytes([c, d, e, f]));
        Wqe { flags, ..wqe }
    }

    /// An RDMA write.
    #[inline(always)]
    pub fn write(self, remote: Remote, immediate: Option<u32>) -> Wqe {
        let opcode = immediate.map_or(SendOpcode::WRITE, |_| SendOpcode::WRITE_IMMEDIATE);
        self.put_remote(remote);
        self.finish(opcode, 2, immediate.unwrap_or(0))
    }

    /// An RDMA read.
    #[inline(always)]
    pub fn read(self, remote: Remote) -> Result<Wqe> {
        if !self.reliable {
            return Err(Error::Invalid);
        }
        self.put_remote(remote);
        Ok(self.finish(SendOpcode::READ, 2, 0))
    }

    /// An atomic compare-and-swap.
    #[inline(always)]
    pub fn compare_swap(self, remote: Remote, compare: u64, swap: u64) -> Result<Wqe> {
        self.atomic(
            SendOpcode::COMPARE_SWAP,
            remote,
            atomic_segment(swap, compare).words(),
        )
    }

    /// An atomic fetch-and-add.
    #[inline(always)]
    pub fn fetch_add(self, remote: Remote, add: u64) -> Result<Wqe> {
        self.atomic(
            SendOpcode::FETCH_ADD,
            remote,
            atomic_segment(add, 0).words(),
        )
    }

    #[inline(always)]
    pub(crate) fn atomic(
        self,
        opcode: SendOpcode,
        remote: Remote,
        operands: &[u32],
    ) -> Result<Wqe> {
        // An atomic has one result, and the slot is only sure to have room for that.
        if !self.reliable || self.sges.entries().len() > 1 {
            return Err(Error::Invalid);
        }
        self.put_remote(remote);
        segment::put(self.slot, 2, operands, false);
        Ok(self.finish(opcode, 2 + size_of_val(operands) / UNIT, 0))
    }

    #[inline(always)]
    fn put_remote(self, remote: Remote) {
        let segment = RemoteSegment::zeroed()
            .with_address(remote.address)
            .with_key(remote.rkey);
        self.slot.write_unit(1, *segment.words());
    }

    #[inline(always)]
    pub(crate) fn put_datagram(self, to: Datagram<'_>) {
        let segment = DatagramSegment::zeroed()
            .with_qpn(to.qpn)
            .with_qkey(to.qkey);
        let ([.., i, j, _, _], [k, l]) = (*segment.words(), to.ethernet);
        self.slot.write_unit(3, [i, j, k, l]);
        // Copying one unit at a time needs fewer registers.
        let [.., e, f, g, h] = *to.address;
        self.slot.write_unit(2, [e, f, g, h]);
        let [a, b, c, d, ..] = *to.address;
        self.slot.write_unit(1, [a, b, c, d]);
    }

    /// Writes the gather list after `header` units, and describes the whole WQE.
    #[inline(always)]
    pub(crate) fn finish(self, opcode: SendOpcode, header: usize, immediate: u32) -> Wqe {
        let list = segment::gather(self.slot, header, self.sges, self.reads_ahead);
        self.describe(opcode, header.wrapping_add(list), immediate)
    }

    #[inline(always)]
    pub(crate) fn describe(self, opcode: SendOpcode, units: usize, immediate: u32) -> Wqe {
        // PANIC: The index is reduced to the table's length.
        let flags = FLAGS[self.options as usize % FLAGS.len()] | self.standing_flags;
        Wqe {
            address: 0,
            opcode,
            // CAST: No layout allows a WQE of more than 63 units.
            size: units as u8,
            fence: self.options & option::FENCE != 0,
            big_headers: false,
            priority: 0,
            flags: SendFlags::from_words([flags, 0]).with_immediate(immediate),
        }
    }
}
