// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory regions that are large, renamed or changed.

use std::{fs, sync::Arc};

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::pattern::pattern;
use crate::rig::{self, expect_failure, expect_success, Link};
use crate::verbs::{sys, Buffer, Mr, Operation, Pages, Pd};

const LEN: usize = 8192;
const MIB: usize = 1 << 20;

/// Checks that a peer's write to each of `offsets` lands there.
fn expect_writable(pd: &Arc<Pd>, target: &Mr, offsets: &[usize]) -> Result<()> {
    let (link, source) = (Link::new(pd)?, Mr::new(pd, LEN)?);
    for &offset in offsets {
        let (range, data) = (offset..offset + LEN, pattern(fastrand::u64(..), LEN));
        source.write(0, &data);
        let write = Operation::Write(target.remote(range.clone()));
        link.requester.post(1, write, &[source.local(0..LEN)])?;
        expect_success(&link.send_cq, 1, sys::IBV_WC_RDMA_WRITE)?;
        ensure!(target.read(range) == data, "wrong data at {offset:#x}");
    }
    Ok(())
}

fn expect_unwritable(pd: &Arc<Pd>, remote: sys::ibv_sge) -> Result<()> {
    let source = Mr::new(pd, LEN)?;
    expect_failure(
        pd,
        Operation::Write(remote),
        source.local(0..LEN),
        sys::IBV_WC_REM_ACCESS_ERR,
    )
}

/// Its list of pages is longer than one piece of context memory, and than one mailbox.
pub fn large_region() -> Result<()> {
    const SIZE: usize = 130 * MIB;
    let pd = rig::open()?;
    let region = Mr::new(&pd, SIZE)?;
    let mut offsets: Vec<_> = (0..SIZE - LEN).step_by(4 * MIB - 333).collect();
    offsets.push(SIZE - LEN);
    expect_writable(&pd, &region, &offsets)
}

pub fn region_address() -> Result<()> {
    let pd = rig::open()?;
    let buffer = Buffer::new(3 * LEN, Pages::Small)?;
    for (start, iova, flag) in [
        (0, 0, sys::IBV_ACCESS_ZERO_BASED),
        (77, 0xabcd_0000_1000 + 77, 0),
    ] {
        let region = Mr::over(
            &pd,
            &buffer,
            start..3 * LEN,
            Some(iova),
            Mr::READ_WRITE | flag,
        )?;
        expect_writable(&pd, &region, &[0, 2 * LEN - start])
            .with_context(|| format!("at {iova:#x}"))?;
    }
    Ok(())
}

/// Keeps the kernel's pool of huge pages filled while it exists.
struct HugePool;

impl HugePool {
    const FILE: &str = "/proc/sys/vm/nr_hugepages";
    const SIZE: usize = 32 * MIB;

    fn fill() -> Result<(Self, Arc<Buffer>)> {
        fs::write(Self::FILE, (Self::SIZE / (2 * MIB)).to_string())?;
        Ok((
            Self,
            Buffer::new(Self::SIZE, Pages::Huge).context("no huge pages")?,
        ))
    }
}

impl Drop for HugePool {
    fn drop(&mut self) {
        let _ = fs::write(Self::FILE, "0");
    }
}

pub fn huge_pages() -> Result<()> {
    let (pd, (_pool, buffer)) = (rig::open()?, HugePool::fill()?);
    let range = MIB + 77..HugePool::SIZE - 5;
    let offsets = [0, MIB - LEN / 2, 17 * MIB, range.len() - LEN];
    // The second address has another offset in a huge page, so only small pages can express it.
    for iova in [None, Some(0x5000 + 77)] {
        let region = Mr::over(&pd, &buffer, range.clone(), iova, Mr::READ_WRITE)?;
        expect_writable(&pd, &region, &offsets).with_context(|| format!("at {iova:x?}"))?;
    }
    Ok(())
}

/// ConnectX can translate 2^20 pages in a guest, so this much fits only in huge ones.
pub fn huge_pages_save_entries() -> Result<()> {
    const REGIONS: usize = (4096 << 20) / HugePool::SIZE + 1;
    let (pd, (_pool, buffer)) = (rig::open()?, HugePool::fill()?);
    let mut regions = Vec::new();
    for count in 0..REGIONS {
        let region = Mr::over(&pd, &buffer, 0..HugePool::SIZE, None, Mr::READ_WRITE);
        regions.push(region.with_context(|| format!("after {count} regions"))?);
    }
    expect_writable(&pd, &regions[REGIONS - 1], &[HugePool::SIZE - LEN])
}

pub fn reregistration() -> Result<()> {
    let pd = rig::open()?;
    let mut region = Mr::with_access(&pd, LEN, 0)?;
    expect_unwritable(&pd, region.remote(0..LEN))?;
    region.change(None, None, Some(Mr::READ_WRITE))?;
    expect_writable(&pd, &region, &[0]).context("with more access")?;

    let other = Pd::new(&pd.device)?;
    region.change(Some(&other), None, None)?;
    expect_writable(&other, &region, &[0]).context("in another PD")?;
    expect_unwritable(&pd, region.remote(0..LEN)).context("in the first PD")?;

    let before = region.remote(0..LEN);
    region.change(Some(&pd), Some(&Buffer::new(5 * LEN, Pages::Small)?), None)?;
    expect_writable(&pd, &region, &[0, 4 * LEN]).context("over other memory")?;
    expect_unwritable(&pd, before).context("over the first memory")?;

    region.change(None, None, Some(sys::IBV_ACCESS_LOCAL_WRITE))?;
    expect_unwritable(&pd, region.remote(0..LEN)).context("with less access")?;

    let mut constant = Mr::over(&pd, &Buffer::new(LEN, Pages::ReadOnly)?, 0..LEN, None, 0)?;
    let outcome = constant.change(None, None, Some(Mr::READ_WRITE));
    ensure!(
        outcome == Err(Errno::EACCES),
        "read-only memory gave {outcome:?}"
    );
    Ok(())
}

pub fn failed_reregistration() -> Result<()> {
    let pd = rig::open()?;
    let mut region = Mr::new(&pd, LEN)?;
    let outcome = region.change(None, Some(&Buffer::new(LEN, Pages::ReadOnly)?), None);
    ensure!(
        outcome == Err(Errno::EFAULT),
        "read-only memory gave {outcome:?}"
    );
    expect_writable(&pd, &region, &[0])
}
