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

#[cfg(test)]
mod tests {
    use super::Outstanding;

    const MASK: u32 = 7;

    #[test]
    fn finds_exactly_the_outstanding_slots_across_the_wrap() {
        for tail in (0..24).map(|n| 8u32.wrapping_sub(n)) {
            for count in 0..=MASK + 1 {
                let head = tail.wrapping_add(count);
                let queue = Outstanding { tail, head };
                assert_eq!(queue.count(), count);
                for ahead in 0..=MASK {
                    let counter = tail.wrapping_add(ahead);
                    let expected = (ahead < count).then_some(counter);
                    assert_eq!(queue.find(counter & MASK, MASK), expected);
                }
            }
        }
    }

    #[test]
    fn ignores_index_bits_above_the_mask() {
        let queue = Outstanding {
            tail: 0x1_0006,
            head: 0x1_000a,
        };
        assert_eq!(queue.find(0xfff9, MASK), Some(0x1_0009));
        assert_eq!(queue.find(0xfffa, MASK), None);
    }
}
