// SPDX-License-Identifier: GPL-2.0

//! The ring of a receive queue.
//!
//! The CQE at a counter is that of the WQE at the same counter, and each WQE is posted again as
//! soon as its CQE has been read.

use super::{
    context::{
        Context,
        Reporter, //
    },
    forward::Forwarder, //
};
use crate::{
    clock::Clock,
    counters::RxCounters, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    ethernet::{
        cq::Cq,
        qp::{
            ReceiveQp,
            ReceiveShape, //
        }, //
    },
    rings::DmaSlot, //
};
use net::{
    rx::{
        self,
        Buffers,
        Incoming,
        Poll,
        Receiver,
        Runner,
        Verdict, //
    },
    stats::Traffic,
    xdp::{
        HashKind,
        Metadata,
        Program, //
    },
    Feature,
    Rtnl,
    VlanProtocol, //
};
use queue::ethernet::cq::{
    Fault,
    Frame, //
};
use support::cold_path;

/// What the stack is told about each frame.
struct Offloads {
    checksums: bool,
    hashes: bool,
    strips_vlan: bool,
    clock: Option<Arc<Clock>>,
}

impl Offloads {
    /// Hands `packet` to the stack. Returns whether its checksum was vouched for.
    #[inline(always)]
    fn deliver(&self, mut packet: Incoming<'_>, frame: &Frame<DmaSlot<'_>>) -> bool {
        let is_verified = self.checksums && frame.is_verified();
        if is_verified {
            packet.set_checksum_verified();
        }
        if self.hashes {
            packet.set_hash(frame.hash(), is_verified);
        }
        if self.strips_vlan {
            if let Some(tag) = frame.tag() {
                let protocol = match tag.is_service {
                    true => VlanProtocol::Service,
                    false => VlanProtocol::Customer,
                };
                packet.set_vlan_tag(protocol, tag.control);
            }
        } else if let Some(clock) = &self.clock {
            packet.set_timestamp(clock.time_of(frame.cqe.timestamp()).unwrap_or(0));
        }
        packet.deliver();
        is_verified
    }
}

/// The CQEs of a ring, as an XDP program can ask about them.
struct Hints<'a> {
    cq: &'a Cq,
    offloads: &'a Offloads,
}

impl Metadata for Hints<'_> {
    fn hash(&self, counter: u32) -> Option<(u32, HashKind)> {
        let frame = self.cq.received(counter).filter(|_| self.offloads.hashes)?;
        let ((ipv4, ipv6), (tcp, udp)) = (frame.networks(), frame.transports());
        Some((
            frame.hash(),
            HashKind {
                ipv4,
                ipv6,
                tcp,
                udp,
            },
        ))
    }

    fn timestamp(&self, counter: u32) -> Option<i64> {
        self.offloads
            .clock
            .as_ref()?
            .time_of(self.cq.get(counter)?.timestamp())
    }
}

/// How far one poll has come.
#[derive(Default)]
struct Tally {
    /// The counter of the next CQE.
    next: u32,
    /// Of the good frames.
    bytes: u32,
    verified: u32,
    bad: u32,
}

impl Tally {
    #[inline(always)]
    fn at(next: u32) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    #[inline(always)]
    fn add(&mut self, length: u32, is_verified: bool) {
        self.next = self.next.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(length);
        self.verified = self.verified.wrapping_add(is_verified.into());
    }

    #[inline(always)]
    fn add_bad(&mut self) {
        self.next = self.next.wrapping_add(1);
        self.bad = self.bad.wrapping_add(1);
    }
}

/// Counts what goes wrong in a ring.
struct Faults {
    /// The QP has failed, and would only flush what is posted again.
    is_stopped: bool,
    counters: Arc<RxCounters>,
    reporter: Reporter,
}

impl Faults {
    /// Steps past the next CQE if it is a bad one. A good one that has only just come is left for the
    /// next poll, which arming the CQ brings about.
    #[inline(always)]
    fn skip_bad_cqe(&mut self, cq: &Cq, tally: &mut Tally) -> bool {
        let Some(Err(fault)) = cq.get(tally.next).map(|cqe| cqe.check(false)) else {
            return false;
        };
        self.is_stopped |= matches!(fault, Fault::Failed(_));
        self.counters.bad_cqe.add(1);
        self.reporter.report("receive", fault);
        tally.add_bad();
        true
    }

