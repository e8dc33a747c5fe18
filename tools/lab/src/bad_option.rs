// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tells a user's mistake from a failure.

use std::fmt;

/// An error that is the fault of what was asked for, and not of the lab or the host.
#[derive(Debug)]
pub struct BadOption(pub(crate) anyhow::Error);

impl fmt::Display for BadOption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

impl From<anyhow::Error> for BadOption {
    fn from(cause: anyhow::Error) -> Self {
        Self(cause)
    }
}

impl std::error::Error for BadOption {}
