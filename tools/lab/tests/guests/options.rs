// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Options that only the emulator, a kernel or a module can judge. None of these boots a guest.

use crate::command_line::expect_status;
use mlxrs_lab::build;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

/// What `scripts/lab` runs, without its wait for Cargo at each of the many calls.
fn lab(flags: &str) -> Command {
    static PROGRAM: LazyLock<std::path::PathBuf> =
        LazyLock::new(|| build::program("mlxrs-lab", "mlxrs-lab").unwrap());
    let mut command = Command::new(&*PROGRAM);
    command.args(flags.split_whitespace());
    command
}

#[track_caller]
fn expect_refusal(command: &mut Command, cause: &str) {
    let (_, stderr) = expect_status(2, command);
    assert!(stderr.contains(cause), "{command:?}: {stderr}");
}

#[test]
fn a_bad_option_is_named() {
    let many = "--module-param ib_ipoib.recv_queue_size=64 ".repeat(100);
    for (flags, cause) in [
        ("--hca-option limts=low", "option `limts=low`"),
        ("--hca-option msix=maybe", "expected one of on, off"),
        ("--hca-option ports=1,socket=a", "chooses the sockets"),
        ("--chip tavor,arbel --hca-option ddr=hidden", "arbel option"),
        ("--guests 19", "room for 18 adapters"),
        ("--module-param no_such.a=1", "no module no_such"),
        ("--module-param IB_IPOIB.a=1", "no module IB_IPOIB"),
        ("--module-param ib_ipoib.queue=1", "recv_queue_size"),
        ("--module-param ib_ipoib.recv_queue_size=4k", "whole number"),
        ("--module-param printk.tim=1", "no such parameter built in"),
        ("--module-param auto_bind=2", "expected 0 or 1"),
        ("--driver c --module-param mlxrs.a=1", "--driver rust"),
        ("--driver c --module-param srq_resize=1", "set mlx4_core."),
        (many.as_str(), "the kernel's command line"),
        ("--kernel-build /proc", "is no kernel build"),
        ("--package Tshark", "'Tshark' is no Debian package name"),
        ("--package gcc-", "'gcc-' is no Debian package name"),
    ] {
        expect_refusal(lab(flags).arg("--check"), cause);
    }
    let file = tempfile::Builder::new().suffix(".ko").tempfile().unwrap();
    fs::write(&file, "text").unwrap();
    expect_refusal(lab("--check --module").arg(file.path()), "no kernel module");
}

#[test]
fn a_run_makes_the_same_checks() {
    expect_refusal(&mut lab("--hca-option nonsense -- true"), "`nonsense`");
}

#[test]
fn good_options_pass() {
    for flags in [
        "--guests 18 --hca-option limits=low,ports=1 --hca-option trace",
        "--guests 19 --no-hca",
        "--driver c --chip tavor,connectx3 --module-param msi-x=0",
        "--module-param ib-ipoib.recv_queue_size=0x40 --module-param ib_core.dyndbg=+p",
        "--module-param printk.time=N --module-param iommu.strict=1",
        // This one has a setter of its own, and no description.
        "--module-param lockd.nlm_timeout=5",
    ] {
        expect_status(0, lab(flags).arg("--check"));
    }
}

#[test]
fn a_module_of_ones_own_takes_its_parameters() {
    let flags = "--check --driver c --module /.mlxrs/project/tools/lab/tests/faulty --module-param";
    expect_status(0, lab(flags).arg("faulty.fault=warn"));
    expect_refusal(lab(flags).arg("faulty.falt=warn"), "parameters are fault");
}
