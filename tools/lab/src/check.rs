// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The checks of a [`Config`] that need another program, or a build.

use crate::build::{self, Build};
use crate::wiring::Wiring;
use crate::{emulator, params, qemu, BadOption, Config};
use anyhow::{anyhow, Context, Result};
use std::process::{Command, Stdio};

/// Fails with a [`BadOption`] if `config` describes no lab. [`crate::Lab::boot`] starts with this.
///
/// It builds only what it must ask, and the quick checks come first.
pub fn check(config: &Config) -> Result<()> {
    config.validate().map_err(BadOption)?;
    let wiring = Wiring::of(config).map_err(BadOption)?;
    qemu::check_kernel_command_lines(config).map_err(BadOption)?;
    for file in config.modules.iter().filter(|path| path.is_file()) {
        if params::modinfo(file, "vermagic")?.is_empty() {
            let cause = anyhow!("cannot load {}: it is no kernel module", file.display());
            return Err(BadOption(cause).into());
        }
    }
    if let kernel @ Build::Own(directory) = Build::of(config) {
        ask(build::kernel_script(kernel)?.arg("check"), 1)?;
        if config.uses_mlxrs() {
            let script = build::project()?.join("scripts/check-kernel");
            ask(Command::new(script).arg(directory), 1)
                .context("cannot build mlxrs (--driver c does without it)")?;
        }
    }
    if !config.packages.is_empty() {
        let mut script = Command::new(build::project()?.join("scripts/packages/install"));
        ask(script.arg("--check").args(&config.packages), 2)?;
    }
    // The default fabric needs no check, which lets its emulator be built beside the driver.
    let is_larger = wiring.adapters.len() > Config::default().guests.len();
    if config.hca && (is_larger || !config.hca_options.is_empty()) {
        let mut program = Command::new(emulator::program()?);
        ask(
            program
                .arg("--check")
                .args(emulator::fabric(config, &wiring)?),
            2,
        )?;
    }
    params::check(config)
}

/// Runs a checker, which ends with the status `refusal` and says why if an option is bad.
fn ask(checker: &mut Command, refusal: i32) -> Result<()> {
    let output = checker.stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {:?}", checker.get_program()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let said = said.trim().trim_start_matches("mlxrs: ");
    let cause = anyhow!("{}", said.trim_start_matches("mlxrs-emu: "));
    match output.status.code() {
        Some(0) => Ok(()),
        Some(status) if status == refusal => Err(BadOption(cause).into()),
        _ => Err(cause.context(format!("{:?} failed", checker.get_program()))),
    }
}
