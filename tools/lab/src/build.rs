// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds programs, modules and kernels on demand. Several labs may do so at once.

use crate::{Config, Kernel};
use anyhow::{ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, fmt, io, thread};

/// The checkout under a name without spaces, which `scripts/env` provides for Kbuild.
const PROJECT_FOR_KBUILD: &str = "/.mlxrs/project";

/// Makes `$2` hold the sources in `$1`, with their times, so that only what has changed is built.
const REFRESH_COPY: &str = r#"find "$2" -mindepth 1 -delete &&
    tar -c -h -C "$1" --exclude-vcs --exclude='*.o' --exclude='*.ko' --exclude='*.mod' \
        --exclude='*.mod.c' --exclude='.*.cmd' --exclude=Module.symvers --exclude=modules.order . |
    tar -x -C "$2" --no-same-owner"#;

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
    artifact(package, &["--bin", binary], binary)
}

/// The same for a program that runs in guests with `kernel`.
pub fn guest_program(kernel: Kernel, package: &str, binary: &str) -> Result<PathBuf> {
    if kernel != Kernel::Arm64 {
        return program(package, binary);
    }
    let mut cargo = Command::new(project()?.join("scripts/arm64"));
    cargo.arg("cargo");
    cargo_build(
        cargo,
        package,
        &["--bin", binary],
        &format!("aarch64-unknown-linux-gnu/release/{binary}"),
    )
}

/// The Debian root of guests with `kernel`.
pub(crate) fn guest_root(kernel: Kernel) -> Result<PathBuf> {
    match kernel {
        Kernel::Arm64 => printed_path(Command::new(project()?.join("scripts/arm64")).arg("root"))
            .context("could not prepare Debian for arm64"),
        _ => environment_path("MLXRS_ROOT"),
    }
}

/// Builds our libibverbs provider. Returns its path, and the name under which libibverbs looks for it.
pub(crate) fn provider() -> Result<(PathBuf, String)> {
    // The name holds the version of libibverbs' private interface, as that of a stock provider does.
    let mut names = fs::read_dir("/usr/lib/x86_64-linux-gnu/libibverbs")?.flatten();
    let name = names.find_map(|file| {
        Some(format!(
            "libmlxrs{}",
            file.file_name().to_str()?.strip_prefix("libmlx4")?
        ))
    });
    let path = library("mlxrs-provider")?;
    Ok((path, name.context("libmlx4 is not installed")?))
}

/// Builds the shared library of `package`, and returns its path.
pub fn library(package: &str) -> Result<PathBuf> {
    let file = format!("lib{}.so", package.replace('-', "_"));
    artifact(package, &["--lib"], &file)
}

fn artifact(package: &str, target: &[&str], binary: &str) -> Result<PathBuf> {
    // As in the Debian package.
    let ready_made = project()?.join("programs").join(binary);
    if ready_made.exists() {
        return Ok(ready_made);
    }
    cargo_build(
        Command::new("cargo"),
        package,
        target,
        &format!("release/{binary}"),
    )
}

/// Builds `product`, a path within cargo's target directory.
fn cargo_build(
    mut cargo: Command,
    package: &str,
    target: &[&str],
    product: &str,
) -> Result<PathBuf> {
    cargo
        .args(["build", "--quiet", "--release", "--package", package])
        .args(target)
        .current_dir(project()?);
    build_once(product.trim_start_matches("release/"), &mut cargo)?;
    Ok(environment_path("CARGO_TARGET_DIR")?.join(product))
}

/// A kernel to boot, and to build modules for.
#[derive(Clone, Copy)]
pub(crate) enum Build<'a> {
    Lab(Kernel),
    Own(&'a Path),
}

impl<'a> Build<'a> {
    pub fn of(config: &'a Config) -> Self {
        config
            .kernel_build
            .as_deref()
            .map_or(Self::Lab(config.kernel), Self::Own)
    }
}

