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
        Verdict, //
    },
    stats::Traffic,
    xdp::Program,
    Feature,
    Rtnl,
    VlanProtocol, //
};
use queue::ethernet::cq::{
    Fault,
    Frame, //
};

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

/// Counts what goes wrong in a ring.
struct Faults {
    /// The QP has failed, and would only flush what is posted again.
    is_stopped: bool,
    counters: Arc<RxCounters>,
    reporter: Reporter,
}

impl Faults {
    #[cold]
    fn bad_cqe(&mut self, fault: Fault) {
        self.is_stopped |= matches!(fault, Fault::Failed(_));
        self.counters.bad_cqe.add(1);
        self.reporter.report("receive", fault);
    }

    #[cold]
    fn lost_frame(&self, error: Error) {
        match error == ENOMEM {
            true => self.counters.no_memory.add(1),
            false => self.counters.bad_length.add(1),
        }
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

    #[inline(always)]
    fn poll(&mut self, poll: &Poll, budget: u32) -> u32 {
        match self.forwarder.is_some() {
            true => self.receive::<true>(poll, budget),
            false => self.receive::<false>(poll, budget),
        }
    }

    #[inline(never)]
    fn receive<const XDP: bool>(&mut self, poll: &Poll, budget: u32) -> u32 {
        let (cq, ring, faults) = (&self.cq, &self.qp.ring, &mut self.faults);
        let mut forwarder = self.forwarder.as_deref_mut().filter(|_| XDP);
        if let Some(forwarder) = forwarder.as_mut().filter(|it| !it.is_idle()) {
            forwarder.reap(|fault| {
                faults.counters.bad_cqe.add(1);
                faults.reporter.report("XDP send", fault);
            });
        }
        let Some(mut receiver) = self.buffers.receiver(poll) else {
            return 0;
        };

        let start = cq.counter();
        let (mut next, limit) = (start, start.wrapping_add(budget));
        let (mut bytes, mut bad, mut verified, mut dropped) = (0u64, 0u32, 0u32, 0u32);
        while next != limit {
            let Some(cqe) = cq.get(next) else { break };
            let counter = next;
            next = next.wrapping_add(1);
            let frame = match cqe.received() {
                Ok(frame) => frame,
                Err(fault) => {
                    faults.bad_cqe(fault);
                    bad = bad.wrapping_add(1);
                    continue;
                }
            };
            let repost = |place, address| ring.replace(counter, place, address);
            let verdict = match XDP {
                true => receiver.run_program(counter, frame.length(), repost),
                false => (receiver.take(counter, frame.length(), repost)).map(Verdict::Pass),
            };
            match verdict {
                Ok(Verdict::Pass(packet)) => {
                    let is_verified = self.offloads.deliver(packet, &frame);
                    verified = verified.wrapping_add(is_verified.into());
                }
                Ok(Verdict::Dropped) => dropped = dropped.wrapping_add(1),
                Ok(Verdict::Redirected) => faults.counters.xdp_redirect.add(1),
                Ok(Verdict::Aborted) => faults.counters.xdp_aborted.add(1),
                Ok(Verdict::Transmit(frame)) => {
                    if forwarder.as_mut().is_some_and(|it| it.send(frame)) {
                        faults.counters.xdp_tx.add(1);
                    } else {
                        faults.counters.xdp_tx_full.add(1);
                        receiver.report_unsent();
                    }
                }
                Err(error) => {
                    faults.lost_frame(error);
                    bad = bad.wrapping_add(1);
                    continue;
                }
            }
            bytes = bytes.wrapping_add(frame.length().into());
        }

        if let Some(forwarder) = forwarder {
            forwarder.flush();
            faults.counters.xdp_drop.add(dropped.into());
        }
        cq.report(next);
        if !faults.is_stopped {
            ring.post_all(next);
        }
        let done = next.wrapping_sub(start);
        let packets = done.wrapping_sub(bad).into();
        faults.counters.traffic.add(Traffic { packets, bytes });
        faults.counters.checksum_good.add(verified.into());
        done
    }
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
