// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What happens to verbs as an interface changes, or as its adapter fails or goes away.

use anyhow::Result;

use super::gids::{self, INDEX};
use crate::ethernet::{settle, with_bond, with_vlan};
use crate::fabric::{Fabric, Job};
use crate::setup::{Setup, DUAL_SECOND_PORT, RXE_PEER};
use crate::suite::programs::rping_to;
use crate::suite::victim::{bind, hurried, logged, unbind};
use crate::suite::Scenario;

pub fn scenarios() -> Vec<Scenario> {
    let change = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().slow();
        scenario.when(|setup: &Setup| !setup.has_option(RXE_PEER))
    };
    vec![
        change("roce_port_events", port_events),
        change("roce_addresses", addresses),
        change("roce_namespace", namespace).ours(),
        change("roce_bond", bond)
            .ours()
            .when(|setup| !setup.has_infiniband()),
        change("roce_port_type", port_type)
            .ours()
            .when(|setup| setup.has_option(DUAL_SECOND_PORT)),
        change("roce_fatal_error", fatal_error).ours(),
        change("roce_unbind", unbound).ours(),
    ]
}

fn expect_rping(fabric: &Fabric) -> Result<()> {
    let pair = fabric.pair();
    settle(pair)?;
    let addresses = pair.map(|guest| guest.address());
    gids::choose(pair, gids::newest(&fabric.setup), &addresses)?;
    rping_to(pair, &addresses[1])
}

/// The port's state and its MTU are the interface's.
fn port_events(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let _events = far.watch_events()?;
    let shows = |text| far.wait_for(&format!("ibv_devinfo -i 1 | grep '{text}'"));
    far.run("ip link set eth0 down")?;
    far.await_event("IBV_EVENT_PORT_ERR.*port 1")?;
    shows("state:.*PORT_DOWN")?;
    far.run("ip link set eth0 mtu 4200 up")?;
    far.await_event("IBV_EVENT_PORT_ACTIVE.*port 1")?;
    shows("active_mtu:.*4096")?;
    far.run("ip link set eth0 mtu 1500")?;
    shows("active_mtu:.*1024")?;
    expect_rping(fabric)
}

/// Keeps a connection busy, until the result is dropped.
fn start_pingpong(fabric: &Fabric) -> Result<[Job; 2]> {
    start(
        fabric,
        "ibv_rc_pingpong --events --iters 100000000 --gid-idx",
    )
}

/// Starts `program` on both guests. Its last option takes the GID's index.
fn start(fabric: &Fabric, program: &str) -> Result<[Job; 2]> {
    let pair @ [near, far] = fabric.pair();
    expect_rping(fabric)?;
    let command = format!("exec {program} {INDEX}");
    let server = far.spawn(&command)?;
    far.await_listener(18515)?;
    let client = near.spawn(&format!("{command} {}", pair[1].address()))?;
    expect_progress(fabric).map(|()| [server, client])
}

fn expect_progress(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let packets = format!("cat {}/counters/port_rcv_packets", far.port_directory(1)?);
    far.wait_for(&format!(
        "[ $({packets}) -gt $(({} + 100)) ]",
        far.run(&packets)?
    ))
}

/// GIDs come and go with addresses and VLANs, and a connection on another does not notice.
fn addresses(fabric: &Fabric) -> Result<()> {
    let (pair @ [_, far], version) = (fabric.pair(), gids::newest(&fabric.setup));
    let traffic = start_pingpong(fabric)?;
    let gid = gids::find(1, version, "192.0.2.77")?;
    far.run("ip address add 192.0.2.77/24 dev eth0")?;
    far.wait_for(&gid)?;
    rping_to(pair, "192.0.2.77")?;
    far.run("ip address delete 192.0.2.77/24 dev eth0")?;
    far.wait_for(&format!("! {gid}"))?;
    with_vlan(pair, |addresses| {
        gids::choose(pair, version, addresses)?;
        rping_to(pair, &addresses[1])
    })?;
    expect_progress(fabric)?;
    drop(traffic);

    let old = far.run("cat /sys/class/net/eth0/address")?;
    for mac in ["02:00:00:00:00:77", &old] {
        far.run(&format!("ip link set eth0 address {mac}"))?;
        let ending = mac[12..].replace(':', "");
        far.wait_for(&format!(
            "grep '{ending}$' {}/gids/0",
            far.port_directory(1)?
        ))?;
        pair[0].run("ip neighbour flush dev eth0")?;
        expect_rping(fabric)?;
    }
    Ok(())
}

