// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What `scripts/lab -- COMMAND` promises.

use crate::{lab, BARE};
use rustix::event::{poll, PollFd, PollFlags, Timespec};
use rustix::process::{pidfd_open, Pid, PidfdFlags};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Runs `command`, insists on `status`, and returns its standard output and error.
#[track_caller]
pub fn expect_status(status: i32, command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(status), "{stdout}{stderr}");
    (stdout, stderr)
}

/// Runs `script` in a lab that must fail with `status` and name `cause`. Returns standard error.
#[track_caller]
pub fn expect_failure(flags: &str, script: &str, status: i32, cause: &str) -> String {
    let (_, stderr) = expect_status(status, lab(flags).args(["--", "sh", "-c", script]));
    assert!(stderr.contains(cause), "{stderr}");
    let (_, logs) = stderr.rsplit_once("logs: ").expect(&stderr);
    assert!(Path::new(logs.trim_end()).is_dir(), "{stderr}");
    stderr
}

#[test]
fn guests_are_set_up_as_documented() {
    let share = tempfile::tempdir().unwrap();
    let share = share.path().join("a b,c");
    fs::create_dir(&share).unwrap();
    fs::write(share.join("contract"), include_str!("contract.sh")).unwrap();

    let mut command = lab("--driver rust,c --label --module-param ib_ipoib.recv_queue_size=64");
    command.arg("--share").arg(share);
    command.args(["--", "sh", "/share/contract", "a  b", "", "$HOME;*'\""]);
    let (stdout, _) = expect_status(0, &mut command);
    let mut lines: Vec<_> = stdout.lines().collect();
    lines.sort_unstable();
    assert_eq!(
        lines,
        [
            "[0] 0 of 2: rust connectx3 <a  b><><$HOME;*'\">",
            "[1] 1 of 2: c connectx3 <a  b><><$HOME;*'\">"
        ]
    );
}

#[test]
fn the_first_failure_is_the_exit_status() {
    let script = "[ $LAB_GUEST = 1 ] && exit 7; lab-barrier never || exit 9";
    let stderr = expect_failure(BARE, script, 7, "status 9 in guest 0");
    assert!(stderr.contains("guest 1 finished without reaching 'never'"));
}

#[test]
fn a_timeout_fails_the_run() {
    let flags = format!("{BARE} --guests 1 --timeout 1");
    expect_failure(&flags, "sleep 600", 124, "still ran in guest 0 after 1 s");
}

#[test]
fn a_kernel_warning_fails_the_run() {
    let flags = format!("{BARE} --guests 1");
    let cause = "kernel warning in guest 0: WARNING: last words";
    expect_failure(&flags, "echo WARNING: last words >/dev/kmsg", 125, cause);
}

#[test]
fn a_guest_whose_clock_is_wrong_does_not_come_up() {
    // This QEMU has its guest believe in a TSC of 500 MHz, and in no other clock.
    let script = r#"#!/bin/bash
        exec /usr/bin/qemu-system-x86_64 \
            "${@/tsc_early_khz=/no-kvmclock tsc_early_khz=500000 HOST_KHZ=}""#;
    let directory = tempfile::tempdir().unwrap();
    let qemu = directory.path().join("qemu-system-x86_64");
    fs::write(&qemu, script).unwrap();
    fs::set_permissions(qemu, fs::Permissions::from_mode(0o755)).unwrap();

    let mut command = lab(&format!("{BARE} --guests 1"));
    let path = format!("{}:/usr/sbin:/usr/bin", directory.path().display());
    let (_, stderr) = expect_status(125, command.env("PATH", path).args(["--", "true"]));
    let cause = "the clock of guest 0 failed its check: it runs at least";
    assert!(stderr.contains(cause), "{stderr}");
}

#[test]
fn a_crash_ends_the_run() {
    let script = "[ $LAB_GUEST = 1 ] && echo c >/proc/sysrq-trigger; sleep 900";
    let stderr = expect_failure(BARE, script, 125, "guest 1 crashed");
    assert!(stderr.contains("Kernel panic"), "{stderr}");
}

#[test]
fn an_emulator_violation_fails_the_run() {
    // Posts CLOSE_PORT to the command register of an adapter that has not been initialised.
    let script =
        "cd /sys/bus/pci/devices/0000:01:00.0 && echo 1 >enable && read -r bar _ <resource &&
        busybox devmem $((bar + 0x80698)) 32 0x0a00a000 && busybox devmem $((bar + 0x80698))";
    let flags = "--driver c --until boot --guests 1 --cpus 1";
    expect_failure(flags, script, 125, "emulator violation: ");
}

#[test]
fn killing_the_lab_leaves_no_process() {
    let mut lab = lab("--driver c --until boot --guests 1 --cpus 1")
        .args(["--", "sh", "-c", "echo up; sleep 600"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = BufReader::new(lab.stdout.take().unwrap()).lines();
    assert_eq!(output.next().unwrap().unwrap(), "up");

    let listing = Command::new("pgrep")
        .args(["--parent", &lab.id().to_string()])
        .output();
    let children: Vec<_> = String::from_utf8(listing.unwrap().stdout)
        .unwrap()
        .lines()
        .map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap())
        .map(|pid| pidfd_open(pid, PidfdFlags::empty()).unwrap())
        .collect();
    assert_eq!(children.len(), 2, "the emulator and one QEMU");

    lab.kill().unwrap();
    lab.wait().unwrap();
    let patience = Timespec {
        tv_sec: 60,
        tv_nsec: 0,
    };
    for child in children {
        let exited = poll(&mut [PollFd::new(&child, PollFlags::IN)], Some(&patience));
        assert_eq!(exited, Ok(1));
    }
}
