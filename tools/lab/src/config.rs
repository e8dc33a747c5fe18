// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a lab consists of.

use crate::PciAddress;
use anyhow::{bail, ensure, Context, Result};
use clap::ValueEnum;
use rustix::fs::{access, Access};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

/// As many as 192.0.2.0/24 has addresses.
const MAX_GUESTS: usize = 254;
/// As many as QEMU starts without interrupt remapping.
const MAX_CPUS: u32 = 255;
const MIN_MEMORY_MIB: u32 = 256;
/// An emulated CPU has 40 address bits, and PCI needs some of that space.
const MAX_MEMORY_MIB: u32 = 512 << 10;

/// The adapter that a guest has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Chip {
    /// ConnectX-3
    #[default]
    Connectx3,
    /// InfiniHost
    Tavor,
    /// InfiniHost III
    Arbel,
}

/// The driver that a guest loads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Driver {
    /// mlxrs.ko, built from this tree
    #[default]
    Rust,
    /// Linux's own mlx4 or mthca
    C,
}

/// The libibverbs provider of a guest's programs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Provider {
    /// libmlxrs, built from this tree
    Rust,
    /// rdma-core's own libmlx4 or libmthca
    #[default]
    Stock,
}

/// The protocol of an adapter's port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Link {
    #[default]
    Infiniband,
    Ethernet,
}

/// The kernel that the guests boot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, ValueEnum)]
pub enum Kernel {
    /// Debian's image
    #[default]
    Stock,
    /// Built from .config.fragment, with KASAN, lockdep and kmemleak
    Debug,
    /// With PREEMPT_RT, CFI and lockdep
    RtCfi,
    /// For arm64, with pages of 64 KiB
    Arm64,
}

/// How far a lab is brought up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
pub enum Stage {
    /// No RDMA module is loaded
    Boot,
    /// The driver is loaded, whether or not its probe succeeded
    Driver,
    /// opensm runs, the ports are ACTIVE and ib0 has its address
    #[default]
    Fabric,
}

macro_rules! display_as_on_the_command_line {
    ($($choice:ty),*) => {$(
        impl fmt::Display for $choice {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
            }
        }
    )*};
}
display_as_on_the_command_line!(Chip, Driver, Provider, Link, Kernel, Stage);

/// What differs from guest to guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GuestConfig {
    pub chip: Chip,
    pub driver: Driver,
    pub provider: Provider,
}

impl GuestConfig {
    /// The module that binds the PCI function.
    pub(crate) fn module(self) -> &'static str {
        match (self.driver, self.chip) {
            (Driver::Rust, _) => "mlxrs",
            (Driver::C, Chip::Connectx3) => "mlx4_core",
            (Driver::C, Chip::Tavor | Chip::Arbel) => "ib_mthca",
        }
    }
}

/// `[MODULE.]NAME=VALUE`. With no module, it is for each guest's driver.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModuleParam {
    pub(crate) module: Option<String>,
    pub(crate) assignment: String,
}

impl FromStr for ModuleParam {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let made_of = |word: &str, others: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
            !word.is_empty() && word.chars().all(allowed)
        };
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        let (module, name) = match key.split_once('.') {
            Some((module, name)) => (Some(module), name),
            None => (None, key),
        };
        ensure!(
            module.is_none_or(|module| made_of(module, "_-"))
                && made_of(name, "_-")
                && made_of(value, "_-+.,:;/=@"),
            "expected [MODULE.]NAME=VALUE, with no spaces, quotes or wildcards"
        );
        Ok(Self {
            module: module.map(|module| module.replace('-', "_")),
            assignment: format!("{name}={value}"),
        })
    }
}