/// The port follows its interface into another namespace and back.
fn namespace(fabric: &Fabric) -> Result<()> {
    let (far, traffic) = (fabric.guest(1), start_pingpong(fabric)?);
    let state = format!("{}/state", far.port_directory(1)?);
    far.run("ip netns add away && ip link set eth0 netns away")?;
    far.wait_for(&format!("grep DOWN {state}"))?;
    far.run("ip -n away link set eth0 up")?;
    far.wait_for(&format!("grep ACTIVE {state}"))?;
    drop(traffic);
    far.run("ip -n away link set eth0 netns 1 && ip netns delete away && lab-up fabric")?;
    expect_rping(fabric)
}

/// The bond's address has its GIDs on whichever port is active.
fn bond(fabric: &Fabric) -> Result<()> {
    let (pair @ [_, far], traffic) = (fabric.pair(), start_pingpong(fabric)?);
    let (address, version) = (far.address(), gids::newest(&fabric.setup));
    with_bond(fabric, |active| {
        far.wait_for(&gids::find(active, version, &address)?)?;
        far.wait_for(&format!("! {}", gids::find(3 - active, version, &address)?))?;
        rping_to(pair, &address)
    })?;
    drop(traffic);
    expect_rping(fabric)
}

/// Runs `removal` under traffic. A process that has queues must see a fatal event, and not hang.
fn in_use(fabric: &Fabric, removal: impl FnOnce() -> Result<()>) -> Result<()> {
    // ib_uverbs destroys a process's queues before it takes its doorbells away, and one rung in
    // between looks like a driver's mistake. The target of RDMA writes rings none.
    let writes = "ib_write_bw --CPU-freq --size 4096 --tx-depth 2 --iters 10000000 --gid-index";
    let (far, traffic) = (fabric.guest(1), start(fabric, writes)?);
    let holder = far.spawn("RDMAV_ALLOW_DISASSOC_DESTROY=1 verbs-check outlive /tmp/holding")?;
    far.wait_for("ls /tmp/holding")?;
    removal()?;
    far.run("rm /tmp/holding")?;
    drop(traffic);
    holder.finish().map(drop)
}

fn fatal_error(fabric: &Fabric) -> Result<()> {
    const DONE: &str = ": recovered";
    let far = fabric.guest(1);
    let before = logged(far, DONE)?;
    in_use(fabric, || {
        far.run("lab-fault catastrophe")?;
        let is_back = format!("[ $(dmesg | grep -c '{DONE}') -gt {before} ]");
        hurried(far, || far.wait_slowly_for(&is_back))
    })?;
    expect_rping(fabric)
}

/// A change of the other port's protocol replaces the device.
fn port_type(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    let file = format!("{}/mlx4_port2", far.function_directory()?);
    for (protocol, link_layer) in [("ib", "InfiniBand"), ("eth", "Ethernet")] {
        in_use(fabric, || far.write(&file, protocol).map(drop))?;
        far.run(&format!(
            "grep {link_layer} {}/link_layer",
            far.port_directory(2)?
        ))?;
    }
    expect_rping(fabric)
}

fn unbound(fabric: &Fabric) -> Result<()> {
    let far = fabric.guest(1);
    in_use(fabric, || unbind(far))?;
    bind(far)?;
    far.run("lab-up fabric")?;
    expect_rping(fabric)
}
