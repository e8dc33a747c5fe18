// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What mlxrs and this process hold at one moment.

use std::fs;

use anyhow::{ensure, Context, Result};

/// The kernel's line about the memory that this process has pinned.
pub fn pinned() -> Result<String> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find(|line| line.starts_with("VmPin:"));
    Ok(line.context("no VmPin")?.to_owned())
}

pub struct Usage {
    /// The driver's `resources` files.
    tables: String,
    pinned: String,
}

impl Usage {
    pub fn now() -> Result<Self> {
        let mut tables = String::new();
        for adapter in fs::read_dir("/sys/kernel/debug/mlxrs").context("mlxrs is not loaded")? {
            tables += &fs::read_to_string(adapter?.path().join("resources"))?;
        }
        let pinned = pinned()?;
        Ok(Self { tables, pinned })
    }

    pub fn context_chunks(&self) -> u64 {
        let count = |line: &str| line.strip_prefix("icm_chunks ")?.parse().ok();
        self.tables.lines().find_map(count).unwrap_or(0)
    }

    /// Pinned pages are left out, as Arbel keeps a context's pages of records until it closes.
    pub fn expect_tables(&self, earlier: &Self) -> Result<()> {
        let (now, then) = (&self.tables, &earlier.tables);
        ensure!(now == then, "in use now:\n{now}and before:\n{then}");
        Ok(())
    }

    pub fn expect(&self, earlier: &Self) -> Result<()> {
        let (now, then) = (&self.pinned, &earlier.pinned);
        ensure!(now == then, "{now} after {then}");
        self.expect_tables(earlier)
    }
}