    #[inline(always)]
    fn skip_lost_frame(&self, error: Error, tally: &mut Tally) {
        cold_path();
        match error == ENOMEM {
            true => self.counters.no_memory.add(1),
            false => self.counters.bad_length.add(1),
        }
        tally.add_bad();
    }
}

/// The fields are in the order of teardown.
pub(crate) struct RxRing {
    qp: ReceiveQp,
    cq: Cq,
    forwarder: Option<KBox<Forwarder>>,
    buffers: Buffers,
    offloads: Offloads,
    faults: Faults,
}

impl RxRing {
    /// Creates the ring of `queue`, which is number `index`, and fills it.
    #[inline(never)]
    pub(crate) fn new(
        rtnl: &Rtnl,
        context: &Context<'_>,
        (index, queue): (usize, &rx::Queue<RxRings>),
        counters: &Arc<RxCounters>,
    ) -> Result<KBox<Self>> {
        let config = context.config;
        let (slots, layout) = (config.ring_sizes.rx, config.buffer_layout()?);
        let mut buffers = Buffers::new(rtnl, queue, slots, layout)?;
        buffers.set_program(config.program.clone());
        let forwarder = (config.program.is_some())
            .then(|| Forwarder::new(context, index, queue.waker()))
            .transpose()?;
        let cq = context.cq(index, slots, config.timestamping.rx, queue.waker())?;
        let shape = ReceiveShape {
            slots,
            buffers: layout.buffers(),
            capacity: layout.capacity(),
        };
        let wqes = (shape, |counter| buffers.addresses(counter));
        let ring = Self {
            qp: ReceiveQp::new(context.qpns, index, wqes, config.strips_vlan(), &cq)?,
            cq,
            forwarder,
            buffers,
            offloads: Offloads {
                checksums: config.features.contains(Feature::RxChecksum),
                hashes: config.features.contains(Feature::RxHash),
                strips_vlan: config.strips_vlan(),
                clock: config.timestamping.rx.then(|| context.clock.clone()),
            },
            faults: Faults {
                is_stopped: false,
                counters: counters.clone(),
                reporter: context.reporter(),
            },
        };
        Ok(KBox::new(ring, GFP_KERNEL)?)
    }

    pub(crate) fn cqn(&self) -> u32 {
        self.cq.number()
    }

    /// Whether all that the adapter has received here has been dealt with.
    pub(crate) fn is_drained(&self) -> bool {
        self.cq.waiting(1) == 0 && self.forwarder.as_deref().is_none_or(Forwarder::is_idle)
    }

    #[inline(never)]
    fn poll(&mut self, poll: &Poll, budget: u32) -> u32 {
        let start = self.cq.counter();
        let limit = start.wrapping_add(budget);
        let tally = match self.forwarder.is_some() {
            true => self.receive_for_xdp(poll, limit),
            false => self.receive(poll, limit),
        };
        self.cq.report(tally.next);
        if !self.faults.is_stopped {
            self.qp.ring.post_all(tally.next);
        }
        let (done, counters) = (tally.next.wrapping_sub(start), &self.faults.counters);
        counters.traffic.add(Traffic {
            packets: done.wrapping_sub(tally.bad).into(),
            bytes: tally.bytes.into(),
        });
        counters.checksum_good.add(tally.verified.into());
        done
    }

    /// Hands the stack the frames before counter `limit`.
    #[inline(always)]
    fn receive(&mut self, poll: &Poll, limit: u32) -> Tally {
        let (cq, ring) = (&self.cq, &self.qp.ring);
        let mut tally = Tally::at(cq.counter());
        let Some(mut receiver) = Receiver::new(&mut self.buffers, poll) else {
            return tally;
        };
        while tally.next != limit {
            let counter = tally.next;
            let Some(frame) = cq.received(counter) else {
                match self.faults.skip_bad_cqe(cq, &mut tally) {
                    true => continue,
                    false => break,
                }
            };
            let repost = move |place, address| ring.replace(counter, place, address);
            match receiver.take(counter, frame.length(), repost) {
                Ok(packet) => {
                    let is_verified = self.offloads.deliver(packet, &frame);
                    tally.add(frame.length(), is_verified);
                }
                Err(error) => self.faults.skip_lost_frame(error, &mut tally),
            }
        }
        tally
    }

