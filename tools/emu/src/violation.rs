// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a driver can do wrong.

use std::fmt;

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
    /// A context, MTT entry or record in context memory that is not mapped.
    UnmappedContext,
    /// Context memory taken away while the adapter uses it.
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
    /// Headers that software built for QP0 or QP1 and that are not valid.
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

/// Violations that nobody has collected yet.
#[derive(Default)]
pub(crate) struct Violations {
    pending: Vec<Violation>,
    total: usize,
    /// Firmware has lied on request, so the driver cannot be blamed.
    pub(crate) excused: bool,
}

impl Violations {
    /// Later ones are dropped, so that a guest cannot fill the host's memory or disk.
    const LIMIT: usize = 10_000;

    pub(crate) fn report(&mut self, violation: Violation) {
        if self.total < Self::LIMIT && !self.excused {
            self.total += 1;
            self.pending.push(violation);
        }
    }

    pub(crate) fn check(&mut self, result: Checked) {
        if let Err(violation) = result {
            self.report(violation);
        }
    }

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
