// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `make KDIR=…` gives one message for a kernel that will not do.

use std::fs;
use std::process::Command;

/// Returns what `make` says of a good kernel, in whose files `good` has become `bad`.
fn complaint(good: &str, bad: &str) -> String {
    let project = mlxrs_lab::build::project().unwrap();
    let rustc = Command::new("rustc")
        .arg("--version")
        .output()
        .unwrap()
        .stdout;
    let config = format!(
        "{}CONFIG_RUSTC_VERSION_TEXT=\"{}\"\n",
        fs::read_to_string(project.join(".config.fragment")).unwrap(),
        String::from_utf8(rustc).unwrap().trim_end()
    );
    let build = tempfile::Builder::new()
        .prefix("a kernel")
        .tempdir()
        .unwrap();
    for (name, text) in [
        (".config", config.as_str()),
        (
            "include/generated/utsrelease.h",
            "#define UTS_RELEASE \"7.3.1\"",
        ),
        ("rust/libkernel.rmeta", ""),
        ("Module.symvers", "rdma_restrack_begin_del"),
    ] {
        let path = build.path().join(name.replace(good, bad));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace(good, bad)).unwrap();
    }
    let mut make = Command::new("make");
    let output = make
        .arg("-sC")
        .arg(project)
        .env("KDIR", build.path())
        .output()
        .unwrap();
    assert!(!output.status.success());
    let stderr = String::from_utf8(output.stderr).unwrap();
    let own: Vec<_> = stderr
        .lines()
        .filter(|line| !line.starts_with("make"))
        .collect();
    assert_eq!(own.len(), 1, "{stderr}");
    own[0].to_owned()
}

#[test]
fn each_cause_is_named_with_its_cure() {
    for (good, bad, cause, cure) in [
        ("utsrelease", "other", "no prepared kernel build", "headers"),
        ("7.3.1", "7.30.1", "has 7.30.1", "such a kernel"),
        ("CONFIG_RUST=y", "", "without Rust", "CONFIG_RUST=y"),
        (
            "CONFIG_INFINIBAND=m",
            "",
            "lacks CONFIG_INFINIBAND.",
            "Turn it on",
        ),
        ("=\"rustc 1.", "=\"rustc 9.", "built by rustc 9.", "RUSTC"),
        ("libkernel", "other", "no Rust metadata", "make deb"),
        ("begin_del", "del", "Module.symvers", "latest release"),
    ] {
        let message = complaint(good, bad);
        assert!(
            message.contains(cause) && message.contains(cure),
            "{message}"
        );
    }
}
