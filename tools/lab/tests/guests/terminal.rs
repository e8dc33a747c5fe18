// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `scripts/lab` with no command.

use crate::{lab, BARE};
use rustix::pty::{ioctl_tiocgptpeer, openpt, unlockpt, OpenptFlags};
use rustix::termios::{tcgetattr, tcsetwinsize, Winsize};
use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;

/// Types `keys`, and reads until `answer` appears.
#[track_caller]
fn converse(mut terminal: &File, keys: &str, answer: &str) {
    terminal.write_all(keys.as_bytes()).unwrap();
    let mut screen = Vec::new();
    while !screen.ends_with(answer.as_bytes()) {
        let mut byte = [0];
        let read = terminal.read_exact(&mut byte);
        let so_far = String::from_utf8_lossy(&screen);
        assert!(read.is_ok(), "no {answer:?} in {so_far:?}");
        screen.extend(byte);
    }
}

#[test]
fn a_terminal_gets_an_interactive_shell() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let size = Winsize {
        ws_row: 33,
        ws_col: 111,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&terminal, size).unwrap();
    let modes = || tcgetattr(&terminal).unwrap().local_modes;
    let modes_before = modes();

    let peer = || ioctl_tiocgptpeer(&terminal, flags).unwrap();
    let mut lab = lab(&format!("{BARE} --guests 1"))
        .stdin(peer())
        .stdout(peer())
        .stderr(peer())
        .spawn()
        .unwrap();
    converse(&terminal, "", "root@guest0:/tmp# ");
    assert_ne!(modes(), modes_before);
    converse(&terminal, "stty size\r", "33 111");
    converse(
        &terminal,
        "sh -c 'echo $((6 * 7))!; exec sleep 900'\r",
        "42!",
    );
    converse(&terminal, "\x03", "root@guest0:/tmp# ");
    converse(&terminal, "exit 5\r", "status 5 in guest 0");
    assert_eq!(lab.wait().unwrap().code(), Some(5));
    assert_eq!(modes(), modes_before);
}

#[test]
fn piped_input_is_run_as_a_script() {
    let mut lab = lab(&format!("{BARE} --guests 1"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let script = b"printf %s $HOSTNAME";
    lab.stdin.take().unwrap().write_all(script).unwrap();
    let output = lab.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"guest0");
}
