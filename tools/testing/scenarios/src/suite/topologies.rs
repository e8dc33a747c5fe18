// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Fabrics from topology files, judged by opensm and the InfiniBand diagnostics.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use anyhow::{ensure, Context, Result};
use mlxrs_lab::build;
use topology::Topology;

use super::Scenario;
use crate::fabric::{Fabric, Guest};
use crate::workload::{client_server, ping};

/// The largest two-level fat tree of switches with 36 ports.
const SPINES: usize = 18;
const LEAVES: usize = 2 * SPINES;

/// opensm retrains the guests' links when it first sets them up.
const CLEAR_ERRORS: &str = "ibqueryerrors --clear-errors >/dev/null || true";

pub fn scenarios() -> Vec<Scenario> {
    let own_lab = |name, body: fn(&Fabric) -> Result<()>| {
        let scenario = Scenario::new(name, body).local().slow();
        scenario.when(|setup| setup.is_connectx() && setup.is_stock())
    };
    vec![
        own_lab("topology_two_leaves", two_leaves),
        // Its size tells nothing about a driver.
        own_lab("topology_fat_tree", fat_tree)
            .soak()
            .when(|setup| !setup.all_run_mlxrs()),
    ]
}

fn boot(shared: &Fabric, file: PathBuf, hosts: [&str; 2]) -> Result<Fabric> {
    Fabric::boot_as(&shared.setup, |config| {
        config.topology = Some(file);
        config.hosts = hosts.map(String::from).into();
    })
}

/// Each cable, by the GUIDs and ports at its ends, and its rate.
fn cables(topology: &Topology) -> BTreeSet<([(u64, u8); 2], String)> {
    let cable = |cable: &topology::Cable| {
        let mut ends = cable
            .ends
            .map(|end| (topology.nodes()[end.node].guid, end.port));
        ends.sort_unstable();
        (ends, cable.rate.to_string())
    };
    topology.cables().iter().map(cable).collect()
}

/// Checks that the subnet of guest 0's first port has the cables of `file`, but for `unseen`.
fn expect_discovered(guest: Guest<'_>, file: &Topology, unseen: usize) -> Result<()> {
    let (seen, listed) = (cables(&guest.run("ibnetdiscover")?.parse()?), cables(file));
    let differing: Vec<_> = seen.symmetric_difference(&listed).collect();
    ensure!(
        seen.is_subset(&listed) && differing.len() == unseen,
        "{differing:x?}"
    );
    Ok(())
}

/// The spine that guest 0's packets for `lid` pass.
fn spine_towards(guest: Guest<'_>, lid: u16) -> Result<String> {
    let route = guest.run(&format!(
        "ibtracert $(cat /sys/class/infiniband/*0/ports/1/lid) {lid}"
    ))?;
    let spine = route.split('"').find(|it| it.starts_with("spine"));
    ensure!(
        route.matches("-> switch port").count() == 3,
        "no shortest route:\n{route}"
    );
    spine.map(String::from).with_context(|| route.clone())
}

fn two_leaves(shared: &Fabric) -> Result<()> {
    let file = build::project()?.join("samples/topology/two-leaves.topo");
    let fabric = boot(shared, file.clone(), ["ash", "birch"])?;
    let [ash, birch] = fabric.pair();
    expect_discovered(ash, &Topology::read(&file)?, 1)?;
    ping(ash, birch, 56)?;

    // The cable between the hosts is a subnet of its own.
    let rate = birch.run(&format!("cat {}/rate", birch.port_directory(2)?))?;
    ensure!(
        rate.starts_with("2.5 Gb/sec (1X"),
        "that cable runs at {rate}"
    );
    let direct = r#"ibv_rc_pingpong --chk $([ $LAB_GUEST = 1 ] && echo --ib-port 2 ||
        echo --ib-dev $(ls /sys/class/infiniband | tail -n 1))"#;
    client_server(ash, birch, direct)?;

    let lid = birch.lid(1)?;
    let spine = spine_towards(ash, lid)?;
    ash.run(CLEAR_ERRORS)?;
    birch.run(&format!("lab-fabric pull {spine}:2"))?;
    ping(ash, birch, 56)?;
    ensure!(
        spine_towards(ash, lid)? != spine,
        "{spine} is still in the route"
    );
    let errors = ash.run("ibqueryerrors || true")?;
    ensure!(
        errors.matches("LinkDownedCounter == 1").count() == 2,
        "{errors}"
    );

    // Without sweeps, only the switches' traps can tell opensm of the new links.
    ash.run("lab-up fabric --sweep 0")?;
    ash.wait_for("grep 'SUBNET UP' /var/log/opensm.log")?;
    birch.run(&format!(
        "lab-fabric plug {spine}:2; lab-fabric fail {spine}; lab-fabric restore {spine}"
    ))?;
    ash.wait_for("grep 'num:128' /var/log/opensm.log")?;
    ash.wait_for("links=$(iblinkinfo --line) && ! echo \"$links\" | grep -E 'Initialize|Armed'")?;
    expect_discovered(ash, &Topology::read(&file)?, 1)?;
    fabric.shutdown()
}

