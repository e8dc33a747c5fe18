// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When and where completions are announced, and their timestamps.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

use crate::rig::{self, expect_success, Feeder, Link, PATIENCE, QUIET};
use crate::verbs::{sys, Cq, Device, Operation, QpSpec};

/// The time from the first of `burst` completions to their event.
fn time_event(feeder: &mut Feeder, burst: u32) -> Result<Duration> {
    feeder.cq().arm(false)?;
    let start = Instant::now();
    feeder.produce(burst)?;
    let came = feeder.cq().wait(PATIENCE)?;
    let waited = start.elapsed();
    ensure!(came, "no event after {burst} completions");
    feeder.drain().map(|()| waited)
}

/// A busy host can delay an event but not hasten it. So a moderated one must never be early, while
/// the others must be so at times.
pub fn moderation() -> Result<()> {
    const COUNT: u16 = 2;
    const PERIOD: u16 = 65_000;
    // The guest's clock and the device's are not the same one.
    let period = Duration::from_micros(PERIOD.into()).mul_f32(0.9);
    let mut feeder = Feeder::new(&rig::open()?, 7)?;
    let (mut early_by_count, mut early_when_off) = (0, 0);
    rig::await_until("events that do not wait for the period", || {
        feeder.cq().moderate(COUNT, PERIOD)?;
        let waited = time_event(&mut feeder, 1)?;
        ensure!(waited >= period, "a moderated event came after {waited:?}");
        early_by_count += u32::from(time_event(&mut feeder, COUNT.into())? < period);
        feeder.cq().moderate(0, 0)?;
        early_when_off += u32::from(time_event(&mut feeder, 1)? < period);
        Ok(early_by_count.min(early_when_off) >= 5)
    })
}

pub fn timestamps() -> Result<()> {
    let pd = rig::open()?;
    let (device, attr) = (&pd.device, pd.device.query()?);
    let spec = QpSpec {
        recv_cq: Cq::with_timestamps(device, 7)?,
        ..rig::spec(&pd, 4, 4)?
    };
    let link = Link::with(&spec, 0)?;
    let clock = || anyhow::Ok(device.clock()? & attr.completion_timestamp_mask);

    for wr_id in 0..3 {
        link.responder.receive(wr_id, &[])?;
        let before = clock()?;
        link.requester.post(wr_id, Operation::Send, &[])?;
        expect_success(&link.send_cq, wr_id, sys::IBV_WC_SEND)?;
        let after = clock()?;
        let (found, stamp) = link.recv_cq.poll_timestamp()?.context("no completion")?;
        ensure!(found == wr_id, "request {found} completed, not {wr_id}");
        ensure!(
            (before..=after).contains(&stamp),
            "{stamp} is not from {before} to {after}"
        );
    }

    let start = Instant::now();
    let before = clock()?;
    std::thread::sleep(QUIET);
    let ticks = clock()? - before;
    let measured = Duration::from_micros(1000 * ticks / attr.hca_core_clock.max(1));
    let possible = QUIET.mul_f32(0.9)..start.elapsed().mul_f32(1.1);
    ensure!(
        possible.contains(&measured),
        "the clock took {possible:?} for {measured:?}"
    );
    Ok(())
}

/// How often each of the device's MSI-X interrupts has fired.
fn interrupt_counts(device: &Device) -> Result<BTreeMap<String, u64>> {
    let mut counts = BTreeMap::new();
    for entry in fs::read_dir(device.directory().join("device/msi_irqs"))? {
        let irq = entry?.file_name().to_string_lossy().into_owned();
        let text = fs::read_to_string(format!("/sys/kernel/irq/{irq}/per_cpu_count"))?;
        let per_cpu = text.trim().split(',').map(str::parse::<u64>);
        counts.insert(irq, per_cpu.sum::<Result<_, _>>()?);
    }
    Ok(counts)
}

/// Each vector has an interrupt of its own.
pub fn completion_vectors() -> Result<()> {
    const EVENTS: u64 = 40;
    let pd = rig::open()?;
    let (device, vectors) = (&pd.device, pd.device.completion_vectors());
    ensure!(
        Cq::on_vector(device, 7, vectors).is_err(),
        "vector {vectors} of {vectors} exists"
    );

    let mut taken = Vec::new();
    for vector in 0..vectors {
        let spec = QpSpec {
            recv_cq: Cq::on_vector(device, 7, vector)?,
            ..rig::spec(&pd, 4, 4)?
        };
        let (link, before) = (Link::with(&spec, 0)?, interrupt_counts(device)?);
        for wr_id in 0..EVENTS {
            link.recv_cq.arm(false)?;
            link.exchange(wr_id)?;
            ensure!(link.recv_cq.wait(PATIENCE)?, "no event on vector {vector}");
        }
        let mut rises = interrupt_counts(device)?;
        rises
            .iter_mut()
            .for_each(|(irq, count)| *count -= before[irq]);
        // One interrupt may serve two events, and others fire meanwhile.
        let candidates = rises
            .iter()
            .filter(|&(irq, &rise)| rise >= EVENTS / 2 && !taken.contains(irq));
        let (irq, _) = candidates
            .min_by_key(|(_, rise)| rise.abs_diff(EVENTS))
            .with_context(|| {
                format!("vector {vector} fired {rises:?}, and {taken:?} are others'")
            })?;
        taken.push(irq.clone());
    }
    Ok(())
}

/// As a completion handler does that opens a connection.
pub fn qp_created_while_polling() -> Result<()> {
    let pd = rig::open()?;
    let cq = Cq::with_timestamps(&pd.device, 8)?;
    let spec = QpSpec {
        send_cq: cq.clone(),
        ..rig::spec(&pd, 4, 4)?
    };
    let (first, mut second) = (Link::with(&spec, 0)?, None);
    first.responder.receive(1, &[])?;
    first.requester.post(1, Operation::Send, &[])?;
    rig::await_until("a completion", || {
        Ok(cq
            .poll_timestamp_while(|| second = Some(Link::with(&spec, 0)))?
            .is_some())
    })?;
    rig::take(&spec.recv_cq, 1)?;
    second.ok_or(nix::errno::Errno::ENOENT)??.exchange(2)
}
