// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A guest's QEMU and kernel command lines.

use crate::build::Image;
use crate::run_dir::{GUEST_FILES, INITRAMFS};
use crate::wiring::Wiring;
use crate::{clock, debugger, emulator, monitor, Config, Kernel, Stage};
use anyhow::{ensure, Result};
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// Stands for `guestN` in the names of a template's files.
pub(crate) const TEMPLATE: &str = "scratch/template";

/// The tag of the one export that a guest can write to.
const WRITABLE: &str = "out";

const COMMAND_LINE_SIZE: usize = 2048;
/// What q35 leaves below 4 GiB for a large memory. QEMU refuses to be asked for much more.
const MAX_LOW_MEMORY_MIB: u32 = 2048;

/// Told that `rep movsb` is fast, Linux and glibc would clear and copy with it. TCG runs it a byte at
/// a time, which makes a boot cost 40% more.
const EMULATED_PROCESSOR: &str =
    "-accel tcg,thread=multi -cpu max,la57=off,erms=off,fsrm=off,fsrs=off,fsrc=off,fzrm=off";

const Q35: &str = "-machine q35,memory-backend=ram,sata=off,smbus=off,i8042=off \
     -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off";
/// The ITS of a GICv3 takes MSI-X.
const VIRT: &str = "-machine virt,memory-backend=ram,gic-version=3";
/// It lacks pointer authentication, which is slow under TCG.
const EMULATED_ARM: &str = "-accel tcg,thread=multi -cpu neoverse-n1";

const KERNEL_OPTIONS: &[&str] = &[
    // The whole log reaches the console, where the lab judges it.
    "ignore_loglevel printk.devkmsg=on",
    // A crash ends QEMU at once.
    "panic=-1 oops=panic",
    // A busy host upsets the kernel's checks of its timers. The lab checks the clock instead.
    "tsc=reliable no_timer_check",
    // These cost seconds under emulation, and protect nothing here.
    "mitigations=off nokaslr cryptomgr.notests audit=0",
    // Without its keys, the kernel does not spend time on the signatures of its modules. The other
    // two probe for a timer and for legacy devices, which is slow and finds nothing that is used.
    "initcall_blacklist=load_system_certificate_list,init_acpi_pm_clocksource,pnpacpi_init",
    // ACPI grants error reporting only to a kernel with ASPM, which the debug kernel lacks.
    "pcie_ports=native",
    // Patching code waits for every CPU, so init starts the others after loading modules.
    "maxcpus=1",
];

/// The guest's console, relative to the run directory.
pub(crate) fn console_log(guest: usize) -> String {
    format!("guest{guest}.kernel.log")
}

/// What all guests of a lab have in common.
pub(crate) struct Machine<'a> {
    pub config: &'a Config,
    pub image: &'a Image,
    pub debian_root: &'a Path,
    pub wiring: &'a Wiring,
    /// These two are absolute paths.
    pub share: Option<&'a Path>,
    pub share_rw: Option<&'a Path>,
    pub kvm: bool,
    pub host_tsc_khz: u64,
}

/// How a guest starts.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// From power-on, with its adapters.
    Cold,
    /// From power-on, to be saved as a snapshot. It has no adapters, and nothing of one lab's own.
    Template,
    /// From that file. Its adapters are plugged in afterwards.
    Snapshot(&'a Path),
}

