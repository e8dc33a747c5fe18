// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who asks for access to registered memory, and why it may be refused.

use hca::memory::Mpt;

use super::bus::Direction;
use crate::violation::Violation;

/// Why memory is out of reach.
#[derive(Debug)]
pub(crate) enum AccessError {
    /// A key, PD, access right or bound forbids it. A verbs user can cause this.
    Denied,
    /// The driver has broken a rule.
    Violation(Violation),
}

impl From<Violation> for AccessError {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Access {
    pub(super) fn direction(self) -> Direction {
        match self {
            Self::LocalRead | Self::RemoteRead => Direction::Read,
            _ => Direction::Write,
        }
    }

    pub(super) fn is_local(self) -> bool {
        matches!(self, Self::LocalRead | Self::LocalWrite)
    }

    pub(super) fn is_granted(self, mpt: &Mpt) -> bool {
        match self {
            Self::LocalRead => mpt.region() && mpt.local_read(),
            Self::LocalWrite => mpt.region() && mpt.local_write(),
            Self::RemoteRead => mpt.remote_read(),
            Self::RemoteWrite => mpt.remote_write(),
            Self::Atomic => mpt.atomic(),
        }
    }
}

/// The QP on whose behalf a key is used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Accessor {
    pub(crate) pd: u32,
    pub(crate) qpn: u32,
    /// Whether the QP may use the reserved L_Key.
    pub(crate) privileged: bool,
}

/// Denies the access unless `condition` holds.
pub(crate) fn allow(condition: bool) -> Result<(), AccessError> {
    condition.then_some(()).ok_or(AccessError::Denied)
}
