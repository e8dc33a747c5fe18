// SPDX-License-Identifier: GPL-2.0 OR MIT

//! CQ resizes under two-way RC traffic, with every completion accounted for.
//!
//! Each end has one QP, whose sends and receives share the CQ that it resizes. Both kinds of
//! request are numbered in their `wr_id`; a message also carries its number as immediate data, and
//! has a length and payload that follow from it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, sync::Arc};

use anyhow::{anyhow, ensure, Context, Result};

use crate::pattern::pattern;
use crate::rig::{self, PATIENCE, QUIET};
use crate::sequence::Sequence;
use crate::verbs::{sys, Address, Completion, Cq, Mr, Operation, Qp, QpSpec};

const SEND_WINDOW: u64 = 16;
const RECV_WINDOW: u64 = 45;
const DOOMED_REQUESTS: u32 = 2;
/// The smallest size holds every request that can be outstanding.
const SIZES: [u32; 6] = [63, 127, 255, 511, 1023, 4095];
const MESSAGES_PER_RESIZE: u64 = 8;
const SLOT: usize = 2048;
/// Marks the `wr_id` of a receive.
const RECEIVE: u64 = 1 << 63;
/// The `wr_id` of requests on a short-lived QP, which may or may not be seen to complete.
const DOOMED: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Plan {
    /// At each end.
    pub resizes: u32,
    pub qp_churn: bool,
}

/// What was measured at one end, or at both.
#[derive(Default)]
pub struct Report {
    grown: u64,
    shrunk: u64,
    with_pending: u64,
    qps_destroyed: u64,
    completions: u64,
    lost: u64,
    repeated: u64,
    reordered: u64,
    corrupt: u64,
    /// Why the traffic stopped early.
    failure: Option<anyhow::Error>,
}

impl Report {
    pub fn verdict(self) -> Result<()> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let faults = self.lost + self.repeated + self.reordered + self.corrupt;
        ensure!(faults == 0, "{faults} completions went wrong");
        Ok(())
    }

    fn merge(self, other: Self) -> Self {
        Self {
            grown: self.grown + other.grown,
            shrunk: self.shrunk + other.shrunk,
            with_pending: self.with_pending + other.with_pending,
            qps_destroyed: self.qps_destroyed + other.qps_destroyed,
            completions: self.completions + other.completions,
            lost: self.lost + other.lost,
            repeated: self.repeated + other.repeated,
            reordered: self.reordered + other.reordered,
            corrupt: self.corrupt + other.corrupt,
            failure: self.failure.or(other.failure),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [
            ("resizes", self.grown + self.shrunk),
            ("grown", self.grown),
            ("shrunk", self.shrunk),
            ("with_pending", self.with_pending),
            ("qps_destroyed", self.qps_destroyed),
            ("completions", self.completions),
            ("lost", self.lost),
            ("repeated", self.repeated),
            ("reordered", self.reordered),
            ("corrupt", self.corrupt),
        ]
        .iter()
        .try_for_each(|(name, count)| writeln!(f, "{name} {count}"))
    }
}

fn message(number: u64) -> Vec<u8> {
    pattern(number, 1 + (number as usize * 389) % SLOT)
}

fn slot(number: u64, window: u64) -> usize {
    (number % window) as usize * SLOT
}

/// Sends `ours` to the other end and returns its counterpart, so it is also a barrier.
fn exchange(peer: &mut (impl Read + Write), ours: u64) -> Result<u64> {
    let mut theirs = [0; 8];
    peer.write_all(&ours.to_be_bytes())
        .and_then(|()| peer.read_exact(&mut theirs))
        .context("the other end has gone")?;
    Ok(u64::from_be_bytes(theirs))
}

fn exchange_gid(peer: &mut (impl Read + Write), ours: [u8; 16]) -> Result<[u8; 16]> {
    let ours = u128::from_be_bytes(ours);
    let high = exchange(peer, (ours >> 64) as u64)?;
    let low = exchange(peer, ours as u64)?;
    Ok(((u128::from(high) << 64) | u128::from(low)).to_be_bytes())
}

