// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop of `up`, `exec`, `reload` and `down`.

use crate::command_line::expect_status;
use crate::BARE;
use mlxrs_lab::build;
use std::fs;
use std::process::{Command, Stdio};

/// A lab with a name of its own, which is ended if its test fails.
struct Up(String);

impl Up {
    fn new(test: &str, flags: &[&str]) -> Self {
        let lab = Self(format!("test-{test}-{}", std::process::id()));
        expect_status(0, lab.verb("up").args(flags));
        lab
    }

    fn verb(&self, verb: &str) -> Command {
        let mut command = Command::new(build::project().unwrap().join("scripts/lab"));
        command.args([verb, "--name", &self.0]);
        command
    }

    fn script(&self, guest: &str, script: &str) -> Command {
        let mut command = self.verb("exec");
        command.args(["--guest", guest, "--", "sh", "-c", script]);
        command
    }

    #[track_caller]
    fn run(&self, guest: &str, script: &str) -> String {
        expect_status(0, &mut self.script(guest, script)).0
    }

    /// The processes whose command lines have the lab's name.
    fn owners(&self) -> Vec<String> {
        let pattern = format!("up --name {} ", self.0);
        let listing = Command::new("pgrep").args(["--full", &pattern]).output();
        let listing = String::from_utf8(listing.unwrap().stdout).unwrap();
        listing.lines().map(String::from).collect()
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.verb("down").output();
    }
}

fn module(word: &str) -> String {
    format!(
        "#include <linux/module.h>\nstatic char *word = \"{word}\";\nmodule_param(word, charp, 0444);\n\
         MODULE_LICENSE(\"GPL\");\nMODULE_DESCRIPTION(\"A word\");\n"
    )
}

#[test]
fn a_lab_stays_up_and_follows_the_hosts_edits() {
    let directories = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [share, out, source] = directories.each_ref().map(|it| it.path());
    fs::write(source.join("Kbuild"), "obj-m := word.o\n").unwrap();
    fs::write(source.join("word.c"), module("old")).unwrap();
    let [a, b, c] = [share, out, source].map(|it| it.to_str().unwrap());
    let lab = Up::new(
        "edits",
        &[
            "--driver",
            "rust,c",
            "--share",
            a,
            "--share-rw",
            b,
            "--module",
            c,
        ],
    );
    assert!(expect_status(2, &mut lab.verb("up"))
        .1
        .contains("already up"));

    lab.run("1", "! [ -e /share/tool ]");
    for word in ["one", "two", "a longer one"] {
        fs::write(share.join("tool"), format!("echo {word}")).unwrap();
        lab.run("1", "sh /share/tool >/out/result");
        assert_eq!(
            fs::read_to_string(out.join("result")).unwrap(),
            format!("{word}\n")
        );
    }
    expect_status(
        7,
        &mut lab.script("0", "lab-exec guest1 sh -c 'exit $((6 + LAB_GUEST))'"),
    );
    let piped = "seq 200000 | lab-rsh 192.0.2.2 hostname '&&' wc -l; yes | lab-exec 1 head -n 1";
    assert_eq!(lab.run("0", piped), "guest1\n200000\ny\n");
    assert!(expect_status(2, &mut lab.script("2", "true"))
        .1
        .contains("no guest 2"));
    let tools = "lab-fault --help | grep -q cut-cable && lab-up | cat && which g++ gdb strace &&
        ls /usr/include/rdma/rdma_cma.h /usr/include/infiniband/umad.h";
    lab.run("0", tools);

    let word = "cat /sys/module/word/parameters/word";
    fs::write(source.join("word.c"), "no C at all").unwrap();
    assert!(expect_status(125, &mut lab.verb("reload"))
        .1
        .contains("word.c:1"));
    assert_eq!(lab.run("1", word), "old\n");
    fs::write(source.join("word.c"), module("new")).unwrap();
    expect_status(0, &mut lab.verb("reload"));
    assert_eq!(
        lab.run("1", &format!("ping -c 1 -w 60 guest0 >&2 && {word}")),
        "new\n"
    );

    expect_status(0, lab.verb("fabric").args(["pull", "guest1:2"]));
    let refusal = expect_status(2, lab.verb("fabric").args(["pull", "switch:9"])).1;
    assert!(refusal.contains("has no cable"), "{refusal}");
    let status = expect_status(0, &mut lab.verb("status")).0;
    assert!(status.contains("guest1:2 - switch:4: pulled"), "{status}");
    assert!(expect_status(0, lab.verb("status").arg("--svg"))
        .0
        .starts_with("<svg"));

    expect_status(
        125,
        &mut lab.script("1", "echo WARNING: last words >/dev/kmsg"),
    );
    lab.run("1", "true");
    assert!(expect_status(125, &mut lab.verb("down"))
        .1
        .contains("last words"));
    assert!(expect_status(2, &mut lab.script("0", "true"))
        .1
        .contains("is up"));
}

#[test]
fn a_client_that_dies_ends_its_command_and_an_owner_that_dies_is_cleared() {
    let flags: Vec<_> = BARE.split(' ').chain(["--guests", "1"]).collect();
    let lab = Up::new("deaths", &flags);
    let mut client = lab
        .script("0", "exec sleep 4321")
        .stdin(Stdio::null())
        .spawn()
        .unwrap();
    lab.run("0", "timeout 60 sh -c 'until pgrep -x sleep; do :; done'");
    client.kill().unwrap();
    client.wait().unwrap();
    lab.run("0", "timeout 60 sh -c 'while pgrep -x sleep; do :; done'");

    let [owner] = &lab.owners()[..] else {
        panic!("{:?}", lab.owners());
    };
    let directory = build::project().unwrap().join("build/labs").join(&lab.0);
    let held = fs::File::open(&directory).unwrap();
    expect_status(0, Command::new("kill").args(["-KILL", owner]));
    rustix::fs::flock(held, rustix::fs::FlockOperation::LockShared).unwrap();
    assert!(expect_status(2, &mut lab.script("0", "true"))
        .1
        .contains("is up"));
    assert!(!directory.exists());
}
