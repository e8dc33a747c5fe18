// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a process with mapped queues sees of a device that is taken away.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::rig::{self, Feeder};
use crate::verbs::{raw, sys, Cq, Mr, Pd};

/// Longer than a firmware command takes to time out.
const PATIENCE: Duration = Duration::from_secs(200);
const QUEUES: usize = 20;

#[derive(clap::Args)]
pub struct Outlive {
    /// Creates this file once the queues exist. Remove it once the device has been unregistered.
    flag: PathBuf,
}

impl Outlive {
    pub fn run(&self) -> Result<()> {
        let pd = rig::open()?;
        let feeders = (0..QUEUES).map(|_| Feeder::new(&pd, 15));
        let mut feeders = feeders.collect::<Result<Vec<_>>>()?;
        feeders.iter_mut().try_for_each(|it| it.produce(3))?;
        fs::write(&self.flag, "")?;

        let next_event = || pd.device.next_event(PATIENCE)?.context("no fatal event");
        while next_event()?.kind != sys::IBV_EVENT_DEVICE_FATAL {}
        while self.flag.exists() {
            std::thread::sleep(rig::QUIET);
        }

        for (verb, outcome) in [
            ("alloc_pd", Pd::new(&pd.device).map(drop)),
            ("reg_mr", Mr::new(&pd, 1).map(drop)),
            ("create_cq", Cq::new(&pd.device, 1).map(drop)),
            ("resize_cq", feeders[0].cq().resize(255)),
        ] {
            ensure!(outcome.is_err(), "{verb} succeeded");
        }
        let outcome = pd.device.port(1).map(drop);
        ensure!(outcome == Err(Errno::EIO), "query_port gave {outcome:?}");

        let pages = raw::doorbell_pages_are_memory()?;
        let harmless = !pages.is_empty() && !pages.contains(&false);
        ensure!(harmless, "doorbell pages that are memory: {pages:?}");
        // What had completed is still there, and nothing more happens.
        for feeder in &mut feeders {
            feeder.drain()?;
            feeder.start(1)?;
        }
        std::thread::sleep(rig::QUIET);
        feeders.iter().try_for_each(|it| rig::expect_empty(it.cq()))
    }
}
