// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows that show whether a cost grows with 100,000 QPs, or with the largest CQ.

use anyhow::Result;
use mlxrs_lab::{Chip, Driver};

use super::meter::{self, STOCK_PROVIDER};
use super::{Row, FLAT};
use crate::counts::Counts;

/// The only one that has so many QPs.
const CHIP: Chip = Chip::Connectx3;

/// The rows of verbs among `size` QPs, against the same among 1,000.
pub(super) fn in_crowd(chip: Chip, counts: &Counts, size: u32) -> Result<Vec<Row>> {
    let row = |name| {
        let [many, few] = [size, 1000].map(|size| format!("{name}_among_{size}"));
        let sides = [(counts, many.as_str()), (counts, &few)];
        meter::row(chip, "instructions", sides, "1,000 alive", FLAT)
    };
    let names = [
        "create_cq",
        "destroy_cq",
        "create_qp",
        "destroy_qp",
        "poll_cq",
    ];
    names.into_iter().map(row).collect()
}

pub fn run() -> Result<Vec<Row>> {
    eprintln!("bench: counting {CHIP} at scale");
    let fabric = meter::boot(CHIP, |config| config.memory_mib = 6144)?;
    let guest = fabric.guest(0);
    meter::load(guest, Driver::Rust)?;
    let directory = meter::ulp_directory(guest)?;
    let mut text = meter::run_sleeping_case(guest, &directory, "destroy_on_full_cq")?;
    let user =
        format!("{STOCK_PROVIDER} chrt --fifo 1 verbs-check bench --scale --poll {directory}");
    text += &guest.spawn(&user)?.patient().finish()?;
    fabric.shutdown()?;

    let counts = Counts::parse(&text);
    let mut rows = in_crowd(CHIP, &counts, 100_000)?;
    for qp in ["drained", "busy"] {
        let [full, empty] = ["full", "empty"].map(|cq| format!("destroy_{qp}_qp_on_{cq}_cq"));
        let sides = [(&counts, full.as_str()), (&counts, &empty)];
        rows.push(meter::row(
            CHIP,
            "instructions",
            sides,
            "an empty CQ",
            FLAT,
        )?);
    }
    Ok(rows)
}
