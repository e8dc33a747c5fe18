// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows that are counted: one guest under icount runs the C driver, and then mlxrs.

use anyhow::{ensure, Result};
use mlxrs_lab::{Chip, Driver, Kernel, Provider, Stage};

use super::{Row, Target, FASTER, NO_WORSE};
use crate::counts::Counts;
use crate::fabric::{Fabric, Guest, ULP_CASES};
use crate::setup::Setup;
use crate::workload::ulp_verdict;

const STOCK_PROVIDER: &str = "env -u RDMAV_DRIVERS";

/// With each one's target for instructions.
const DATA_PATH: &[(&str, Target)] = &[
    ("post_send", FASTER),
    ("post_send_ud", FASTER),
    ("post_send_batch", FASTER),
    ("post_recv", FASTER),
    ("post_srq_recv", FASTER),
    ("poll_cq", FASTER),
    ("poll_cq_one", FASTER),
    ("poll_cq_many_qps", FASTER),
    ("poll_cq_empty", NO_WORSE),
    ("arm_cq", NO_WORSE),
    ("arm_cq_flagged", Target::None),
    ("interrupt", NO_WORSE),
    ("fast_reg", NO_WORSE),
];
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
const CONTROL_PATH: &[(&str, Target)] = &[
    ("create_cq", NO_WORSE),
    ("destroy_cq", NO_WORSE),
    ("create_qp", NO_WORSE),
    ("destroy_qp", NO_WORSE),
    ("reg_mr_4k", NO_WORSE),
    ("reg_mr_256m", NO_WORSE),
    ("resize_cq", NO_WORSE),
    ("create_kernel_cq", Target::None),
    ("destroy_kernel_cq", Target::None),
];
const MEMORY: &[(&str, Target)] = &[
    ("memory_after_probe", NO_WORSE),
    ("memory_per_cq", NO_WORSE),
    ("memory_per_qp", NO_WORSE),
    ("memory_per_kernel_cq", Target::None),
];
const IN_CROWDS: &[&str] = &[
    "create_cq",
    "destroy_cq",
    "create_qp",
    "destroy_qp",
    "poll_cq",
];

fn ulp_directory(guest: Guest<'_>) -> Result<String> {
    Ok(format!("{ULP_CASES}/{}/bench", guest.device()?))
}

pub(super) fn kernel_memory(guest: Guest<'_>) -> Result<u64> {
    let script = format!("echo 3 >/proc/sys/vm/drop_caches; cat {ULP_CASES}/kernel_memory");
    Ok(guest.run(&script)?.parse()?)
}

/// Returns the lines that the test ULP reports.
pub(super) fn run_case(guest: Guest<'_>, directory: &str, case: &str) -> Result<String> {
    let report = guest.run(&format!("chrt --fifo 1 cat {directory}/{case}"))?;
    ulp_verdict(&report).map(|()| report + "\n")
}

/// Loads the driver and opensm until the port is active, and reports what the driver took.
fn load(guest: Guest<'_>, driver: Driver) -> Result<String> {
    // Not by lab-up: IPoIB's queues would hide the drivers' own memory.
    let module = match driver {
        Driver::Rust => "insmod $LAB_MODULE".to_owned(),
        Driver::C => format!("modprobe {}", guest.modules_of(driver)[0]),
    };
    let before = kernel_memory(guest)?;
    guest.run(&module)?;
    let taken = kernel_memory(guest)?.saturating_sub(before);
    guest.run("timeout 200 opensm --once --log_file stdout >/var/log/opensm.log")?;
    Ok(format!(
        "memory_after_probe.bytes {taken}\nmemory_after_probe.operations 1\n"
    ))
}

