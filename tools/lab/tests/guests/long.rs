// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The lab with a user's own kernel, modules, tools and adapter. Only `make test-full` runs these.

mod provider;

use crate::command_line::{expect_failure, expect_status};
use crate::lab;
use mlxrs_lab::build;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

fn with_spaces() -> TempDir {
    tempfile::Builder::new().prefix("a b,c'").tempdir().unwrap()
}

fn in_project(path: &str) -> PathBuf {
    build::project().unwrap().join(path)
}

#[test]
fn the_sample_runs_from_anywhere_on_a_kernel_of_ones_own() {
    let (image, _) = expect_status(
        0,
        Command::new(in_project("scripts/kernel")).args(["debug", "image"]),
    );
    // Not the tree that it was built in, which another checkout may be building in now.
    let build = tempfile::tempdir().unwrap();
    let parts = ["build/.", "modules/kernel/.", "vmlinux"];
    let mut link = Command::new("cp");
    link.args(["--recursive", "--symbolic-link"]);
    link.args(parts.map(|part| Path::new(image.trim_end()).join(part)));
    expect_status(0, link.arg(build.path()));

    let source = with_spaces();
    for file in in_project("samples/resize").read_dir().unwrap().flatten() {
        fs::copy(file.path(), source.path().join(file.file_name())).unwrap();
    }
    let mut command = lab("--guests 1 --until driver --module-param resize_sample.entries=2000");
    command.arg("--kernel-build").arg(build.path());
    command.arg("--module").arg(source.path());
    let (stdout, _) = expect_status(
        0,
        command.args(["--", "sh", "-c", "echo $LAB_KERNEL; dmesg"]),
    );
    assert!(
        stdout.starts_with("own\n") && stdout.contains("KernelAddressSanitizer"),
        "{stdout}"
    );
    assert!(
        stdout.contains("resize_sample: from 15 to 2047 entries"),
        "{stdout}"
    );
}

#[test]
fn the_debug_kernel_finds_its_adapter_with_lockdep_still_on() {
    let script = "grep 'debug_locks: *1' /proc/lockdep_stats && ls /sys/class/infiniband/mlx4_0";
    let mut command = lab("--kernel debug --guests 1 --driver c --until driver");
    expect_status(0, command.args(["--", "sh", "-c", script]));
}

fn count_packets(file: &std::path::Path, filter: &str) -> usize {
    let mut tshark = Command::new("tshark");
    for protocol in ["ip", "tcp", "udp"] {
        tshark.args(["-o", &format!("{protocol}.check_checksum:TRUE")]);
    }
    let (lines, _) = expect_status(0, tshark.arg("-r").arg(file).args(["-Y", filter]));
    lines.lines().count()
}

#[test]
fn tshark_decodes_what_is_recorded() {
    let directory = with_spaces();
    let file = directory.path().join("fabric.pcap");
    let script = "command -v tshark && if [ $LAB_GUEST = 0 ]; then rping -s -C 3 -S 5000; else
        ping -c 2 -s 3000 -w 60 guest0 && until rping -c -C 3 -S 5000 -a 192.0.2.1; do sleep 1; done; fi";
    let mut command = lab("--chip connectx3,tavor --package tshark");
    expect_status(
        0,
        command
            .arg("--pcap")
            .arg(&file)
            .args(["--", "sh", "-c", script]),
    );

    let count = |filter| count_packets(&file, filter);
    for filter in [
        "infiniband.mad.mgmtclass == 0x81 && infiniband.portinfo.lid",
        "infiniband.cm.req",
        "infiniband.cm.rep",
        // The start of an RDMA write, a read request, and an acknowledgement.
        "infiniband.bth.opcode == 6 && infiniband.reth.dmalen == 5000",
        "infiniband.bth.opcode == 12",
        "infiniband.bth.opcode == 17",
        "infiniband && icmp",
    ] {
        assert_ne!(count(filter), 0, "{filter}");
    }
    assert_eq!(count("_ws.malformed || !infiniband"), 0);
}

#[test]
fn tshark_finds_the_offloaded_checksums_of_ethernet_frames_good() {
    let directory = with_spaces();
    let file = directory.path().join("ethernet.pcap");
    let script = "if [ $LAB_GUEST = 0 ]; then iperf3 -s -1; else
        ping -c 2 -s 3000 -w 60 guest0 && until iperf3 -c 192.0.2.1 -n 1M; do sleep 1; done; fi";
    let mut command = lab("--link ethernet --driver rust,c --package tshark");
    command.arg("--pcap").arg(&file);
    expect_status(0, command.args(["--", "sh", "-c", script]));

    for filter in ["arp", "icmp", "tcp.len > 1000 && tcp.checksum.status == 1"] {
        assert_ne!(count_packets(&file, filter), 0, "{filter}");
    }
    let bad = "_ws.malformed || !eth || frame.len > 1518 || ip.checksum.status == 0 \
        || tcp.checksum.status == 0";
    assert_eq!(count_packets(&file, bad), 0);
}

