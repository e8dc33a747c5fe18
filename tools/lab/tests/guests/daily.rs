// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop of `up`, `exec`, `reload` and `down`.

use crate::command_line::expect_status;
use crate::BARE;
use mlxrs_lab::build;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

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

    /// The directories in `/proc` of the owner's children.
    fn processes(&self) -> Vec<PathBuf> {
        let owners = self.owners().join(",");
        let listing = expect_status(0, Command::new("pgrep").args(["--parent", &owners])).0;
        listing
            .lines()
            .map(|id| Path::new("/proc").join(id))
            .collect()
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(50));
    }
}

impl Drop for Up {
    fn drop(&mut self) {
        let _ = self.verb("down").output();
    }
}

const APP: &str = "#include <infiniband/umad.h>\n#include <rdma/rdma_cma.h>\n\
    int main() { return umad_init() || !rdma_create_event_channel(); }\n";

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

    let processes = lab.processes();
    assert_eq!(processes.len(), 3, "the emulator and two QEMUs");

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
    lab.run("0", "lab-fault --help | grep -q cut-cable && lab-up | cat");
    fs::write(share.join("app.cc"), APP).unwrap();
    let tools =
        "g++ -g -o app /share/app.cc -lrdmacm -libumad && strace ./app 2>&1 | grep rdma_cm &&
        gdb -batch -ex 'info line main' app";
    assert!(lab.run("1", tools).contains("/share/app.cc"));

    let word = "cat /sys/module/word/parameters/word";
    fs::write(source.join("word.c"), "no C at all").unwrap();
    assert!(expect_status(125, &mut lab.verb("reload"))
        .1
        .contains("word.c:1"));
    assert_eq!(lab.run("1", word), "old\n");
    fs::write(source.join("word.c"), module("new")).unwrap();
    let driver = "stat -c %i /sys/module/mlxrs $LAB_MODULE";
    let before = lab.run("0", driver);
    expect_status(0, &mut lab.verb("reload"));
    let after = lab.run("0", driver);
    assert!(
        before.lines().all(|it| !after.lines().any(|new| new == it)),
        "{before}{after}"
    );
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
    // `status` shows a complaint, and leaves it to fail the next command.
    let later = "(until [ -e /share/now ]; do sleep 0.1; done; echo WARNING: unseen >/dev/kmsg; touch /out/done) &";
    lab.run("1", later);
    fs::write(share.join("now"), "").unwrap();
    wait_until(|| out.join("done").exists());
    expect_status(0, &mut lab.verb("status"));
    assert!(expect_status(125, &mut lab.script("0", "true"))
        .1
        .contains("unseen"));
    assert!(expect_status(125, &mut lab.verb("down"))
        .1
        .contains("last words"));
    assert!(expect_status(2, &mut lab.script("0", "true"))
        .1
        .contains("is up"));
    wait_until(|| processes.iter().all(|it| !it.exists()));
}

#[test]
fn two_labs_run_at_once_and_a_slow_reader_holds_its_command_back() {
    let flags: Vec<_> = BARE.split(' ').chain(["--guests", "1"]).collect();
    let [one, two] = ["one", "two"].map(|name| Up::new(name, &flags));
    one.run("0", "touch mine");
    two.run("0", "! [ -e mine ]");
    let mut shell = one.verb("shell");
    let mut shell = shell.arg("0").stdin(Stdio::piped()).spawn().unwrap();
    shell
        .stdin
        .take()
        .unwrap()
        .write_all(b"[ -e mine ] && exit 6")
        .unwrap();
    assert_eq!(shell.wait().unwrap().code(), Some(6));

    // Unless it is held back, this writes on until the limit.
    let mut flood = two.script("0", "exec head -c 64M /dev/zero");
    let flood = flood
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let stalled = "until p=$(pgrep -x head); do :; done; last=
        while now=$(grep wchar /proc/$p/io) && [ \"$now\" != \"$last\" ]; do last=$now; sleep 1; done
        [ ${now#* } -lt 8000000 ]";
    two.run("0", stalled);
    assert_eq!(flood.wait_with_output().unwrap().stdout.len(), 64 << 20);
}

#[test]
fn a_lab_that_is_still_starting_says_so_and_can_be_ended() {
    let lab = Up(format!("test-early-{}", std::process::id()));
    // With no debugger, it never comes up.
    let mut up = lab.verb("up");
    let up = up
        .args(["--guests", "1", "--gdb"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until(|| {
        lab.verb("status")
            .output()
            .unwrap()
            .stdout
            .ends_with(b"starting\n")
    });
    assert!(expect_status(125, &mut lab.script("0", "true"))
        .1
        .contains("still starting"));
    expect_status(0, &mut lab.verb("down"));
    assert_eq!(up.wait_with_output().unwrap().status.code(), Some(125));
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
    let (held, processes) = (fs::File::open(&directory).unwrap(), lab.processes());
    expect_status(0, Command::new("kill").args(["-KILL", owner]));
    rustix::fs::flock(held, rustix::fs::FlockOperation::LockShared).unwrap();
    assert!(expect_status(2, &mut lab.script("0", "true"))
        .1
        .contains("is up"));
    assert!(!directory.exists());
    wait_until(|| processes.iter().all(|it| !it.exists()));
}
