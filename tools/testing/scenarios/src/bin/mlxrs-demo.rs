// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The demonstration behind `make run`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use mlxrs_lab::{Chip, Driver, Kernel, Link, Provider};
use mlxrs_scenarios::counts::{Counts, FAULTS};
use mlxrs_scenarios::fabric::Fabric;
use mlxrs_scenarios::setup::{Setup, ETHERNET};
use mlxrs_scenarios::{ethernet, suite, workload};

const IPOIB_RESIZES: u64 = 200;
const USER_RESIZES: u64 = 250;
const RING_RESIZES: u64 = 40;

/// Boots two guests on an emulated fabric, and resizes their queues under live traffic.
#[derive(Parser)]
struct Options {
    /// The adapter in both guests.
    #[arg(long, value_enum, default_value_t)]
    chip: Chip,
    /// The protocol of its ports.
    #[arg(long, value_enum, default_value = "infiniband", ignore_case = true)]
    link: Link,
}

fn heading(step: u32, title: &str) {
    println!("\n[{step}/5] {title}");
}

fn show_fabric(fabric: &Fabric) -> Result<()> {
    for (index, guest) in fabric.guests().enumerate() {
        let (device, port) = (guest.device()?, guest.port_directory(1)?);
        let state = guest.run(&format!("cut -d ' ' -f 2 {port}/state"))?;
        let rate = guest.run(&format!("cat {port}/rate"))?;
        let (lid, address) = (guest.lid(1)?, guest.address());
        println!("  guest {index}: {device} port 1 {state}, {rate}, LID {lid}, ib0 {address}");
    }
    for line in fabric.guest(0).run("ibswitches")?.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        println!("  {}", words.join(" "));
    }
    Ok(())
}

/// Returns how many resizes there were, and how many had completions pending.
fn show_ipoib(fabric: &Fabric) -> Result<[u64; 2]> {
    let run = workload::ipoib_under_resize(fabric, IPOIB_RESIZES)?;
    let mebibytes = run.bytes as f64 / f64::from(1 << 20);
    println!("  iperf3 moved {mebibytes:.1} MiB, in both directions at once");
    println!("  ping had {0} of {0} replies", run.pings);
    let mut totals = [0; 2];
    for (index, counts) in run.resizes.iter().enumerate() {
        let (resizes, pending) = (counts.get("completed")?, counts.get("with_pending")?);
        println!("  guest {index} resized its IPoIB CQs {resizes} times");
        totals = [totals[0] + resizes, totals[1] + pending];
    }
    Ok(totals)
}

fn show_growth(fabric: &Fabric) -> Result<Option<Counts>> {
    if fabric.setup.chips == [Chip::Arbel] {
        println!("  Arbel has no command with which an SRQ could grow\n");
        return Ok(None);
    }
    let report = fabric
        .guest(0)
        .run("verbs-check case srq_growth_under_traffic")?;
    println!("  each SRQ went from 7 receives to 511, and all of that room was used\n");
    Ok(Some(Counts::parse(&report)))
}

fn print_row(label: &str, cells: impl IntoIterator<Item = impl std::fmt::Display>) {
    const WIDTHS: [usize; 7] = [7, 14, 13, 6, 10, 11, 9];
    print!("{label:<10}");
    for (cell, width) in cells.into_iter().zip(WIDTHS) {
        print!("{cell:>width$}");
    }
    println!();
}

fn print_numbered(label: &str, resizes: [u64; 2], counts: &Counts) -> Result<()> {
    let mut cells = resizes.to_vec();
    for name in ["completions"].iter().chain(&FAULTS) {
        cells.push(counts.get(name)?);
    }
    print_row(label, cells);
    Ok(())
}

