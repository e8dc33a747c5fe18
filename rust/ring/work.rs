// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Index arithmetic for the queues that software fills with work requests.

/// The requests of a send or receive queue that have not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outstanding {
    /// The counter of the oldest one.
    pub tail: u32,
    /// The counter that the next request will get.
    pub head: u32,
}

impl Outstanding {
    /// How many there are.
    #[inline]
    pub fn count(self) -> u32 {
        self.head.wrapping_sub(self.tail)
    }

    /// The counter of the request in slot `index & mask`, or `None` if that slot holds none.
    ///
    /// Unsignalled requests make no completion, so one that names a slot also retires every
    /// request before it. The index comes from the device, and is not trusted.
    #[inline]
    pub fn find(self, index: u32, mask: u32) -> Option<u32> {
        let skipped = index.wrapping_sub(self.tail) & mask;
        (skipped < self.count()).then_some(self.tail.wrapping_add(skipped))
    }
}