fn measure(guest: Guest<'_>, chip: Chip, driver: Driver) -> Result<Counts> {
    eprintln!("bench: counting {chip} with --driver {driver}");
    let mut text = load(guest, driver)?;
    let directory = ulp_directory(guest)?;
    let mut run = |case| run_case(guest, &directory, case).map(|report| text += &report);
    for case in [
        "post_connected",
        "post_datagram",
        "poll_one_qp",
        "poll_1000_qps",
        "arm_cq",
        "interrupt",
        "kernel_cq_memory",
    ] {
        run(case)?;
    }
    if chip == Chip::Connectx3 {
        run("fast_reg")?;
    }
    if driver == Driver::Rust {
        run("resize_interrupts_off")?;
    }
    guest.run("lab-fault delay-reply:ms=1:count=all")?;
    run("kernel_cq")?;
    guest.run("lab-fault clear")?;

    let crowds = if driver == Driver::Rust { "--poll" } else { "" };
    let provider = if driver == Driver::Rust {
        ""
    } else {
        STOCK_PROVIDER
    };
    text += &guest.run(&format!("{provider} chrt --fifo 1 verbs-check datapath"))?;
    let user = format!("{STOCK_PROVIDER} chrt --fifo 1 verbs-check bench {crowds} {directory}");
    text += &format!("\n{}", guest.spawn(&user)?.patient().finish()?);
    guest.run(&format!("rmmod {}", guest.modules_of(driver).join(" ")))?;
    Ok(Counts::parse(&text))
}

pub(super) fn each(counts: &Counts, name: &str, unit: &str) -> Result<f64> {
    let operations = counts.get(&format!("{name}.operations"))?;
    Ok(counts.get(&format!("{name}.{unit}"))? as f64 / operations as f64)
}

fn rows(chip: Chip, c: &Counts, ours: &Counts) -> Result<Vec<Row>> {
    let row = |name: String, unit, target, against, ours, peer| Row {
        name,
        chip: chip.to_string(),
        ours,
        peer,
        unit,
        against,
        target,
    };
    let mut rows = Vec::new();
    for (list, unit) in [
        (DATA_PATH, "instructions"),
        (CONTROL_PATH, "instructions"),
        (CONTROL_PATH, "commands"),
        (DATA_PATH, "doorbells"),
        (DATA_PATH, "reads"),
        (MEMORY, "bytes"),
    ] {
        let applies = |(name, _): &&(&str, _)| *name != "fast_reg" || chip == Chip::Connectx3;
        for &(name, target) in list.iter().filter(applies) {
            let (full_name, target) = match unit {
                "instructions" | "bytes" => (name.to_owned(), target),
                _ if target == Target::None => (format!("{name}_{unit}"), target),
                _ => (format!("{name}_{unit}"), NO_WORSE),
            };
            let (ours, peer) = (each(ours, name, unit)?, each(c, name, unit)?);
            rows.push(row(full_name, unit, target, "C", ours, peer));
        }
    }

    let unit = "instructions";
    for &(name, against, target) in PROVIDER {
        let (ours, peer) = (each(ours, name, unit)?, each(c, against, unit)?);
        rows.push(row(name.into(), unit, target, "stock library", ours, peer));
    }
    let [many, few] = ["many", "few"].map(|size| ours.get(&format!("interrupts_off_{size}")));
    let (name, target) = ("resize_interrupts_off".into(), Target::AtMost(2.0));
    rows.push(row(
        name,
        unit,
        target,
        "16 pending",
        many? as f64,
        few? as f64,
    ));
    for name in IN_CROWDS {
        let [many, few] =
            [10_000, 1000].map(|size| each(ours, &format!("{name}_among_{size}"), unit));
        let (name, target) = (format!("{name}_among_10000"), Target::AtMost(1.2));
        rows.push(row(name, unit, target, "1,000 alive", many?, few?));
    }
    Ok(rows)
}

pub fn run(chip: Chip) -> Result<Vec<Row>> {
    let setup = Setup::new(&[chip], &[Driver::Rust], Kernel::Stock);
    let fabric = Fabric::boot_as(&setup, |config| {
        config.guests.truncate(1);
        config.guests[0].provider = Provider::Rust;
        config.icount = true;
        config.until = Stage::Boot;
        config.memory_mib = 2048;
    })?;
    let guest = fabric.guest(0);
    guest.run("modprobe -a ib_uverbs ib_umad && mkdir -p /var/cache/opensm")?;
    guest.load_ulp()?;
    let c = measure(guest, chip, Driver::C)?;
    let ours = measure(guest, chip, Driver::Rust)?;
    fabric.shutdown()?;

    let rows = rows(chip, &c, &ours)?;
    let counted = |row: &Row| row.unit != "instructions" || row.ours.min(row.peer) > 0.0;
    ensure!(rows.iter().all(counted), "a span had no instructions");
    Ok(rows)
}