#[test]
fn tshark_decodes_roce_with_soft_roce() {
    let directory = with_spaces();
    let file = directory.path().join("roce.pcap");
    let script = "if [ $LAB_GUEST = 0 ]; then rping -s -C 3 -S 5000; else
        until rping -c -C 3 -S 5000 -a 192.0.2.1; do sleep 1; done; fi";
    let mut command = lab("--link ethernet --chip connectx3,rxe --package tshark");
    command.arg("--pcap").arg(&file);
    expect_status(0, command.args(["--", "sh", "-c", script]));

    for filter in [
        "infiniband.cm.rep",
        "infiniband.bth.opcode == 6 && infiniband.reth.dmalen == 5000",
        "infiniband.bth.opcode == 12",
    ] {
        let from_the_card = format!("ip.src == 192.0.2.1 && udp.dstport == 4791 && {filter}");
        assert_ne!(count_packets(&file, &from_the_card), 0, "{filter}");
    }
    let bad = "_ws.malformed || ip.checksum.status == 0";
    assert_eq!(count_packets(&file, bad), 0);
}

#[test]
fn a_package_that_debian_lacks_is_a_bad_option() {
    let (_, stderr) = expect_status(2, &mut lab("--check --package tsharkk"));
    assert!(stderr.contains("locate package tsharkk"), "{stderr}");
    expect_status(0, &mut lab("--check --package tshark"));
}

#[test]
fn gdb_stops_in_the_probe() {
    let mut lab = lab("--guests 1 --cpus 1 --gdb");
    lab.args(["--", "ibv_devices"]);
    let mut lab = lab
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(lab.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let advice = lines.find(|line| line.contains(" gdb -q -x ")).unwrap();
    let steps = "-batch -ex 'break mlxrs::probe::probe' -ex continue -ex bt -ex detach";
    let (session, _) = expect_status(
        0,
        Command::new("sh").args(["-c", &format!("{advice} {steps}")]),
    );
    assert!(
        session.contains("#0 ") && session.contains("mlxrs/probe.rs:"),
        "{session}"
    );
    let output = lab.wait_with_output().unwrap();
    assert!(output.status.success(), "{:?}", lines.collect::<Vec<_>>());
    assert!(String::from_utf8_lossy(&output.stdout).contains("mlxrs_0"));
}

#[test]
fn an_oops_has_names_and_source_lines() {
    let flags = "--guests 1 --no-hca --module /.mlxrs/project/tools/lab/tests/faulty";
    let script = "echo oops >/sys/module/faulty/parameters/fault";
    let (_, stderr) = expect_status(125, lab(flags).args(["--", "sh", "-c", script]));
    assert!(
        stderr.contains("NULL pointer") && stderr.contains("/faulty.c:"),
        "{stderr}"
    );

    // The driver cannot be made to crash, so one of its functions is put into a report.
    let script = r#"start='_RNvNtCs[^_]*_5mlxrs5probe9start_hca'
        set -- $(grep -m1 " [tT] $start" /proc/kallsyms)
        echo WARNING: a test >/dev/kmsg; echo " $3+0x5/0x80 [mlxrs]" >/dev/kmsg"#;
    let stderr = expect_failure(
        "--guests 1 --no-hca",
        script,
        125,
        "mlxrs::probe::start_hca",
    );
    assert!(stderr.contains("at drivers/mlxrs/probe.rs:"), "{stderr}");
}

#[test]
fn passthrough_says_what_the_host_lacks() {
    let share = with_spaces();
    let program = build::program("mlxrs-lab", "mlxrs-lab").unwrap();
    fs::copy(program, share.path().join("mlxrs-lab")).unwrap();
    fs::write(share.path().join("checks"), include_str!("passthrough.sh")).unwrap();
    for (flag, part) in [("", "without_iommu"), ("--iommu", "with_iommu")] {
        let mut command = lab(&format!("--guests 1 --driver c --until driver {flag}"));
        expect_status(
            0,
            command
                .arg("--share")
                .arg(share.path())
                .args(["--", "sh", "/share/checks", part]),
        );
    }
}
