// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A switch's traps. Each is repeated until the subnet manager represses it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hca::mad::{Attribute, Mad, Method, NodeType, Notice};

const INTERVAL: Duration = Duration::from_secs(1);
const URGENT: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trap {
    LinkState,
    /// This port has seen too many damaged packets.
    LinkIntegrity(u8),
}

#[derive(Default)]
pub(crate) struct Traps {
    /// Each with its transaction, and when it is next sent.
    pending: BTreeMap<Trap, (u64, Instant)>,
    transactions: u64,
    /// No link integrity trap is raised before this time, since errors can come in floods.
    quiet_until: Option<Instant>,
}

impl Traps {
    pub(crate) fn raise(&mut self, trap: Trap, now: Instant) {
        if trap != Trap::LinkState {
            if self.quiet_until.is_some_and(|end| now < end) {
                return;
            }
            self.quiet_until = Some(now + INTERVAL);
        }
        self.transactions += 1;
        self.pending.insert(trap, (self.transactions, now));
    }

    pub(crate) fn repress(&mut self, transaction: u64) {
        self.pending.retain(|_, (own, _)| *own != transaction);
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.pending.values().map(|&(_, due)| due).min()
    }

    /// A trap that the switch with `lid` is to send now.
    pub(crate) fn take_due(&mut self, lid: u16, now: Instant) -> Option<Mad> {
        let (trap, (transaction, due)) = self.pending.iter_mut().find(|(_, it)| it.1 <= now)?;
        *due = now + INTERVAL;
        let notice = Notice::zeroed()
            .with_generic(true)
            .with_severity(URGENT)
            .with_producer(NodeType::SWITCH)
            .with_issuer_lid(lid);
        let notice = match *trap {
            Trap::LinkState => notice.with_trap(128).with_switch_lid(lid),
            Trap::LinkIntegrity(port) => notice.with_trap(129).with_lid(lid).with_port(port),
        };
        let mad = Mad::get(Attribute::NOTICE, 0).with_method(Method::TRAP);
        Some(mad.with_transaction(*transaction).with_payload(&notice))
    }
}
