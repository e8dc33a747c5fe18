// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests and the demonstration that run in the lab's guests, driven from the host.

pub mod bench;
pub mod counts;
pub mod ethernet;
pub mod fabric;
pub mod parity;
pub mod plan;
pub mod runner;
pub mod selftests;
pub mod setup;
pub mod store;
pub mod suite;
pub mod traces;
pub mod transfer;
pub mod workload;

use std::process::ExitCode;

/// Ends a program, with the cause if it has failed.
pub fn conclude(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("\nFAILED: {error:#}");
            ExitCode::FAILURE
        }
    }
}
