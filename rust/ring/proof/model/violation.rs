// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The properties of a completion queue, each named by the way in which it can fail.

use std::panic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Violation {
    /// Software read a slot that holds no pending completion, or one with a damaged opcode.
    Phantom,
    /// A completion was delivered twice, or before an older one.
    Misordered,
    /// A pending completion was overwritten, or left in a ring that was given up.
    Lost,
    /// Clean-up did not remove a completion of the destroyed QP.
    SurvivedCleanUp,
    /// The device sees a full ring that holds fewer completions than it was sized for.
    FalseOverrun,
    /// A poll or an arming saw nothing although a completion was pending.
    LostWakeUp,
    /// A ring was given up while the device or software could still reach it.
    UseAfterFree,
    /// A ring that is not in use is held outside a resize.
    Leak,
    /// A loop went on for longer than the size of the rings can explain.
    EndlessLoop,
    /// One hold of the lock by the resizer touched more slots than its budget allows.
    OverBudget,
    /// A resize was refused although it fits, let through although it does not, or misreported.
    WrongOutcome,
}

impl Violation {
    pub const ALL: [Self; 11] = [
        Self::Phantom,
        Self::Misordered,
        Self::Lost,
        Self::SurvivedCleanUp,
        Self::FalseOverrun,
        Self::LostWakeUp,
        Self::UseAfterFree,
        Self::Leak,
        Self::EndlessLoop,
        Self::OverBudget,
        Self::WrongOutcome,
    ];

    /// Abandons the step unless `holds`. Unwinding is the only way out of a loop that never ends.
    #[inline]
    pub fn unless(self, holds: bool) {
        if !holds {
            panic::resume_unwind(Box::new(self));
        }
    }

    /// Runs one step. A real panic is passed on, and fails the test.
    pub fn catch<T>(step: impl FnOnce() -> T) -> Result<T, Self> {
        panic::catch_unwind(panic::AssertUnwindSafe(step)).map_err(|cause| match cause.downcast() {
            Ok(violation) => *violation,
            Err(other) => panic::resume_unwind(other),
        })
    }
}
