// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The directory that holds one lab's logs, sockets and guest files.

use crate::build::{self, Build, Image};
use crate::{BadOption, Config, Kernel, Provider};
use anyhow::{anyhow, ensure, Context, Result};
use rustix::fs::{flock, FlockOperation};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{symlink, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The guests' `/lab`.
pub(crate) const GUEST_FILES: &str = "scratch/lab";
/// The modules in `/lab`, with their debug information.
pub(crate) const SYMBOLS: &str = "scratch/symbols";
pub(crate) const INITRAMFS: &str = "scratch/initramfs.cpio";
/// Holds all that is of no use after the run.
pub(crate) const SCRATCH: &str = "scratch";

pub(crate) const INIT: &str = include_str!("../guest/init");
pub(crate) const LAB_UP: &str = include_str!("../guest/lab-up");

const RUNS_KEPT: usize = 200;

/// What a guest needs to reach its root, in the order of loading, unless it is built in.
const BOOT_MODULES: [&str; 11] = [
    "drivers/virtio/virtio_ring.ko",
    "drivers/virtio/virtio.ko",
    "drivers/virtio/virtio_pci_legacy_dev.ko",
    "drivers/virtio/virtio_pci_modern_dev.ko",
    "drivers/virtio/virtio_pci.ko",
    "drivers/char/virtio_console.ko",
    "fs/netfs/netfs.ko",
    "net/9p/9pnet.ko",
    "net/9p/9pnet_virtio.ko",
    "fs/9p/9p.ko",
    "fs/overlayfs/overlay.ko",
];

pub(crate) struct RunDir {
    pub path: PathBuf,
    /// Tells other labs that the directory is in use.
    _lock: File,
}

impl RunDir {
    /// Makes the next numbered directory in `runs`, and clears up after earlier labs.
    pub fn create(runs: &Path) -> Result<Self> {
        fs::create_dir_all(runs).with_context(|| format!("cannot create {}", runs.display()))?;
        let numbering = File::open(runs)?;
        flock(&numbering, FlockOperation::LockExclusive)?;

        let mut numbers: Vec<u64> = fs::read_dir(runs)?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        for (age, number) in numbers.iter().enumerate() {
            let old = runs.join(number.to_string());
            if try_lock(&old).is_ok() {
                let expired = age + 1 >= RUNS_KEPT;
                let _ = fs::remove_dir_all(if expired { old } else { old.join(SCRATCH) });
            }
        }

        let name = numbers.first().map_or(1, |last| last + 1).to_string();
        let path = runs.join(&name);
        fs::create_dir_all(path.join(GUEST_FILES))?;
        fs::create_dir(path.join(SYMBOLS))?;
        let _ = fs::remove_file(runs.join("latest"));
        symlink(name, runs.join("latest"))?;
        Ok(Self {
            _lock: try_lock(&path)?,
            path,
        })
    }

    /// Puts the lab's own programs into `/lab`.
    pub fn stage_tools(&self, kernel: Kernel) -> Result<()> {
        let lab = self.path.join(GUEST_FILES);
        let agent = build::guest_program(kernel, "mlxrs-lab-agent", "mlxrs-lab-agent")?;
        copy(&agent, &lab.join("lab-agent"))?;
        for name in ["lab-barrier", "lab-exec", "lab-rsh", "lab-fabric"] {
            symlink("lab-agent", lab.join(name))?;
        }
        fs::write(
            lab.join("faults.txt"),
            include_str!("../../emu/hca/src/config/faults.txt"),
        )?;
        write_script(&lab.join("lab-up"), LAB_UP)?;
        write_script(&lab.join("lab-fault"), include_str!("../guest/lab-fault"))?;
        write_script(&lab.join("lab-leaks"), include_str!("../guest/lab-leaks"))
    }

    /// Builds the driver, the provider and the user's modules anew, and puts them in a new
    /// directory of `/lab`. Returns its name, and the modules as [`stage_builds`] does.
    pub fn stage_again(&self, config: &Config) -> Result<(String, Vec<OsString>)> {
        // Guests cache what they have read, so no name is used twice.
        let lab = self.path.join(GUEST_FILES);
        let mut names = (1..).map(|number| format!("reload-{number}"));
        let name = names
            .find(|name| !lab.join(name).exists())
            .unwrap_or_default();
        fs::create_dir(lab.join(&name))?;
        build::forget();
        let modules = stage_builds(config, &self.path, &name)?;
        Ok((name, modules))
    }

    pub fn make_initramfs(&self, image: &Image, debian_root: &Path) -> Result<()> {
        let tree = self.path.join(SCRATCH).join("initramfs");
        fs::create_dir_all(tree.join("modules"))?;
        copy(&debian_root.join("usr/bin/busybox"), &tree.join("busybox"))?;
        write_script(&tree.join("init"), INIT)?;
        for (order, module) in BOOT_MODULES.iter().enumerate() {
            let module = image.modules.join("kernel").join(module);
            if module.exists() {
                copy(&module, &tree.join(format!("modules/{order:02}.ko")))?;
            }
        }
        let archiver = Command::new("sh")
            .args(["-c", "find . | busybox cpio -o -H newc -R 0:0"])
            .current_dir(tree)
            .stdout(File::create(self.path.join(INITRAMFS))?)
            .output()?;
        ensure!(
            archiver.status.success(),
            "cannot make the initramfs: {}",
            String::from_utf8_lossy(&archiver.stderr)
        );
        Ok(())
    }
}

impl Drop for RunDir {
    fn drop(&mut self) {
        // The next lab tries again.
        let _ = fs::remove_dir_all(self.path.join(SCRATCH));
    }
}

/// Fills a directory of `/lab` with copies, so that a later build cannot change a running guest's files.
///
/// Returns the file names of the user's modules, in the order of loading.
pub(crate) fn stage_builds(config: &Config, run: &Path, directory: &str) -> Result<Vec<OsString>> {
    let (lab, symbols) = (run.join(GUEST_FILES).join(directory), run.join(SYMBOLS));
    let add = |file: &Path| {
        let name = file.file_name().unwrap_or_default();
        if lab.join(name).exists() {
            let cause = anyhow!("{}: its name is taken in /lab", file.display());
            return Err(BadOption(cause).into());
        }
        if file.extension().is_some_and(|it| it == "ko") {
            copy(file, &symbols.join(name))?;
        }
        copy(file, &lab.join(name)).map(|()| name.to_owned())
    };
    let kernel = Build::of(config);
    if config.uses_mlxrs() {
        let name = "mlxrs.ko";
        build::driver_then(kernel, |it| copy(&it.join(name), &symbols.join(name)))?;
        // The kernel would read the debug information too, which is nine tenths of the file.
        let mut strip = Command::new(match config.kernel {
            Kernel::Arm64 => "llvm-objcopy",
            _ => "objcopy",
        });
        strip.arg("--strip-debug").arg(symbols.join(name));
        let stripped = strip.arg(lab.join(name)).status()?;
        ensure!(stripped.success(), "cannot strip {name}");
    }
    if config
        .guests
        .iter()
        .any(|guest| guest.provider == Provider::Rust)
    {
        let (library, name) = build::provider()?;
        copy(&library, &lab.join(name))?;
    }
    for file in &config.files {
        add(file)?;
    }
    let mut modules = Vec::new();
    build::own_modules(config, |file| add(file).map(|name| modules.push(name)))?;
    Ok(modules)
}

fn try_lock(directory: &Path) -> Result<File> {
    let lock = File::open(directory)?;
    flock(&lock, FlockOperation::NonBlockingLockExclusive)?;
    Ok(lock)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}

fn write_script(path: &Path, text: &str) -> Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o755)
        .open(path)?;
    Ok(file.write_all(text.as_bytes())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_runs_are_removed_unless_in_use() {
        let runs = tempfile::tempdir().unwrap();
        let runs = runs.path();
        let in_use = RunDir::create(runs).unwrap();
        let last = RUNS_KEPT + 5;
        for number in 2..=last {
            fs::create_dir_all(runs.join(format!("{number}/{SCRATCH}"))).unwrap();
        }

        let newest = RunDir::create(runs).unwrap();
        assert_eq!(newest.path, runs.join((last + 1).to_string()));
        assert!(runs.join("latest").join(GUEST_FILES).exists());
        assert!(in_use.path.join(GUEST_FILES).exists());
        assert!(!runs.join("6").exists());
        assert!(runs.join("7").exists());
        assert!(!runs.join("7").join(SCRATCH).exists());
    }
}
