// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizes a kernel module's CQs over and over through debugfs, as an operator would.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io, time::Duration};

use anyhow::{Context, Result};
use nix::errno::Errno;

/// Each CQ goes through these multiples of its first ring, and so grows and shrinks.
const SCALES: [u32; 5] = [4, 2, 16, 8, 1];

#[derive(clap::Args)]
pub struct Churn {
    /// The device's directory in debugfs.
    device: PathBuf,
    /// The module whose CQs are resized.
    #[arg(long)]
    owner: String,
    /// Stops, with each CQ at its first size, once this file exists.
    #[arg(long)]
    until: PathBuf,
    /// Pauses this many milliseconds after each resize.
    #[arg(long, default_value_t = 0)]
    pause: u64,
    /// Resizes only while the count of packets in this file is changing.
    #[arg(long)]
    while_busy: Option<PathBuf>,
}

/// Turns the error of a CQ that has been destroyed into `None`.
fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    let errno = |error: &io::Error| error.raw_os_error().map(Errno::from_raw);
    match result {
        // debugfs fails I/O on a removed file with EIO.
        Err(error)
            if matches!(
                errno(&error),
                Some(Errno::ENOENT | Errno::ENODEV | Errno::EIO)
            ) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    let text = unless_gone(fs::read_to_string(path));
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.map(|text| text.trim().to_owned()))
}

fn write(path: &Path, size: u32) -> Result<()> {
    use io::Write;
    let file = fs::OpenOptions::new().write(true).open(path);
    unless_gone(file.and_then(|mut file| file.write_all(format!("{size}\n").as_bytes())))
        .with_context(|| format!("cannot write {size} to {}", path.display()))
        .map(drop)
}

impl Churn {
    /// The `size` file of each of the owner's CQs, and what it holds.
    fn sizes(&self) -> Result<Vec<(PathBuf, u32)>> {
        let directory = self.device.join("cq");
        let entries = fs::read_dir(&directory)
            .with_context(|| format!("cannot list {}", directory.display()))?;
        let mut sizes = Vec::new();
        for entry in entries {
            let cq = entry?.path();
            if read(&cq.join("owner"))?.as_ref() == Some(&self.owner) {
                let file = cq.join("size");
                if let Some(size) = read(&file)? {
                    sizes.push((file, size.parse()?));
                }
            }
        }
        Ok(sizes)
    }

    fn packets(&self) -> Result<Option<String>> {
        let count = |file: &PathBuf| {
            fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        };
        self.while_busy.as_ref().map(count).transpose()
    }

    pub fn run(&self) -> Result<()> {
        let pause = Duration::from_millis(self.pause);
        let mut first_sizes = HashMap::new();
        let mut packets = self.packets()?;
        let mut round = 0;
        while !self.until.exists() {
            let before = std::mem::replace(&mut packets, self.packets()?);
            if packets.is_some() && packets == before {
                std::thread::sleep(Duration::from_millis(10));
                continue;
            }
            for (file, size) in self.sizes()? {
                let first = *first_sizes.entry(file.clone()).or_insert(size);
                write(&file, (first + 1) * SCALES[round % SCALES.len()] - 1)?;
                std::thread::sleep(pause);
            }
            round += 1;
        }
        first_sizes
            .iter()
            .try_for_each(|(file, size)| write(file, *size))
    }
}
