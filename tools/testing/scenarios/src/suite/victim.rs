// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Steps for scenarios that disturb guest 1, while guest 0 goes on running opensm.

use anyhow::{ensure, Result};

use crate::fabric::{Fabric, Guest, Job};
use crate::workload::{await_reachable, ping};

/// Far less than one command's timeout.
const REMOVAL_SECONDS: u32 = 45;

/// Unloads `ib_core` and all that uses it, where it is a module.
pub const UNLOAD_RDMA_CORE: &str = "unload() {
    for holder in /sys/module/$1/holders/*; do [ ! -e $holder ] || unload ${holder##*/} || return; done
    rmmod $1
}
[ ! -e /sys/module/ib_core/holders ] || unload ib_core";

/// Waits until the test ULP has a CQ of 1,023 entries, by which a case shows that it is ready.
pub fn await_sign(guest: Guest<'_>) -> Result<()> {
    guest.wait_for(
        "grep -sx 1023 /dev/null $(grep -lsx mlxrs_test_ulp /sys/kernel/debug/mlxrs/*/cq/*/owner |
             sed s/owner$/size/) | grep .",
    )
}

/// Runs `body` with the guest's jiffies leaping ahead whenever it is idle.
pub fn hurried<T>(guest: Guest<'_>, body: impl FnOnce() -> Result<T>) -> Result<T> {
    guest.run("insmod /lab/mlxrs_test_clock.ko")?;
    let outcome = body()?;
    guest.run("rmmod mlxrs_test_clock").map(|_| outcome)
}

/// Runs `body` while the guest's adapter follows `rule`. Also returns how often the rule struck.
pub fn under_rule<T>(
    guest: Guest<'_>,
    rule: &str,
    body: impl FnOnce() -> Result<T>,
) -> Result<(T, u64)> {
    guest.run(&format!("lab-fault {rule}"))?;
    let outcome = body();
    let struck = guest.run("lab-fault count && lab-fault clear")?;
    Ok((outcome?, struck.parse()?))
}

/// The same, for a rule that must strike.
pub fn with_fault<T>(
    guest: Guest<'_>,
    rule: &str,
    body: impl FnOnce() -> Result<T>,
) -> Result<(T, u64)> {
    let (outcome, struck) = under_rule(guest, rule, body)?;
    ensure!(struck > 0, "`{rule}` never struck");
    Ok((outcome, struck))
}

/// Runs `body` while no management datagrams reach any guest.
pub fn without_opensm<T>(fabric: &Fabric, body: impl FnOnce() -> Result<T>) -> Result<T> {
    if !fabric.setup.has_infiniband() {
        return body();
    }
    let manager = fabric.guest(0);
    manager.run("kill -STOP $(cat /run/opensm.pid)")?;
    let outcome = body();
    manager.run("kill -CONT $(cat /run/opensm.pid)")?;
    outcome
}

/// Brings guest 1 onto the fabric again, and checks that IP and user verbs work there.
pub fn rejoin(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    guest.run("lab-up fabric")?;
    // IPoIB's hardware address holds a QP number, which may have changed.
    manager.run("ip neighbour flush dev $LAB_INTERFACE")?;
    ping(manager, guest, 56)?;
    if fabric.setup.has_roce() {
        // Its first GID is a link-local address, which cannot be used while it is being checked.
        guest.wait_for("ip -6 address show dev eth0 scope link -tentative | grep inet6")?;
    }
    guest.run("verbs-check case resize_back_to_back").map(drop)
}

/// Runs `command`, which must remove the RDMA device without waiting for commands to time out.
pub fn remove(guest: Guest<'_>, command: &str) -> Result<()> {
    guest
        .run(&format!(
            "timeout {REMOVAL_SECONDS} sh -c '{command}' && [ -z \"$(ls /sys/class/infiniband)\" ]"
        ))
        .map(drop)
}

pub fn unbind(guest: Guest<'_>) -> Result<()> {
    let address = guest.pci_address()?;
    let command = format!("echo {address} >/sys/bus/pci/drivers/mlxrs/unbind");
    remove(guest, &command)
}

pub fn bind(guest: Guest<'_>) -> Result<()> {
    guest.write("/sys/bus/pci/drivers/mlxrs/bind", &guest.pci_address()?)
}

/// How often the guest's kernel log has `text`.
pub fn logged(guest: Guest<'_>, text: &str) -> Result<usize> {
    Ok(guest.run("dmesg")?.matches(text).count())
}

/// One registration of guest 1's device with ib_core.
pub struct Registration<'a> {
    guest: Guest<'a>,
    /// Prints a number that grows with each.
    query: &'static str,
    index: String,
}

impl<'a> Registration<'a> {
    pub fn current(fabric: &'a Fabric) -> Result<Self> {
        let guest = fabric.guest(1);
        // IPoIB's interface comes last, and an Ethernet interface stays.
        let query = match fabric.setup.has_infiniband() {
            true => "cat /sys/class/net/ib0/ifindex",
            false => "rdma dev | cut -d : -f 1",
        };
        let index = guest.run(query)?;
        Ok(Self {
            guest,
            query,
            index,
        })
    }

    pub fn await_next(&self) -> Result<()> {
        let (query, old) = (self.query, &self.index);
        let is_back = format!(
            "[ 0$({query} 2>/dev/null) -gt {old} ] && ls /dev/infiniband/uverbs0 /dev/infiniband/rdma_cm"
        );
        // Consumers of a dead device wait for their management requests to time out.
        hurried(self.guest, || self.guest.wait_slowly_for(&is_back))
    }
}

/// Runs `body`, which makes guest 1's adapter fail, and checks that it comes back by itself.
pub fn recovering(fabric: &Fabric, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let registration = Registration::current(fabric)?;
    body()?;
    registration.await_next()?;
    rejoin(fabric)
}

/// IP traffic both ways, until the result is dropped.
pub fn flood(fabric: &Fabric) -> Result<[Job; 2]> {
    let [a, b] = fabric.pair();
    await_reachable(a, &b.address())?;
    // Ping waits for no answer, so a guest that cannot keep up would delay all else by seconds.
    let interval = if fabric.setup.is_debug() { 0.1 } else { 0.02 };
    let from = |from: Guest<'_>, to: Guest<'_>| {
        from.spawn(&format!(
            "exec ping -nq -i {interval} -l 8 -s 4000 {}",
            to.address()
        ))
    };
    Ok([from(a, b)?, from(b, a)?])
}

/// Returns both ends of `ib_write_bw`, once the client's writes are well under way.
pub fn write_both_ways(server: Guest<'_>, client: Guest<'_>) -> Result<[Job; 2]> {
    await_reachable(client, &server.address())?;
    let writes = "ib_write_bw --bidirectional --duration 250 -F";
    let serving = server.spawn(writes)?;
    server.await_listener(18515)?;
    let connecting = client.spawn(&format!("{writes} {}", server.address()))?;
    let received = format!("{}/counters/port_rcv_data", server.port_directory(1)?);
    let before: u64 = server.run(&format!("cat {received}"))?.parse()?;
    server.wait_for(&format!("[ $(cat {received}) -gt {} ]", before + 1_000_000))?;
    Ok([serving, connecting])
}

/// A shell condition: the guest's adapter may master the bus.
pub fn masters_bus(guest: Guest<'_>) -> Result<String> {
    let config = format!("{}/config", guest.function_directory()?);
    Ok(format!("[ $(($(od -An -tu1 -j4 -N1 {config}) & 4)) != 0 ]"))
}