/// Describes a lab. The default is two ConnectX-3 guests with mlxrs on the stock kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub guests: Vec<GuestConfig>,
    pub kernel: Kernel,
    /// A kernel build directory, to boot in place of `kernel`.
    pub kernel_build: Option<PathBuf>,
    pub until: Stage,
    /// Whether the guests have adapters. Without them there is no [`Stage::Fabric`].
    pub hca: bool,
    /// The protocols of each adapter's ports. The first port has the guest's address.
    pub links: [Link; 2],
    /// The guests that have virtio-net and Soft-RoCE, in place of their chip and driver.
    pub rxe_guests: Vec<usize>,
    /// The emulator's `OPTION[=VALUE]` words, for every adapter.
    pub hca_options: Vec<String>,
    pub module_params: Vec<ModuleParam>,
    /// Processors in each guest. `icount` overrides it with one.
    pub cpus: u32,
    pub memory_mib: u32,
    /// Puts half of that memory above 4 GiB, where the kernel allocates first.
    pub high_memory: bool,
    /// Puts the adapter behind an emulated IOMMU.
    pub iommu: bool,
    /// Lets a guest run on while the emulator serves its register write. Without this, a doorbell's
    /// work is done when the write ends, however busy the host is.
    pub posted_writes: bool,
    /// Has Linux fill free memory with patterns, which `ib_mthca` does not survive.
    pub poison: bool,
    /// Boots the guests from power-on, even where they could start from a snapshot.
    pub cold_boot: bool,
    /// Makes one guest nanosecond one instruction.
    pub icount: bool,
    /// A TCG plugin for QEMU to load. It needs `icount`.
    pub plugin: Option<PathBuf>,
    /// Appears read-only at `/share`.
    pub share: Option<PathBuf>,
    /// Appears at `/out`, and can be written there.
    pub share_rw: Option<PathBuf>,
    /// A file with the fabric's switches and cables, in place of one switch.
    pub topology: Option<PathBuf>,
    /// The host in that file that each guest is. If this is empty, they are its first hosts.
    pub hosts: Vec<String>,
    /// Each appears under its own name in `/lab`, which is on the guests' `PATH`.
    pub files: Vec<PathBuf>,
    /// Each is a module, or the source of one, to load after the driver.
    pub modules: Vec<PathBuf>,
    /// Debian packages to add to the guests' root, for good.
    pub packages: Vec<String>,
    /// Takes a record of every packet.
    pub pcap: Option<PathBuf>,
    /// Waits for gdb before guest 0's driver probes, and then has no time limits.
    pub gdb: bool,
    /// A real adapter for the only guest. It needs `hca` to be off.
    pub passthrough: Option<PciAddress>,
    /// Announces each stage on standard error.
    pub progress: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            guests: vec![GuestConfig::default(); 2],
            kernel: Kernel::default(),
            until: Stage::default(),
            hca: true,
            links: Default::default(),
            rxe_guests: Vec::new(),
            hca_options: Vec::new(),
            module_params: Vec::new(),
            cpus: 2,
            memory_mib: 1024,
            high_memory: false,
            iommu: false,
            posted_writes: true,
            poison: false,
            cold_boot: false,
            icount: false,
            plugin: None,
            share: None,
            share_rw: None,
            topology: None,
            hosts: Vec::new(),
            files: Vec::new(),
            kernel_build: None,
            modules: Vec::new(),
            packages: Vec::new(),
            pcap: None,
            gdb: false,
            passthrough: None,
            progress: false,
        }
    }
}

impl Config {
    /// The part of [`crate::check()`] that runs no other program.
    pub fn validate(&self) -> Result<()> {
        ensure!(
            (1..=MAX_GUESTS).contains(&self.guests.len()),
            "a lab has 1 to {MAX_GUESTS} guests"
        );
        ensure!(
            (1..=MAX_CPUS).contains(&self.cpus),
            "a guest has 1 to {MAX_CPUS} CPUs"
        );
        ensure!(
            self.memory_mib >= MIN_MEMORY_MIB,
            "a guest needs at least {MIN_MEMORY_MIB} MiB of memory"
        );
        ensure!(
            self.memory_mib <= MAX_MEMORY_MIB,
            "a guest has at most {} GiB of memory",
            MAX_MEMORY_MIB >> 10
        );
        for option in self.hca_options.iter().flat_map(|list| list.split(',')) {
            ensure!(
                !option.starts_with("socket="),
                "adapter option `{option}`: the lab chooses the sockets"
            );
        }
        ensure!(
            self.hca || self.passthrough.is_some() || self.until < Stage::Fabric,
            "guests without adapters have no fabric"
        );
        self.validate_links()?;
        self.validate_architecture()?;
        let directories = [
            ("share", &self.share),
            ("share", &self.share_rw),
            ("boot", &self.kernel_build),
        ];
        for (verb, directory) in directories
            .iter()
            .filter_map(|(verb, path)| Some((verb, path.as_ref()?)))
        {
            ensure!(
                directory.is_dir(),
                "cannot {verb} {}: no such directory",
                directory.display()
            );
            access(directory, Access::READ_OK | Access::EXEC_OK)
                .with_context(|| format!("cannot {verb} {}", directory.display()))?;
        }
        if let Some(directory) = &self.share_rw {
            let writable = access(directory, Access::WRITE_OK);
            writable.with_context(|| format!("cannot write to {}", directory.display()))?;
        }
        ensure!(
            self.hca || self.topology.is_none(),
            "only the emulated fabric has a topology"
        );
        ensure!(
            self.hosts.is_empty()
                || self.topology.is_some() && self.hosts.len() == self.guests.len(),
            "name one host of the topology for each guest, or none"
        );
        let mut names = HashSet::new();
        names.extend(self.uses_mlxrs().then_some(OsStr::new("mlxrs.ko")));
        for module in &self.modules {
            let is_source = ["Kbuild", "Makefile"]
                .iter()
                .any(|name| module.join(name).is_file());
            ensure!(
                is_source || module.is_file() && module.extension().is_some_and(|it| it == "ko"),
                "cannot load {}: it is no .ko file, nor a directory with a Kbuild or Makefile",
                module.display()
            );
            ensure!(
                is_source || names.insert(module.file_name().unwrap_or_default()),
                "cannot load {}: the guests already have a module of that name",
                module.display()
            );
        }
        if let Some(pcap) = &self.pcap {
            ensure!(self.hca, "only the emulated fabric can be recorded");
            let directory = std::path::absolute(pcap)?.parent().map(PathBuf::from);
            ensure!(
                directory.is_some_and(|it| it.is_dir()) && !pcap.is_dir(),
                "cannot write {}: it must be a file in a directory that exists",
                pcap.display()
            );
            try_writing(pcap).with_context(|| format!("cannot write {}", pcap.display()))?;
        }
        ensure!(
            self.until > Stage::Boot || self.modules.is_empty() && !self.gdb,
            "modules and gdb come after the driver, so they need a later stage than boot"
        );
        if let Some(address) = &self.passthrough {
            ensure!(
                !self.hca && self.guests.len() == 1,
                "a real adapter goes to one guest"
            );
            address.check(self.memory_mib)?;
        }
        Ok(())
    }