struct End {
    qp: Qp,
    spec: QpSpec,
    cq: Arc<Cq>,
    outbox: Mr,
    inbox: Mr,
    sends_posted: u64,
    receives_posted: u64,
    sends: Sequence,
    receives: Sequence,
    report: Report,
}

impl End {
    fn connect(peer: &mut (impl Read + Write)) -> Result<Self> {
        let pd = rig::open()?;
        let cq = Cq::new(&pd.device, SIZES[0])?;
        let spec = QpSpec {
            pd: pd.clone(),
            send_cq: cq.clone(),
            recv_cq: cq.clone(),
            srq: None,
            depth: RECV_WINDOW as u32,
        };
        let mut end = Self {
            qp: Qp::reliable(&spec)?,
            spec,
            cq,
            outbox: Mr::new(&pd, SEND_WINDOW as usize * SLOT)?,
            inbox: Mr::new(&pd, RECV_WINDOW as usize * SLOT)?,
            sends_posted: 0,
            receives_posted: 0,
            sends: Sequence::default(),
            receives: Sequence::default(),
            report: Report::default(),
        };
        let own = pd.device.address()?;
        let lid = exchange(peer, own.lid.into())?.try_into()?;
        let gid = own.gid.map(|gid| exchange_gid(peer, gid)).transpose()?;
        let qp = exchange(peer, end.qp.number().into())?.try_into()?;
        end.qp
            .connect(Address { lid, gid }, qp, Qp::RETRY_FOREVER)?;
        end.refill()?;
        Ok(end)
    }

    fn refill(&mut self) -> Result<()> {
        while self.receives_posted < self.receives.reached() + RECV_WINDOW {
            let start = slot(self.receives_posted, RECV_WINDOW);
            let target = self.inbox.local(start..start + SLOT);
            self.qp.receive(RECEIVE | self.receives_posted, &[target])?;
            self.receives_posted += 1;
        }
        Ok(())
    }

    fn send(&mut self, count: u64) -> Result<()> {
        for number in self.sends_posted..self.sends_posted + count {
            let (start, data) = (slot(number, SEND_WINDOW), message(number));
            self.outbox.write(start, &data);
            let source = self.outbox.local(start..start + data.len());
            let send = Operation::SendWithImmediate(number as u32);
            self.qp.post(number, send, &[source])?;
            self.sends_posted += 1;
        }
        Ok(())
    }

    fn account(&mut self, wc: &Completion) -> Result<()> {
        ensure!(wc.status == sys::IBV_WC_SUCCESS, "a request failed: {wc:?}");
        self.report.completions += 1;
        let number = wc.wr_id & !RECEIVE;
        let intact = if wc.wr_id & RECEIVE == 0 {
            self.sends.observe(number, self.sends_posted);
            wc.opcode == sys::IBV_WC_SEND
        } else {
            self.receives.observe(number, self.receives_posted);
            let (start, data) = (slot(number, RECV_WINDOW), message(number));
            wc.opcode == sys::IBV_WC_RECV
                && wc.immediate == Some(number as u32)
                && wc.len == data.len()
                && self.inbox.read(start..start + data.len()) == data
        };
        self.report.corrupt += u64::from(!intact);
        Ok(())
    }

    /// Polls once, and tells whether anything was there.
    fn poll(&mut self) -> Result<bool> {
        let batch = self.cq.poll(SEND_WINDOW as usize)?;
        let mut ours = batch.iter().filter(|wc| wc.wr_id != DOOMED);
        ours.try_for_each(|wc| self.account(wc))?;
        self.refill()?;
        Ok(!batch.is_empty())
    }

    /// Polls until the CQ is empty and `done` holds.
    fn poll_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<()> {
        let mut progress = Instant::now();
        loop {
            if self.poll()? {
                progress = Instant::now();
            } else if done(self) {
                return Ok(());
            } else {
                ensure!(progress.elapsed() < PATIENCE, "the traffic has stalled");
                rig::nap();
            }
        }
    }

