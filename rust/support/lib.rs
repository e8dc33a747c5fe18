// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for what a DMA-heavy PCI driver needs and the `kernel` crate lacks.
//!
//! The `kernel` crate ties device resources to the lifetime of a borrowed, bound device. Objects
//! that another subsystem owns cannot hold such a borrow, so everything here hangs off
//! [`pci::Function`], a counted handle that keeps the device bound for as long as it exists.

pub mod barrier;
mod completion;
pub mod debugfs;
pub mod dma;
pub mod irq;
mod irq_lock;
mod module;
pub mod parameter;
pub mod pci;
pub mod periodic;
mod ranges;
mod rate_limit;
pub mod rcu;
pub mod sysfs;
pub mod system;
mod volatile;

pub use completion::Completion;
pub use irq_lock::IrqLock;
pub use module::LocalModule;
pub use ranges::Ranges;
pub use rate_limit::RateLimit;
pub use volatile::Volatile;

/// Tells the compiler that the branch which calls this is rarely taken.
#[cold]
#[inline]
pub const fn cold_path() {}
