// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A real adapter of the host, for a guest.

use crate::Chip;
use anyhow::{bail, ensure, Context, Result};
use rustix::process::{geteuid, getrlimit, Resource};
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;

const VENDORS: [&str; 2] = ["0x15b3", "0x1867"];
/// VFIO takes a group in which every function has one of these drivers, or none.
const HARMLESS_DRIVERS: [&str; 3] = ["vfio-pci", "pci-stub", "pcieport"];

/// `DOMAIN:BUS:DEVICE.FUNCTION`, as sysfs has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PciAddress(String);

impl FromStr for PciAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let domain = if text.matches(':').count() == 1 {
            "0000:"
        } else {
            ""
        };
        let address = format!("{domain}{}", text.to_ascii_lowercase());
        let shape = address.replace(|c: char| c.is_ascii_hexdigit(), "0");
        ensure!(
            ["0000:00:00.0", "00000:00:00.0"].contains(&shape.as_str()),
            "expected an address such as 0000:03:00.0; see lspci -D -d 15b3:"
        );
        Ok(Self(address))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

fn link_name(link: PathBuf) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_str()?.to_owned())
}

fn how_to_bind(address: &str) -> String {
    format!(
        "As root, once nothing on the host needs it:
    modprobe vfio-pci
    cd /sys/bus/pci/devices/{address}
    echo vfio-pci >driver_override
    [ ! -e driver ] || echo {address} >driver/unbind
    echo {address} >/sys/bus/pci/drivers_probe"
    )
}

impl PciAddress {
    fn directory(&self) -> PathBuf {
        Path::new("/sys/bus/pci/devices").join(&self.0)
    }

    fn attribute(&self, name: &str) -> Result<String> {
        let text = fs::read_to_string(self.directory().join(name));
        let text = text.with_context(|| format!("this machine has no PCI function {self}"))?;
        Ok(text.trim_end().to_owned())
    }

    /// The chip whose in-tree driver is this adapter's.
    pub fn chip(&self) -> Result<Chip> {
        let vendor = self.attribute("vendor")?;
        ensure!(
            VENDORS.contains(&vendor.as_str()),
            "{self} is no Mellanox adapter"
        );
        Ok(match self.attribute("device")?.as_str() {
            "0x5a44" | "0x6278" => Chip::Tavor,
            "0x6282" | "0x6274" | "0x5e8c" => Chip::Arbel,
            _ => Chip::Connectx3,
        })
    }

    /// Says what must be done before a guest with `memory_mib` can have the adapter.
    pub(crate) fn check(&self, memory_mib: u32) -> Result<()> {
        self.chip()?;
        let Some(group) = link_name(self.directory().join("iommu_group")) else {
            bail!(
                "{self} is in no IOMMU group. Turn VT-d or AMD-Vi on in the firmware, and on Intel \
                 boot with intel_iommu=on."
            );
        };
        let driver = link_name(self.directory().join("driver"));
        ensure!(
            driver.as_deref() == Some("vfio-pci"),
            "{self} has {} and not vfio-pci. {}",
            driver.map_or("no driver".into(), |name| format!("the driver {name}")),
            how_to_bind(&self.0)
        );
        for member in self.directory().join("iommu_group/devices").read_dir()? {
            let member = member?;
            let driver = link_name(member.path().join("driver"));
            if let Some(driver) = driver.filter(|name| !HARMLESS_DRIVERS.contains(&name.as_str())) {
                let other = member.file_name().to_string_lossy().into_owned();
                bail!(
                    "{other} shares IOMMU group {group} with {self}, and has the driver {driver}. \
                     Move the adapter to another slot, or give {other} up too. {}",
                    how_to_bind(&other)
                );
            }
        }

        let node = format!("/dev/vfio/{group}");
        let opened = File::options().read(true).write(true).open(&node);
        opened.with_context(|| {
            format!("cannot open {node}. End any guest that has it, or as root: chown $USER {node}")
        })?;
        let (limit, kib) = (
            getrlimit(Resource::Memlock).current,
            u64::from(memory_mib + 64) << 10,
        );
        ensure!(
            geteuid().is_root() || limit.is_none_or(|bytes| bytes >> 10 >= kib),
            "the guest's memory must be locked. Raise `ulimit -l` to {kib}, or use less --memory."
        );
        Ok(())
    }
}