    /// Shows the XDP program the frames before counter `limit`.
    #[inline(never)]
    fn receive_for_xdp(&mut self, poll: &Poll, limit: u32) -> Tally {
        let (cq, ring, faults) = (&self.cq, &self.qp.ring, &mut self.faults);
        let mut tally = Tally::at(cq.counter());
        let hints = Hints {
            cq,
            offloads: &self.offloads,
        };
        let runner = Receiver::new(&mut self.buffers, poll).and_then(|it| Runner::new(it, &hints));
        let (Some(mut runner), Some(forwarder)) = (runner, &mut self.forwarder) else {
            return tally;
        };
        if !forwarder.is_idle() {
            forwarder.reap(|fault| {
                faults.counters.bad_cqe.add(1);
                faults.reporter.report("XDP send", fault);
            });
        }
        loop {
            let start = tally.next;
            let has_verdict = skip_dropped(cq, &mut runner, &mut tally, limit);
            let counter = tally.next;
            faults
                .counters
                .xdp_drop
                .add(counter.wrapping_sub(start).into());
            let Some(frame) = cq.received(counter).filter(|_| has_verdict) else {
                match counter != limit && faults.skip_bad_cqe(cq, &mut tally) {
                    true => continue,
                    false => break,
                }
            };
            let mut is_verified = false;
            match runner.verdict(|place, address| ring.replace(counter, place, address)) {
                Ok(Verdict::Pass(packet)) => is_verified = self.offloads.deliver(packet, &frame),
                Ok(Verdict::Redirected) => faults.counters.xdp_redirect.add(1),
                Ok(Verdict::Aborted) => faults.counters.xdp_aborted.add(1),
                Ok(Verdict::Transmit(frame)) => {
                    if forwarder.send(frame) {
                        faults.counters.xdp_tx.add(1);
                    } else {
                        faults.counters.xdp_tx_full.add(1);
                        runner.report_unsent();
                    }
                }
                Err(error) => {
                    faults.skip_lost_frame(error, &mut tally);
                    continue;
                }
            }
            tally.add(frame.length(), is_verified);
        }
        forwarder.flush();
        tally
    }
}

/// Goes on for as long as the program drops frames. Returns `true` if it has stopped at one that
/// needs a verdict.
#[inline(never)]
fn skip_dropped(cq: &Cq, runner: &mut Runner<'_>, tally: &mut Tally, limit: u32) -> bool {
    let (mut next, mut bytes, mut has_verdict) = (tally.next, tally.bytes, false);
    while next != limit {
        let Some(frame) = cq.received(next) else {
            break;
        };
        if !runner.drops(next, frame.length()) {
            has_verdict = true;
            break;
        }
        (next, bytes) = (next.wrapping_add(1), bytes.wrapping_add(frame.length()));
    }
    (tally.next, tally.bytes) = (next, bytes);
    has_verdict
}

/// What a receive queue polls: its ring, and for a while the one that this has replaced.
pub(crate) struct RxRings {
    pub(crate) current: KBox<RxRing>,
    pub(crate) previous: Option<KBox<RxRing>>,
}

impl RxRings {
    /// Makes `new` the current ring. If there was still a previous one, that is returned.
    pub(crate) fn succeed(&mut self, new: KBox<RxRing>) -> Option<KBox<RxRing>> {
        self.previous.replace(mem::replace(&mut self.current, new))
    }

    /// Exchanges the XDP program of a ring that has one.
    pub(crate) fn set_program(&mut self, program: &Program) {
        self.current.buffers.set_program(Some(program.clone()));
    }
}

impl rx::Ring for RxRings {
    #[inline(always)]
    fn poll(&mut self, poll: &Poll, budget: u32) -> u32 {
        let Some(previous) = &mut self.previous else {
            return self.current.poll(poll, budget);
        };
        // Whatever came before a frame of the new ring is in the old ring by the time that frame can
        // be seen. So looking at the new ring first keeps each flow in order.
        let waiting = self.current.cq.waiting(budget);
        let done = previous.poll(poll, budget);
        done + self.current.poll(poll, waiting.min(budget - done))
    }

    #[inline(always)]
    fn arm(&mut self) {
        self.current.cq.arm();
        if let Some(previous) = &self.previous {
            previous.cq.arm();
        }
    }
}
