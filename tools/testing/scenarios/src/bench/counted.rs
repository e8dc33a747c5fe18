// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows of the control path, of memory and of the user library: one guest under icount runs the
//! C driver, and then mlxrs.

use anyhow::Result;
use mlxrs_lab::{Chip, Driver};

use super::meter::{self, run_case, STOCK_PROVIDER};
use super::{scale, Row, Target, BETTER, NO_WORSE};
use crate::counts::Counts;
use crate::fabric::Guest;

/// Our provider against the stock one: each row, the stock row that it is set against, and its target.
const PROVIDER: &[(&str, &str, Target)] = &[
    ("user_post_send", "user_post_send", Target::AtMost(0.8)),
    ("user_wr_send", "user_post_send", Target::AtMost(0.6)),
    ("user_post_send_inline", "user_post_send_inline", NO_WORSE),
    ("user_post_recv", "user_post_recv", Target::AtMost(0.8)),
    ("user_post_srq_recv", "user_post_srq_recv", NO_WORSE),
    ("user_poll_cq", "user_poll_cq", Target::AtMost(0.8)),
    ("user_poll_cq_one", "user_poll_cq_one", Target::AtMost(0.8)),
    ("user_poll_cq_empty", "user_poll_cq_empty", NO_WORSE),
];
const CONTROL_PATH: &[&str] = &[
    "create_cq",
    "destroy_cq",
    "create_qp",
    "destroy_qp",
    "reg_mr_4k",
    "reg_mr_256m",
    "resize_cq",
    "create_kernel_cq",
    "destroy_kernel_cq",
];
const MEMORY: &[&str] = &[
    "memory_after_probe",
    "memory_per_cq",
    "memory_per_qp",
    "memory_per_kernel_cq",
];

fn measure(guest: Guest<'_>, chip: Chip, driver: Driver) -> Result<Counts> {
    eprintln!("bench: counting {chip} with --driver {driver}");
    let mut text = meter::load(guest, driver)?;
    let directory = meter::ulp_directory(guest)?;
    let mut run = |case| run_case(guest, &directory, case).map(|report| text += &report);
    run("kernel_cq_memory")?;
    if driver == Driver::Rust {
        run("resize_interrupts_off")?;
    }
    text += &meter::run_sleeping_case(guest, &directory, "kernel_cq")?;

    let crowds = if driver == Driver::Rust { "--poll" } else { "" };
    let provider = if driver == Driver::Rust {
        ""
    } else {
        STOCK_PROVIDER
    };
    text += &guest.run(&format!("{provider} chrt --fifo 1 verbs-check datapath"))?;
    let user = format!("{STOCK_PROVIDER} chrt --fifo 1 verbs-check bench {crowds} {directory}");
    text += &format!("\n{}", guest.spawn(&user)?.patient().finish()?);
    meter::unload(guest, driver)?;
    Ok(Counts::parse(&text))
}

pub fn run(chip: Chip) -> Result<Vec<Row>> {
    let fabric = meter::boot(chip, |_| {})?;
    let c = &measure(fabric.guest(0), chip, Driver::C)?;
    let ours = &measure(fabric.guest(0), chip, Driver::Rust)?;
    fabric.shutdown()?;

    let mut rows = Vec::new();
    for (names, unit, target) in [
        (CONTROL_PATH, "instructions", BETTER),
        (CONTROL_PATH, "commands", NO_WORSE),
        (MEMORY, "bytes", NO_WORSE),
    ] {
        for name in names {
            rows.push(meter::row(
                chip,
                unit,
                [(ours, name), (c, name)],
                "C",
                target,
            )?);
        }
    }
    let unit = "instructions";
    for &(name, against, target) in PROVIDER {
        let sides = [(ours, name), (c, against)];
        rows.push(meter::row(chip, unit, sides, "stock library", target)?);
    }
    rows.push(Row {
        name: "resize_interrupts_off".into(),
        chip: chip.to_string(),
        ours: ours.get("interrupts_off_many")? as f64,
        peer: ours.get("interrupts_off_few")? as f64,
        unit,
        against: "16 pending",
        target: Target::AtMost(2.0),
    });
    rows.extend(scale::in_crowd(chip, ours, 10_000)?);
    Ok(rows)
}
