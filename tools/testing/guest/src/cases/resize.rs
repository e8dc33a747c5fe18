// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Resizes of a user CQ in a known state.

use std::sync::Arc;

use anyhow::{anyhow, ensure, Context, Result};
use nix::errno::Errno;
use nix::sys::resource::{setrlimit, Resource};
use nix::unistd::{setuid, Uid};

use crate::rig::{self, Feeder, Link, PATIENCE, QUIET};
use crate::verbs::raw::{self, MthcaPd, RawCq};
use crate::verbs::{sys, Cq, Operation, Pd, Srq};

/// Resizes to `size`, which must be one less than a power of two.
fn resize(cq: &Cq, size: u32) -> Result<()> {
    cq.resize(size)
        .with_context(|| format!("cannot resize to {size}"))?;
    let got = cq.capacity();
    ensure!(got == size, "asked for {size} entries and got {got}");
    Ok(())
}

/// Checks that `attempt` fails with `errno`, and that the CQ then works and can be resized.
fn expect_refusal<T>(
    pd: &Arc<Pd>,
    errno: Errno,
    attempt: impl Fn(&Cq) -> Result<T, Errno>,
) -> Result<()> {
    let mut feeder = Feeder::new(pd, 15)?;
    feeder.advance(13)?;
    feeder.produce(8)?;
    let outcome = attempt(feeder.cq()).map(drop);
    ensure!(outcome == Err(errno), "expected {errno}, got {outcome:?}");
    ensure!(feeder.cq().capacity() == 15, "a refusal changed the size");
    feeder.exercise().context("after the refusal")?;
    feeder.produce(5)?;
    resize(feeder.cq(), 31).context("after the refusal")?;
    feeder.exercise()
}

pub fn resize_rounding() -> Result<()> {
    let mut feeder = Feeder::new(&rig::open()?, 7)?;
    feeder.produce(1)?;
    for (asked, size) in [(4, 7), (8, 15), (1, 1), (256, 511), (255, 255), (2, 3)] {
        feeder.cq().resize(asked)?;
        let got = feeder.cq().capacity();
        ensure!(got == size, "asked for {asked}, got {got} and not {size}");
    }
    feeder.exercise()
}

pub fn resize_every_position() -> Result<()> {
    const SLOTS: u32 = 8;
    let pd = rig::open()?;
    for start in 0..2 * SLOTS {
        for (pending, size) in [(0, 15), (3, 15), (7, 15), (0, 3), (1, 3), (3, 3)] {
            let attempt = || {
                let mut feeder = Feeder::new(&pd, SLOTS - 1)?;
                feeder.advance(start)?;
                feeder.produce(pending)?;
                resize(feeder.cq(), size)?;
                feeder.exercise()
            };
            attempt().with_context(|| format!("start {start}, {pending} pending, size {size}"))?;
        }
    }
    Ok(())
}

pub fn resize_back_to_back() -> Result<()> {
    let pd = rig::open()?;
    for pending in [0, 3] {
        let mut feeder = Feeder::new(&pd, 7)?;
        feeder.advance(6)?;
        feeder.produce(pending)?;
        for size in [63, 3, 15, 3, 31, 7] {
            resize(feeder.cq(), size)?;
        }
        feeder
            .exercise()
            .with_context(|| format!("{pending} pending"))?;
    }
    Ok(())
}

pub fn resize_keeps_arming() -> Result<()> {
    let mut feeder = Feeder::new(&rig::open()?, 7)?;
    let cq = feeder.cq().clone();
    for size in [63, 3] {
        cq.arm(false)?;
        resize(&cq, size)?;
        feeder.produce(1)?;
        ensure!(cq.wait(PATIENCE)?, "the resize to {size} disarmed the CQ");
        feeder.drain()?;
    }
    resize(&cq, 15)?;
    feeder.produce(1)?;
    ensure!(!cq.wait(QUIET)?, "a resize armed the CQ");
    feeder.drain()
}

pub fn resize_keeps_solicited_arming() -> Result<()> {
    let link = Link::new(&rig::open()?)?;
    let cq = &link.recv_cq;
    let deliver = |wr_id, operation| {
        link.responder.receive(wr_id, &[])?;
        link.requester.post(wr_id, operation, &[])?;
        rig::expect_success(cq, wr_id, sys::IBV_WC_RECV)
    };
    cq.arm(true)?;
    resize(cq, 255)?;
    deliver(0, Operation::Send)?;
    ensure!(!cq.wait(QUIET)?, "an unsolicited message raised an event");
    deliver(1, Operation::SolicitedSend)?;
    ensure!(cq.wait(PATIENCE)?, "a solicited message raised no event");
    Ok(())
}

