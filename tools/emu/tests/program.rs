// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The `mlxrs-emu` program: its arguments, and its sockets as a vfio-user client sees them.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
    time::Duration,
};

use vfio_bindings::bindings::vfio::VFIO_PCI_CONFIG_REGION_INDEX;

fn emulator() -> Command {
    Command::new(env!("CARGO_BIN_EXE_mlxrs-emu"))
}

struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        let command = command.stdout(Stdio::piped()).stderr(Stdio::null());
        let mut running = Self(command.spawn().unwrap());
        let mut lines = BufReader::new(running.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "ready");
        running
    }
}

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
    let _running = Running::start(&mut command);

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

/// A broadcast frame of 60 bytes that ends in `mark`, after its length.
fn framed(mark: u8) -> Vec<u8> {
    [&[0, 0, 0, 60][..], &[0xff; 6], &[2; 53], &[mark]].concat()
}

/// Sends frames until one arrives, since the switch has no port for a peer until it has accepted it.
fn expect_passage(mut from: &UnixStream, mut to: &UnixStream, mark: u8) {
    to.set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    let mut found = [0; 64];
    let mut attempts = (0..300).map(|_| {
        // The length comes in two parts, as a stream may deliver it.
        from.write_all(&framed(mark)[..2]).unwrap();
        from.write_all(&framed(mark)[2..]).unwrap();
        to.read_exact(&mut found).is_ok() && found[..] == framed(mark)
    });
    assert!(attempts.any(|arrived| arrived));
}

#[test]
fn ethernet_sockets_are_ports_of_the_switch_for_one_peer_after_another() {
    let directory = tempfile::tempdir().unwrap();
    let [hca, left, right, pcap] =
        ["hca", "left", "right", "pcap"].map(|it| directory.path().join(it));
    let mut command = emulator();
    command.arg(format!("--hca=connectx3,socket={}", hca.display()));
    for (option, path) in [
        ("--ethernet-socket", &left),
        ("--ethernet-socket", &right),
        ("--pcap", &pcap),
    ] {
        command.arg(option).arg(path);
    }
    let _running = Running::start(&mut command);

    let stayer = UnixStream::connect(&right).unwrap();
    for mark in [1, 2] {
        let mut peer = UnixStream::connect(&left).unwrap();
        expect_passage(&peer, &stayer, mark);
        expect_passage(&stayer, &peer, mark + 10);
        // No frame is this long, so the emulator hangs up.
        peer.write_all(&[0xff; 4]).unwrap();
        peer.set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        peer.read_to_end(&mut Vec::new()).unwrap();
    }

    // After the file's and the packet's headers comes an Ethernet record of ERF, with the FCS.
    let record = &std::fs::read(pcap).unwrap()[24 + 16..];
    assert_eq!(record[8..18], [2, 4, 0, 82, 0, 0, 0, 64, 0, 0]);
    assert_eq!(record[18..78], framed(1)[4..]);
}
