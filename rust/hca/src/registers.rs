// SPDX-License-Identifier: GPL-2.0 OR MIT

//! BARs, and the registers that all chips have at the same place.

/// The BAR of the control registers.
pub const CONTROL_BAR: u8 = 0;
/// The size of that BAR.
pub const CONTROL_SIZE: usize = 1 << 20;
/// The BAR of the user access regions (UARs), which are pages of doorbells.
pub const UAR_BAR: u8 = 2;

/// The [`Hcr`](crate::command::Hcr), in the control BAR.
pub const HCR: usize = 0x8_0680;
/// The reset register, in the control BAR.
pub const RESET: usize = 0xf_0010;
/// What to write to [`RESET`], as a big-endian word.
pub const RESET_VALUE: u32 = 1;
/// The CQ doorbell (64 bits), in a UAR page.
pub const CQ_DOORBELL: usize = 0x20;

/// Where `bit` lies in a 64-bit big-endian register: the offset of its word, and its mask there.
///
/// The interrupt-clear register is indexed like this by the INTA pin, and the InfiniHost event
/// cause and arm registers by EQ number.
#[inline]
pub const fn bit_position(bit: u8) -> (usize, u32) {
    (if bit < 32 { 4 } else { 0 }, 1 << (bit % 32))
}