pub fn resize_bad_size() -> Result<()> {
    let pd = rig::open()?;
    let too_many = pd.device.max_cqe()? + 1;
    for size in [0, too_many] {
        expect_refusal(&pd, Errno::EINVAL, |cq| cq.resize(size))
            .with_context(|| format!("size {size}"))?;
    }
    for size in [too_many, 1 << 31, u32::MAX] {
        expect_refusal(&pd, Errno::EINVAL, |cq| raw::resize_without_ring(cq, size))
            .with_context(|| format!("size {size}, past the provider"))?;
    }
    Ok(())
}

pub fn resize_below_pending() -> Result<()> {
    let pd = rig::open()?;
    for size in [1, 7] {
        expect_refusal(&pd, Errno::EINVAL, |cq| cq.resize(size))
            .with_context(|| format!("size {size}"))?;
    }
    Ok(())
}

pub fn resize_over_memlock() -> Result<()> {
    const LIMIT: u64 = 512 << 10;
    const NOBODY: u32 = 65534;
    setrlimit(Resource::RLIMIT_MEMLOCK, LIMIT, LIMIT)?;
    // Root may lock any amount.
    if Uid::effective().is_root() {
        setuid(Uid::from_raw(NOBODY))?;
    }
    // A ring of 1 MiB or more.
    expect_refusal(&rig::open()?, Errno::ENOMEM, |cq| cq.resize(32767))
}

pub fn resize_from_two_threads() -> Result<()> {
    let mut feeder = Feeder::new(&rig::open()?, 15)?;
    // The sets are disjoint, so every resize changes the ring however the threads interleave.
    let threads = [[31, 1023], [255, 63]].map(|sizes| {
        let cq = feeder.cq().clone();
        std::thread::spawn(move || {
            sizes.iter().cycle().take(50).try_for_each(|&size| {
                // The provider holds a spinlock throughout, so let the others have it.
                rig::nap();
                cq.resize(size)
            })
        })
    });
    while !threads.iter().all(|thread| thread.is_finished()) {
        feeder.produce(13)?;
        feeder.drain()?;
    }
    for thread in threads {
        thread.join().map_err(|_| anyhow!("a resizer panicked"))??;
    }
    let size = feeder.cq().capacity();
    ensure!([1023, 63].contains(&size), "neither thread ended on {size}");
    resize(feeder.cq(), 15)?;
    feeder.exercise()
}

pub fn resize_bad_lkey() -> Result<()> {
    let (ours, other) = (MthcaPd::new()?, MthcaPd::new()?);
    let cq = ours.create_cq(127, ours.register_ring(128)?)?;
    let good = ours.register_ring(512)?;
    for (what, lkey) in [
        ("another context's", other.register_ring(512)?),
        ("a too-short", ours.register_ring(511)?),
        ("a deregistered", ours.former_ring(512)?),
        ("an unregistered", good ^ 0x0055_0000),
    ] {
        let outcome = ours.resize_cq(cq, 511, lkey);
        ensure!(outcome == Err(Errno::EINVAL), "{what} key gave {outcome:?}");
    }
    let outcome = ours.resize_cq(cq, 511, good);
    ensure!(outcome == Ok(511), "a good key gave {outcome:?}");
    Ok(())
}

/// The kernel cannot take a resize back once it has failed to report it, so the ring must stay.
pub fn resize_bad_response() -> Result<()> {
    const ENTRIES: u32 = 4095;
    let pinned_kib = || -> Result<u32> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
        Ok(line
            .context("no VmPin")?
            .trim_end_matches("kB")
            .trim()
            .parse()?)
    };
    let cq = RawCq::new(127)?;
    let before = pinned_kib()?;
    let outcome = cq.resize_unreported(ENTRIES);
    ensure!(outcome == Err(Errno::EFAULT), "got {outcome:?}");
    let after = pinned_kib()?;
    ensure!(after >= before + 100, "pinned {before} KiB, then {after}");
    let again = cq.resize_without_ring(ENTRIES);
    ensure!(again == Ok(ENTRIES), "the CQ has not moved: {again:?}");
    Ok(())
}

pub fn resize_to_maximum() -> Result<()> {
    let pd = rig::open()?;
    let mut feeder = Feeder::new(&pd, 15)?;
    feeder.produce(9)?;
    resize(feeder.cq(), pd.device.max_cqe()?)?;
    feeder.produce(100)?;
    feeder.drain()?;
    feeder.produce(9)?;
    resize(feeder.cq(), 15)?;
    feeder.exercise()
}

/// The library owns the ring, and could not follow.
pub fn srq_cannot_grow() -> Result<()> {
    let pd = rig::open()?;
    let flags = pd.device.capability_flags()?;
    ensure!(
        flags & sys::IBV_DEVICE_SRQ_RESIZE == 0,
        "SRQ resize is advertised"
    );
    let srq = Srq::new(&pd, 7)?;
    let outcome = srq.grow(255);
    ensure!(outcome == Err(Errno::EINVAL), "got {outcome:?}");
    (0..7).try_for_each(|id| srq.receive(id, &[]))?;
    ensure!(srq.receive(7, &[]).is_err(), "the SRQ has grown");
    Ok(())
}
