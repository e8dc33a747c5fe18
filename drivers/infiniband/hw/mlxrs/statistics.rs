// SPDX-License-Identifier: GPL-2.0

//! Counts of CQ resizes, for debugfs.

use kernel::{
    fmt,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};
use ring::{
    Report,
    Switcher, //
};

/// What a resize that succeeded did.
pub(crate) enum Outcome {
    /// The ring already had that size.
    Unchanged,
    /// The CQ has moved to a new ring. A kernel CQ reports how that went.
    Moved(Option<Report>),
}

pub(crate) struct Statistics {
    completed: Atomic<u64>,
    refused: Atomic<u64>,
    with_pending: Atomic<u64>,
    switched_by_poller: Atomic<u64>,
    switched_by_resizer: Atomic<u64>,
}

impl Statistics {
    pub(crate) fn new() -> Self {
        Self {
            completed: Atomic::new(0),
            refused: Atomic::new(0),
            with_pending: Atomic::new(0),
            switched_by_poller: Atomic::new(0),
            switched_by_resizer: Atomic::new(0),
        }
    }

    pub(crate) fn count(&self, outcome: &Result<Outcome>) {
        let report = match outcome {
            Ok(Outcome::Unchanged) => return,
            Err(_) => return self.refused.add(1, Relaxed),
            Ok(Outcome::Moved(report)) => report,
        };
        self.completed.add(1, Relaxed);
        if let Some(report) = report {
            self.with_pending.add(report.had_pending.into(), Relaxed);
            match report.switcher {
                Switcher::Poller => self.switched_by_poller.add(1, Relaxed),
                Switcher::Resizer => self.switched_by_resizer.add(1, Relaxed),
            }
        }
    }

    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [
            ("completed", &self.completed),
            ("refused", &self.refused),
            ("with_pending", &self.with_pending),
            ("switched_by_poller", &self.switched_by_poller),
            ("switched_by_resizer", &self.switched_by_resizer),
        ]
        .into_iter()
        .try_for_each(|(name, count)| writeln!(f, "{name} {}", count.load(Relaxed)))
    }
}
