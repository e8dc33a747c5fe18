// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Errors, and the two ways in which verbs return them.

use std::collections::TryReserveError;
use std::ffi::c_int;
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub const EBUSY: Errno = Errno(libc::EBUSY);
pub const EHOSTUNREACH: Errno = Errno(libc::EHOSTUNREACH);
pub const EINVAL: Errno = Errno(libc::EINVAL);
pub const EIO: Errno = Errno(libc::EIO);
pub const ENOENT: Errno = Errno(libc::ENOENT);
pub const ENOMEM: Errno = Errno(libc::ENOMEM);
pub const EOPNOTSUPP: Errno = Errno(libc::EOPNOTSUPP);

pub type Result<T = ()> = std::result::Result<T, Errno>;

impl Errno {
    pub fn last() -> Self {
        io::Error::last_os_error().raw_os_error().map_or(EIO, Self)
    }
}

impl From<queue::Error> for Errno {
    fn from(error: queue::Error) -> Self {
        match error {
            queue::Error::Invalid => EINVAL,
            queue::Error::Full => ENOMEM,
            queue::Error::Unsupported => EOPNOTSUPP,
        }
    }
}

impl From<TryReserveError> for Errno {
    fn from(_: TryReserveError) -> Self {
        ENOMEM
    }
}

/// The result of a function that returns zero or an errno.
pub fn check(status: c_int) -> Result {
    match status {
        0 => Ok(()),
        errno => Err(Errno(errno)),
    }
}

/// The opposite of [`check`].
#[inline(always)]
pub fn status(result: Result) -> c_int {
    result.map_or_else(|Errno(errno)| errno, |()| 0)
}

pub fn ensure(condition: bool, error: Errno) -> Result {
    condition.then_some(()).ok_or(error)
}

/// A vector whose length the caller chose, so that `ENOMEM` must not end the process.
pub fn filled<T>(len: usize, value: impl FnMut() -> T) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len)?;
    vector.resize_with(len, value);
    Ok(vector)
}

/// Tells the compiler that the branch which calls this is rarely taken.
#[cold]
#[inline]
pub const fn cold_path() {}
