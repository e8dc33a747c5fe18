// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A booted lab with the test programs in it, and the commands that scenarios share.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure, Context, Result};
use mlxrs_lab::{
    build, summarize, Chip, Config, Driver, Finding, GuestConfig, Kernel, Lab, Stage, Status,
};

use crate::counts::Counts;
use crate::setup::{Setup, HIGH_MEMORY, IOMMU, RXE_PEER};

/// The limit on any one command. It only has to tell a hang from a busy host.
const TIMEOUT: Duration = Duration::from_secs(300);
const SOAK_TIMEOUT: Duration = Duration::from_secs(3600);
const WAIT_SECONDS: u32 = 240;

/// Where the test ULP lists its cases, in a directory for each device.
pub const ULP_CASES: &str = "/sys/kernel/debug/mlxrs_test_ulp";

fn expect_none(findings: Vec<Finding>) -> Result<()> {
    ensure!(findings.is_empty(), "{}", summarize(&findings));
    Ok(())
}

/// What every guest of a [`Fabric`] has in `/lab`.
pub fn test_programs(kernel: Kernel) -> Result<Vec<PathBuf>> {
    let modules = build::module(kernel, "tools/testing/ulp")?;
    Ok(vec![
        build::guest_program(kernel, "mlxrs-guest-tests", "verbs-check")?,
        modules.join("mlxrs_test_ulp.ko"),
        modules.join("mlxrs_test_clock.ko"),
    ])
}

pub struct Fabric {
    lab: Lab,
    pub setup: Setup,
    /// Of the HCA, which is in the same slot in every guest.
    pci_address: OnceLock<String>,
}

impl Fabric {
    /// Puts `files` in the guests' `/lab` too.
    pub fn boot_with(setup: &Setup, progress: bool, files: Vec<PathBuf>) -> Result<Self> {
        Self::boot_as(setup, |config| {
            config.progress = progress;
            config.files.extend(files);
        })
    }

    /// Lets `adjust` change the lab that `setup` describes.
    pub fn boot_as(setup: &Setup, adjust: impl FnOnce(&mut Config)) -> Result<Self> {
        let mut config = Config {
            guests: setup.guests(),
            kernel: setup.kernel,
            until: match setup.has_infiniband() || setup.has_interfaces() {
                true => Stage::Fabric,
                false => Stage::Driver,
            },
            hca_options: setup.hca_options(),
            links: setup.links(),
            module_params: setup.module_params()?,
            high_memory: setup.has_option(HIGH_MEMORY),
            rxe_guests: Vec::from_iter(setup.has_option(RXE_PEER).then_some(1)),
            iommu: setup.has_option(IOMMU),
            files: test_programs(setup.kernel)?,
            ..Config::default()
        };
        adjust(&mut config);
        Ok(Self {
            lab: Lab::boot(&config)?,
            setup: setup.clone(),
            pci_address: OnceLock::new(),
        })
    }

    pub fn guest(&self, index: usize) -> Guest<'_> {
        Guest {
            lab: &self.lab,
            index,
            config: self.setup.guests()[index],
            is_rxe: self.setup.has_option(RXE_PEER) && index == 1,
            pci_address: &self.pci_address,
        }
    }

    pub fn guests(&self) -> impl Iterator<Item = Guest<'_>> {
        (0..self.lab.guests()).map(|index| self.guest(index))
    }

    pub fn pair(&self) -> [Guest<'_>; 2] {
        [self.guest(0), self.guest(1)]
    }

    /// Every pair of guests; in both orders unless they are alike.
    pub fn pairs(&self) -> impl Iterator<Item = [Guest<'_>; 2]> {
        let all = self
            .guests()
            .flat_map(|a| self.guests().map(move |b| [a, b]));
        all.filter(|[a, b]| a.index < b.index || (a.config, a.is_rxe) != (b.config, b.is_rxe))
    }

    pub fn kill(&self, guest: usize) -> Result<()> {
        self.lab.kill(guest)
    }

    pub fn await_kernel_log(&self, guest: usize, text: &str, timeout: Duration) -> Result<()> {
        self.lab.await_kernel_log(guest, text, timeout)
    }

    pub fn log_dir(&self) -> &std::path::Path {
        self.lab.log_dir()
    }

    pub fn logs(&self) -> String {
        format!("logs: {}", self.lab.log_dir().display())
    }

    /// Fails on any kernel warning or emulator violation since the last check.
    pub fn check(&self) -> Result<()> {
        expect_none(self.lab.check()?)
    }

    /// Like [`Fabric::check`], and fails on leaked memory too on the debug kernel.
    pub fn shutdown(self) -> Result<()> {
        expect_none(self.lab.shutdown()?)
    }
}