fn fat_tree_file() -> Result<String> {
    let mut text = String::new();
    for spine in 0..SPINES {
        writeln!(text, "Switch 36 \"spine{spine}\"")?;
    }
    for leaf in 0..LEAVES {
        let hosts = || (1..).zip(leaf * SPINES..(leaf + 1) * SPINES);
        writeln!(text, "Switch 36 \"leaf{leaf}\"")?;
        for (port, host) in hosts() {
            writeln!(text, "[{port}] \"node{host}\"[1] # 4xQDR")?;
            writeln!(
                text,
                "[{}] \"spine{}\"[{}] # 4xFDR",
                SPINES + port,
                port - 1,
                leaf + 1
            )?;
        }
        hosts().try_for_each(|(_, host)| writeln!(text, "Ca 1 \"node{host}\""))?;
    }
    Ok(text)
}

fn fat_tree(shared: &Fabric) -> Result<()> {
    const NODES: usize = SPINES * LEAVES;
    let file = shared.log_dir().join("fat-tree.topo");
    fs::write(&file, fat_tree_file()?)?;
    let topology = Topology::read(&file)?;
    let fabric = boot(shared, file, ["node0", "node647"])?;
    let [first, last] = fabric.pair();

    let spines = topology
        .nodes()
        .iter()
        .filter(|node| node.id.starts_with("spine"));
    let roots: Vec<_> = spines.map(|node| format!("{:#x}\\n", node.guid)).collect();
    first.write("/tmp/roots", &roots.concat())?;
    for (engine, options) in [("updn", "--root_guid_file /tmp/roots"), ("ftree", "")] {
        first.run(&format!(
            "lab-up fabric --routing_engine {engine},no_fallback {options}"
        ))?;
        first.wait_for(&format!(
            "grep '{engine} tables configured on all switches' /var/log/opensm.log"
        ))?;
        first.wait_for("grep 'SUBNET UP' /var/log/opensm.log")?;
        spine_towards(first, last.lid(1)?)?;
        ping(first, last, 56)?;
    }

    expect_discovered(first, &topology, 0)?;
    let links = first.run("iblinkinfo --line")?;
    for (speed, ends) in [
        ("10.0 Gbps Active", 2 * NODES),
        ("14.0625 Gbps Active", 2 * NODES),
    ] {
        ensure!(
            links.matches(speed).count() == ends,
            "not {ends} ends with {speed}:\n{links:.2000}"
        );
    }
    first.run(CLEAR_ERRORS)?;

    let (lid, spine) = (last.lid(1)?, spine_towards(first, last.lid(1)?)?);
    first.run(&format!("lab-fabric fail {spine}"))?;
    ping(first, last, 56)?;
    first.wait_for(&format!("ibtracert {} {lid}", first.lid(1)?))?;
    ensure!(
        spine_towards(first, lid)? != spine,
        "{spine} is still in the route"
    );
    let errors = first.run("ibqueryerrors || true")?;
    let all = format!("{} nodes checked", NODES + SPINES + LEAVES - 1);
    let downed = errors.matches("LinkDownedCounter == 1").count();
    ensure!(errors.contains(&all) && downed == LEAVES, "{errors:.2000}");
    fs::write(
        shared.log_dir().join("fat-tree.svg"),
        first.run("lab-fabric show --svg")?,
    )?;
    fabric.shutdown()
}
