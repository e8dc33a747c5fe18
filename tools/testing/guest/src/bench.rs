// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What user verbs cost, by the meter of the test ULP. It prints `NAME.UNIT COUNT` lines.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{ensure, Context, Result};

use crate::rig;
use crate::verbs::{Buffer, Cq, Mr, Pages, Pd, Qp, QpSpec};

/// In the order of the meter's answer.
const UNITS: [&str; 4] = ["instructions", "commands", "doorbells", "reads"];
const SAMPLES: usize = 101;
const LARGE_SAMPLES: usize = 3;
const DEPTH: u32 = 15;
/// An Arbel context has doorbell records for fewer than 10,000 QPs and CQs.
const PER_CONTEXT: usize = 1000;
/// Firmware has 65,536.
const MOST_CQS: usize = 65_000;

type Cost = [i64; UNITS.len()];

#[derive(clap::Args)]
pub struct Bench {
    /// The test ULP's directory of benchmarks for the device.
    ulp: PathBuf,
    /// Also poll kernel CQs while the crowds of QPs and CQs are alive.
    #[arg(long)]
    poll: bool,
    /// Only compare a crowd of 100,000 QPs with one of 1,000.
    #[arg(long)]
    scale: bool,
}

/// While it exists, firmware answers late, so that every command sleeps as it would on a card.
struct Meter {
    file: File,
    overhead: Cost,
}

fn lab_fault(fault: &str) -> Result<()> {
    let status = Command::new("lab-fault").arg(fault).status()?;
    ensure!(status.success(), "lab-fault {fault} failed");
    Ok(())
}

/// About half of the spans meet a tick of the timer, so a median would move between runs.
fn lower_quartile(costs: &[Cost]) -> Cost {
    std::array::from_fn(|unit| {
        let mut values: Vec<_> = costs.iter().map(|cost| cost[unit]).collect();
        values.sort_unstable();
        values[values.len() / 4]
    })
}

fn report(name: &str, costs: &[Cost]) {
    for (unit, count) in UNITS.iter().zip(lower_quartile(costs)) {
        println!("{name}.{unit} {count}");
    }
    println!("{name}.operations 1");
}

impl Meter {
    fn span<T>(&self, costs: &mut Vec<Cost>, verb: impl FnOnce() -> T) -> Result<T> {
        let mut answer = [[0; 8]; UNITS.len()];
        (&self.file).write_all(b"start")?;
        let result = verb();
        (&self.file).read_exact(answer.as_flattened_mut())?;
        let cost = |unit: usize| i64::from_ne_bytes(answer[unit]) - self.overhead[unit];
        costs.push(std::array::from_fn(cost));
        Ok(result)
    }

    fn lifetime<T>(
        &self,
        [creation, destruction]: [&str; 2],
        samples: usize,
        create: impl Fn() -> crate::verbs::Result<T>,
    ) -> Result<()> {
        let (mut creations, mut destructions) = (Vec::new(), Vec::new());
        // The first use faults pages in.
        create()?;
        for _ in 0..samples {
            let object = self.span(&mut creations, &create)??;
            self.span(&mut destructions, || drop(object))?;
        }
        report(creation, &creations);
        report(destruction, &destructions);
        Ok(())
    }

    fn queues(&self, pd: &Arc<Pd>, suffix: &str) -> Result<()> {
        let names = |kind| ["create", "destroy"].map(|verb| format!("{verb}_{kind}{suffix}"));
        let (spec, [create, destroy]) = (spec(pd)?, names("cq"));
        self.lifetime([&create, &destroy], SAMPLES, || Cq::bare(&pd.device, DEPTH))?;
        let [create, destroy] = names("qp");
        self.lifetime([&create, &destroy], SAMPLES, || Qp::reliable(&spec))
    }

    fn region(&self, pd: &Arc<Pd>, size: &str, len: usize, samples: usize) -> Result<()> {
        let buffer = Buffer::new(len, Pages::Small)?;
        // Or else the cost would depend on what the kernel has freed before.
        buffer.scatter();
        let names = [&format!("reg_mr_{size}"), &format!("dereg_mr_{size}")];
        self.lifetime(names.map(String::as_str), samples, || {
            Mr::over(pd, &buffer, 0..len, None, Mr::READ_WRITE)
        })
    }

