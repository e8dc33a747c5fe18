// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The options that describe a lab.

use anyhow::{bail, ensure, Context, Result};
use clap::{Args, ValueEnum};
use mlxrs_lab::{
    build, BadOption, Chip, Config, Driver, GuestConfig, Kernel, Link, ModuleParam, PciAddress,
    Provider, Stage,
};
use std::env;
use std::path::{Path, PathBuf};

/// Where `scripts/env` keeps the host's directories that it hides.
const HIDDEN_HOST: &str = "/.mlxrs/host";

/// What `--chip` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Nic {
    /// ConnectX-3
    Connectx3,
    /// InfiniHost
    Tavor,
    /// InfiniHost III
    Arbel,
    /// No adapter, but virtio-net and Soft-RoCE. It needs --link ethernet
    Rxe,
}

impl Nic {
    fn chip(self) -> Chip {
        match self {
            Self::Connectx3 | Self::Rxe => Chip::Connectx3,
            Self::Tavor => Chip::Tavor,
            Self::Arbel => Chip::Arbel,
        }
    }
}

#[derive(Debug, Args)]
pub struct Setup {
    /// The adapter: one for all guests, or a comma list with one for each
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "connectx3",
        ignore_case = true
    )]
    chip: Vec<Nic>,

    /// The protocol of both ports, or a comma list with one for each
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "infiniband",
        ignore_case = true
    )]
    link: Vec<Link>,

    /// The driver: one for all guests, or a comma list with one for each
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "rust",
        ignore_case = true
    )]
    driver: Vec<Driver>,

    /// The libibverbs provider: one for all guests, or a comma list with one for each
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "stock",
        ignore_case = true
    )]
    provider: Vec<Provider>,

    /// The guests' kernel
    #[arg(long, default_value_t, ignore_case = true)]
    kernel: Kernel,

    /// The series of Linux [default: the newest that the mirror offers]
    #[arg(long, value_parser = build::supported_series(), conflicts_with = "kernel_build")]
    series: Option<String>,

    /// Boot your own kernel, which was built in DIR
    #[arg(long, value_name = "DIR", conflicts_with = "kernel")]
    kernel_build: Option<PathBuf>,

    /// Load a .ko file after the driver, or build and load the modules in a directory; repeatable
    #[arg(long, value_name = "PATH")]
    module: Vec<PathBuf>,

    /// Add a Debian package to the guests of this and later labs; repeatable
    #[arg(long, value_name = "NAME")]
    package: Vec<String>,

    /// Record every packet of the fabric in FILE, for Wireshark or tshark
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Wait for gdb to attach to guest 0, before mlxrs probes there
    #[arg(long)]
    gdb: bool,

    /// Give one guest this real adapter of the host through vfio-pci. Unless you add `--until
    /// fabric`, no subnet manager is started
    #[arg(long, value_name = "PCI_ADDRESS", conflicts_with_all = ["chip", "guests", "hca_option", "no_hca", "pcap", "icount"])]
    passthrough: Option<PciAddress>,

    /// The number of guests [default: 2, or the length of a comma list]
    #[arg(long, value_name = "N")]
    guests: Option<u16>,

    /// Make one guest nanosecond one instruction, on one emulated CPU
    #[arg(long, conflicts_with = "cpus")]
    icount: bool,

    /// Boot from power-on with the adapters in place, and not from a snapshot
    #[arg(long)]
    cold_boot: bool,

    /// Take the fabric's switches and cables from FILE, as ibnetdiscover prints it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["no_hca", "passthrough"])]
    topology: Option<PathBuf>,

    /// The host in FILE that each guest is, as a comma list [default: its first hosts]
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        requires = "topology"
    )]
    host: Vec<String>,

    /// Show DIR at /out, where guests can write to it
    #[arg(long, value_name = "DIR")]
    share_rw: Option<PathBuf>,

    /// Show DIR read-only at /share
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,

    /// How far to bring the guests up before COMMAND [default: fabric]
    #[arg(long, value_name = "STAGE", ignore_case = true)]
    until: Option<Stage>,

    /// Vary every adapter's firmware, as `mlxrs-emu --help` describes; repeatable
    #[arg(long, value_name = "OPTION[=VALUE]")]
    hca_option: Vec<String>,

    /// Boot without adapters or an emulator, and so without a fabric
    #[arg(long, conflicts_with = "hca_option")]
    no_hca: bool,

    /// Set a parameter of each guest's driver, or of MODULE; repeatable
    #[arg(long, value_name = "[MODULE.]NAME=VALUE")]
    module_param: Vec<ModuleParam>,

    /// CPUs in each guest
    #[arg(long, value_name = "N", default_value_t = Config::default().cpus)]
    cpus: u32,

    /// Memory of each guest, in MiB or with the suffix M or G
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    #[arg(default_value_t = Config::default().memory_mib)]
    memory: u32,

    /// Put at least half of each guest's memory above 4 GiB
    #[arg(long)]
    high_memory: bool,

    /// Put the adapter behind an emulated IOMMU, so that it reaches only what is mapped for it
    #[arg(long)]
    iommu: bool,
}

