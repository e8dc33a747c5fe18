// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The steps that the Ethernet scenarios, the benchmarks and the demonstration share.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{ensure, Context, Result};
use mlxrs_lab::build;

use crate::fabric::{Fabric, Guest};
use crate::transfer::{Echo, Pair, Route};
use crate::workload::{await_reachable, iperf_and_ping, MAX_ROUNDS, PINGS};

/// Reads a number from `eth0`'s directory in sysfs.
pub fn attribute(guest: Guest<'_>, file: &str) -> Result<u64> {
    Ok(guest
        .run(&format!("cat /sys/class/net/eth0/{file}"))?
        .parse()?)
}

/// Waits until both ends have carrier and reach each other, after a change that restarts a port.
pub fn settle([near, far]: Pair<'_>) -> Result<()> {
    await_reachable(near, &far.address())?;
    await_reachable(far, &near.address())
}

/// Echoes TCP and UDP messages between `addresses`, and compares every byte.
pub fn exchange_between(pair: Pair<'_>, addresses: &[String; 2]) -> Result<()> {
    let (route, server) = (Route::direct(addresses), &addresses[1]);
    await_reachable(pair[0], server)?;
    Echo::start(pair, "tcp", route, 200_000)?.exchange(10, 1)?;
    // RSS may send fragments to another ring than whole datagrams, which would then overtake them.
    Echo::start(pair, "udp", route, 1400)?.exchange(60, 1)?;
    let fragmented = format!("ping -n -c 3 -i 0.1 -w 120 -s 4000 {server}");
    pair[0].run(&fragmented).map(drop)
}

pub fn exchange(pair: Pair<'_>) -> Result<()> {
    exchange_between(pair, &pair.map(|guest| guest.address()))
}

/// Runs `change` in each guest, then `body`, and then `undo` in each.
pub fn changed(
    pair: Pair<'_>,
    [change, undo]: [&str; 2],
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let in_both = |script| pair.iter().try_for_each(|it| it.run(script).map(drop));
    in_both(change)?;
    body()?;
    in_both(undo)?;
    settle(pair)
}

/// Runs traffic to the interface `upper`, which `make` creates on guest 1.
pub fn through(fabric: &Fabric, make: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    let address = far.address();
    // Otherwise `eth0` would answer ARP for `upper`, and the traffic would go round that.
    let arp_ignore = "/proc/sys/net/ipv4/conf/eth0/arp_ignore";
    far.write(arp_ignore, "1")?;
    far.run(&format!(
        "ip address flush dev eth0 scope global && {make} && ip address add {address}/24 dev upper && ip link set upper up"
    ))?;
    near.run("ip neighbour flush dev eth0")?;
    exchange(pair)?;
    let mac = far.run("cat /sys/class/net/upper/address")?;
    near.run(&format!("ip neighbour show {address} | grep {mac}"))?;
    body()?;
    far.write(arp_ignore, "0")?;
    far.run("ip link delete upper && lab-up fabric")?;
    near.run("ip neighbour flush dev eth0")?;
    settle(pair)
}

/// Bonds guest 1's ports, and pulls each cable in turn. `body` is given the port that is left.
pub fn with_bond(fabric: &Fabric, body: impl Fn(u8) -> Result<()>) -> Result<()> {
    let far = fabric.guest(1);
    let make = "ip link add upper type bond mode active-backup miimon 100 &&
        for port in eth0 eth1; do ip link set $port down && ip link set $port master upper || exit; done";
    through(fabric, make, || {
        for (pulled, left) in [(1, 2), (2, 1)] {
            far.run(&format!("lab-fabric pull guest1:{pulled}"))?;
            far.wait_for(&format!(
                "grep -x eth{} /sys/class/net/upper/bonding/active_slave",
                left - 1
            ))?;
            body(left)?;
            far.run(&format!("lab-fabric plug guest1:{pulled}"))?;
        }
        Ok(())
    })
}

/// Runs `body` with the addresses of both ends in a VLAN.
pub fn with_vlan(pair: Pair<'_>, body: impl FnOnce(&[String; 2]) -> Result<()>) -> Result<()> {
    let add = "ip link add link eth0 name tagged type vlan id 100 &&
        ip address add 203.0.113.$((LAB_GUEST + 1))/24 dev tagged && ip link set tagged up";
    let addresses = pair.map(|guest| format!("203.0.113.{}", guest.index() + 1));
    changed(pair, [add, "ip link delete tagged"], || body(&addresses))
}