    fn validate_links(&self) -> Result<()> {
        let has_ethernet = self.links.contains(&Link::Ethernet);
        ensure!(
            self.hca || !has_ethernet,
            "only an emulated adapter's ports can be chosen"
        );
        let mut adapters = self.guests_with_adapters().map(|it| self.guests[it].chip);
        if let Some(chip) = adapters.find(|&chip| has_ethernet && chip != Chip::Connectx3) {
            bail!("{chip} has no Ethernet ports");
        }
        if !self.rxe_guests.is_empty() {
            ensure!(
                self.links[0] == Link::Ethernet,
                "an rxe guest needs --link ethernet"
            );
            ensure!(
                self.topology.is_none(),
                "a topology has no place for an rxe guest"
            );
            ensure!(
                self.guests_with_adapters().next().is_some(),
                "at least one guest must have an adapter"
            );
        }
        Ok(())
    }

    fn validate_architecture(&self) -> Result<()> {
        let has_our_provider = self.guests.iter().any(|it| it.provider == Provider::Rust);
        for (option, is_given) in [
            ("--provider rust", has_our_provider),
            ("--package", !self.packages.is_empty()),
            ("--icount", self.icount),
            ("--iommu", self.iommu),
            ("--high-memory", self.high_memory),
            ("--gdb", self.gdb),
            ("--passthrough", self.passthrough.is_some()),
        ] {
            ensure!(
                !is_given || self.kernel != Kernel::Arm64,
                "{option} is only for x86-64 guests"
            );
        }
        Ok(())
    }

    /// As `--chip` has it.
    pub(crate) fn chip_name(&self, guest: usize) -> String {
        match self.rxe_guests.contains(&guest) {
            true => "rxe".into(),
            false => self.guests[guest].chip.to_string(),
        }
    }

    pub(crate) fn guests_with_adapters(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.guests.len()).filter(|guest| !self.rxe_guests.contains(guest))
    }

    /// For `insmod`, which does not read the kernel's command line.
    pub(crate) fn params_of<'a>(
        &'a self,
        module: &'a str,
        guest: usize,
    ) -> impl Iterator<Item = &'a str> {
        let driver = self.guests[guest].module();
        let own = move |param: &&ModuleParam| param.module.as_deref().unwrap_or(driver) == module;
        self.module_params
            .iter()
            .filter(own)
            .map(|param| param.assignment.as_str())
    }

    pub(crate) fn uses_mlxrs(&self) -> bool {
        self.guests_with_adapters()
            .any(|guest| self.guests[guest].driver == Driver::Rust)
    }
}

/// Changes nothing. A file that exists is not opened, since it may be a FIFO with a reader.
fn try_writing(path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(access(path, Access::WRITE_OK)?);
    }
    File::options().append(true).create(true).open(path)?;
    fs::remove_file(fs::canonicalize(path)?)
}

/// The address of a guest's first interface.
pub fn address(guest: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(192, 0, 2, 1).to_bits() + guest as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_param_may_name_its_module() {
        let plain: ModuleParam = "ratio=1.5".parse().unwrap();
        assert_eq!((plain.module, &*plain.assignment), (None, "ratio=1.5"));
        let named: ModuleParam = "mlx4-core.port_type_array=1,2".parse().unwrap();
        assert_eq!(named.module.as_deref(), Some("mlx4_core"));
        assert_eq!(named.assignment, "port_type_array=1,2");
    }

    #[test]
    fn a_module_param_cannot_spill_into_the_kernel_command_line() {
        for text in [
            "", "a", "a=", "=1", ".a=1", "a.b.c=1", "a=1 b=2", "a=\"", "a=*",
        ] {
            assert!(text.parse::<ModuleParam>().is_err(), "{text}");
        }
    }

    #[test]
    fn addresses_start_at_one() {
        assert_eq!(address(0).to_string(), "192.0.2.1");
        assert_eq!(address(MAX_GUESTS - 1).to_string(), "192.0.2.254");
    }
}