impl Setup {
    pub fn config(&self) -> Result<Config> {
        if let Some(series) = &self.series {
            env::set_var(build::SERIES_VARIABLE, series);
        }
        Ok(self.read().map_err(BadOption::from)?)
    }

    fn read(&self) -> Result<Config> {
        let listed = self
            .chip
            .len()
            .max(self.driver.len())
            .max(self.provider.len());
        let count = match self.guests {
            Some(count) => count.into(),
            None if self.passthrough.is_some() => 1,
            None if !self.host.is_empty() => self.host.len(),
            None => listed.max(Config::default().guests.len()),
        };
        let nics = one_per_guest("--chip", &self.chip, count)?;
        let links = match self.link[..] {
            [both] => [both; 2],
            [first, second] => [first, second],
            _ => bail!(
                "--link has {} values, but an adapter has 2 ports",
                self.link.len()
            ),
        };
        let chips = match &self.passthrough {
            Some(address) => vec![address.chip()?],
            None => nics.iter().map(|it| it.chip()).collect(),
        };
        let emulated = !self.no_hca && self.passthrough.is_none();
        let drivers = one_per_guest("--driver", &self.driver, count)?;
        let providers = one_per_guest("--provider", &self.provider, count)?;
        let furthest = if !emulated {
            Stage::Driver
        } else {
            Stage::Fabric
        };
        let config = Config {
            guests: std::iter::zip(chips, drivers)
                .zip(providers)
                .map(|((chip, driver), provider)| GuestConfig {
                    chip,
                    driver,
                    provider,
                })
                .collect(),
            kernel: self.kernel,
            until: self.until.unwrap_or(furthest),
            hca: emulated,
            links,
            rxe_guests: (0..count).filter(|&it| nics[it] == Nic::Rxe).collect(),
            hca_options: self.hca_option.clone(),
            module_params: self.module_param.clone(),
            cpus: self.cpus,
            memory_mib: self.memory,
            high_memory: self.high_memory,
            iommu: self.iommu,
            cold_boot: self.cold_boot,
            icount: self.icount,
            share: self.share.as_deref().map(as_on_the_host),
            share_rw: self.share_rw.as_deref().map(as_on_the_host),
            topology: self.topology.as_deref().map(as_on_the_host),
            hosts: self.host.clone(),
            kernel_build: self.kernel_build.as_deref().map(as_on_the_host),
            modules: self
                .module
                .iter()
                .map(|path| as_on_the_host(path))
                .collect(),
            packages: self.package.clone(),
            pcap: self.pcap.clone(),
            gdb: self.gdb,
            passthrough: self.passthrough.clone(),
            ..Config::default()
        };
        config.validate()?;
        Ok(config)
    }
}

fn one_per_guest<T: Copy>(flag: &str, values: &[T], guests: usize) -> Result<Vec<T>> {
    match values {
        [value] => Ok(vec![*value; guests]),
        _ if values.len() == guests => Ok(values.to_vec()),
        _ => bail!(
            "{flag} has {} values, but the number of guests is {guests}",
            values.len()
        ),
    }
}

/// A user who names a directory in `/usr` or `/etc` means the host's.
fn as_on_the_host(path: &Path) -> PathBuf {
    let hidden = |relative| Path::new(HIDDEN_HOST).join(relative);
    match path.strip_prefix("/").map(hidden) {
        Ok(hidden) if path.parent().is_some() && hidden.exists() => hidden,
        _ => path.to_owned(),
    }
}

