// SPDX-License-Identifier: GPL-2.0

//! A kernel QP joining and leaving a CQ.

use super::{
    kernel_cq::STEP_BUDGET,
    members::{
        Member,
        Members, //
    },
    KernelCq, //
};
use crate::{
    chip::Chip,
    entries::Entry,
    qp::{
        Completers,
        Queues, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use support::system;

impl<C: Chip> KernelCq<C> {
    /// Lets the CQ complete the requests of `queues` through `ends`, until the result is dropped.
    pub(crate) fn attach(
        self: &Arc<Self>,
        queues: &Arc<Queues<C>>,
        ends: Completers,
    ) -> Result<Attachment<C>> {
        let mut member = Some(Member {
            queues: queues.clone(),
            ends,
        });
        let mut spare = Members::with_room(0)?;
        while let Err(room) = self.with_ring(|_, qps| qps.insert(&mut member, &mut spare)) {
            spare = Members::with_room(room)?;
        }
        Ok(Attachment {
            cq: self.clone(),
            queues: queues.clone(),
        })
    }
}

/// A kernel QP's use of a CQ. Drop it once the QP is in reset, and before its number is freed.
pub(crate) struct Attachment<C: Chip> {
    cq: Arc<KernelCq<C>>,
    queues: Arc<Queues<C>>,
}

impl<C: Chip> Attachment<C> {
    /// Forgets the completions and the requests of the QP, which is in reset.
    pub(crate) fn reset(&self) {
        self.sweep();
        // Under the CQ's lock, as a poll of a stopped adapter may be flushing those requests.
        self.cq.with_ring(|_, qps| {
            if let Some(member) = qps.get(self.queues.qpn) {
                self.queues.forget(&mut member.ends);
            }
        });
    }

    /// Removes the completions of the QP, which is in reset.
    fn sweep(&self) {
        let queues = &self.queues;
        let is_ours = |cqe: &Entry| {
            let origin = C::origin(cqe);
            let ours = origin.qpn == queues.qpn;
            if let Some(srq) = queues.srq.as_ref().filter(|_| ours && !origin.is_send) {
                srq.complete(origin.position);
            }
            ours
        };
        let _no_resize = self.cq.requested.lock();
        while !self
            .cq
            .with_ring(|ring, _| ring.clean(STEP_BUDGET, is_ours))
        {
            system::yield_if_needed();
        }
    }
}

impl<C: Chip> Drop for Attachment<C> {
    fn drop(&mut self) {
        self.sweep();
        let _member = self.cq.with_ring(|_, qps| qps.remove(self.queues.qpn));
    }
}