/// The variable that chooses the series of Linux. Without it, `scripts/kernel` does.
pub const SERIES_VARIABLE: &str = "MLXRS_SERIES";

/// The series that mlxrs builds for, newest first.
pub fn supported_series() -> Vec<&'static str> {
    include_str!("../../../scripts/series").lines().collect()
}

impl Build<'_> {
    /// Where its modules are built, within the checkout.
    fn directory(self) -> String {
        match (self, env::var(SERIES_VARIABLE)) {
            (Self::Lab(_), Ok(series)) if !series.is_empty() => format!("build/{self}-{series}"),
            _ => format!("build/{self}"),
        }
    }
}

impl fmt::Display for Build<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lab(kernel) => kernel.fmt(formatter),
            Self::Own(_) => formatter.pad("own"),
        }
    }
}

/// Builds the out-of-tree module in `source`, a directory relative to the checkout, and returns
/// the directory that holds the result.
pub fn module(kernel: Kernel, source: impl AsRef<Path>) -> Result<PathBuf> {
    module_then(Build::Lab(kernel), source.as_ref(), &[], |output| {
        Ok(output.to_owned())
    })
}

/// Like [`module`], and calls `collect` before another build can change the result.
pub(crate) fn module_then<T>(
    kernel: Build<'_>,
    source: &Path,
    variables: &[String],
    collect: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    let name = match source.to_string_lossy().trim_matches(['.', '/']) {
        "" => "mlxrs".to_owned(),
        path => path.replace('/', "-"),
    };
    let relative = format!("{}/{name}", kernel.directory());
    let output = project()?.join(&relative);
    fs::create_dir_all(&output).with_context(|| format!("cannot create {}", output.display()))?;
    let lock = File::open(&output)?;
    flock(&lock, FlockOperation::LockExclusive)?;

    let mut make = kernel_script(kernel)?;
    make.args(["make", "--silent", "modules"])
        .args(variables)
        .arg(format!("--jobs={}", thread::available_parallelism()?))
        .arg(format!("M={PROJECT_FOR_KBUILD}/{}", source.display()))
        .arg(format!("MO={PROJECT_FOR_KBUILD}/{relative}"));
    let what = format!("{name} for the {kernel} kernel");
    // Only a user's own source is built with variables, and from a copy that is made anew.
    match (kernel, variables) {
        (Build::Lab(_), []) => build_once(&what, &mut make)?,
        _ => run_build(&what, &mut make)?,
    }
    collect(&output)
}

/// Builds mlxrs, and calls `collect` as [`module_then`] does.
pub(crate) fn driver_then<T>(
    kernel: Build<'_>,
    collect: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    module_then(kernel, Path::new(""), &[], collect)
}

/// Calls `collect` with each of the user's modules, in the order of loading. Those that are given as
/// source are built, which needs mlxrs to be built first if a guest has it.
pub(crate) fn own_modules(
    config: &Config,
    mut collect: impl FnMut(&Path) -> Result<()>,
) -> Result<()> {
    config
        .modules
        .iter()
        .try_for_each(|path| match path.is_dir() {
            true => own_source(Build::of(config), path, config.uses_mlxrs(), &mut collect),
            false => collect(path),
        })
}

