// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The standard programs, over each version and each kind of address, and on a link that loses or reorders.

use anyhow::{ensure, Result};

use super::gids::{self, INDEX, V1, V2};
use crate::ethernet::{attribute, settle, with_vlan};
use crate::fabric::{Fabric, Guest};
use crate::setup::{Setup, PRO, RXE_PEER};
use crate::suite::programs::{cm_example, perftest, pingpong, rping_to};
use crate::suite::victim::with_fault;
use crate::suite::Scenario;
use crate::transfer::{with_ipv6, Pair};
use crate::workload::{await_reachable, ping};

fn has_rxe(setup: &Setup) -> bool {
    setup.has_option(RXE_PEER)
}

/// `body` is given the newest version. It runs in both directions, unless the guests are alike.
fn between(name: &str, body: fn(Pair<'_>, &str) -> Result<()>) -> Scenario {
    let scenario = Scenario::new(name, move |fabric| {
        let ([near, far], setup) = (fabric.pair(), &fabric.setup);
        settle([near, far])?;
        body([near, far], gids::newest(setup))?;
        match setup.is_uniform() && !has_rxe(setup) {
            true => Ok(()),
            false => body([far, near], gids::newest(setup)),
        }
    });
    scenario.uses_provider()
}

pub fn scenarios() -> Vec<Scenario> {
    let slow = [
        between("roce_v1_on_a_pro", |pair, _| ipv4(pair, V1))
            .when(|setup| setup.has_option(PRO) && !has_rxe(setup)),
        between("roce_ipv4", ipv4),
        between("roce_ipv6", |pair, it| {
            with_ipv6(pair, |own| all_services(pair, it, own))
        }),
        between("roce_vlan", |pair, it| {
            with_vlan(pair, |own| all_services(pair, it, own))
        }),
        between("roce_perftest", perftests).when(|setup| setup.is_stock() && setup.has_option(PRO)),
        between("roce_cm", |pair, _| cm(pair)).when(Setup::is_stock),
        Scenario::new("roce_beside_infiniband", beside_infiniband).when(Setup::has_infiniband),
        between("roce_multicast", |pair, _| multicast(pair))
            .when(|setup| setup.is_stock() && !has_rxe(setup)),
        Scenario::new("roce_loss", loss).when(has_rxe),
        Scenario::new("roce_reordering", reordering).when(has_rxe),
        Scenario::new("roce_bad_icrc", bad_icrc).when(has_rxe),
    ];
    let rping = between("roce_rping", |pair, _| rping_to(pair, &pair[1].address()));
    [rping]
        .into_iter()
        .chain(slow.map(Scenario::slow))
        .collect()
}

fn pingpongs(pair: Pair<'_>, version: &str, addresses: &[String; 2]) -> Result<()> {
    gids::choose(pair, version, addresses)?;
    await_reachable(pair[0], &addresses[1])?;
    // The first two sizes take several packets, and all three need padding.
    for (service, size) in [("rc", 4093), ("uc", 2050), ("ud", 999)] {
        pingpong(
            pair,
            &format!("ibv_{service}_pingpong --gid-idx {INDEX} --size {size}"),
        )?;
    }
    Ok(())
}

fn ipv4(pair: Pair<'_>, version: &str) -> Result<()> {
    pingpongs(pair, version, &pair.map(|guest| guest.address()))
}

/// rping's connection is made through QP1, in frames that the driver builds.
fn all_services(pair: Pair<'_>, version: &str, addresses: &[String; 2]) -> Result<()> {
    pingpongs(pair, version, addresses)?;
    rping_to(pair, &addresses[1])
}

fn perftests(pair: Pair<'_>, version: &str) -> Result<()> {
    gids::choose(pair, version, &pair.map(|guest| guest.address()))?;
    for (program, size) in [
        ("ib_write_bw", 65536),
        ("ib_read_bw", 65536),
        ("ib_send_bw", 4096),
        ("ib_atomic_bw", 8),
    ] {
        let command = format!("{program} --gid-index {INDEX} --tx-depth 4");
        perftest(pair, &command, size, 20)?;
    }
    Ok(())
}

fn cm(pair: Pair<'_>) -> Result<()> {
    cm_example(pair, "ucmatose -c 4", 7471)?;
    cm_example(pair, "udaddy", 7174)
}

/// One device serves a port of each protocol at once.
fn beside_infiniband(fabric: &Fabric) -> Result<()> {
    let pair @ [near, far] = fabric.pair();
    await_reachable(near, "198.51.100.2")?;
    let _ipoib = near.spawn("exec ping -q -i 0.05 198.51.100.2")?;
    rping_to(pair, &far.address())?;
    rping_to(pair, "198.51.100.2")?;
    ping(near, far, 56)
}

/// Runs sends and reads in both directions, on a link with `impairment`.
fn impaired(fabric: &Fabric, impairment: &str) -> Result<()> {
    let [card, rxe] = fabric.pair();
    settle([card, rxe])?;
    gids::choose([card, rxe], V2, &[card.address(), rxe.address()])?;
    card.run(&format!("lab-fabric link guest0:1 {impairment} --seed 1"))?;
    let outcome = [[card, rxe], [rxe, card]].into_iter().try_for_each(|pair| {
        pingpong(pair, &format!("ibv_rc_pingpong --gid-idx {INDEX}"))?;
        perftest(
            pair,
            &format!("ib_read_bw --gid-index {INDEX} --tx-depth 4"),
            16384,
            20,
        )
    });
    card.run("lab-fabric link guest0:1").and(outcome)
}

/// Each end must ask for lost packets again, and answer the other's asking.
fn loss(fabric: &Fabric) -> Result<()> {
    let card = fabric.guest(0);
    let before = attribute(card, "statistics/rx_crc_errors")?;
    impaired(fabric, "--loss 2%")?;
    card.wait_for(&format!(
        "[ $(cat /sys/class/net/eth0/statistics/rx_crc_errors) -gt {before} ]"
    ))
}

/// Each end must also get over the packets that come after it has given them up.
fn reordering(fabric: &Fabric) -> Result<()> {
    let [card, rxe] = fabric.pair();
    let count = |guest: Guest<'_>, name| -> Result<u64> {
        let file = format!("{}/hw_counters/{name}", guest.port_directory(1)?);
        Ok(guest.run(&format!("sleep 0.1; cat {file}"))?.parse()?)
    };
    let counts = || {
        anyhow::Ok([
            count(card, "rq_num_oos")?,
            count(rxe, "out_of_seq_request")?,
        ])
    };
    let before = counts()?;
    impaired(fabric, "--reorder 5%")?;
    let after = counts()?;
    let both_saw_it = after[0] > before[0] && after[1] > before[1];
    ensure!(
        both_saw_it,
        "packets out of sequence went from {before:?} to {after:?}"
    );
    Ok(())
}

