// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rows that are timed: the lab against Soft-RoCE in one guest, and the emulator at rest.

use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use mlxrs_lab::{summarize, Chip, Config, Driver, GuestConfig, Kernel, Lab};

use super::{Row, Target};
use crate::fabric::{Fabric, Guest};
use crate::setup::Setup;

const CHIP: Chip = Chip::Connectx3;
const RUNS: usize = 5;
const IDLE_GUESTS: usize = 8;
const IDLE_TIME: Duration = Duration::from_secs(30);
/// Of the documentation range, like `ib0`'s.
const RXE_ADDRESS: &str = "198.51.100.1";

struct Perftest {
    name: &'static str,
    command: &'static str,
    size: u32,
    /// For the lab and for rxe, so that each runs for about a second.
    iterations: [u32; 2],
    /// In the line of results.
    column: usize,
    scale: f64,
    unit: &'static str,
    target: Target,
}

const PERFTESTS: [Perftest; 3] = [
    Perftest {
        name: "write_bw",
        command: "ib_write_bw --noPeak",
        size: 65536,
        iterations: [20_000, 1000],
        column: 3,
        scale: 1.0,
        unit: "MiB/s",
        target: Target::AtLeast(100.0),
    },
    Perftest {
        name: "send_rate",
        command: "ib_send_bw --noPeak",
        size: 64,
        iterations: [100_000, 20_000],
        column: 4,
        scale: 1e6,
        unit: "messages/s",
        target: Target::AtLeast(15.0),
    },
    Perftest {
        name: "send_lat",
        command: "ib_send_lat",
        size: 8,
        iterations: [2000, 2000],
        column: 4,
        scale: 1.0,
        unit: "µs",
        target: Target::AtMost(0.4),
    },
];

impl Perftest {
    fn result(&self, output: &str) -> Option<f64> {
        let size = self.size.to_string();
        let mut lines = output
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let line = lines.find(|words| words.first() == Some(&size.as_str()))?;
        Some(line.get(self.column)?.parse::<f64>().ok()? * self.scale)
    }

    fn once(&self, guest: Guest<'_>, device: &str, iterations: u32) -> Result<f64> {
        let (command, size) = (self.command, self.size);
        let command =
            format!("{command} --CPU-freq -d {device} --size {size} --iters {iterations}");
        let server = guest.spawn(&command)?;
        guest.await_listener(18515)?;
        let output = guest.run(&format!("{command} 127.0.0.1"))?;
        server.finish()?;
        self.result(&output)
            .with_context(|| format!("no result:\n{output}"))
    }

    fn row(&self, guest: Guest<'_>) -> Result<Row> {
        eprintln!("bench: timing {}", self.name);
        let (devices, mut results) = ([guest.device()?, "rxe".into()], [vec![], vec![]]);
        for _ in 0..RUNS {
            for side in 0..devices.len() {
                results[side].push(self.once(guest, &devices[side], self.iterations[side])?);
            }
        }
        let [ours, peer] = results.map(|mut values| {
            values.sort_by(f64::total_cmp);
            values[RUNS / 2]
        });
        Ok(Row {
            name: self.name.into(),
            chip: CHIP.to_string(),
            ours,
            peer,
            unit: self.unit,
            against: "rxe",
            target: self.target,
        })
    }
}

pub fn against_rxe() -> Result<Vec<Row>> {
    let setup = Setup::new(&[CHIP], &[Driver::Rust], Kernel::Stock);
    let fabric = Fabric::boot_as(&setup, |config| config.guests.truncate(1))?;
    let guest = fabric.guest(0);
    guest.run(&format!(
        "modprobe -a rdma_rxe dummy && ip link add soft type dummy && ip link set soft up mtu 9000 &&
         ip address add {RXE_ADDRESS}/24 dev soft && rdma link add rxe type rxe netdev soft"
    ))?;
    let rows = PERFTESTS.iter().map(|test| test.row(guest));
    let rows = rows.collect::<Result<_>>()?;
    fabric.shutdown().map(|()| rows)
}

pub fn at_rest() -> Result<Vec<Row>> {
    eprintln!("bench: booting {IDLE_GUESTS} guests");
    let lab = Lab::boot(&Config {
        guests: vec![GuestConfig::default(); IDLE_GUESTS],
        ..Config::default()
    })?;
    let (start, before) = (Instant::now(), lab.emulator_usage()?);
    std::thread::sleep(IDLE_TIME);
    let after = lab.emulator_usage()?;
    let share = (after.processor - before.processor).div_duration_f64(start.elapsed());
    let findings = lab.shutdown()?;
    ensure!(findings.is_empty(), "{}", summarize(&findings));

    let row = |name: &str, ours, peer, unit| Row {
        name: name.into(),
        chip: CHIP.to_string(),
        ours,
        peer,
        unit,
        against: "limit",
        target: Target::AtMost(1.0),
    };
    Ok(vec![
        row("idle_cpu", 100.0 * share, 2.0, "% of a core"),
        row("idle_memory", after.own_kib as f64 / 1024.0, 50.0, "MiB"),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_comes_from_its_own_line_and_column() {
        let output = " #bytes #iterations peak average rate\n 64  1000  0.00  12.5  0.25\n---";
        assert_eq!(PERFTESTS[1].result(output), Some(250_000.0));
        assert_eq!(PERFTESTS[0].result(output), None);
    }
}
