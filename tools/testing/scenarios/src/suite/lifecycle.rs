// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Links and drivers that go away and come back. Guest 0 runs opensm, so these disturb guest 1.

use anyhow::{ensure, Context, Result};

use mlxrs_lab::Driver;

use super::victim::{rejoin, without_opensm, UNLOAD_RDMA_CORE};
use super::{growth, Scenario};
use crate::fabric::{Fabric, Guest};
use crate::workload::ping;

const README_MARK: &str = "<!-- tested: own-kernel -->";

pub fn scenarios() -> Vec<Scenario> {
    vec![
        Scenario::new("port_events", port_events)
            .local()
            .disruptive(),
        Scenario::new("reload", reload).local().disruptive().core(),
        Scenario::new("debugfs_first_visit", debugfs_first_visit)
            .local()
            .disruptive()
            .ours(),
        Scenario::new("srq_resize_is_off_by_default", srq_resize_default)
            .slow()
            .disruptive()
            .when(|setup| setup.is_connectx() && growth::grows(setup)),
        Scenario::new("readme_own_kernel", readme_own_kernel)
            .local()
            .disruptive()
            .ours()
            .when(|setup| !setup.is_debug()),
    ]
}

/// The switch's LID and port to which the HCA port `lid` is cabled.
fn switch_port(links: &str, lid: u16) -> Option<(&str, &str)> {
    links.lines().find_map(|line| {
        let (near, far) = line.split_once(" - SW")?;
        let (mut near, mut far) = (near.split_whitespace(), far.split_whitespace());
        (near.next()? == "CA" && near.next()?.parse() == Ok(lid)).then_some(())?;
        Some((far.next()?, far.next()?))
    })
}

fn port_events(fabric: &Fabric) -> Result<()> {
    let [manager, guest] = fabric.pair();
    let (directory, lid) = (guest.port_directory(1)?, guest.lid(1)?);
    let links = manager.run("ibnetdiscover --ports")?;
    let (switch, port) = switch_port(&links, lid).with_context(|| format!("no link:\n{links}"))?;

    let _watcher = guest.watch_events()?;
    for (action, event, state, carrier) in [
        ("disable", "IBV_EVENT_PORT_ERR", "DOWN", 0),
        ("enable", "IBV_EVENT_PORT_ACTIVE", "ACTIVE", 1),
    ] {
        manager.run(&format!("ibportstate {switch} {port} {action}"))?;
        guest.await_event(&format!("{event} .*port 1"))?;
        guest.wait_for(&format!("grep {state} {directory}/state"))?;
        guest.wait_for(&format!("grep {carrier} /sys/class/net/ib0/carrier"))?;
    }
    ping(manager, guest, 56)
}

fn unload(guest: Guest<'_>, driver: Driver) -> Result<()> {
    // A file that is closed after its module has gone must not call into that module.
    let hold = match driver {
        Driver::Rust => format!("exec 3<{}/resizes && ", guest.debugfs()?),
        Driver::C => String::new(),
    };
    guest.run(&format!(
        "{hold}rmmod {}",
        guest.modules_of(driver).join(" ")
    ))?;
    let left = guest.run("ls /sys/class/infiniband; ls /sys/kernel/debug | grep -x mlxrs; true")?;
    ensure!(left.is_empty(), "unloading left {left:?} behind");
    Ok(())
}

pub fn reload(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    unload(guest, guest.driver())?;
    // mlx4_ib misses what the subnet manager does before its probe has ended. On a card the link
    // takes longer than that to train, but here it is up at once.
    without_opensm(fabric, || guest.run("lab-up driver"))?;
    rejoin(fabric)
}

/// The CQs' directories are made when somebody first looks, and only a new driver has had no look.
fn debugfs_first_visit(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    reload(fabric)?;
    let listed = guest.run(&format!(
        "set -e; cq={}/cq; rdma res show cq | wc -l
         for visitor in 1 2 3 4; do ls $cq | wc -l & done; wait
         cd $cq; echo 0x8001 >/sys/class/net/ib0/create_child; ls | wc -l
         echo 0x8001 >/sys/class/net/ib0/delete_child; ls | wc -l
         rmmod mlxrs; ls | wc -l",
        guest.debugfs()?
    ))?;
    let counts: Result<Vec<u32>, _> = listed.lines().map(str::parse).collect();
    let (counts, cqs) = (counts?, listed.lines().next().unwrap_or("").parse()?);
    // An IPoIB interface has two.
    ensure!(
        cqs > 0 && counts == [cqs, cqs, cqs, cqs, cqs, cqs + 2, cqs, 0],
        "the directories number {counts:?}"
    );
    without_opensm(fabric, || guest.run("lab-up driver"))?;
    rejoin(fabric)
}

fn srq_resize_default(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    unload(guest, Driver::Rust)?;
    guest.run("LAB_MODULE_PARAMS= lab-up driver")?;
    rejoin(fabric)?;
    growth::unsupported(fabric, "srq_growth_unsupported")?;
    reload(fabric)
}

/// The shell block that follows [`README_MARK`].
fn tested_lines(readme: &str) -> Option<&str> {
    let (_, rest) = readme.split_once(README_MARK)?;
    let (block, _) = rest
        .trim_start()
        .strip_prefix("```sh\n")?
        .split_once("```")?;
    Some(block)
}

fn readme_own_kernel(fabric: &Fabric) -> Result<()> {
    let guest = fabric.guest(1);
    let readme = std::fs::read_to_string(mlxrs_lab::build::project()?.join("README.md"))?;
    let lines = tested_lines(&readme).context("the README has no tested block")?;
    for in_tree_driver_bound in [false, true] {
        unload(guest, Driver::Rust)?;
        if in_tree_driver_bound {
            guest.run("LAB_DRIVER=c lab-up driver")?;
            guest.expect_bound(Some(Driver::C))?;
        } else {
            // The lines must load what the module needs themselves.
            guest.run(UNLOAD_RDMA_CORE)?;
        }
        guest.run(&format!("set -e\ncd /lab\n{lines}"))?;
        guest.expect_bound(Some(Driver::Rust))?;
        guest.run("lab-up driver")?;
        rejoin(fabric)?;
    }
    // It would take the adapter at a later scenario's rescan of the bus.
    let in_tree = guest.modules_of(Driver::C).join(" ");
    guest.run(&format!("rmmod {in_tree}")).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_block_right_after_the_mark_is_taken() {
        let readme = format!("```sh\nmake\n```\n{README_MARK}\n```sh\na\nb\n```\n```sh\nc\n```");
        assert_eq!(tested_lines(&readme), Some("a\nb\n"));
        let apart = format!("{README_MARK}\ntext\n```sh\na\n```");
        assert_eq!(tested_lines(&apart), None);
    }
}
