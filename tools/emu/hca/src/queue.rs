// SPDX-License-Identifier: GPL-2.0 OR MIT

//! EQs, CQs, SRQs and work queues: the state of each, and how it moves through its ring.

mod cq;
mod cqe;
mod entry_ring;
mod eq;
mod schedule;
mod table;
mod wq;

use std::collections::VecDeque;

pub(crate) use self::cq::{Arm, Consumer, Cq, Moderation, Notification};
pub(crate) use self::cqe::{Completion, FrameInfo, Outcome, ReceiveInfo};
pub(crate) use self::entry_ring::{EntryRing, Ownership};
pub(crate) use self::eq::Eq;
use self::eq::EqTable;
use self::schedule::Schedule;
pub(crate) use self::table::ObjectTable;
pub(crate) use self::wq::{Srq, WorkQueue, Wqe};
use crate::violation::Checked;

/// The queues that QPs share, and the timers of all queues.
#[derive(Default)]
pub(crate) struct Queues {
    pub(crate) eqs: EqTable,
    pub(crate) cqs: ObjectTable<Cq>,
    pub(crate) srqs: ObjectTable<Srq>,
    /// When each QP that has work next gets its turn.
    pub(crate) qp_timers: Schedule,
    /// When each CQ whose moderation holds an event back must raise it.
    pub(crate) cq_timers: Schedule,
    /// The CQNs of the Ethernet CQs that were destroyed last.
    pub(crate) retired_cqs: VecDeque<u32>,
}

impl Queues {
    /// More than two ports destroy while one interrupt is being handled.
    const RETIRED_CQS: usize = 64;

    /// Destroys a CQ, and says whether it existed.
    pub(crate) fn remove_cq(&mut self, cqn: u32) -> bool {
        self.cq_timers.cancel(cqn);
        let removed = self.cqs.remove(cqn);
        if removed.as_ref().is_some_and(|cq| cq.is_ethernet) {
            self.retired_cqs.push_front(cqn);
            self.retired_cqs.truncate(Self::RETIRED_CQS);
        }
        removed.is_some()
    }
}

/// Checks that a doorbell for object `number` came through the UAR that the object belongs to.
pub(crate) fn check_uar(number: u32, own: u32, used: u32) -> Checked {
    require!(
        own == used,
        BadDoorbell,
        "queue {number:#x} belongs to UAR {own}, not {used}"
    );
    Ok(())
}
