// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a driver can do wrong.

use std::fmt;
use std::time::{Duration, Instant};

use hca::command::Opcode;

/// A rule of the programming interface. Mistakes that a verbs user can make, such as a bad key or
/// an overrun CQ, break none: they get the error that the specification gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// An opcode or modifier that the chip does not have.
    UnknownCommand,
    /// A command at the wrong stage of start-up, with the wrong toggle, or one too many at once.
    CommandOrder,
    /// A parameter that is out of range or inconsistent.
    BadParameter,
    /// A command or context names an object that is reserved, missing or in the wrong state.
    ObjectState,
    /// DMA outside the guest's memory, or with bus mastering off.
    UnmappedDma,
    /// A context, MTT entry or doorbell record in ICM that is not mapped.
    UnmappedContext,
    /// ICM unmapped while the adapter uses it.
    ContextInUse,
    /// An MTT entry without its present bit.
    MissingPage,
    /// An access to a register that does not exist.
    BadRegister,
    /// A doorbell or doorbell record that contradicts the state of its queue.
    BadDoorbell,
    /// A ring that is out of reach, or whose next slot software has not handed back.
    BadRing,
    /// More events than an EQ holds.
    EqOverflow,
    /// Headers that software built for QP0 or QP1 and that are not valid, or a frame that asks
    /// for an ICRC.
    BadHeader,
    /// Firmware that outlived its driver, and reached memory under the next one.
    LeftRunning,
}

impl Rule {
    /// The name under which a breach is reported.
    pub fn name(self) -> &'static str {
        match self {
            Self::UnknownCommand => "unknown-command",
            Self::CommandOrder => "command-order",
            Self::BadParameter => "bad-parameter",
            Self::ObjectState => "object-state",
            Self::UnmappedDma => "unmapped-dma",
            Self::UnmappedContext => "unmapped-context",
            Self::ContextInUse => "context-in-use",
            Self::MissingPage => "missing-page",
            Self::BadRegister => "bad-register",
            Self::BadDoorbell => "bad-doorbell",
            Self::BadRing => "bad-ring",
            Self::EqOverflow => "eq-overflow",
            Self::BadHeader => "bad-header",
            Self::LeftRunning => "left-running",
        }
    }
}

/// One breach of a [`Rule`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// What happened, in one line.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule.name(), self.detail)
    }
}

pub(crate) type Checked<T = ()> = Result<T, Violation>;

/// The rules that a driver may break if it believes a false answer to `command`.
fn misled_by(command: Opcode) -> &'static [Rule] {
    match command {
        // The places of registers, and how much memory firmware needs.
        Opcode::QUERY_FW => &[Rule::BadRegister, Rule::BadParameter],
        // The sizes of tables and of their entries, the reserved objects, and optional commands.
        Opcode::QUERY_DEV_CAP => &[Rule::BadParameter, Rule::ObjectState, Rule::UnknownCommand],
        _ => &[Rule::BadParameter],
    }
}

/// Violations that nobody has collected yet.
#[derive(Default)]
pub(crate) struct Violations {
    pending: Vec<Violation>,
    total: usize,
    /// The first violation that waits for a summary, and how many came after it.
    flood: Option<(Violation, usize)>,
    next_summary: Option<Instant>,
    /// The commands whose answer a fault has garbled since the last reset.
    garbled: Vec<Opcode>,
}

impl Violations {
    /// Violations beyond this count are summed up, so that a guest cannot fill the host's disk.
    const IN_FULL: usize = 10_000;
    const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);

    pub(crate) fn report(&mut self, violation: Violation) {
        let explains = |&command: &Opcode| misled_by(command).contains(&violation.rule);
        if self.garbled.iter().any(explains) {
            log::debug!("excused by a garbled answer: {violation}");
        } else if self.total < Self::IN_FULL {
            self.total += 1;
            self.pending.push(violation);
        } else if let Some((_, more)) = &mut self.flood {
            *more += 1;
        } else {
            self.flood = Some((violation, 0));
        }
    }

    pub(crate) fn note_garbled(&mut self, command: Opcode) {
        if !self.garbled.contains(&command) {
            self.garbled.push(command);
        }
    }

    pub(crate) fn forget_garbled(&mut self) {
        self.garbled.clear();
    }

    /// When [`Self::summarize`] next has something to do.
    pub(crate) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let due = self.next_summary.unwrap_or(now);
        self.flood.as_ref().map(|_| due)
    }

    #[inline]
    pub(crate) fn summarize(&mut self, now: Instant) {
        let is_due = self.next_summary.is_none_or(|due| due <= now);
        if let Some((mut first, more)) = self.flood.take_if(|_| is_due) {
            if more > 0 {
                first.detail += &format!(" (and {more} more violations)");
            }
            self.pending.push(first);
            self.next_summary = Some(now + Self::SUMMARY_INTERVAL);
        }
    }

    pub(crate) fn check(&mut self, result: Checked) {
        if let Err(violation) = result {
            self.report(violation);
        }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Vec<Violation> {
        std::mem::take(&mut self.pending)
    }
}

macro_rules! violation {
    ($rule:ident, $($detail:tt)+) => {
        $crate::Violation { rule: $crate::Rule::$rule, detail: format!($($detail)+) }
    };
}

/// Returns a violation unless the condition holds.
macro_rules! require {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err(violation!($($violation)+).into());
        }
    };
}