fn mebibytes(text: &str) -> Result<u32> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_uppercase();
    let known = ["", "M", "MB", "MIB", "G", "GB", "GIB"];
    ensure!(known.contains(&unit.as_str()), "the suffix must be M or G");
    let factor = if unit.starts_with('G') { 1024 } else { 1 };
    let number: u32 = digits
        .parse()
        .context("expected a size such as 512M or 2G")?;
    number.checked_mul(factor).context("too large")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;
    use clap::Parser;

    fn config(line: &str) -> Result<Config> {
        Options::try_parse_from(["lab"].into_iter().chain(line.split_whitespace()))?
            .setup
            .config()
    }

    #[test]
    fn no_flags_give_the_default_lab() {
        assert_eq!(config("").unwrap(), Config::default());
    }

    #[test]
    fn a_list_gives_one_value_to_each_guest() {
        let guests = config("--chip connectx3,tavor,arbel --driver c")
            .unwrap()
            .guests;
        let chips: Vec<_> = guests.iter().map(|guest| guest.chip).collect();
        assert_eq!(chips, [Chip::Connectx3, Chip::Tavor, Chip::Arbel]);
        assert!(guests.iter().all(|guest| guest.driver == Driver::C));
    }

    #[test]
    fn letter_case_does_not_matter_in_a_choice() {
        let typed = "--chip ConnectX3,Tavor --driver C --kernel DEBUG --until Boot";
        assert_eq!(
            config(typed).unwrap(),
            config(&typed.to_lowercase()).unwrap()
        );
    }

    #[test]
    fn memory_takes_suffixes() {
        for (size, mib) in [("512", 512), ("512m", 512), ("6G", 6144), ("2GiB", 2048)] {
            assert_eq!(config(&format!("--memory {size}")).unwrap().memory_mib, mib);
        }
    }

    #[test]
    fn a_bad_flag_is_refused_with_its_cause() {
        for (line, cause) in [
            ("--chip connectx9", "connectx3, tavor, arbel"),
            ("--guests 3 --driver rust,c", "--driver has 2 values"),
            (
                "--guests 3 --provider rust,stock",
                "--provider has 2 values",
            ),
            ("--link roce", "infiniband, ethernet"),
            ("--link ethernet,ethernet,ethernet", "has 2 ports"),
            ("--link ethernet --chip arbel", "arbel has no Ethernet"),
            ("--link ethernet --no-hca", "only an emulated adapter"),
            ("--chip connectx3,rxe", "needs --link ethernet"),
            ("--chip rxe --link ethernet", "must have an adapter"),
            ("--provider c", "rust, stock"),
            ("--guests 0", "1 to 254 guests"),
            ("--cpus 0", "1 to 255 CPUs"),
            ("--memory 1", "at least 256 MiB"),
            ("--guests 300", "1 to 254 guests"),
            ("--memory 2000G", "at most 512 GiB"),
            ("--pcap /proc/fabric", "cannot write /proc/fabric"),
            ("--pcap no-such/", "cannot write no-such/"),
            ("--memory 1T", "M or G"),
            ("--memory 9999999G", "too large"),
            ("--timeout 0", "--timeout"),
            ("--icount --cpus 2", "cannot be used with"),
            ("--kernel arm64 --iommu", "--iommu is only for x86-64"),
            ("--no-hca --until fabric", "no fabric"),
            ("--share /no/such", "/no/such: no such directory"),
            ("--module-param debug", "NAME=VALUE"),
            (
                "--kernel-build /no/such",
                "boot /no/such: no such directory",
            ),
            ("--module /no/such.ko", "it is no .ko file"),
            ("--pcap /no/such/file", "a directory that exists"),
            ("--pcap a --no-hca", "only the emulated fabric"),
            ("--gdb --until boot", "a later stage"),
            ("--passthrough 3:0", "such as 0000:03:00.0"),
            ("--passthrough ../../..:a/.0", "such as 0000:03:00.0"),
            ("--passthrough FFFE:FF:1F.7", "no PCI function fffe:ff:1f.7"),
            ("true", "unexpected argument"),
            ("--share-rw /no/such", "/no/such: no such directory"),
            ("--host a", "--topology"),
            (
                "--topology f --host a --guests 2",
                "one host of the topology for each guest",
            ),
        ] {
            let error = config(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