/// rdma_cm joins a group in one guest, and the other sends to it.
fn multicast([sender, member]: Pair<'_>) -> Result<()> {
    let command =
        |guest: Guest<'_>| format!("mckey -m 239.1.2.3 -C 20 -S 500 -b {}", guest.address());
    let job = member.spawn(&format!("exec stdbuf -oL {} >/tmp/mckey", command(member)))?;
    member.wait_for("grep 'joined dgid' /tmp/mckey")?;
    sender.run(&format!("{} -s", command(sender)))?;
    job.finish()?;
    member
        .run("grep 'data transfers complete' /tmp/mckey && rm /tmp/mckey")
        .map(drop)
}

/// The control: Soft-RoCE counts only the packets whose ICRC is right.
fn bad_icrc(fabric: &Fabric) -> Result<()> {
    let pair @ [card, rxe] = fabric.pair();
    settle(pair)?;
    gids::choose(pair, V2, &pair.map(|guest| guest.address()))?;
    let counted = || -> Result<u64> {
        let file = "/sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts";
        // ib_core answers from a cache for 10 ms.
        Ok(rxe.run(&format!("sleep 0.1; cat {file}"))?.parse()?)
    };
    // Nothing answers an unreliable write, so each is one packet and no more.
    let writes = format!("ib_write_bw --connection UC --gid-index {INDEX}");
    let before = counted()?;
    let (_, spoiled) = with_fault(card, "bad-icrc:every=4:count=all", || {
        perftest(pair, &writes, 512, 200)
    })?;
    let arrived = counted()? - before;
    ensure!(
        (arrived, spoiled) == (150, 50),
        "{arrived} of 200 arrived, after {spoiled} were spoiled"
    );
    Ok(())
}
