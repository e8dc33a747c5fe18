// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Boots QEMU guests on an emulated InfiniBand fabric, runs commands in them, and judges their
//! kernel logs and the emulator's violations. It runs inside `scripts/env`.
//!
//! ```no_run
//! use mlxrs_lab::{address, Config, Lab};
//! use std::time::Duration;
//!
//! let lab = Lab::boot(&Config::default())?;
//! let ping = lab.spawn(0, &["ping", "-c1", &address(1).to_string()])?;
//! assert!(ping.wait(Duration::from_secs(30))?.status.success());
//! assert!(lab.shutdown()?.is_empty());
//! # anyhow::Ok(())
//! ```

mod bad_option;
mod barrier;
pub mod build;
mod check;
mod clock;
mod config;
mod debugger;
mod emulator;
mod guest;
mod job;
mod judge;
mod lab;
mod monitor;
mod params;
mod passthrough;
mod process;
mod qemu;
mod registry;
mod run_dir;
mod server;
mod service;
mod snapshot;
mod socket;
mod symbols;
mod tail;
mod variables;
mod wiring;

pub use bad_option::BadOption;
pub use check::check;
pub use config::{
    address, Chip, Config, Driver, GuestConfig, Kernel, Link, ModuleParam, Provider, Stage,
};
pub use emulator::Usage;
pub use job::{Job, JobControl, Output, Status};
pub use judge::{summarize, Finding, Source};
pub use lab::Lab;
pub use mlxrs_lab_agent::{Control, Event, Input, Stream, WindowSize};
pub use passthrough::PciAddress;
pub use registry::{Claim, Connection, Name, Registry};
pub use server::serve;
pub use service::LAB_FAILED;