impl Machine<'_> {
    pub fn program(&self) -> &'static str {
        match self.config.kernel {
            Kernel::Arm64 => "qemu-system-aarch64",
            _ => "qemu-system-x86_64",
        }
    }

    /// The properties of each of a guest's emulated adapters, as JSON.
    pub fn adapters(&self, guest: usize) -> Vec<String> {
        let properties = |(slot, adapter)| {
            format!(
                r#"{{"driver":"vfio-user-pci","id":"hca{slot}","bus":"root-port{slot}","x-msg-timeout":60000,"x-no-posted-writes":{},"socket":{{"type":"unix","path":"{}"}}}}"#,
                !self.config.posted_writes,
                emulator::socket(adapter)
            )
        };
        let adapters = self.wiring.of_guest(guest).enumerate();
        adapters.map(properties).collect()
    }

    /// QEMU runs in the run directory, and its standard input and output lead to the agent.
    pub fn arguments(&self, guest: usize, start: Start<'_>) -> Vec<OsString> {
        let name = match start {
            Start::Template => TEMPLATE.to_owned(),
            _ => format!("guest{guest}"),
        };
        let config = self.config;
        let is_arm64 = config.kernel == Kernel::Arm64;
        let (board, kernel) = match is_arm64 {
            true => (VIRT, self.image.vmlinux.with_file_name("Image")),
            false => (Q35, self.image.vmlinux.clone()),
        };
        let (processor, cpus) = match (config.icount, self.kvm) {
            _ if is_arm64 => (EMULATED_ARM, config.cpus),
            (true, _) => ("-accel tcg -icount shift=0 -cpu max,la57=off", 1),
            (false, true) => ("-accel kvm -cpu host", config.cpus),
            (false, false) => (EMULATED_PROCESSOR, config.cpus),
        };
        let mut words = format!(
            "-nodefaults -no-user-config -display none -no-reboot {processor} -smp {cpus} {board} \
             -object memory-backend-memfd,id=ram,size={memory}M,share=on \
             -chardev file,id=console,path={name}.kernel.log,append=on -serial chardev:console \
             -initrd {INITRAMFS} \
             -chardev stdio,id=agent,signal=off -device virtio-serial-pci,max_ports=2 \
             -device virtserialport,chardev=agent,nr=1",
            memory = config.memory_mib,
        );
        if config.high_memory {
            let low = MAX_LOW_MEMORY_MIB.min(config.memory_mib / 2);
            words += &format!(" -machine max-ram-below-4g={low}M");
        }
        if config.iommu {
            // QEMU only learns of each mapping in this mode, and only if it comes first.
            words += " -device intel-iommu,caching-mode=on,intremap=off";
        }
        let adapters = self.adapters(guest);
        for slot in 0..adapters.len().max(1) {
            let chassis = slot + 1;
            words += &format!(" -device pcie-root-port,id=root-port{slot},chassis={chassis}");
            if !matches!(start, Start::Cold) {
                // The BIOS sees an empty slot. This fits most adapters, and Linux makes room for the rest.
                words += ",mem-reserve=4M,pref32-reserve=16M";
            }
        }
        if let Start::Cold = start {
            words.extend(adapters.iter().map(|it| format!(" -device {it}")));
        } else {
            // vmgenid has each copy of the guest reseed its random numbers. With mapped-ram, pages
            // that were never used take no room in the file, nor memory afterwards.
            words += &format!(
                " -device vmgenid -global migration.mapped-ram=on \
                 -qmp unix:{},server=on,wait=off",
                monitor::socket(&name)
            );
        }
        if config.rxe_guests.contains(&guest) {
            words += &format!(
                " -netdev stream,id=lan,server=off,addr.type=unix,addr.path={} \
                 -device virtio-net-pci,netdev=lan,mac=52:54:00:00:00:{guest:02x},romfile=",
                emulator::ethernet_socket(guest)
            );
        }
        if let Some(address) = &config.passthrough {
            words += &format!(" -device vfio-pci,id=hca,bus=root-port0,host={address}");
        }
        if config.gdb && guest == 0 {
            words += &format!(" -gdb unix:{},server=on,wait=off", debugger::socket());
        }
        let mut arguments: Vec<_> = words.split_whitespace().map(OsString::from).collect();
        arguments.extend(["-kernel".into(), kernel.into()]);
        if let Some(plugin) = &config.plugin {
            let file = plugin.to_string_lossy().replace(',', ",,");
            arguments.extend(["-plugin".into(), format!("file={file}").into()]);
        }
        let mut command_line = kernel_command_line(config, guest, self.host_tsc_khz);
        if !matches!(start, Start::Cold) {
            command_line += " lab.template";
        }
        arguments.extend(["-append".into(), command_line.into()]);
        if let Start::Snapshot(file) = start {
            let uri = format!("file:{}", file.display());
            arguments.extend(["-incoming".into(), uri.into()]);
        }

        // A template mounts no shared directory, so any will do in its place.
        let shared = |path| match start {
            Start::Template => Path::new(GUEST_FILES),
            _ => path,
        };
        let exports = [
            ("debian", Some(self.debian_root)),
            ("modules", Some(&self.image.modules)),
            ("lab", Some(Path::new(GUEST_FILES))),
            ("share", self.share.map(shared)),
            (WRITABLE, self.share_rw.map(shared)),
        ];
        for (tag, path) in exports {
            if let Some(path) = path {
                arguments.extend(["-virtfs".into(), export(tag, path)]);
            }
        }
        arguments
    }
}

/// Linux would cut a longer one short, in silence.
pub(crate) fn check_kernel_command_lines(config: &Config) -> Result<()> {
    for guest in 0..config.guests.len() {
        let length = kernel_command_line(config, guest, u32::MAX.into()).len();
        ensure!(
            length < COMMAND_LINE_SIZE,
            "the module parameters make the kernel's command line {length} bytes long, \
             and it must be shorter than {COMMAND_LINE_SIZE}"
        );
    }
    Ok(())
}

/// It names no guest, so that guests can share a snapshot.
fn kernel_command_line(config: &Config, index: usize, host_tsc_khz: u64) -> String {
    let guest = config.guests[index];
    let mut words: Vec<_> = KERNEL_OPTIONS.iter().map(|&it| it.to_owned()).collect();
    words.push(match config.kernel {
        Kernel::Arm64 => "console=ttyAMA0".into(),
        _ => "console=ttyS0".into(),
    });
    let tsc_khz = match config.icount {
        true => clock::ICOUNT_TSC_KHZ,
        false => host_tsc_khz,
    };
    words.push(format!("tsc_early_khz={tsc_khz}"));
    // As on Debian's kernel. Without it ib_core frees through a field of `ib_mthca`'s memory
    // regions that nobody has set.
    if guest.module() == "ib_mthca" {
        words.push("init_on_alloc=1".into());
    }
    if config.iommu {
        words.push("intel_iommu=on iommu.strict=1".into());
    }
    if config.poison {
        words.push("slab_debug=P page_poison=1".into());
    }
    if config.until > Stage::Boot {
        words.push("lab.rdma".into());
    }
    // modprobe reads parameters from the command line, but insmod does not.
    for param in &config.module_params {
        match param.module.as_deref().unwrap_or(guest.module()) {
            "mlxrs" => {}
            module => words.push(format!("{module}.{}", param.assignment)),
        }
    }
    words.join(" ")
}

