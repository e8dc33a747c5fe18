// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs scenarios in several labs at once.

mod batch;
mod report;
mod session;

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::ValueEnum;
use mlxrs_lab::{build, Driver, Kernel};
use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::store::Store;
pub use batch::{Batch, Shard};
pub use report::Report;
use report::{Origin, Record};

/// How many labs run at once.
#[derive(Clone, Copy, clap::Args)]
pub struct Jobs {
    /// How many labs run at once. Each needs about one core and 2 GiB.
    #[arg(long, value_name = "N", default_value = "2")]
    jobs: NonZeroUsize,
}

impl Jobs {
    /// Starts the items in their order, and returns the results in that order too.
    pub fn map<T: Sync, R: Send>(
        self,
        items: &[T],
        work: impl Fn(&T) -> R + Sync,
    ) -> Result<Vec<R>> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.jobs.get());
        let numbered = items.iter().enumerate().par_bridge();
        let mut results: Vec<_> = pool
            .build()?
            .install(|| numbered.map(|(index, item)| (index, work(item))).collect());
        results.sort_by_key(|&(index, _)| index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// What earlier runs have left, and where this one leaves its results.
struct Memory {
    cache: Store,
    journal: Store,
    is_used: bool,
}

impl Memory {
    fn recall(&self, batch: &Batch<'_>) -> Option<Record> {
        let stores = [
            (&self.journal, Origin::Resumed),
            (&self.cache, Origin::Cached),
        ];
        let recall = |(store, origin): (&Store, _)| {
            let record = store.get(&batch.key())?;
            Some(Record { origin, ..record })
        };
        stores.into_iter().filter(|_| self.is_used).find_map(recall)
    }

    /// The journal has failures too, so that an interruption gives none a second chance.
    fn keep(&self, batch: &Batch<'_>, record: &Record) -> Result<()> {
        let key = batch.key();
        let setup = &batch.setup;
        let is_all_c = setup.drivers == [Driver::C] && !setup.has_our_provider();
        match is_all_c && setup.is_stock() && record.passed() {
            true => self.cache.put(&key, record)?,
            false => self.cache.remove(&key),
        }
        self.journal.put(&key, record)
    }
}

/// With `reuse`, a batch is not run if an interrupted run has finished it, or if it has only the C
/// drivers and has passed before, with the same inputs.
pub fn run(batches: &[Batch<'_>], jobs: Jobs, reuse: bool) -> Result<Report> {
    let scenarios = batches.iter().flat_map(|batch| &batch.scenarios);
    let packages: BTreeSet<_> = scenarios.flat_map(|it| &it.packages).copied().collect();
    build::packages(&Vec::from_iter(packages))?;
    let mut kernels = Kernel::value_variants().to_vec();
    kernels.retain(|&kernel| batches.iter().any(|batch| batch.setup.kernel == kernel));
    let memory = Memory {
        journal: Store::journal(&kernels)?,
        cache: Store::of_c_drivers()?,
        is_used: reuse,
    };

    let start = std::time::Instant::now();
    let records = jobs.map(batches, |batch| match memory.recall(batch) {
        Some(record) => {
            println!("{record}");
            Ok(record)
        }
        None => {
            let record = session::run(batch);
            memory.keep(batch, &record).map(|()| record)
        }
    })?;
    let records = records.into_iter().collect::<Result<_>>()?;
    for batch in batches {
        memory.journal.remove(&batch.key());
    }
    Ok(Report {
        records,
        elapsed: start.elapsed(),
    })
}
