// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A provider outside the tree, made by the commands in `Documentation/extending.md`.

use crate::command_line::expect_status;
use crate::lab;
use mlxrs_lab::build;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs the page's shell block that is marked with `name`, and returns what it printed.
fn follow(name: &str, directory: &Path) -> String {
    let project = build::project().unwrap();
    let page = fs::read_to_string(project.join("Documentation/extending.md")).unwrap();
    let mark = format!("<!-- tested: {name} -->\n```sh\n");
    let block = page.split_once(&mark).expect(name).1.split("```").next();

    let mut image = Command::new(project.join("scripts/kernel"));
    let (image, _) = expect_status(0, image.args(["stock", "image"]));
    let mut shell = Command::new("sh");
    shell.args(["-ec", block.unwrap()]).current_dir(directory);
    // The checkout under a name without spaces, as the page asks.
    shell.env("MLXRS", "/.mlxrs/project");
    shell.env("KDIR", format!("{}-build", image.trim_end()));
    expect_status(0, &mut shell).0
}

#[test]
fn the_sample_provider_builds_outside_the_tree_and_answers() {
    let outside = tempfile::tempdir().unwrap();
    follow("provider-source", outside.path());
    let source = outside.path().join("idle");
    let listing = follow("provider-lab", &source);
    assert!(listing.contains("idle_0: node_type ca"), "{listing}");

    // This one loads beside mlxrs, which has its own copy of the same crates.
    follow("provider-kdir", &source);
    fs::write(source.join("query.c"), include_str!("provider.c")).unwrap();
    let script = "cd /sys/class/infiniband && ls && cat idle_0/hca_type &&
        gcc -o /tmp/query /share/query.c &&
        /tmp/query /dev/infiniband/$(ls idle_0/device/infiniband_verbs) &&
        rmmod idle_rdma && ls";
    let mut command = lab("--guests 1 --until driver");
    command.arg("--module").arg(source.join("idle_rdma.ko"));
    command.arg("--share").arg(&source);
    let (stdout, _) = expect_status(0, command.args(["--", "sh", "-c", script]));
    assert_eq!(stdout, "idle_0\nmlxrs_0\nidle\nmax_cqe 1024\nmlxrs_0\n");
}