/// A command did not end, so its guest may be stuck.
#[derive(Debug)]
pub struct Hang;

impl std::fmt::Display for Hang {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("no end in time")
    }
}

impl std::error::Error for Hang {}

/// A command in a guest. Dropping it ends the command.
pub struct Job {
    job: mlxrs_lab::Job,
    label: String,
    timeout: Duration,
}

pub struct Ended {
    label: String,
    pub output: mlxrs_lab::Output,
}

impl Job {
    /// For a command that is meant to run for many minutes.
    pub fn patient(self) -> Self {
        Self {
            timeout: SOAK_TIMEOUT,
            ..self
        }
    }

    pub fn wait(self) -> Result<Ended> {
        let Self {
            job,
            label,
            timeout,
        } = self;
        let output = job.wait(timeout).with_context(|| label.clone())?;
        Ok(Ended { label, output })
    }

    /// Waits for the command to succeed, and returns what it printed.
    pub fn finish(self) -> Result<String> {
        self.wait()?.ok()
    }
}

impl Ended {
    pub fn ok(self) -> Result<String> {
        let Self { label, output } = self;
        let printed = format!("{}{}", output.stdout, output.stderr);
        match output.status {
            Status::Exited(0) => Ok(output.stdout.trim_end().to_owned()),
            Status::TimedOut => Err(anyhow!(Hang).context(format!("{label}\n{printed}"))),
            status => bail!("{label} {status}\n{printed}"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Guest<'a> {
    lab: &'a Lab,
    index: usize,
    config: GuestConfig,
    /// It has Soft-RoCE, whatever `config` says.
    is_rxe: bool,
    pci_address: &'a OnceLock<String>,
}

impl Guest<'_> {
    /// Starts a shell script whose `$1` and so on are `arguments`, untouched.
    fn spawn_with(&self, script: &str, arguments: &[&str]) -> Result<Job> {
        let command = [&["sh", "-c", script, "sh"], arguments].concat();
        Ok(Job {
            job: self.lab.spawn(self.index, &command)?,
            label: format!("guest {}: `{script}` {}", self.index, arguments.join(" ")),
            timeout: TIMEOUT,
        })
    }

    pub fn spawn(&self, script: &str) -> Result<Job> {
        self.spawn_with(script, &[])
    }

    pub fn run(&self, script: &str) -> Result<String> {
        self.spawn(script)?.finish()
    }

    /// Repeats `condition` until it succeeds.
    pub fn wait_for(&self, condition: &str) -> Result<()> {
        self.poll(condition, 0.1)
    }

    /// The same, and leaves the guest idle for most of the time.
    pub fn wait_slowly_for(&self, condition: &str) -> Result<()> {
        self.poll(condition, 1.0)
    }

    fn poll(&self, condition: &str, pause: f32) -> Result<()> {
        let script = format!(
            "clock() {{ IFS=. read -r now _ </proc/uptime; }}; clock; end=$((now + {WAIT_SECONDS}))
             until last=$( {condition} 2>&1); do
                 clock; [ $now -lt $end ] || {{ echo \"$last\"; exit 1; }}; sleep {pause}
             done"
        );
        let mut job = self.spawn(&script)?;
        job.label = format!("guest {}: waiting for `{condition}`", self.index);
        job.finish().map(drop)
    }

    pub fn await_listener(&self, port: u16) -> Result<()> {
        self.wait_for(&format!(
            "grep -sq ':{port:04X} 0*:0000 0A' /proc/net/tcp /proc/net/tcp6"
        ))
    }

    /// Records the device's asynchronous events until the result is dropped.
    pub fn watch_events(&self) -> Result<Job> {
        self.run("rm -f /tmp/events")?;
        let job = self.spawn("ibv_asyncwatch >/tmp/events")?;
        self.await_event("async event FD").map(|()| job)
    }

    /// Waits until a recorded event matches the regular expression `pattern`.
    pub fn await_event(&self, pattern: &str) -> Result<()> {
        self.wait_for(&format!("grep '{pattern}' /tmp/events"))
    }

    fn start_write(&self, file: &str, format: &str) -> Result<Job> {
        // The shell's own printf does not name the errno.
        self.spawn_with(r#"/usr/bin/printf -- "$2" >"$1""#, &[file, format])
    }

    /// Writes to `file` what printf makes of `format`.
    pub fn write(&self, file: &str, format: &str) -> Result<()> {
        self.start_write(file, format)?.finish().map(drop)
    }

    /// Like [`Guest::write`], for a write that must fail. Returns the error message.
    pub fn refused_write(&self, file: &str, format: &str) -> Result<String> {
        let output = self.start_write(file, format)?.wait()?.output;
        ensure!(!output.status.success(), "{file} accepted {format:?}");
        Ok(output.stderr.trim_end().to_owned())
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn address(&self) -> String {
        mlxrs_lab::address(self.index).to_string()
    }

    pub fn runs_mlxrs(&self) -> bool {
        self.config.driver == Driver::Rust && !self.is_rxe
    }

    /// The modules of `driver` for this guest's chip. The last binds the PCI function.
    pub fn modules_of(&self, driver: Driver) -> &'static [&'static str] {
        match (driver, self.config.chip) {
            (Driver::Rust, _) => &["mlxrs"],
            (Driver::C, Chip::Connectx3) => &["mlx4_ib", "mlx4_core"],
            (Driver::C, Chip::Tavor | Chip::Arbel) => &["ib_mthca"],
        }
    }

    pub fn driver(&self) -> Driver {
        self.config.driver
    }

    pub fn pci_address(&self) -> Result<String> {
        if let Some(address) = self.pci_address.get() {
            return Ok(address.clone());
        }
        let address = self.run(
            "cd /sys/bus/pci/devices; for device in *; do read -r vendor <$device/vendor
             case $vendor in 0x15b3 | 0x1867) echo $device; exit; esac; done; exit 1",
        )?;
        Ok(self.pci_address.get_or_init(|| address).clone())
    }

    /// The HCA's PCI function in sysfs.
    pub fn function_directory(&self) -> Result<String> {
        Ok(format!("/sys/bus/pci/devices/{}", self.pci_address()?))
    }

    /// Checks which driver the HCA is bound to, if any.
    pub fn expect_bound(&self, driver: Option<Driver>) -> Result<()> {
        let link = format!("{}/driver", self.function_directory()?);
        let target = self.run(&format!("[ ! -e {link} ] || readlink {link}"))?;
        let bound = target.rsplit_once('/').map(|(_, name)| name);
        let wanted = driver.and_then(|driver| self.modules_of(driver).last().copied());
        ensure!(bound == wanted, "the HCA has {bound:?}, not {wanted:?}");
        Ok(())
    }

    /// The HCA's RDMA device name, which depends on the driver.
    pub fn device(&self) -> Result<String> {
        if self.is_rxe {
            return Ok("rxe0".to_owned());
        }
        self.run("set -- /sys/bus/pci/devices/*/infiniband/*; [ -e $1 ] && echo ${1##*/}")
    }

    pub fn port_directory(&self, port: u8) -> Result<String> {
        let device = self.device()?;
        Ok(format!("/sys/class/infiniband/{device}/ports/{port}"))
    }

    pub fn lid(&self, port: u8) -> Result<u16> {
        let text = self.run(&format!("cat {}/lid", self.port_directory(port)?))?;
        u16::from_str_radix(text.trim_start_matches("0x"), 16).context("malformed LID")
    }

    /// The node GUID, as 16 hexadecimal digits.
    pub fn guid(&self) -> Result<String> {
        let file = format!("/sys/class/infiniband/{}/node_guid", self.device()?);
        Ok(self.run(&format!("cat {file}"))?.replace(':', ""))
    }

    /// The directory that mlxrs keeps for the HCA.
    pub fn debugfs(&self) -> Result<String> {
        Ok(format!("/sys/kernel/debug/mlxrs/{}", self.pci_address()?))
    }

    /// The resize counts of mlxrs, over all CQs.
    pub fn resizes(&self) -> Result<Counts> {
        let text = self.run("cat /sys/kernel/debug/mlxrs/*/resizes")?;
        Ok(Counts::parse(&text))
    }

    /// How much of each of the adapter's tables mlxrs is using.
    pub fn resources(&self) -> Result<Counts> {
        let text = self.run("cat /sys/kernel/debug/mlxrs/*/resources")?;
        Ok(Counts::parse(&text))
    }

    pub fn load_ulp(&self) -> Result<()> {
        let script = format!("[ -d {ULP_CASES} ] || insmod /lab/mlxrs_test_ulp.ko");
        self.run(&script).map(drop)
    }
}
