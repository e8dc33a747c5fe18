// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates the libibverbs bindings from the installed headers.

use std::{env, path::PathBuf, process::Command};

const HEADER: &str = "/usr/include/infiniband/verbs.h";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let status = Command::new("bindgen")
        .arg(HEADER)
        .args(["--allowlist-function", "ibv_.*"])
        .args(["--allowlist-type", "ibv_.*"])
        .args(["--no-prepend-enum-name", "--with-derive-default"])
        .args(["--no-doc-comments", "--rust-target", "1.82", "--output"])
        .arg(out.join("verbs.rs"))
        .status()
        .expect("cannot run bindgen; build inside scripts/env");
    assert!(status.success(), "bindgen failed on {HEADER}");
    println!("cargo::rerun-if-changed={HEADER}");
    println!("cargo::rustc-link-lib=ibverbs");
}
