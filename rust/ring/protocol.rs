// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How each chip marks the owner of a slot, and where it carries on after a resize.

/// The owner bit of a slot's tag.
const OWNER: u8 = 0x80;

/// The rules that a chip's producer follows.
///
/// A *tag* is the last byte of an entry, and `slots` is the size of the ring that holds it.
pub trait Protocol {
    /// Whether the device ends the old ring with a marker, which uses up one counter.
    const HAS_MARKER: bool;

    /// The tag that gives a slot back to the device, on chips that expect one.
    const RELEASED: Option<u8>;

    /// Whether a slot with this tag holds the entry for `counter`.
    fn is_ready(tag: u8, counter: u32, slots: u32) -> bool;

    /// Whether a ready slot holds the marker, and not a completion.
    fn is_marker(tag: u8) -> bool;

    /// Returns `tag` changed so that its entry is ready at `counter`.
    fn ready_at(tag: u8, counter: u32, slots: u32) -> u8;

    /// The tag that stops a consumer at `counter`, to go on in the new ring or after a gap.
    fn end_at(counter: u32, slots: u32) -> u8;

    /// What to add to an old-ring counter to get its new-ring counter, given that the device
    /// changed rings when its producer stood at `end`.
    fn shift(end: u32, old_slots: u32) -> u32;
}

/// Ownership by lap parity, with a marker entry where the device changed rings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ConnectX {}

impl ConnectX {
    const OPCODE: u8 = 0x1f;
    const MARKER: u8 = 0x16;
}

impl Protocol for ConnectX {
    const HAS_MARKER: bool = true;
    const RELEASED: Option<u8> = None;

    #[inline]
    fn is_ready(tag: u8, counter: u32, slots: u32) -> bool {
        // Negating puts the lap in the top bit, which saves two instructions on a comparison of flags.
        ((counter & slots).wrapping_neg() ^ (u32::from(tag) << 24)) >> 31 == 0
    }

    #[inline]
    fn is_marker(tag: u8) -> bool {
        tag & Self::OPCODE == Self::MARKER
    }

    #[inline]
    fn ready_at(tag: u8, counter: u32, slots: u32) -> u8 {
        let parity = if counter & slots != 0 { OWNER } else { 0 };
        tag & !OWNER | parity
    }

    #[inline]
    fn end_at(counter: u32, slots: u32) -> u8 {
        Self::ready_at(Self::MARKER, counter, slots)
    }

    #[inline]
    fn shift(_end: u32, _old_slots: u32) -> u32 {
        1
    }
}

/// Ownership by an absolute flag that software sets again on each slot it has read.
///
/// With `MODULAR` the device keeps its indices modulo the ring size, and so forgets the laps when
/// the ring grows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OwnerFlag<const MODULAR: bool> {}

/// Ownership by flag, with indices kept modulo the ring size.
pub type Tavor = OwnerFlag<true>;

/// Ownership by flag, with free-running counters.
pub type Arbel = OwnerFlag<false>;

impl<const MODULAR: bool> Protocol for OwnerFlag<MODULAR> {
    const HAS_MARKER: bool = false;
    const RELEASED: Option<u8> = Some(OWNER);

    #[inline]
    fn is_ready(tag: u8, _counter: u32, _slots: u32) -> bool {
        tag & OWNER == 0
    }

    #[inline]
    fn is_marker(_tag: u8) -> bool {
        false
    }

    #[inline]
    fn ready_at(tag: u8, _counter: u32, _slots: u32) -> u8 {
        tag & !OWNER
    }

    #[inline]
    fn end_at(_counter: u32, _slots: u32) -> u8 {
        OWNER
    }

    #[inline]
    fn shift(end: u32, old_slots: u32) -> u32 {
        let whole_laps = end & old_slots.wrapping_neg();
        if MODULAR {
            whole_laps.wrapping_neg()
        } else {
            0
        }
    }
}
