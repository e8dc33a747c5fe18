// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Links, packets and subnet managers that fail, while the adapter is well.

use anyhow::{ensure, Result};

use super::victim::{flood, under_rule, with_fault, without_opensm, write_both_ways};
use super::Scenario;
use crate::fabric::Fabric;
use crate::workload::{judge_user_traffic, ping, ulp_case, user_traffic};

pub fn scenarios() -> Vec<Scenario> {
    let fault = |name, body: fn(&Fabric) -> Result<()>| {
        Scenario::new(name, body).local().disruptive().slow()
    };
    vec![
        fault("fabric_cable_cut", cable_cut),
        fault("fabric_cable_flaps", cable_flaps),
        fault("fabric_lost_packets", lost_packets),
        fault("fabric_new_lids", new_lids),
        Scenario::new("fabric_guest_dies", guest_dies)
            .when(|setup| setup.guests().len() > 2)
            .slow()
            .spoils_lab(),
    ]
}

/// It dies while it writes to a neighbour, and that one to it.
fn guest_dies(fabric: &Fabric) -> Result<()> {
    const RESIZES: u64 = 200;
    let ([first, second], doomed) = (fabric.pair(), fabric.guest(2));
    let _writes = write_both_ways(doomed, second)?;
    fabric.kill(2)?;
    judge_user_traffic(user_traffic(first, second, RESIZES)?, RESIZES)?;
    first.wait_for("[ $(ibhosts | wc -l) = 2 ]")
}

fn cable_cut(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let (_watcher, _traffic) = (guest.watch_events()?, flood(fabric)?);
    under_rule(guest, "cut-cable:port=1", || {
        guest.await_event("IBV_EVENT_PORT_ERR .*port 1")?;
        guest.wait_for("grep 0 /sys/class/net/$LAB_INTERFACE/carrier")
    })?;
    guest.await_event("IBV_EVENT_PORT_ACTIVE .*port 1")?;
    guest.wait_for("grep 1 /sys/class/net/$LAB_INTERFACE/carrier")?;
    ping(manager, guest, 56)
}

/// More changes in a row than opensm heeds, with no periodic sweep that might make up for it.
fn cable_flaps(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    manager.run("lab-up fabric --sweep 0")?;
    manager.wait_for("grep 'SUBNET UP' /var/log/opensm.log")?;
    guest.run(
        "for _ in $(seq 8); do
             lab-fault cut-cable:port=1 && sleep 0.3 && lab-fault clear && sleep 0.3 || exit
         done",
    )?;
    manager.wait_for("[ $(grep -c num:128 /var/log/opensm.log) -gt 10 ]")?;
    guest.wait_for(&format!("grep ACTIVE {}/state", guest.port_directory(1)?))?;
    manager.run("lab-up fabric")?;
    ping(manager, guest, 56)
}

fn lost_packets(fabric: &Fabric) -> Result<()> {
    const RETRIES_EXCEEDED: &str = "wc->status is 12,";
    let guest = fabric.guest(1);
    let write = || Ok(ulp_case(guest, "rdma_write")?.outcome);
    without_opensm(fabric, || {
        with_fault(guest, "lose-message:count=2", write)?.0?;
        let outcome = with_fault(guest, "lose-message:count=all", write)?.0;
        let exceeded = |error: &anyhow::Error| error.to_string().contains(RETRIES_EXCEEDED);
        ensure!(outcome.as_ref().is_err_and(exceeded), "got {outcome:?}");
        Ok(())
    })?;
    write()?
}

/// opensm gives each port the LID that its cache names.
fn new_lids(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let lid = guest.lid(1)? + 0x40;
    let gid = guest.run(&format!("cat {}/gids/0", guest.port_directory(1)?))?;
    let guid = gid.replace(':', "").split_off(16);
    let (_watcher, _traffic) = (guest.watch_events()?, flood(fabric)?);
    manager.run(&format!(
        "kill -KILL $(cat /run/opensm.pid) &&
         echo '0x{guid} {lid:#06x} {lid:#06x}' >/var/cache/opensm/guid2lid && lab-up fabric"
    ))?;
    guest.await_event("IBV_EVENT_LID_CHANGE .*port 1")?;
    ensure!(guest.lid(1)? == lid, "the LID is {}", guest.lid(1)?);
    ping(manager, guest, 56)?;
    ulp_case(guest, "rdma_write")?.outcome
}
