// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The program behind `make bench`.

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use mlxrs_lab::{build, Chip};
use mlxrs_scenarios::bench::{chart, counted, data_path, ethernet, scale, table, timed, Row};

const PAGE: &str = "Documentation/performance.md";
/// All that follows this line is replaced.
const MARK: &str = "<!-- `make bench PUBLISH=1` writes the rest of this page. -->\n";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Instructions, cache lines and doorbells of the kernel's data path, against the C drivers
    DataPath,
    /// The same for the control path and the user library, with commands and memory
    Counted,
    /// 100,000 QPs and the largest CQ, against small ones
    Scale,
    /// Instructions and memory of Ethernet ports, against mlx4_en
    Ethernet,
    /// Wall time, against Soft-RoCE
    Timed,
    /// The emulator at rest
    Idle,
}

/// Prints a table of the benchmarks, and writes build/bench.json and build/bench.svg.
#[derive(Parser)]
struct Options {
    /// The chips to count.
    #[arg(long, value_delimiter = ',', default_values_t = Chip::value_variants().to_vec())]
    chip: Vec<Chip>,
    /// The parts to run.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "data-path,counted,scale,ethernet,timed,idle"
    )]
    part: Vec<Part>,
    /// Also put the table and the chart in Documentation.
    #[arg(long, conflicts_with_all = ["chip", "part"])]
    publish: bool,
}

fn run(options: &Options) -> Result<()> {
    let mut rows = Vec::new();
    let on_each_chip = |run: fn(Chip) -> Result<Vec<Row>>| {
        let rows = options.chip.iter().map(|&chip| run(chip).context(chip));
        rows.collect::<Result<Vec<_>>>().map(|rows| rows.concat())
    };
    for part in &options.part {
        match part {
            Part::DataPath => rows.extend(on_each_chip(data_path::run)?),
            Part::Counted => rows.extend(on_each_chip(counted::run)?),
            Part::Scale => rows.extend(scale::run()?),
            Part::Ethernet => rows.extend(ethernet::run()?),
            Part::Timed => rows.extend(timed::against_rxe()?),
            Part::Idle => rows.extend(timed::at_rest()?),
        }
    }
    let (table, chart) = (table::markdown(&rows), chart::svg(&rows));
    let missed = rows.iter().filter(|row| row.misses()).count();
    println!(
        "{table}\n{missed} of {} results miss their targets",
        rows.len()
    );

    let project = build::project()?;
    let write = |path: &str, text: &str| {
        fs::write(project.join(path), text).with_context(|| format!("cannot write {path}"))
    };
    write("build/bench.json", &serde_json::to_string_pretty(&rows)?)?;
    write("build/bench.svg", &chart)?;
    if options.publish {
        let page = fs::read_to_string(project.join(PAGE))?;
        let (method, _) = page
            .split_once(MARK)
            .context("the page has lost its mark")?;
        write(PAGE, &format!("{method}{MARK}\n{table}"))?;
        write("Documentation/performance.svg", &chart)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    mlxrs_scenarios::conclude(run(&Options::parse()))
}
