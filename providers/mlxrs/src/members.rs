// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The QPs and XRC SRQs that complete on a CQ.
//!
//! A program may create one while it is polling, and so holds the CQ's lock. A newcomer therefore
//! waits in [`Joining`], until a poller meets a CQE that it cannot place.

use crate::error::{filled, Result};
use crate::qp::Queues;
use crate::srq::SharedQueue;
use ring::table;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

type Table<F> = Vec<table::Slot<Arc<Queues<F>>>>;
type Srqs<F> = BTreeMap<u32, Arc<SharedQueue<F>>>;

pub struct Joining<F> {
    qps: Vec<Arc<Queues<F>>>,
    pub srqs: Srqs<F>,
    /// The QPs that have joined and not left, whether or not they are still waiting here.
    count: usize,
    /// The size of the newest table, and that table if the poller has yet to move into it.
    size: usize,
    larger: Option<Table<F>>,
}

pub struct Members<F> {
    /// A hash table by QPN, which is at most half full.
    qps: Table<F>,
    /// Of those, the QPs without [`Queues::has_plain_receives`].
    unplain: usize,
    /// By SRQN.
    pub srqs: Srqs<F>,
}

pub fn none<F>() -> (Joining<F>, Members<F>) {
    let joining = Joining {
        qps: Vec::new(),
        srqs: Srqs::new(),
        count: 0,
        size: 0,
        larger: None,
    };
    let members = Members {
        qps: Vec::new(),
        unplain: 0,
        srqs: Srqs::new(),
    };
    (joining, members)
}

impl<F> Joining<F> {
    /// Allocates all that one more QP needs, so that admitting it cannot fail.
    pub fn reserve(&mut self) -> Result {
        let count = self.count + 1;
        if 2 * count > self.size {
            (self.larger, self.size) = (Some(filled(4 * count, || None)?), 4 * count);
        }
        Ok(self.qps.try_reserve(1)?)
    }

    /// Adds a QP for which room has been [reserved](Self::reserve).
    pub fn add(&mut self, qp: &Arc<Queues<F>>) {
        self.qps.push(qp.clone());
        self.count += 1;
    }
}

impl<F> Members<F> {
    #[inline(always)]
    pub fn qp(&self, qpn: u32) -> Option<&Queues<F>> {
        table::find(&self.qps, qpn).map(|qp| &**qp)
    }

    #[inline(always)]
    pub fn have_plain_receives(&self) -> bool {
        self.unplain == 0
    }

    pub fn admit(&mut self, joining: &mut Joining<F>) {
        let old = joining
            .larger
            .take()
            .map(|new| mem::replace(&mut self.qps, new));
        let moved = old.into_iter().flatten().flatten().map(|(_, qp)| qp);
        self.unplain += joining
            .qps
            .iter()
            .filter(|qp| !qp.has_plain_receives)
            .count();
        for qp in moved.chain(joining.qps.drain(..)) {
            // This cannot fail, as there is room and the QPNs differ.
            let _ = table::insert(&mut self.qps, qp.doorbells.number, qp);
        }
        if !joining.srqs.is_empty() {
            self.srqs.append(&mut joining.srqs);
        }
    }

    pub fn remove_qp(&mut self, joining: &mut Joining<F>, qpn: u32) {
        self.admit(joining);
        if let Some(qp) = table::remove(&mut self.qps, qpn) {
            joining.count -= 1;
            self.unplain -= usize::from(!qp.has_plain_receives);
        }
    }
}
