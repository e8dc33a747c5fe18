// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loopback fixtures for the cases.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};
use nix::unistd::{seteuid, Uid};

use crate::verbs::{
    sys, Completion, Cq, Device, Event, Mr, Operation, Pd, Qp, QpAttr, QpSpec, Sge,
};

/// How long to wait for what must happen. Generous, since a guest may be emulated on a busy host.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How long to watch for what must not happen.
pub const QUIET: Duration = Duration::from_millis(200);

pub const OTHER_PORT: u8 = 2;
/// A LID that the subnet manager gives to no port.
pub const NOWHERE: u16 = 0xbeef;

pub fn open() -> Result<Arc<Pd>> {
    let device = Device::open().context("cannot open an RDMA device")?;
    device.address().context("port 1 is not ACTIVE")?;
    Ok(Pd::new(&device)?)
}

/// Runs `body` with no privileges in effect.
pub fn unprivileged<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    const NOBODY: Uid = Uid::from_raw(65534);
    let own = Uid::effective();
    seteuid(NOBODY)?;
    let result = body();
    seteuid(own)?;
    result
}

/// Gives the processor up between polls.
pub fn nap() {
    std::thread::sleep(Duration::from_micros(100));
}

pub fn await_until(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !done()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        nap();
    }
    Ok(())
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

/// Checks that a request on a new link fails with `status`, and that the one behind it is flushed.
pub fn expect_failure(
    pd: &Arc<Pd>,
    operation: Operation<'_>,
    local: Sge,
    status: sys::ibv_wc_status,
) -> Result<()> {
    let link = Link::new(pd)?;
    link.requester.post(1, operation, &[local])?;
    link.requester.post(2, Operation::Send, &[])?;
    expect(&link.send_cq, 1, status)?;
    expect(&link.send_cq, 2, sys::IBV_WC_WR_FLUSH_ERR).map(drop)
}

pub fn expect_state(qp: &Qp, state: sys::ibv_qp_state) -> Result<()> {
    let found = qp.query()?.qp_state;
    ensure!(found == state, "the QP is in state {found}, not {state}");
    Ok(())
}

/// Takes events until one is `wanted`, or none comes for `timeout`.
fn find_event(
    device: &Device,
    timeout: Duration,
    wanted: impl Fn(&Event) -> bool,
) -> Result<Option<Event>> {
    loop {
        match device.next_event(timeout)? {
            Some(event) if !wanted(&event) => {}
            found => return Ok(found),
        }
    }
}

/// Waits for an event of the context's own objects. Those of ports may come at any time.
pub fn next_event(device: &Device) -> Result<Event> {
    find_event(device, PATIENCE, |event| event.port.is_none())?.context("no event came")
}

pub fn expect_no_event(device: &Device) -> Result<()> {
    let event = find_event(device, QUIET, |event| event.port.is_none())?;
    ensure!(event.is_none(), "unexpected {event:?}");
    Ok(())
}

/// Waits for the next event of `qp`, or else of something other than a QP, which must be `kind`.
pub fn expect_event(device: &Device, kind: sys::ibv_event_type, qp: Option<&Qp>) -> Result<()> {
    let qp = qp.map(Qp::number);
    let found = find_event(device, PATIENCE, |event| {
        (event.qp, event.port) == (qp, None)
    })?;
    ensure!(
        found.is_some_and(|event| event.kind == kind),
        "expected event {kind}, got {found:?}"
    );
    Ok(())
}

pub fn expect_port_event(device: &Device, kind: sys::ibv_event_type, port: u8) -> Result<()> {
    let found = find_event(device, PATIENCE, |event| {
        (event.kind, event.port) == (kind, Some(port))
    })?;
    ensure!(found.is_some(), "port {port} had no event {kind}");
    Ok(())
}

/// Adds a global route, from the port's GID `sgid_index` to `raw`.
pub fn global(path: sys::ibv_ah_attr, sgid_index: u8, raw: [u8; 16]) -> sys::ibv_ah_attr {
    let grh = sys::ibv_global_route {
        dgid: sys::ibv_gid { raw },
        sgid_index,
        flow_label: 0x5_4321,
        hop_limit: 9,
        traffic_class: 0xa4,
    };
    sys::ibv_ah_attr {
        is_global: 1,
        grh,
        ..path
    }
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

/// Two QPs of one device, connected to each other.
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
        Self::of(spec, sys::IBV_QPT_RC, |requester, _| {
            requester.rnr_retry = rnr_retry
        })
    }

    /// Connects new QPs on port 1, unless `adjust` changes the requester's or responder's attributes.
    pub fn of(
        spec: &QpSpec,
        kind: sys::ibv_qp_type,
        adjust: impl FnOnce(&mut QpAttr, &mut QpAttr),
    ) -> Result<Self> {
        let unshared = QpSpec {
            srq: None,
            ..spec.clone()
        };
        Self::from_qps(
            spec,
            [Qp::new(&unshared, kind)?, Qp::new(spec, kind)?],
            adjust,
        )
    }

    /// Likewise, for two QPs of `spec` that are in the RESET state.
    pub fn from_qps(
        spec: &QpSpec,
        [requester, responder]: [Qp; 2],
        adjust: impl FnOnce(&mut QpAttr, &mut QpAttr),
    ) -> Result<Self> {
        let here = Qp::settings(spec.pd.device.address()?);
        let [mut out, mut back] = [&responder, &requester].map(|peer| QpAttr {
            dest_qp_num: peer.number(),
            ..here
        });
        adjust(&mut out, &mut back);
        requester.advance(&Qp::START, out)?;
        responder.advance(&Qp::START, back)?;
        Ok(Self {
            requester,
            responder,
            send_cq: spec.send_cq.clone(),
            recv_cq: spec.recv_cq.clone(),
        })
    }

    /// Passes one empty message, and takes both of its completions.
    pub fn exchange(&self, wr_id: u64) -> Result<()> {
        self.responder.receive(wr_id, &[])?;
        self.requester.post(wr_id, Operation::Send, &[])?;
        expect_success(&self.send_cq, wr_id, sys::IBV_WC_SEND)?;
        expect_success(&self.recv_cq, wr_id, sys::IBV_WC_RECV).map(drop)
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
