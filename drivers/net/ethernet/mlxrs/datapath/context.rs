// SPDX-License-Identifier: GPL-2.0

//! What the rings of one set are built from.

use crate::{
    alarm::Alarm,
    clock::Clock,
    config::Config, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    client::CqEvents,
    ethernet::{
        cq::Cq,
        port::Port as HwPort,
        qp::Qpns, //
    }, //
};
use net::Waker;
use queue::ethernet::cq::Fault;

pub(crate) struct Context<'a> {
    pub(crate) port: &'a HwPort,
    pub(crate) config: &'a Config,
    pub(crate) qpns: &'a Arc<Qpns>,
    pub(crate) alarm: &'a Arc<Alarm>,
    pub(crate) clock: &'a Arc<Clock>,
}

struct CqHandler {
    waker: Waker,
    alarm: Arc<Alarm>,
}

impl CqEvents for CqHandler {
    fn completion(&self) {
        self.waker.wake();
    }

    fn error(&self) {
        self.alarm.request_restart();
    }
}

impl Context<'_> {
    /// Creates a CQ whose events have queue `index` polled by `waker`.
    pub(super) fn cq(&self, index: usize, slots: u32, stamps: bool, waker: Waker) -> Result<Cq> {
        let alarm = self.alarm.clone();
        let handler = KBox::new(CqHandler { waker, alarm }, GFP_KERNEL)?;
        Cq::new(&self.port.adapter, index, slots, stamps, handler)
    }

    pub(super) fn reporter(&self) -> Reporter {
        Reporter {
            port: self.port.clone(),
            alarm: self.alarm.clone(),
        }
    }
}

/// Deals with the bad CQEs of a ring.
pub(super) struct Reporter {
    port: HwPort,
    alarm: Arc<Alarm>,
}

impl Reporter {
    /// Logs `fault`. Unless that lies in the frame, it asks for new rings: a failed QP does no more
    /// work, and after a garbled CQE nothing says which WQEs the adapter has.
    #[cold]
    pub(super) fn report(&self, direction: &str, fault: Fault) {
        if fault == Fault::BadFcs {
            return;
        }
        let (cmd, port) = (&self.port.hca().cmd, self.port.number);
        cmd.warn_ratelimited(fmt!("port {}: bad {} CQE: {:?}", port, direction, fault));
        self.alarm.request_restart();
    }
}