pub const XDP_DROP: &str = "1";

/// Compiles the program that [`under_xdp`] needs in `/lab`. A guest would take long over that.
pub fn xdp_attach() -> Result<PathBuf> {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    if let Some(program) = PROGRAM.get() {
        return Ok(program.clone());
    }
    let project = build::project()?;
    let (directory, source) = (project.join("build"), "tools/testing/xdp/xdp-attach.c");
    fs::create_dir_all(&directory)?;
    // Another lab may be reading the last one.
    let fresh = tempfile::NamedTempFile::new_in(&directory)?.into_temp_path();
    let mut gcc = Command::new("gcc");
    gcc.current_dir(project)
        .args(["-Wall", "-Werror", source, "-o"]);
    ensure!(
        gcc.arg(&fresh).status()?.success(),
        "cannot compile {source}"
    );
    let program = directory.join("xdp-attach");
    fresh.persist(&program)?;
    Ok(PROGRAM.get_or_init(|| program).clone())
}

/// Runs `body` while a program gives each frame of `interface` the XDP action with that number.
pub fn under_xdp<T>(
    guest: Guest<'_>,
    interface: &str,
    action: &str,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let program = guest.spawn(&format!("exec xdp-attach {interface} {action}"))?;
    guest.wait_for(&format!(
        "ip link show {interface} | grep ' xdp .*state UP'"
    ))?;
    let outcome = body()?;
    drop(program);
    guest.wait_for(&format!("! ip link show {interface} | grep xdp"))?;
    Ok(outcome)
}

pub struct RingRun {
    pub bytes: u64,
    pub pings: u32,
    pub datagrams: u32,
    pub resizes: [u64; 2],
}

/// Resizes the rings of two guests under iperf3, until each has done so `resizes` times. A lost
/// ping or datagram fails the run, as does a change of carrier.
pub fn rings_under_traffic(fabric: &Fabric, resizes: u64) -> Result<RingRun> {
    const DATAGRAMS: u32 = 400;
    const CHURN: &str = "while [ ! -e /tmp/stop-rings ]; do for size in 256 2048 512 1024; do
        ethtool -G eth0 rx $size tx $size && ethtool -g eth0 | grep -q \"^RX:[[:space:]]*$size$\" || exit
        echo >>/tmp/resizes; done; done";
    let pair @ [client, server] = fabric.pair();
    settle(pair)?;
    let in_each =
        |read: &dyn Fn(Guest<'_>) -> Result<u64>| anyhow::Ok([read(client)?, read(server)?]);
    let carrier = || in_each(&|guest| attribute(guest, "carrier_changes"));
    let before = carrier()?;
    let mut churns = Vec::new();
    for guest in pair {
        guest.run("rm -f /tmp/stop-rings && : >/tmp/resizes")?;
        churns.push(guest.spawn(CHURN)?);
    }

    let addresses = pair.map(|guest| guest.address());
    let echo = Echo::start(pair, "udp", Route::direct(&addresses), 1400)?;
    let mut run = RingRun {
        bytes: 0,
        pings: 0,
        datagrams: 0,
        resizes: [0; 2],
    };
    let mut traffic = || {
        for round in 0..MAX_ROUNDS {
            run.bytes += iperf_and_ping(client, server, &addresses[1..])?;
            echo.exchange(DATAGRAMS, round)?;
            (run.pings, run.datagrams) = (run.pings + PINGS, run.datagrams + DATAGRAMS);
            run.resizes = in_each(&|guest| Ok(guest.run("wc -l </tmp/resizes")?.parse()?))?;
            if run.resizes.iter().all(|&done| done >= resizes) {
                return Ok(());
            }
        }
        None.with_context(|| format!("only {:?} resizes", run.resizes))
    };
    let outcome = traffic();
    for (guest, churn) in pair.iter().zip(churns) {
        guest.run("touch /tmp/stop-rings")?;
        churn.finish()?;
    }
    ensure!(carrier()? == before, "the link went down");
    outcome.map(|()| run)
}
