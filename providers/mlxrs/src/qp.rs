// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The work queues of a QP, which its CQs share with it.

use crate::buffer::Buffer;
use crate::chip::Format;
use crate::error::Result;
use crate::lock::Threads;
use crate::records::Records;
use crate::slots::Ring;
use crate::srq::SharedQueue;
use crate::sys::{self, ibv_qp_cap, ibv_qp_state};
use crate::uar::{BlueFlame, Uar};
use crate::wc::Link;
use crate::wq::Requests;
use queue::layout::{QpLayout, Transport};
use queue::receive::ReceiveQueue;
use queue::send::{SendQueue, MIN_SEND_UNITS};
use queue::wq::Doorbells;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// What a QP is, apart from its memory.
pub struct Setup<F> {
    pub transport: Transport,
    pub signal_all: bool,
    pub threads: Threads,
    pub srq: Option<Arc<SharedQueue<F>>>,
    pub blueflame: Weak<BlueFlame>,
}

pub struct Queues<F> {
    pub send: SendQueue<F, Ring<MIN_SEND_UNITS>>,
    pub sends: Requests,
    pub receive: ReceiveQueue<F, Ring<1>>,
    pub receives: Requests,
    pub srq: Option<Arc<SharedQueue<F>>>,
    pub doorbells: Doorbells<Uar, Records>,
    /// It goes when the context closes.
    pub blueflame: Weak<BlueFlame>,
    pub max_inline: u32,
    link: AtomicU8,
    /// Receives are on a connection, and come from the QP's own queue.
    pub has_plain_receives: bool,
}

impl<F: Format> Queues<F> {
    pub fn new(
        buffer: &Arc<Buffer>,
        layout: &QpLayout,
        doorbells: Doorbells<Uar, Records>,
        setup: Setup<F>,
    ) -> Result<Self> {
        let send = Ring::work_queue(buffer, layout.send)?;
        let queues = Self {
            send: SendQueue::new(send, setup.transport, setup.signal_all),
            sends: Requests::new(&layout.send, setup.threads)?,
            receive: ReceiveQueue::new(Ring::work_queue(buffer, layout.receive)?),
            receives: Requests::new(&layout.receive, setup.threads)?,
            has_plain_receives: setup.transport.is_connected() && setup.srq.is_none(),
            srq: setup.srq,
            doorbells,
            blueflame: setup.blueflame,
            max_inline: layout.max_inline,
            link: AtomicU8::default(),
        };
        queues.doorbells.records.assign(queues.qpn());
        queues.reset();
        Ok(queues)
    }

    #[inline(always)]
    pub fn qpn(&self) -> u32 {
        self.doorbells.number
    }

    #[inline(always)]
    pub fn link(&self) -> Link {
        Link(self.link.load(Relaxed))
    }

    pub fn set_link(&self, link: Link) {
        self.link.store(link.0, Relaxed);
    }

    pub fn cap(&self) -> ibv_qp_cap {
        let (send, receive) = (self.send.wq.layout, self.receive.wq.layout);
        cap(&QpLayout {
            send,
            receive,
            max_inline: self.max_inline,
            ..QpLayout::default()
        })
    }

    /// Makes both queues empty. The QP is in reset, and no CQ holds a CQE of it.
    pub fn reset(&self) {
        self.sends.clear();
        self.receives.clear();
        self.send.reset(&self.doorbells.records);
        self.receive.reset(&self.doorbells.records);
    }

    /// Allows the posting that `state` does.
    pub fn enter(&self, state: ibv_qp_state) {
        // The adapter may move a QP from RTR to the error state, in which a send is flushed.
        let may_send = !matches!(state, sys::IBV_QPS_RESET | sys::IBV_QPS_INIT);
        self.sends.allow_posting(may_send);
        self.receives.allow_posting(state != sys::IBV_QPS_RESET);
    }
}

pub fn cap(layout: &QpLayout) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: layout.send.capacity,
        max_recv_wr: layout.receive.capacity,
        max_send_sge: layout.send.max_sge,
        max_recv_sge: layout.receive.max_sge,
        max_inline_data: layout.max_inline,
    }
}
