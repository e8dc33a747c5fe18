// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Models of the adapters and of the driver, around whatever the test imports as `crate::ring`.

pub mod bus;
pub mod completion;
mod device;
mod driver;
mod memory;
pub mod shared;
mod violation;

pub use violation::Violation;
