// SPDX-License-Identifier: GPL-2.0 OR MIT

//! IPoIB and RDS between guests.

use anyhow::Result;

use super::Scenario;
use crate::fabric::Fabric;
use crate::setup::Setup;
use crate::transfer::{
    on_the_same_connections, through_groups, under_resize, with_ipv6, Echo, Pair, Route,
};
use crate::workload::{
    await_reachable, expect_ipoib_connection, in_connected_mode, ipoib_under_resize, ping,
    CONNECTED_MTU, DATAGRAM_MTU,
};

/// The IPv4 and ICMP headers.
const PING_OVERHEAD: u32 = 28;

const PARTITIONS_FILE: &str = "/etc/opensm/partitions.conf";
const CHILD_PKEY: &str = "0x8001";

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = vec![
        Scenario::new("ipoib_datagram", |f| fill_mtu(f, DATAGRAM_MTU))
            .core()
            .on_either_port(),
        Scenario::new("ipoib_connected", |f| {
            in_connected_mode(f, |f| fill_mtu(f, CONNECTED_MTU))
        }),
        Scenario::new("ipoib_resize_datagram", ipoib_resize)
            .core()
            .on_either_port()
            .ours(),
        Scenario::new("ipoib_resize_connected", |f| {
            in_connected_mode(f, ipoib_resize)
        })
        .ours(),
    ];
    for (name, body) in [
        ("ipv4", ipv4 as fn(Pair<'_>) -> Result<()>),
        ("ipv6", ipv6),
        ("multicast", multicast),
        ("pkey_child", pkey_child),
    ] {
        let run = move |fabric: &Fabric| fabric.pairs().try_for_each(body);
        let datagram = Scenario::new(format!("ipoib_datagram_{name}"), run).service();
        scenarios.extend([
            match name {
                "ipv4" => datagram,
                _ => datagram.slow(),
            },
            Scenario::new(format!("ipoib_connected_{name}"), move |f| {
                in_connected_mode(f, run)
            })
            .service()
            .slow(),
        ]);
    }
    let rds = Scenario::new("rds", |fabric| fabric.pairs().try_for_each(rds));
    // RDS stays loaded: with either driver, unloading it warns of buffers that it has leaked.
    scenarios.push(rds.service().slow().spoils_lab().when(Setup::is_connectx));
    scenarios
}

fn fill_mtu(fabric: &Fabric, mtu: u32) -> Result<()> {
    fabric
        .pairs()
        .try_for_each(|[a, b]| ping(a, b, mtu - PING_OVERHEAD))
}

fn ipoib_resize(fabric: &Fabric) -> Result<()> {
    let is_brief = fabric.setup.is_debug() || !fabric.setup.options.is_empty();
    ipoib_under_resize(fabric, if is_brief { 30 } else { 200 }).map(drop)
}

/// TCP gives the offloads long messages. UDP shows a loss, which TCP would repair.
fn unicast(pair: Pair<'_>, addresses: &[String; 2]) -> Result<()> {
    await_reachable(pair[0], &addresses[1])?;
    let tcp = Echo::start(pair, "tcp", Route::direct(addresses), 200_000)?;
    let udp = Echo::start(pair, "udp", Route::direct(addresses), 12_000)?;
    under_resize(pair.map(|guest| (guest, "ib_ipoib")), |round| {
        tcp.exchange(20, round)?;
        udp.exchange(100, round)
    })
}

fn ipv4(pair: Pair<'_>) -> Result<()> {
    unicast(pair, &pair.map(|guest| guest.address()))
}

fn ipv6(pair: Pair<'_>) -> Result<()> {
    with_ipv6(pair, |addresses| unicast(pair, addresses))
}

fn multicast(pair: Pair<'_>) -> Result<()> {
    // Multicast has the MTU of datagram mode in both modes.
    through_groups(pair, DATAGRAM_MTU - 48, |echo| {
        under_resize(pair.map(|guest| (guest, "ib_ipoib")), |round| {
            echo.exchange(300, round)
        })
    })
}

/// Has opensm give every port the child's P_Key or take it away, and waits until `pair` knows.
fn set_partition(pair: Pair<'_>, present: bool) -> Result<()> {
    let (edit, negation) = match present {
        true => (
            format!(
                "mkdir -p /etc/opensm && printf '%s, ipoib: ALL=full;\\n' Default=0x7fff \
                 child={CHILD_PKEY} >{PARTITIONS_FILE}"
            ),
            "",
        ),
        false => (format!("rm {PARTITIONS_FILE}"), "!"),
    };
    for guest in pair {
        guest.run(&format!(
            "[ $LAB_GUEST != 0 ] || {{ {edit} && kill -HUP $(cat /run/opensm.pid); }}"
        ))?;
    }
    pair.iter().try_for_each(|guest| {
        let table = format!("{}/pkeys", guest.port_directory(1)?);
        guest.wait_for(&format!("{negation} grep -rx {CHILD_PKEY} {table}"))
    })
}

fn pkey_child(pair: Pair<'_>) -> Result<()> {
    set_partition(pair, true)?;
    let addresses = [1, 2].map(|host| format!("203.0.113.{host}"));
    for (guest, address) in pair.iter().zip(&addresses) {
        guest.run(&format!(
            "cd /sys/class/net/ib0 &&
             ip link add child link ib0 type ipoib pkey {CHILD_PKEY} mode $(cat mode) &&
             ip address add {address}/24 dev child && ip link set child mtu $(cat mtu) up"
        ))?;
    }
    unicast(pair, &addresses)?;
    if pair[0].run("cat /sys/class/net/ib0/mode")? == "connected" {
        expect_ipoib_connection(pair[0])?;
    }
    // IPoIB destroys a child's CQs without waiting for the work that destroys its RC QPs, and
    // warns if it is first. The child's CQs are the newest two, and its UD QP uses each once.
    for guest in pair {
        guest.run("ip link set child down")?;
    }
    for guest in pair {
        guest.wait_for(
            "rdma res show cq | grep ib_ipoib | tail -n 2 | grep -c 'users 1 ' | grep -x 2",
        )?;
        guest.run("ip link delete child")?;
    }
    set_partition(pair, false)?;
    ping(pair[0], pair[1], 56)
}

fn rds(pair: Pair<'_>) -> Result<()> {
    let addresses = pair.map(|guest| guest.address());
    await_reachable(pair[0], &addresses[1])?;
    for guest in pair {
        guest.run("modprobe rds_rdma")?;
    }
    for (protocol, longest, count) in [("rds", 60_000, 100), ("rds-rdma", 400_000, 20)] {
        let echo = Echo::start(pair, protocol, Route::direct(&addresses), longest)?;
        // The first message makes the connection, and its CQs.
        echo.exchange(1, 0)?;
        on_the_same_connections(pair[0], || {
            under_resize(pair.map(|guest| (guest, "rds_rdma")), |round| {
                echo.exchange(count, round)
            })
        })?;
    }
    Ok(())
}
