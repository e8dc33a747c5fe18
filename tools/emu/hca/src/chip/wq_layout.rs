// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the WQEs of a work queue lie in its ring.

use hca::qp::LOG_STRIDE_BASE;
use wire::Buffer;

use crate::memory::{AccessError, Direction, Memory, Ring};
use crate::violation::Checked;

/// Equal slots in a ring.
#[derive(Clone, Copy)]
pub(super) struct WqLayout {
    pub(super) ring: Ring,
    /// The offset of slot 0 in the ring, which a QP's two queues share.
    pub(super) start: u32,
    pub(super) log_size: u8,
    pub(super) log_stride: u8,
}

impl WqLayout {
    /// Takes `log_stride` as contexts give it, in units of 16 bytes.
    pub(super) fn new(ring: Ring, start: u32, log_size: u8, log_stride: u8) -> Self {
        Self {
            ring,
            start,
            log_size,
            log_stride: log_stride + LOG_STRIDE_BASE,
        }
    }

    pub(super) fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub(super) fn stride(&self) -> u32 {
        1 << self.log_stride
    }

    pub(super) fn address(&self, counter: u32) -> u32 {
        self.start
            .wrapping_add((counter % self.size()) << self.log_stride)
    }

    pub(super) fn slot(&self, memory: &Memory, counter: u32) -> Result<Buffer, AccessError> {
        self.ring.buffer(
            memory,
            self.address(counter).into(),
            self.stride() as usize,
            Direction::Read,
        )
    }
}

/// Checks a work queue's size against the limit that firmware gave.
pub(super) fn check_queue_size(log_size: u8, log_max: u8) -> Checked {
    require!(
        log_size <= log_max,
        BadParameter,
        "a queue of 2^{log_size} requests"
    );
    Ok(())
}
