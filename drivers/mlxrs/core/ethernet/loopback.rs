// SPDX-License-Identifier: GPL-2.0

//! Sending a frame that the port turns round, through a QP of its own.

use super::{
    cq::Cq,
    port::Port,
    qp::{
        Qpns,
        Role,
        SendQp, //
    }, //
};
use crate::client::CqEvents;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use queue::ethernet::send::SPARE_BLOCKS;
use support::dma;

const BLOCKS: u32 = (SPARE_BLOCKS as u32 + 1).next_power_of_two();

struct Unheeded;

impl CqEvents for Unheeded {
    fn completion(&self) {}

    fn error(&self) {}
}

/// A frame that is on its way, until this is dropped. The fields are in the order of teardown.
pub struct Looped {
    qp: SendQp,
    _cq: Cq,
    memory: dma::Buffer,
}

impl Looped {
    /// Sends `frame`, which is for `address`, one of the port's own.
    #[inline(never)]
    pub fn send(port: &Port, qpns: &Arc<Qpns>, address: u64, frame: &[u8; 64]) -> Result<Self> {
        let memory = dma::Buffer::new(port.hca().function(), frame.len(), GFP_KERNEL)?;
        for (word, bytes) in memory.words().iter().zip(frame.chunks_exact(4)) {
            word.set(bytes.try_into().map_or(0, u32::from_ne_bytes));
        }
        let handler = KBox::new(Unheeded, GFP_KERNEL)?;
        let cq = Cq::new(&port.adapter, 0, BLOCKS, false, handler)?;
        let (qp, _) = SendQp::new(qpns, (Role::Loopback, 0), BLOCKS, &cq)?;
        let this = Self {
            qp,
            _cq: cq,
            memory,
        };
        let segment = (this.memory.address(), frame.len().try_into()?);
        let wqe = this.qp.ring.build_simple(0, segment);
        this.qp.ring.post_looped(wqe, address);
        let ring = || this.qp.doorbell.ring();
        port.cmd().while_running(|_| ring()).ok_or(EIO)?;
        Ok(this)
    }
}
