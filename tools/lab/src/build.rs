// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds programs, modules and kernels on demand. Several labs may do so at once.

use crate::Kernel;
use anyhow::{ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, io, thread};

/// The checkout under a name without spaces, which `scripts/env` provides for Kbuild.
const PROJECT_FOR_KBUILD: &str = "/.mlxrs/project";

/// Reads a path that `scripts/env` sets.
pub(crate) fn environment_path(variable: &str) -> Result<PathBuf> {
    env::var_os(variable)
        .map(PathBuf::from)
        .with_context(|| format!("{variable} is not set: run this through scripts/env"))
}

/// The top of the checkout.
pub fn project() -> Result<PathBuf> {
    environment_path("MLXRS_PROJECT")
}

/// Builds a program of the workspace with the release profile, and returns its path.
pub fn program(package: &str, binary: &str) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo
        .args(["build", "--quiet", "--release", "--package", package])
        .args(["--bin", binary])
        .current_dir(project()?);
    run_build(binary, &mut cargo)?;
    Ok(environment_path("CARGO_TARGET_DIR")?
        .join("release")
        .join(binary))
}

/// Builds the out-of-tree module in `source`, a directory relative to the checkout, and returns
/// the directory that holds the result.
pub fn module(kernel: Kernel, source: impl AsRef<Path>) -> Result<PathBuf> {
    module_then(kernel, source.as_ref(), |output| Ok(output.to_owned()))
}

/// Like [`module`], and calls `collect` before another build can change the result.
pub(crate) fn module_then<T>(
    kernel: Kernel,
    source: &Path,
    collect: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    let name = match source.to_string_lossy().trim_matches(['.', '/']) {
        "" => "mlxrs".to_owned(),
        path => path.replace('/', "-"),
    };
    let relative = format!("build/{kernel}/{name}");
    let output = project()?.join(&relative);
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    let lock = File::open(&output)?;
    flock(&lock, FlockOperation::LockExclusive)?;

    let mut make = kernel_script(kernel)?;
    make.args(["make", "--silent", "modules"])
        .arg(format!("--jobs={}", thread::available_parallelism()?))
        .arg(format!("M={PROJECT_FOR_KBUILD}/{}", source.display()))
        .arg(format!("MO={PROJECT_FOR_KBUILD}/{relative}"));
    run_build(&format!("{name} for the {kernel} kernel"), &mut make)?;
    collect(&output)
}

/// Adds the packages of these lists in `scripts/packages` to the guests' root. A running guest
/// may not see them.
pub fn packages(lists: &[&str]) -> Result<()> {
    if lists.is_empty() {
        return Ok(());
    }
    let status = Command::new(project()?.join("scripts/packages/install"))
        .args(lists)
        .stdin(Stdio::null())
        .status()
        .context("cannot run scripts/packages/install")?;
    ensure!(status.success(), "could not install the packages");
    Ok(())
}

/// A kernel that is ready to boot.
pub(crate) struct Image {
    pub vmlinux: PathBuf,
    pub modules: PathBuf,
}

pub(crate) fn image(kernel: Kernel) -> Result<Image> {
    let output = kernel_script(kernel)?
        .arg("image")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run scripts/kernel")?;
    ensure!(
        output.status.success(),
        "could not prepare the {kernel} kernel"
    );
    let directory = Path::new(std::str::from_utf8(&output.stdout)?.trim_end());
    Ok(Image {
        vmlinux: directory.join("vmlinux"),
        modules: directory.join("modules"),
    })
}

fn kernel_script(kernel: Kernel) -> Result<Command> {
    let mut script = Command::new(project()?.join("scripts/kernel"));
    script.arg(kernel.to_string());
    Ok(script)
}

/// Shows the build's own messages, and signs of life once it takes long.
fn run_build(what: &str, command: &mut Command) -> Result<()> {
    let start = Instant::now();
    let (running, ended) = mpsc::channel::<()>();
    let status = thread::scope(|scope| {
        scope.spawn(move || {
            let mut pause = Duration::from_secs(5);
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                eprintln!("lab: building {what} ({} s)", start.elapsed().as_secs());
                pause = Duration::from_secs(30);
            }
        });
        let _running = running;
        command.stdin(Stdio::null()).stdout(io::stderr()).status()
    });
    let status = status.with_context(|| format!("cannot start building {what}"))?;
    ensure!(status.success(), "could not build {what}");
    Ok(())
}