    /// Resizes once in the middle of a burst.
    ///
    /// With `await_pending` it first waits for a completion event. The CQ was empty when it was
    /// armed, so that proves a completion to be pending without taking it.
    fn round(&mut self, size: u32, await_pending: bool) -> Result<()> {
        self.poll_until(|end| {
            end.sends_posted + MESSAGES_PER_RESIZE <= end.sends.reached() + SEND_WINDOW
        })?;
        if await_pending {
            self.cq.arm(false)?;
            self.send(MESSAGES_PER_RESIZE / 2)?;
            ensure!(self.cq.wait(PATIENCE)?, "no completion event came");
            self.send(MESSAGES_PER_RESIZE / 2)?;
        } else {
            self.send(MESSAGES_PER_RESIZE)?;
        }

        let before = self.cq.capacity();
        self.cq
            .resize(size)
            .with_context(|| format!("cannot resize from {before} to {size}"))?;
        let after = self.cq.capacity();
        ensure!(after == size, "asked for {size} entries and got {after}");
        self.report.grown += u64::from(after > before);
        self.report.shrunk += u64::from(after < before);
        self.report.with_pending += u64::from(self.poll()? && await_pending && after != before);
        Ok(())
    }

    fn run(&mut self, resizes: u32, messages_due: u64) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(resizes.into());
        let mut index = 0;
        for round in 0..resizes {
            index = (index + rng.usize(1..SIZES.len())) % SIZES.len();
            self.round(SIZES[index], round % 4 != 3)?;
        }
        self.poll_until(|end| {
            end.sends.reached() == end.sends_posted && end.receives.reached() >= messages_due
        })?;
        // A repeat of the last completions would come after them.
        std::thread::sleep(QUIET);
        self.poll_until(|_| true)
    }
}

/// Creates and destroys QPs as `spec` describes until `stop` hangs up, and returns how many.
fn churn_qps(spec: &QpSpec, stop: &Receiver<()>) -> Result<u64> {
    let mut destroyed = 0;
    while stop.recv_timeout(Duration::from_millis(40)) == Err(RecvTimeoutError::Timeout) {
        let qp = Qp::reliable(spec)?;
        (0..DOOMED_REQUESTS).try_for_each(|_| qp.receive(DOOMED, &[]))?;
        qp.move_to_error()?;
        destroyed += 1;
    }
    Ok(destroyed)
}

/// Runs one end. `peer` leads to the other, and carries only addresses and totals.
pub fn with_peer(mut peer: impl Read + Write, plan: Plan) -> Result<Report> {
    let mut end = End::connect(&mut peer)?;
    let messages_due = exchange(&mut peer, u64::from(plan.resizes) * MESSAGES_PER_RESIZE)?;
    let (running, stop) = mpsc::channel();
    let spec = plan.qp_churn.then(|| end.spec.clone());
    let churn = spec.map(|spec| std::thread::spawn(move || churn_qps(&spec, &stop)));
    end.report.failure = end.run(plan.resizes, messages_due).err();
    drop(running);
    if let Some(churn) = churn {
        end.report.qps_destroyed = churn.join().map_err(|_| anyhow!("a thread panicked"))??;
    }
    let sent_to_us = exchange(&mut peer, end.sends_posted)?;

    let mut report = end.report;
    for faults in [
        end.sends.faults(end.sends_posted),
        end.receives.faults(sent_to_us),
    ] {
        report.lost += faults.lost;
        report.repeated += faults.repeated;
        report.reordered += faults.reordered;
        report.corrupt += faults.unknown;
    }
    Ok(report)
}

/// Runs both ends on one port.
pub fn on_loopback(plan: Plan) -> Result<Report> {
    let (left, right) = UnixStream::pair()?;
    let other = std::thread::spawn(move || with_peer(right, plan));
    let ours = with_peer(left, plan);
    let theirs = other.join().map_err(|_| anyhow!("one end panicked"))?;
    Ok(ours?.merge(theirs?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_fault_at_either_end_fails_the_run() {
        let faults: [fn(&mut Report); 5] = [
            |report| report.lost = 1,
            |report| report.repeated = 1,
            |report| report.reordered = 1,
            |report| report.corrupt = 1,
            |report| report.failure = Some(anyhow!("stalled")),
        ];
        for fault in faults {
            let mut faulty = Report::default();
            fault(&mut faulty);
            assert!(Report::default().merge(faulty).verdict().is_err());
        }
        assert!(Report::default().verdict().is_ok());
    }
}
