// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `mlxrs-emu` program: its arguments, and its sockets as a vfio-user client sees them.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;

fn emulator() -> Command {
    Command::new(env!("CARGO_BIN_EXE_mlxrs-emu"))
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn bad_arguments_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let taken = directory.path().join("s");
    let _listener = std::os::unix::net::UnixListener::bind(&taken).unwrap();
    let busy = format!("arbel,socket={}", taken.display());
    for (adapter, cause) in [
        (
            "connectx9,socket=s",
            "unknown chip `connectx9`: expected one of connectx3, tavor, arbel",
        ),
        (&busy, "the socket is busy"),
        ("tavor", "must end in `,socket=PATH`"),
        (
            "tavor,cqe-size=64,socket=s",
            "tavor option `cqe-size=64`: this chip has no such option",
        ),
        (
            "arbel,device=1003,socket=s",
            "expected one of 6282, 6274, 5e8c",
        ),
        ("arbel,slow-commands=101,socket=s", "from 0 to 100"),
        (
            "arbel,socket=/nonexistent/s",
            "cannot listen on /nonexistent/s",
        ),
    ] {
        let output = emulator().args(["--hca", adapter]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(cause),
            "{adapter}: {message}"
        );
    }
}

#[test]
fn guests_are_served_one_after_another_and_violations_are_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let (socket, violations) = (
        directory.path().join("a, b=c"),
        directory.path().join("violations"),
    );
    let mut command = emulator();
    command
        .arg("--hca")
        .arg(format!("arbel,socket={}", socket.display()))
        .arg("--violations")
        .arg(&violations);
    let mut running = Running(
        command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let ready = BufReader::new(running.0.stdout.take().unwrap())
        .lines()
        .next();
    assert_eq!(ready.unwrap().unwrap(), "ready");

    for _ in 0..2 {
        let mut client = vfio_user::Client::new(&socket).unwrap();
        let mut word = [0; 4];
        client
            .region_read(VFIO_PCI_CONFIG_REGION_INDEX, 0, &mut word)
            .unwrap();
        assert_eq!(word, [0xb3, 0x15, 0x82, 0x62]);
        client.region_read(0, 0x40, &mut word).unwrap();
    }
    let line = "hca0: bad-register: read at 0x40 in BAR 0\n";
    assert_eq!(std::fs::read_to_string(violations).unwrap(), line.repeat(2));
}
