// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Values that are mostly good, so that calls get past the first check, and otherwise near an edge.

use fastrand::Rng;

use crate::verbs::raw::Arena;

const PAGE: u64 = 4096;
/// One value in this many is chosen to be bad.
const RARITY: u8 = 12;

pub struct Values {
    pub random: Rng,
    pub arena: Arena,
}

impl Values {
    pub fn rarely(&mut self) -> bool {
        self.random.u8(..RARITY) == 0
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Near a power of two, 2^`bits` included.
    fn edge(&mut self, bits: u32) -> u64 {
        let power = 1u64.checked_shl(self.random.u32(..=bits)).unwrap_or(0);
        power.wrapping_add_signed(self.random.i64(-2..=1))
    }

    pub fn or_edge(&mut self, good: u32) -> u32 {
        if self.rarely() {
            self.edge(32) as u32
        } else {
            good
        }
    }

    pub fn up_to(&mut self, most: u32) -> u32 {
        let good = self.random.u32(1..=most);
        self.or_edge(good)
    }

    pub fn length(&mut self) -> u64 {
        match self.rarely() {
            true => self.edge(64),
            false => self.random.u64(1..=Arena::SIZE as u64 / 4),
        }
    }

    /// It is in the arena or in no mapping at all, so the adapter cannot harm this program.
    pub fn address(&mut self) -> u64 {
        let (start, end) = (self.arena.start(), self.arena.start() + Arena::SIZE as u64);
        let page = start + self.random.u64(..Arena::SIZE as u64 / PAGE / 2) * PAGE;
        if !self.rarely() {
            return page;
        }
        let kernel = 0xffff_ffff_8100_0000;
        let odd = page + self.random.u64(..PAGE);
        self.one_of(&[
            0,
            PAGE,
            odd,
            end - PAGE,
            end,
            start - PAGE,
            kernel,
            !0 << 12,
            !0,
        ])
    }

    /// Arbel's name for a doorbell record: the address of its page, and its index.
    pub fn record(&mut self) -> (u64, u32) {
        let index = self.random.u32(..2048);
        let page = self.arena.start() + Arena::SIZE as u64 - PAGE * u64::from(1 + index / 512);
        let page = if self.rarely() { self.address() } else { page };
        (page, self.or_edge(index))
    }
}
