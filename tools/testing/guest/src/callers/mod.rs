// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A seeded property test of the driver's uverbs input, by a user without privileges.
//!
//! Whatever a context asks, it gets success or an ordinary errno, and no byte that the ABI does
//! not define. A neighbour's queues and memory stay whole, and closing frees everything.

mod commands;
mod context;
mod values;

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{ensure, Context as _, Result};
use fastrand::Rng;
use nix::sys::resource::{setrlimit, Resource};

use crate::rig::{self, Feeder};
use crate::usage::Usage;
use crate::verbs::Mr;
use context::{Caller, Tally};

/// The calls that one context makes.
const ROUND: u32 = 1000;
const LOCKABLE: u64 = 32 << 20;
const CANARY: [u8; 4096] = [0x5a; 4096];

#[derive(clap::Args)]
pub struct Callers {
    #[arg(long, default_value_t = 2000)]
    calls: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Goes on until it is killed.
    #[arg(long, hide = true)]
    endless: bool,
}

impl Callers {
    pub fn run(&self) -> Result<()> {
        setrlimit(Resource::RLIMIT_MEMLOCK, LOCKABLE, LOCKABLE)?;
        if self.endless {
            return rig::unprivileged(|| {
                let mut caller = Caller::new(self.seed, 0)?;
                println!("started");
                (0..).try_for_each(|_: u64| caller.step(&mut Tally::default()))
            });
        }
        let before = Usage::now()?;
        let tally = self.beside_a_neighbour()?;
        print!("{tally}");
        tally.expect_variety()?;
        rig::await_until("all to be freed", || {
            Ok(Usage::now()?.expect(&before).is_ok())
        })
        .or_else(|_| Usage::now()?.expect(&before))
    }

    fn beside_a_neighbour(&self) -> Result<Tally> {
        let pd = rig::open()?;
        let (mut feeder, region) = (Feeder::new(&pd, 15)?, Mr::new(&pd, CANARY.len())?);
        region.write(0, &CANARY);
        let foreign_key = region.local(0..1).lkey;

        let mut tally = Tally::default();
        for round in 0..self.calls.div_ceil(ROUND) {
            let seed = (self.seed << 32) | u64::from(round);
            feeder.produce(5)?;
            rig::unprivileged(|| {
                let mut caller = Caller::new(seed, foreign_key)?;
                (0..ROUND).try_for_each(|_| caller.step(&mut tally))?;
                caller.race(&mut tally)
            })
            .with_context(|| format!("in round {round}"))?;
            kill_a_caller(seed)?;
            feeder.exercise()?;
            ensure!(region.read(0..CANARY.len()) == CANARY, "memory was changed");
        }
        rig::expect_no_event(&pd.device).map(|()| tally)
    }
}

/// Such a process spends nearly all its time in verbs.
fn kill_a_caller(seed: u64) -> Result<()> {
    use std::io::Read;
    let mut child = Command::new(env::current_exe()?)
        .args(["callers", "--endless", "--seed", &(!seed).to_string()])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut output = child.stdout.take().context("no pipe")?;
    let started = output.read_exact(&mut [0]);
    thread::sleep(Duration::from_millis(Rng::with_seed(seed).u64(..300)));
    child.kill()?;
    let status = child.wait()?;
    ensure!(
        started.is_ok() && status.code().is_none(),
        "a caller ended with {status}"
    );
    Ok(())
}