    fn resize(&self, pd: &Arc<Pd>) -> Result<()> {
        let (cq, mut costs) = (Cq::bare(&pd.device, DEPTH)?, Vec::new());
        for _ in 0..SAMPLES {
            self.span(&mut costs, || cq.resize(1023))??;
            cq.resize(DEPTH)?;
        }
        report("resize_cq", &costs);
        Ok(())
    }
}

fn spec(pd: &Arc<Pd>) -> Result<QpSpec> {
    let cq = Cq::bare(&pd.device, DEPTH)?;
    Ok(QpSpec {
        pd: pd.clone(),
        send_cq: cq.clone(),
        recv_cq: cq,
        srq: None,
        depth: DEPTH,
    })
}

/// QPs and CQs, which only exist.
#[derive(Default)]
struct Crowd {
    qps: Vec<Qp>,
    specs: Vec<QpSpec>,
}

impl Crowd {
    fn add_cqs(&mut self, total: usize) -> Result<()> {
        while self.specs.len() < total {
            let pd = rig::open()?;
            for _ in 0..PER_CONTEXT {
                self.specs.push(spec(&pd)?);
            }
        }
        Ok(())
    }

    fn add_qps(&mut self, total: usize) -> Result<()> {
        for spec in self.specs.iter().cycle().take(total).skip(self.qps.len()) {
            self.qps.push(Qp::reliable(spec)?);
        }
        Ok(())
    }
}

impl Bench {
    fn metered(&self, body: impl FnOnce(&Meter) -> Result<()>) -> Result<()> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(self.ulp.join("meter"));
        let mut meter = Meter {
            file: file.context("cannot open the meter")?,
            overhead: Cost::default(),
        };
        let mut empty = Vec::new();
        (0..SAMPLES).try_for_each(|_| meter.span(&mut empty, || ()))?;
        meter.overhead = lower_quartile(&empty);
        lab_fault("delay-reply:ms=1:count=all")?;
        body(&meter)?;
        lab_fault("clear")
    }

    fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.ulp.join(file)).with_context(|| format!("cannot read {file}"))
    }

    fn weigh(&self, name: &str, count: usize, create: impl FnOnce() -> Result<()>) -> Result<()> {
        let used = || anyhow::Ok(self.read("../../kernel_memory")?.trim().parse::<u64>()?);
        let before = used()?;
        create()?;
        println!("{name}.bytes {}", used()?.saturating_sub(before));
        println!("{name}.operations {count}");
        Ok(())
    }

    fn in_crowd(&self, pd: &Arc<Pd>, size: usize) -> Result<()> {
        let suffix = format!("_among_{size}");
        self.metered(|meter| meter.queues(pd, &suffix))?;
        if !self.poll {
            return Ok(());
        }
        let report = self.read(&format!("poll_{size}_qps"))?;
        let counts = report.strip_suffix("pass\n").context(report.clone())?;
        print!("{}", counts.replace("_many_qps", &suffix));
        Ok(())
    }

    pub fn run(&self) -> Result<()> {
        let (pd, mut crowd, few) = (rig::open()?, Crowd::default(), 1000);
        if self.scale {
            for (cqs, qps) in [(few, few), (MOST_CQS, 100_000)] {
                crowd.add_cqs(cqs)?;
                crowd.add_qps(qps)?;
                self.in_crowd(&pd, qps)?;
            }
            return Ok(());
        }
        self.metered(|meter| {
            meter.queues(&pd, "")?;
            meter.region(&pd, "4k", 4 << 10, SAMPLES)?;
            meter.region(&pd, "256m", 256 << 20, LARGE_SAMPLES)?;
            meter.resize(&pd)
        })?;

        let many = 10_000;
        crowd.add_cqs(few)?;
        crowd.add_qps(few)?;
        self.in_crowd(&pd, few)?;
        self.weigh("memory_per_cq", many - few, || crowd.add_cqs(many))?;
        self.weigh("memory_per_qp", many - few, || crowd.add_qps(many))?;
        self.in_crowd(&pd, many)
    }
}
