// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errors, in a form that needs no kernel.

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// `EINVAL`.
    Invalid,
    /// `ENOMEM`: a queue or a table is full.
    Full,
    /// `EOPNOTSUPP`.
    Unsupported,
}

/// A result with this crate's error.
pub type Result<T = ()> = core::result::Result<T, Error>;

impl From<core::num::TryFromIntError> for Error {
    fn from(_: core::num::TryFromIntError) -> Self {
        Self::Invalid
    }
}

#[cfg(MODULE)]
impl From<Error> for kernel::error::Error {
    #[inline(always)]
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid => kernel::error::code::EINVAL,
            Error::Full => kernel::error::code::ENOMEM,
            Error::Unsupported => kernel::error::code::EOPNOTSUPP,
        }
    }
}

/// Tells the compiler that the branch which calls this is rarely taken.
#[cold]
#[inline]
pub(crate) const fn cold_path() {}