fn export(tag: &str, path: &Path) -> OsString {
    let read_only = if tag == WRITABLE { "off" } else { "on" };
    let mut option = format!(
        "local,mount_tag={tag},security_model=none,readonly={read_only},multidevs=remap,path="
    )
    .into_bytes();
    for &byte in path.as_os_str().as_bytes() {
        option.push(byte);
        // QEMU reads two commas as one that is no separator.
        if byte == b',' {
            option.push(byte);
        }
    }
    OsString::from_vec(option)
}

/// Some machines have a `/dev/kvm` that cannot run guests, so the CPU must agree.
pub(crate) fn kvm_is_usable() -> bool {
    fs::read_to_string("/proc/cpuinfo").is_ok_and(|cpuinfo| has_virtualization(&cpuinfo))
        && File::options()
            .read(true)
            .write(true)
            .open("/dev/kvm")
            .is_ok()
}

fn has_virtualization(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().filter(|line| line.starts_with("flags"));
    flags
        .flat_map(str::split_whitespace)
        .any(|flag| flag == "vmx" || flag == "svm")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command_line(config: &Config, guest: usize, kvm: bool) -> String {
        let machine = Machine {
            config,
            image: &Image {
                vmlinux: "vmlinux".into(),
                modules: "modules".into(),
            },
            debian_root: Path::new("/a b,c"),
            wiring: &Wiring::of(config).unwrap(),
            share: None,
            share_rw: None,
            kvm,
            host_tsc_khz: 2_445_000,
        };
        let words = machine.arguments(guest, Start::Cold).join(" ".as_ref());
        words.into_string().unwrap()
    }

    #[test]
    fn a_real_adapter_takes_the_place_of_the_emulated_one() {
        let config = Config {
            hca: false,
            passthrough: "3A:00.0".parse().ok(),
            ..Config::default()
        };
        let line = command_line(&config, 0, true);
        assert!(line.contains("vfio-pci,id=hca,bus=root-port0,host=0000:3a:00.0 "));
        assert!(!line.contains("vfio-user"));
    }

    #[test]
    fn register_writes_are_posted_unless_that_is_turned_off() {
        let mut config = Config::default();
        assert!(command_line(&config, 0, false).contains(r#""x-no-posted-writes":false"#));
        config.posted_writes = false;
        assert!(command_line(&config, 0, false).contains(r#""x-no-posted-writes":true"#));
    }

    #[test]
    fn high_memory_leaves_no_more_below_4_gib_than_fits() {
        for (memory_mib, low) in [(1024, "4g=512M "), (16384, "4g=2048M ")] {
            let config = Config {
                memory_mib,
                high_memory: true,
                ..Config::default()
            };
            assert!(command_line(&config, 0, false).contains(low));
        }
    }

    #[test]
    fn a_comma_in_a_path_is_no_option_separator() {
        assert!(command_line(&Config::default(), 0, false).contains("path=/a b,,c "));
    }

    #[test]
    fn icount_overrides_kvm_and_the_cpu_count() {
        let mut config = Config::default();
        assert!(command_line(&config, 0, true).contains("-accel kvm"));
        config.icount = true;
        let line = command_line(&config, 0, true);
        assert!(line.contains("-accel tcg -icount shift=0") && line.contains("-smp 1 "));
    }

    #[test]
    fn a_guest_is_told_the_frequency_of_its_tsc() {
        let mut config = Config::default();
        for kvm in [false, true] {
            assert!(command_line(&config, 0, kvm).contains(" tsc_early_khz=2445000 "));
        }
        config.icount = true;
        assert!(command_line(&config, 0, true).contains(" tsc_early_khz=1000000 "));
    }

    #[test]
    fn modprobe_finds_a_c_drivers_parameters_on_the_command_line() {
        let mut config = Config::default();
        config.guests[1].driver = crate::Driver::C;
        config.module_params = ["a=1", "mlxrs.b=2"]
            .map(|text| text.parse().unwrap())
            .into();
        assert!(!command_line(&config, 0, false).contains("a=1"));
        assert!(command_line(&config, 1, false).contains(" mlx4_core.a=1 "));
    }

    #[test]
    fn only_a_whole_cpu_flag_allows_kvm() {
        assert!(has_virtualization("flags\t: fpu vmx sse"));
        assert!(has_virtualization("flags\t: svm"));
        assert!(!has_virtualization(
            "model name: vmx\nflags\t: fpu svm_lock"
        ));
    }
}
