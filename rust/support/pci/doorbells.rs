// SPDX-License-Identifier: GPL-2.0

//! A page of write-only registers that can be cut off from the device at any time.

use super::registers::{
    write32,
    write64,
    Registers, //
};
use crate::Volatile;
use core::ptr;
use kernel::{
    prelude::*,
    sync::SetOnce, //
};

/// The bytes of the page that can be written.
const SIZE: usize = 256;

/// Takes the writes of every page that is cut off. Nothing reads it.
static SINK: [Volatile<u64>; SIZE / 8] = [const { Volatile::<u64>::new(0) }; SIZE / 8];

fn sink() -> u64 {
    SINK.as_ptr().expose_provenance() as u64
}

/// Doorbells whose writes need neither a test of their offset nor one of the device's health.
///
/// As with [`Registers`], values are written big-endian and after earlier writes to coherent
/// memory. Offsets are taken modulo 256, and rounded down to the size of the write.
///
/// # Invariants
///
/// `target` is the address of [`SINK`] or of `mapping`, either of which has `SIZE` bytes.
pub struct Doorbells {
    target: Volatile<u64>,
    mapping: SetOnce<Registers>,
}

impl Default for Doorbells {
    /// Creates doorbells that are cut off.
    fn default() -> Self {
        // INVARIANT: It is the sink.
        Self {
            target: Volatile::<u64>::new(sink()),
            mapping: SetOnce::new(),
        }
    }
}

impl Doorbells {
    /// Sends later writes to `registers`.
    ///
    /// # Errors
    ///
    /// `EINVAL` if that has fewer than 256 bytes, and `EBUSY` the second time.
    pub fn connect(&self, registers: Registers) -> Result {
        let base = registers.base().expose_provenance() as u64;
        if registers.size() < SIZE {
            return Err(EINVAL);
        }
        if !self.mapping.populate(registers) {
            return Err(EBUSY);
        }
        // INVARIANT: It is now the mapping, which stays for as long as `self`.
        self.target.set(base);
        Ok(())
    }

    /// Drops later writes. One that another CPU is making may still arrive.
    pub fn cut_off(&self) {
        // INVARIANT: It is the sink.
        self.target.set(sink());
    }

    #[inline(always)]
    fn address<T>(&self, offset: usize) -> *mut c_void {
        let offset = offset % SIZE / size_of::<T>() * size_of::<T>();
        ptr::with_exposed_provenance_mut((self.target.get() as usize).wrapping_add(offset))
    }

    /// Rings a 32-bit doorbell.
    #[inline(always)]
    pub fn ring32(&self, offset: usize, value: u32) {
        // SAFETY: By the invariant the address is aligned, and in the mapping or the sink.
        unsafe { write32(self.address::<u32>(offset), value) }
    }

    /// Rings a 64-bit doorbell in one access.
    #[inline(always)]
    pub fn ring64(&self, offset: usize, value: u64) {
        // SAFETY: By the invariant the address is aligned, and in the mapping or the sink.
        unsafe { write64(self.address::<u64>(offset), value) }
    }
}
