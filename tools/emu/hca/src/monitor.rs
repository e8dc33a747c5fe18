// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parts of an adapter that no card has: they check, trace and disturb a driver.

use crate::config::Config;
use crate::injection::Injector;
use crate::trace::Tracer;
use crate::violation::Violations;

pub(crate) struct Monitor {
    /// The adapter's number, which logs show as `hcaN`.
    pub(crate) index: usize,
    pub(crate) violations: Violations,
    pub(crate) injector: Injector,
    pub(crate) tracer: Tracer,
}

impl Monitor {
    pub(crate) fn new(config: &Config, index: usize) -> Self {
        Self {
            index,
            violations: Violations::default(),
            injector: Injector::new(index, &config.faults),
            tracer: Tracer::new(index, config.trace),
        }
    }
}
