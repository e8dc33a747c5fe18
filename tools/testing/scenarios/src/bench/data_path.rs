// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the kernel's data path. QEMU's plugin counts cache lines and locked instructions too.

use anyhow::{ensure, Result};
use mlxrs_lab::{build, Chip, Driver};

use super::meter::{self, run_case};
use super::{Row, Target, BETTER, NO_WORSE};
use crate::counts::Counts;
use crate::fabric::Guest;

const CASES: &[&str] = &[
    "post_connected",
    "post_datagram",
    "poll_one_qp",
    "poll_1000_qps",
    "arm_cq",
    "interrupt",
    "napi_cycle",
    "ipoib_packet",
    "fast_reg",
    "nvme_read",
    "neighbours",
];
const POSTING_AND_POLLING: &[&str] = &[
    "post_send",
    "post_send_ud",
    "post_send_batch",
    "post_recv",
    "post_srq_recv",
    "poll_cq",
    "poll_cq_one",
    "poll_cq_many_qps",
    "poll_cq_empty",
];
/// With each one's target for instructions.
const OTHERS: &[(&str, Target)] = &[
    ("arm_cq", NO_WORSE),
    ("arm_cq_flagged", NO_WORSE),
    ("interrupt", BETTER),
    ("napi_cycle", Target::AtMost(0.85)),
    ("ipoib_packet", Target::AtMost(0.8)),
    ("fast_reg", BETTER),
    ("nvme_read", Target::AtMost(0.8)),
];

/// InfiniHost cannot register a region by a work request.
fn applies(chip: Chip, name: &str) -> bool {
    chip == Chip::Connectx3 || !matches!(name, "fast_reg" | "nvme_read")
}

fn measure(guest: Guest<'_>, chip: Chip, driver: Driver) -> Result<Counts> {
    eprintln!("bench: counting the data path of {chip} with --driver {driver}");
    meter::load(guest, driver)?;
    let directory = meter::ulp_directory(guest)?;
    let cases = CASES.iter().filter(|case| applies(chip, case));
    let text: Result<String> = cases.map(|it| run_case(guest, &directory, it)).collect();
    let counts = Counts::parse(&text?);
    meter::unload(guest, driver).map(|()| counts)
}

pub fn run(chip: Chip) -> Result<Vec<Row>> {
    let plugin = build::library("mlxrs-footprint")?;
    let fabric = meter::boot(chip, |config| config.plugin = Some(plugin))?;
    let c = measure(fabric.guest(0), chip, Driver::C)?;
    let ours = measure(fabric.guest(0), chip, Driver::Rust)?;
    fabric.shutdown()?;
    ensure!(
        c.get("post_send.locked")? > 0,
        "the plugin missed a spinlock"
    );

    let share = Target::AtMost(if chip == Chip::Connectx3 { 0.6 } else { 0.75 });
    let mut names = Vec::from_iter(POSTING_AND_POLLING.iter().map(|&name| (name, share)));
    names.extend(OTHERS.iter().filter(|(name, _)| applies(chip, name)));
    let row = |name, unit, target| meter::row(chip, unit, [(&ours, name), (&c, name)], "C", target);
    let mut rows = Vec::new();
    for &(name, target) in &names {
        rows.push(row(name, "instructions", target)?);
    }
    for unit in ["lines", "locked", "doorbells", "reads"] {
        for &(name, _) in &names {
            rows.push(row(name, unit, NO_WORSE)?);
        }
    }
    rows.push(row("neighbours", "shared_lines", Target::AtMost(0.0))?);
    Ok(rows)
}
