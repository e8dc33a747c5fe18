// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A small safe layer over libibverbs: the only `unsafe` in this crate.
//!
//! Each object owns its C handle and keeps its parents alive with an `Arc`, so a handle is valid
//! for as long as its wrapper exists. Work requests may name any address and key, since the device
//! reaches only registered memory, and [`Mr`] never lends a reference to that.

mod buffer;
pub mod counted;
mod cq;
mod device;
mod extended;
mod flow;
pub mod ioctl;
mod management;
mod memory;
mod qp;
pub mod raw;
mod request;
mod rss;
mod srq;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

use std::ffi::c_int;

use nix::errno::Errno;

pub use buffer::{Buffer, Pages};
pub use cq::{Completion, Cq};
pub use device::{Address, Device, Event, Pd};
pub use extended::Data;
pub use flow::{Flow, Spec};
pub use management::Manager;
pub use memory::{Mr, Sge, View, Window};
pub use qp::{Qp, QpAttr, QpSpec};
pub use request::{Ah, Operation};
pub use rss::{Table, Wq};
pub use srq::{Srq, Xrcd};

pub type Result<T> = std::result::Result<T, Errno>;

/// The port that is used unless another is named.
pub const PORT: u8 = 1;

/// Converts a verb's return value, which is an errno or -1 with `errno` set.
fn check(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(Errno::last()),
        _ => Err(Errno::from_raw(status)),
    }
}

/// A non-null pointer to a libibverbs object.
struct Handle<T>(*mut T);

// SAFETY: libibverbs objects are not tied to the thread that made them.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: libibverbs and its providers lock their objects themselves.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    fn new(object: *mut T) -> Result<Self> {
        if object.is_null() {
            return Err(Errno::last());
        }
        Ok(Self(object))
    }
}

/// Fails the program if an object could not be destroyed, which is a fault of the driver.
fn destroyed(what: &str, status: c_int) {
    if let Err(errno) = check(status) {
        eprintln!("cannot destroy a {what}: {errno}");
        std::process::exit(1);
    }
}

/// Waits until `fd` is readable, and tells whether it is.
fn readable(fd: std::os::fd::BorrowedFd<'_>, timeout: std::time::Duration) -> Result<bool> {
    use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
    let timeout = PollTimeout::try_from(timeout).map_err(|_| Errno::EINVAL)?;
    Ok(poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], timeout)? > 0)
}
