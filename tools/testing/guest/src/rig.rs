// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loopback fixtures for the cases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

use crate::verbs::{sys, Completion, Cq, Device, Mr, Operation, Pd, Qp, QpSpec};

/// How long to wait for what must happen. Generous, since a guest may be emulated on a busy host.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long to watch for what must not happen.
pub const QUIET: Duration = Duration::from_millis(200);

pub fn open() -> Result<Arc<Pd>> {
    let device = Device::open().context("cannot open an RDMA device")?;
    device.address().context("port 1 is not ACTIVE")?;
    Ok(Pd::new(&device)?)
}

/// Gives the processor up between polls.
pub fn nap() {
    std::thread::sleep(Duration::from_micros(100));
}

/// Waits for exactly `count` completions.
pub fn take(cq: &Cq, count: usize) -> Result<Vec<Completion>> {
    let deadline = Instant::now() + PATIENCE;
    let mut taken = cq.poll(count)?;
    while taken.len() < count {
        let got = taken.len();
        ensure!(Instant::now() < deadline, "{got} of {count} completions");
        nap();
        taken.extend(cq.poll(count - got)?);
    }
    Ok(taken)
}

/// Waits for the next completion, which must be of request `wr_id` and have `status`.
pub fn expect(cq: &Cq, wr_id: u64, status: sys::ibv_wc_status) -> Result<Completion> {
    let wc = take(cq, 1).with_context(|| format!("waiting for request {wr_id}"))?[0];
    ensure!(
        (wc.wr_id, wc.status) == (wr_id, status),
        "expected request {wr_id} with status {status}, got {wc:?}"
    );
    Ok(wc)
}

/// Waits for the next completion, which must be a successful `opcode` of request `wr_id`.
pub fn expect_success(cq: &Cq, wr_id: u64, opcode: sys::ibv_wc_opcode) -> Result<Completion> {
    let wc = expect(cq, wr_id, sys::IBV_WC_SUCCESS)?;
    ensure!(wc.opcode == opcode, "expected opcode {opcode}, got {wc:?}");
    Ok(wc)
}

pub fn expect_empty(cq: &Cq) -> Result<()> {
    let extra = cq.poll(1)?;
    ensure!(extra.is_empty(), "unexpected completion {extra:?}");
    Ok(())
}

/// Describes QPs with a new CQ for each direction.
pub fn spec(pd: &Arc<Pd>, depth: u32, recv_entries: u32) -> Result<QpSpec> {
    Ok(QpSpec {
        pd: pd.clone(),
        send_cq: Cq::new(&pd.device, depth)?,
        recv_cq: Cq::new(&pd.device, recv_entries)?,
        srq: None,
        depth,
    })
}

/// Two RC QPs on one port, connected to each other.
pub struct Link {
    pub requester: Qp,
    pub responder: Qp,
    pub send_cq: Arc<Cq>,
    pub recv_cq: Arc<Cq>,
}

impl Link {
    pub fn new(pd: &Arc<Pd>) -> Result<Self> {
        Self::with(&spec(pd, 32, 32)?, Qp::RETRY_FOREVER)
    }

    pub fn with(spec: &QpSpec, rnr_retry: u8) -> Result<Self> {
        let here = spec.pd.device.address()?;
        let requester = Qp::reliable(&QpSpec {
            srq: None,
            ..spec.clone()
        })?;
        let responder = Qp::reliable(spec)?;
        requester.connect(here, responder.number(), rnr_retry)?;
        responder.connect(here, requester.number(), rnr_retry)?;
        Ok(Self {
            requester,
            responder,
            send_cq: spec.send_cq.clone(),
            recv_cq: spec.recv_cq.clone(),
        })
    }
}

/// Puts an exact number of completions on a CQ without polling it.
///
/// The CQ takes a link's receives; the sends complete on another CQ, and tell when they are there.
/// A provider derives a receive's `wr_id` from its own count, so the immediate data and length,
/// which come from the CQE, are numbered too.
pub struct Feeder {
    link: Link,
    mr: Mr,
    produced: u32,
    consumed: u32,
}

impl Feeder {
    /// The most completions that may be pending.
    const DEPTH: u32 = 128;
    const MAX_LEN: usize = 61;

    pub fn new(pd: &Arc<Pd>, entries: u32) -> Result<Self> {
        Ok(Self {
            link: Link::with(&spec(pd, Self::DEPTH, entries)?, Qp::RETRY_FOREVER)?,
            mr: Mr::new(pd, 2 * Self::MAX_LEN)?,
            produced: 0,
            consumed: 0,
        })
    }

    pub fn cq(&self) -> &Arc<Cq> {
        &self.link.recv_cq
    }

    fn len(number: u32) -> usize {
        1 + number as usize % Self::MAX_LEN
    }

    /// Starts `count` messages, and does not wait for them.
    pub fn start(&mut self, count: u32) -> Result<()> {
        for number in self.produced..self.produced + count {
            let target = self.mr.local(Self::MAX_LEN..2 * Self::MAX_LEN);
            let source = self.mr.local(0..Self::len(number));
            let send = Operation::SendWithImmediate(number);
            self.link.responder.receive(number.into(), &[target])?;
            self.link.requester.post(number.into(), send, &[source])?;
        }
        self.produced += count;
        Ok(())
    }

    /// Adds `count` pending completions.
    pub fn produce(&mut self, count: u32) -> Result<()> {
        self.start(count)?;
        for wc in take(&self.link.send_cq, count as usize)? {
            ensure!(wc.status == sys::IBV_WC_SUCCESS, "a send failed: {wc:?}");
        }
        Ok(())
    }

    /// Polls every pending completion, and checks that each is there once and in order.
    pub fn drain(&mut self) -> Result<()> {
        let pending = self.produced - self.consumed;
        for wc in take(self.cq(), pending as usize)? {
            let number = self.consumed;
            ensure!(
                wc.status == sys::IBV_WC_SUCCESS
                    && wc.wr_id == u64::from(number)
                    && wc.immediate == Some(number)
                    && wc.len == Self::len(number),
                "expected completion {number}, got {wc:?}"
            );
            self.consumed += 1;
        }
        expect_empty(self.cq())
    }

    /// Moves the consumer on by `count` entries.
    pub fn advance(&mut self, mut count: u32) -> Result<()> {
        while count > 0 {
            let step = count.min(self.cq().capacity()).min(Self::DEPTH);
            self.produce(step)?;
            self.drain()?;
            count -= step;
        }
        Ok(())
    }

    /// Fills the CQ to its reported size and drains it, then goes on for two more laps.
    pub fn exercise(&mut self) -> Result<()> {
        let capacity = self.cq().capacity();
        self.produce(capacity - (self.produced - self.consumed))?;
        self.drain()?;
        self.advance(2 * (capacity + 1))
    }
}
