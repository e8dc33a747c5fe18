// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The entries of a ring that the adapter fills, and what a CQE says.

use crate::{
    layout::WqLayout,
    memory::{Ring, Slot},
};
use hca::wqe::{SendOpcode, Syndrome};

/// The units of a CQE or EQE that carry anything. In a larger slot they come last.
pub const ENTRY_UNITS: usize = 2;

/// The same in bytes.
pub const ENTRY_SIZE: u32 = size_of::<Entry>() as u32;

/// A copy of a CQE or EQE. Its last byte is its tag, which holds the owner bit.
pub type Entry = [u32; 4 * ENTRY_UNITS];

/// Reads the words of an entry whose bits are set in `wanted`, and leaves the others zero.
#[inline(always)]
pub fn read(slot: impl Slot, wanted: u8) -> Entry {
    let word = |index: usize| match (wanted >> index) & 1 {
        0 => 0,
        _ => slot.read(index / 4, index % 4),
    };
    [
        word(0),
        word(1),
        word(2),
        word(3),
        word(4),
        word(5),
        word(6),
        word(7),
    ]
}

#[inline(always)]
fn set_tag<S: Slot>(slot: S, tag: u8) {
    S::dma_release();
    slot.write(1, 3, u32::from(tag).to_be());
}

/// Gives an entry that has been read back to the adapter, on a chip that expects that.
#[inline(always)]
pub fn release<P: ring::Protocol>(slot: impl Slot) {
    if let Some(tag) = P::RELEASED {
        set_tag(slot, tag);
    }
}

/// The memory of a CQ or an EQ.
pub struct Entries<R>(pub R);

impl<R: Ring> Entries<R> {
    /// Replaces an entry that software owns, with its tag.
    pub fn overwrite(&self, counter: u32, [a, b, c, d, e, f, g, h]: Entry) {
        let slot = self.0.slot(counter);
        slot.write_unit(0, [a, b, c, d]);
        slot.write_unit(1, [e, f, g, h]);
    }
}

impl<R: Ring> ring::Slots for Entries<R> {
    type Entry = Entry;

    #[inline(always)]
    fn count(&self) -> u32 {
        self.0.count()
    }

    #[inline(always)]
    fn tag(&self, counter: u32) -> u8 {
        let [.., tag] = self.0.slot(counter).read(1, 3).to_ne_bytes();
        R::Slot::dma_rmb();
        tag
    }

    #[inline(always)]
    fn set_tag(&mut self, counter: u32, tag: u8) {
        set_tag(self.0.slot(counter), tag);
    }

    #[inline(always)]
    fn load(&self, counter: u32) -> Entry {
        read(self.0.slot(counter), u8::MAX)
    }

    fn store(&mut self, counter: u32, mut entry: Entry, tag: u8) {
        let [.., last] = &mut entry;
        *last = (*last & !0xff_u32.to_be()) | u32::from(tag).to_be();
        self.overwrite(counter, entry);
    }
}

/// The WQE that a CQE is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The QP.
    pub qpn: u32,
    /// The WQE is on the send queue.
    pub is_send: bool,
    /// The WQE's counter or address, for [`Cqe::slot_index`].
    pub position: u32,
}

/// What arrived, according to the CQE of a receive that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// A message.
    Send,
    /// A message with immediate data.
    SendImmediate,
    /// A message that invalidated a key.
    SendInvalidate,
    /// The immediate data of an RDMA write.
    WriteImmediate,
}

/// What only the receipt of a datagram defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The sender's QP.
    pub qpn: u32,
    /// The sender's LID.
    pub lid: u16,
    /// The index of the P_Key that matched.
    pub pkey_index: u16,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the destination LID.
    pub path_bits: u8,
    /// The buffer begins with a global route header.
    pub has_grh: bool,
    /// The IP checksums are right. It only has meaning on a chip that verifies them.
    pub checksums_ok: bool,
    /// The same, but only for IPv4 if the chip tells the version. User verbs define it so.
    pub ipv4_checksums_ok: bool,
    /// On an Ethernet port, the priority and the VLAN of a tagged frame. The LID, the service level
    /// and the checksums have no meaning there.
    pub tag: Option<u16>,
}

/// A copy of a CQE, in the format of one family of chips.
pub trait Cqe: Copy {
    /// Whether the CQE of a receive on a QP's own queue names its WQE. If not, it is the oldest.
    const NAMES_RECEIVES: bool;
    /// For [`read`]: the words that matter in a success on a connection, apart from the QPN's.
    const CONNECTED_WORDS: u8;
    /// Whether a message can invalidate a key.
    const HAS_INVALIDATE: bool;
    /// The meaning of each [`Cqe::receive_code`].
    const RECEIVED: [Option<Received>; 32];

    /// Wraps an entry.
    fn new(entry: Entry) -> Self;

    /// The WQE that has completed. The QPN is in the first word.
    fn origin(&self) -> Origin;

    /// The slot of a work queue that [`Origin::position`] names. It may be out of range.
    fn slot_index(position: u32, layout: &WqLayout) -> u32;

    /// A cheaper [`Origin::is_send`], which has no meaning in an error.
    fn is_successful_send(&self) -> bool;

    /// The operation of a send. In an error it is none that can be posted.
    fn send_code(&self) -> SendOpcode;

    /// The index of a receive's meaning in [`Cqe::RECEIVED`]. An error has no meaning there.
    fn receive_code(&self) -> u8;

    /// The bytes that were received, or that an RDMA read has read.
    fn byte_count(&self) -> u32;

    /// The immediate data, or the key that was invalidated.
    fn immediate_or_key(&self) -> u32;

    /// Where a datagram came from.
    fn source(&self) -> Source;

    /// The syndrome and the vendor's syndrome, if the WQE failed.
    fn error(&self) -> Option<(Syndrome, u8)>;
}
