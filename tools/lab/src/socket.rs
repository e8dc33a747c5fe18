// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unix sockets in directories whose paths exceed the 107 bytes that a socket's may have.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// Calls `open` with a short path to the socket `name` in `directory`.
pub(crate) fn inside<T>(
    directory: &Path,
    name: &str,
    open: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let directory = File::open(directory)?;
    open(format!("/proc/self/fd/{}/{name}", directory.as_raw_fd()))
}
