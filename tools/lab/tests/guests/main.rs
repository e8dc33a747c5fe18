// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests of the lab that boot guests. `scripts/test lab` runs them.

mod command_line;
mod daily;
mod library;
mod long;
mod options;
mod terminal;

use mlxrs_lab::build;
use std::process::Command;

/// The quickest lab there is.
const BARE: &str = "--no-hca --driver c --until boot --cpus 1";

/// `scripts/lab` with `flags`. The timeout only ends a test that would otherwise hang.
fn lab(flags: &str) -> Command {
    let mut command = Command::new(build::project().unwrap().join("scripts/lab"));
    command.args(flags.split_whitespace());
    if !flags.contains("--timeout") {
        command.args(["--timeout", "600"]);
    }
    command
}
