// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates the libibverbs bindings from the installed headers, inline functions included.

use std::{env, ffi::OsStr, process::Command};

const HEADER: &str = "/usr/include/infiniband/verbs.h";

fn run(directory: &OsStr, program: &str, arguments: &[&str]) {
    let status = Command::new(program)
        .args(arguments)
        .current_dir(directory)
        .status()
        .unwrap_or_else(|error| panic!("cannot run {program} ({error}); build inside scripts/env"));
    assert!(status.success(), "{program} failed");
}

fn main() {
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let bindgen = [
        HEADER,
        "--allowlist-function=ibv_.*",
        "--allowlist-type=ibv_.*",
        "--allowlist-var=IBV_LINK_LAYER_.*",
        "--no-prepend-enum-name",
        "--with-derive-default",
        "--no-doc-comments",
        "--rust-target=1.82",
        "--wrap-static-fns",
        "--wrap-static-fns-path=./inline",
        "--output=verbs.rs",
    ];
    run(&out, "bindgen", &bindgen);
    // `scripts/arm64` names a cross compiler, with its options.
    let compiler = env::var("GUEST_CC")
        .ok()
        .filter(|_| env::var("TARGET") != env::var("HOST"));
    let mut words: Vec<_> = compiler.as_deref().unwrap_or("gcc").split(' ').collect();
    words.extend(["-O1", "-fPIC", "-c", "inline.c"]);
    run(&out, words[0], &words[1..]);
    run(&out, "ar", &["rcs", "libinline.a", "inline.o"]);
    println!("cargo::rerun-if-changed={HEADER}");
    println!("cargo::rustc-link-search={}", out.to_string_lossy());
    println!("cargo::rustc-link-lib=static=inline");
    println!("cargo::rustc-link-lib=ibverbs");
}
