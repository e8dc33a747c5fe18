// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizes in great numbers, and to the greatest size.

use anyhow::{ensure, Result};

use super::{kernel, Scenario};
use crate::counts::Counts;
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::workload::ulp_case;

/// How far the kernel's allocations may drift. The soak would exceed it by leaking 16 bytes a resize.
const DRIFT_KIB: u64 = 1536;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        kernel::scenario("resize_to_maximum", to_maximum)
            .ours()
            .slow(),
        Scenario {
            name: "resize_with_qp_churn".to_owned(),
            ..kernel::scenario("resize_soak", briefly)
                .ours()
                .slow()
                .uses_provider()
        },
        Scenario {
            name: "resize_soak".to_owned(),
            ..kernel::scenario("resize_soak", soak).ours().soak()
        },
    ]
}

fn to_maximum(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    guest.load_ulp()?;
    let _holder = guest.spawn(&format!(
        "exec 3<{ULP_CASES}/fragmented && touch /tmp/fragmented && exec sleep infinity"
    ))?;
    guest.wait_for("rm /tmp/fragmented")?;
    let free = guest.run("cat /proc/buddyinfo")?;
    let contiguous = free_in_large_blocks(&free);
    ensure!(contiguous < 32 << 20, "memory is not fragmented:\n{free}");

    ulp_case(guest, case)?.outcome?;
    guest.run("verbs-check case resize_to_maximum").map(drop)
}

/// The bytes that `/proc/buddyinfo` has in blocks of four pages or more.
fn free_in_large_blocks(buddyinfo: &str) -> u64 {
    let zone = |line: &str| -> u64 {
        let counts = line.split_whitespace().skip(4);
        let blocks = counts.map_while(|count| count.parse::<u64>().ok()).zip(0..);
        blocks
            .skip(2)
            .map(|(count, order)| count * (4096 << order))
            .sum()
    };
    buddyinfo.lines().map(zone).sum()
}

/// Runs the ULP's soak and, meanwhile, two ends of user traffic that make a tenth of `resizes`.
fn run(guest: Guest<'_>, case: &str, resizes: u64) -> Result<()> {
    let (each_end, kernel) = (resizes / 20, resizes - resizes / 20 * 2);
    let before = guest.resizes()?;
    guest.write(
        "/sys/module/mlxrs_test_ulp/parameters/soak_resizes",
        &kernel.to_string(),
    )?;
    let ulp = guest.spawn(&format!("cat {ULP_CASES}/{}/{case}", guest.device()?))?;
    let user = guest.spawn(&format!(
        "verbs-check traffic --resizes {each_end} --qp-churn"
    ))?;

    let (user, ulp) = (user.patient().finish()?, ulp.patient().finish()?);
    ensure!(ulp.ends_with("\npass"), "the test ULP reports:\n{ulp}");
    for (report, resizes) in [(user, 2 * each_end), (ulp, kernel)] {
        let counts = Counts::parse(&report);
        counts.expect_no_faults()?;
        counts.expect("resizes", resizes)?;
        counts.expect_at_least("qps_destroyed", resizes / 200)?;
    }
    let driver = guest.resizes()?.since(&before)?;
    driver.expect("completed", resizes)?;
    driver.expect("refused", 0)?;
    driver.expect_at_least("with_pending", kernel / 20)
}

/// KiB of kernel memory that is neither free nor a cache.
fn kernel_memory(guest: Guest<'_>) -> Result<u64> {
    let text = guest.run(
        "sync; echo 3 >/proc/sys/vm/drop_caches; sed -E 's/: +([0-9]+).*/ \\1/' /proc/meminfo",
    )?;
    let memory = Counts::parse(&text);
    Ok(memory.get("SUnreclaim")? + memory.get("VmallocUsed")?)
}

fn briefly(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    guest.load_ulp()?;
    run(guest, case, 400)
}

fn soak(fabric: &Fabric, case: &str) -> Result<()> {
    let guest = fabric.guest(0);
    // Fills the caches that stay.
    briefly(fabric, case)?;
    let (resources, memory) = (guest.resources()?, kernel_memory(guest)?);

    let debug = fabric.setup.is_debug();
    run(guest, case, if debug { 5_000 } else { 100_000 })?;

    let left = guest.resources()?;
    ensure!(left == resources, "{resources:?} became {left:?}");
    // KASAN holds freed memory back, so there it is for kmemleak to judge.
    let now = kernel_memory(guest)?;
    ensure!(
        debug || now < memory + DRIFT_KIB,
        "the kernel grew from {memory} to {now} KiB"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_blocks_count_as_contiguous() {
        let zones = "Node 0, zone      DMA   9 9 1 0 \nNode 0, zone    DMA32   500 70 0 2 \n";
        assert_eq!(free_in_large_blocks(zones), (16 + 2 * 32) << 10);
    }
}
