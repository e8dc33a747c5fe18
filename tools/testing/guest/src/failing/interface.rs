// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The requests to a network interface that make its driver allocate.

use std::{fs, net::UdpSocket, os::fd::AsRawFd};

use anyhow::{ensure, Result};
use nix::{errno::Errno, libc};

use super::{errno_of, Trial};
use crate::verbs;

const ETHTOOL_GRINGPARAM: u32 = 0x10;
const ETHTOOL_SRINGPARAM: u32 = 0x11;

/// `struct ethtool_ringparam`
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RingSizes {
    command: u32,
    limits: [u32; 4],
    rx: u32,
    other_rx: [u32; 2],
    tx: u32,
}

/// `struct ifreq`, with a pointer in its union.
#[repr(C)]
struct Request<'a> {
    name: [u8; libc::IFNAMSIZ],
    sizes: &'a mut RingSizes,
    rest: [usize; 2],
}

nix::ioctl_readwrite_bad!(ethtool, libc::SIOCETHTOOL, Request<'_>);

pub fn resize_rings(trial: &Trial, interface: &str) -> Result<()> {
    ensure!(interface.len() < libc::IFNAMSIZ, "{interface} is too long");
    let mut name = [0; libc::IFNAMSIZ];
    name[..interface.len()].copy_from_slice(interface.as_bytes());
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let ask = |command, sizes| {
        let mut sizes = RingSizes { command, ..sizes };
        let mut request = Request {
            name,
            sizes: &mut sizes,
            rest: [0; 2],
        };
        // SAFETY: The request and its sizes have the layouts that both commands use.
        unsafe { ethtool(socket.as_raw_fd(), &mut request) }.map(|_| sizes)
    };

    let old = ask(ETHTOOL_GRINGPARAM, RingSizes::default())?;
    let grow = || {
        let outcome = ask(
            ETHTOOL_SRINGPARAM,
            RingSizes {
                tx: 2 * old.tx,
                ..old
            },
        );
        let has_grown = ask(ETHTOOL_GRINGPARAM, old)?.tx != old.tx;
        match outcome.is_ok() == has_grown {
            true => outcome.map(drop),
            false => Err(Errno::EPROTO),
        }
    };
    let shrink = || Ok(ask(ETHTOOL_SRINGPARAM, old).map(drop)?);
    trial.change("resizing rings", grow, shrink)?;
    shrink()
}

pub fn set_up(interface: &str, is_up: bool) -> verbs::Result<()> {
    let flags = libc::IFF_BROADCAST | libc::IFF_MULTICAST | if is_up { libc::IFF_UP } else { 0 };
    fs::write(
        format!("/sys/class/net/{interface}/flags"),
        flags.to_string(),
    )
    .map_err(errno_of)
}

/// The interface must be down, and is left so.
pub fn open(trial: &Trial, interface: &str) -> Result<()> {
    let close = || Ok(set_up(interface, false)?);
    trial.change("opening", || set_up(interface, true), close)?;
    close()
}