/// Builds a copy of the user's `source`, which may use mlxrs if `with_mlxrs` is set. Calls `collect`
/// with each module, in the order of its makefile.
fn own_source(
    kernel: Build<'_>,
    source: &Path,
    with_mlxrs: bool,
    mut collect: impl FnMut(&Path) -> Result<()>,
) -> Result<()> {
    // Kbuild refuses many paths, and a source that has been built in.
    let mut hasher = DefaultHasher::new();
    fs::canonicalize(source)?.hash(&mut hasher);
    let copy = PathBuf::from(format!("build/modules/{:x}", hasher.finish()));
    let target = project()?.join(&copy);
    fs::create_dir_all(&target)?;
    let lock = File::open(&target)?;
    flock(&lock, FlockOperation::LockExclusive)?;
    let mut refresh = Command::new("bash");
    refresh
        .args(["-o", "pipefail", "-c", REFRESH_COPY, "bash"])
        .arg(fs::canonicalize(source)?)
        .arg(target);
    run_build(&source.display().to_string(), &mut refresh)?;

    let mut variables = vec![
        format!("KCPPFLAGS=-I{PROJECT_FOR_KBUILD}/include"),
        format!("MLXRS={PROJECT_FOR_KBUILD}"),
    ];
    if with_mlxrs {
        variables.push(format!(
            "KBUILD_EXTRA_SYMBOLS={PROJECT_FOR_KBUILD}/{}/mlxrs/Module.symvers",
            kernel.directory()
        ));
    }
    module_then(kernel, &copy, &variables, |output| {
        let order = fs::read_to_string(output.join("modules.order"))?;
        ensure!(!order.is_empty(), "{} has no obj-m", source.display());
        order
            .lines()
            .try_for_each(|object| collect(&output.join(object).with_extension("ko")))
    })
}

/// Adds the packages of these lists in `scripts/packages` to the guests' root. A running guest
/// may not see them.
pub fn packages(lists: &[&str]) -> Result<()> {
    install(&[], lists)
}

/// The same for single packages.
pub fn named_packages(names: &[impl AsRef<OsStr>]) -> Result<()> {
    install(&["--names"], names)
}

fn install(options: &[&str], names: &[impl AsRef<OsStr>]) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    let status = Command::new(project()?.join("scripts/packages/install"))
        .args(options)
        .args(names)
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

/// Has `scripts/kernel` prepare `what`, and returns its path.
fn prepare(kernel: Build<'_>, what: &str) -> Result<PathBuf> {
    printed_path(kernel_script(kernel)?.arg(what))
        .with_context(|| format!("could not prepare the {kernel} kernel's {what}"))
}

fn printed_path(script: &mut Command) -> Result<PathBuf> {
    let output = script.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "its script failed");
    Ok(std::str::from_utf8(&output.stdout)?.trim_end().into())
}

/// An archive with the stock kernel's tests of network drivers. It installs what they need.
pub fn selftests() -> Result<PathBuf> {
    prepare(Build::Lab(Kernel::Stock), "selftests")
}

pub(crate) fn image(kernel: Build<'_>) -> Result<Image> {
    let directory = prepare(kernel, "image")?;
    Ok(Image {
        vmlinux: directory.join("vmlinux"),
        modules: directory.join("modules"),
    })
}

pub(crate) fn kernel_script(kernel: Build<'_>) -> Result<Command> {
    let mut script = Command::new(project()?.join("scripts/kernel"));
    script.arg(kernel.to_string());
    if let Build::Own(directory) = kernel {
        script.env("MLXRS_KERNEL_BUILD", fs::canonicalize(directory)?);
    }
    Ok(script)
}

/// The files on which every lab with `kernel` depends, besides its driver and the lab's own code.
pub fn inputs(kernel: Kernel) -> Result<Vec<PathBuf>> {
    Ok(vec![
        crate::emulator::program()?,
        guest_program(kernel, "mlxrs-lab-agent", "mlxrs-lab-agent")?,
        image(Build::Lab(kernel))?.vmlinux,
        // It has the versions of QEMU and of the guests' programs.
        environment_path("DPKG_ADMINDIR")?.join("status"),
    ])
}

static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Has the next builds look for changed sources again.
pub(crate) fn forget() {
    BUILT.lock().unwrap().clear();
}

/// Spares a process that boots many labs the seconds that it takes to find nothing to build.
fn build_once(what: &str, command: &mut Command) -> Result<()> {
    if !BUILT.lock().unwrap().contains(what) {
        run_build(what, command)?;
        BUILT.lock().unwrap().insert(what.to_owned());
    }
    Ok(())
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