fn demonstrate(fabric: &Fabric) -> Result<()> {
    show_fabric(fabric)?;
    let [first, second] = fabric.pair();

    heading(2, "iperf3 and ping over IPoIB, while its CQs are resized");
    let ipoib = show_ipoib(fabric)?;

    heading(
        3,
        "Programs resize their CQs under RC traffic: one with our provider, one with the stock one",
    );
    let user = workload::user_traffic(first, second, USER_RESIZES)?.reported()?;
    let (grown, shrunk) = (user.program.get("grown")?, user.program.get("shrunk")?);
    println!("  between the two guests, the rings grew {grown} times and shrank {shrunk} times");

    heading(4, "A kernel ULP polls a CQ while another thread resizes it");
    let kernel = workload::ulp_case(first, "resize_traffic_polled")?.reported()?;
    let driver = kernel.driver.first().context("mlxrs reports no counts")?;
    println!(
        "  the poller reached the switch of rings first {} times, and the resizer {} times",
        driver.get("switched_by_poller")?,
        driver.get("switched_by_resizer")?
    );

    heading(
        5,
        "A program grows its SRQ under traffic, through our provider",
    );
    let growth = show_growth(fabric)?;

    let titles = ["resizes", "with pending", "completions"];
    print_row("", titles.iter().chain(&FAULTS));
    let unnumbered = ["-"; 5].map(String::from);
    print_row(
        "IPoIB",
        ipoib.map(|n| n.to_string()).iter().chain(&unnumbered),
    );
    let resizes = [grown + shrunk, user.program.get("with_pending")?];
    print_numbered("user CQs", resizes, &user.program)?;
    let resizes = [driver.get("completed")?, driver.get("with_pending")?];
    print_numbered("kernel CQ", resizes, &kernel.program)?;
    if let Some(counts) = &growth {
        print_numbered(
            "user SRQs",
            [counts.get("growths")?, counts.get("with_pending")?],
            counts,
        )?;
    }
    println!("\nOnly a resize that changed the ring counts. TCP hides loss, so the last five");
    println!("columns come from sequence-numbered wr_ids.");

    growth.iter().try_for_each(Counts::expect_no_faults)?;
    workload::judge_user_traffic(user, USER_RESIZES)?;
    workload::judge_kernel_traffic(kernel)
}

fn demonstrate_ethernet(fabric: &Fabric) -> Result<()> {
    for guest in fabric.guests() {
        let (index, address) = (guest.index(), guest.address());
        let mac = guest.run("cat /sys/class/net/eth0/address")?;
        let speed = ethernet::attribute(guest, "speed")? / 1000;
        println!("  guest {index}: eth0 {mac}, {speed} Gb/s, {address}");
    }
    println!("\n[2/2] iperf3, ping and numbered datagrams, while `ethtool -G` resizes the rings");
    let run = ethernet::rings_under_traffic(fabric, RING_RESIZES)?;
    let mebibytes = run.bytes as f64 / f64::from(1 << 20);
    println!("  iperf3 moved {mebibytes:.1} MiB, in both directions at once");
    println!("  ping had {0} of {0} replies", run.pings);
    println!("  {0} of {0} datagrams came back, in order", run.datagrams);
    for (index, resizes) in run.resizes.iter().enumerate() {
        println!("  guest {index} resized its rings {resizes} times");
    }
    Ok(())
}

/// Returns what has been shown.
fn run(Options { chip, link }: Options) -> Result<&'static str> {
    let mut setup = Setup::new(&[chip], &[Driver::Rust], Kernel::Stock);
    let (show, conclusion): (fn(&Fabric) -> _, _) = match link {
        Link::Infiniband => {
            heading(
                1,
                &format!("Two guests with mlxrs, on emulated {chip} HCAs"),
            );
            setup.providers = vec![Provider::Rust, Provider::Stock];
            (demonstrate, "no completion was lost, repeated or reordered")
        }
        Link::Ethernet => {
            println!("\n[1/2] Two guests with mlxrs, on emulated {chip} Ethernet ports");
            setup.options = &[ETHERNET];
            (
                demonstrate_ethernet,
                "the link stayed up, and no packet was lost",
            )
        }
    };
    let fabric = Fabric::boot_with(&setup, true, suite::guest_files(setup.kernel)?)?;
    let logs = fabric.logs();
    let outcome = show(&fabric);
    // A kernel warning explains a failure better than its symptom does.
    let outcome = fabric.shutdown().and(outcome).map(|()| conclusion);
    outcome.map_err(|error| anyhow::anyhow!("{error:#}\n{logs}"))
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(conclusion) => {
            println!("\nOK: {conclusion}.");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("\nFAILED: {error:#}");
            ExitCode::FAILURE
        }
    }
}
