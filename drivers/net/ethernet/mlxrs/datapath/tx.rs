// SPDX-License-Identifier: GPL-2.0

//! The ring of a transmit queue.

use super::context::{
    Context,
    Reporter, //
};
use crate::{
    clock::Clock,
    counters::TxCounters, //
};
use hca::wqe::UNIT;
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::ethernet::{
    cq::Cq,
    qp::{
        Role,
        SendQp, //
    },
    uar::BlueFlame, //
};
use net::{
    tx::{
        self,
        Completions,
        Loaded,
        Mapped,
        Outgoing, //
    },
    VlanProtocol, //
};
use queue::ethernet::{
    cq::Fault,
    send::{
        self,
        Block,
        Offloads,
        Tag,
        Wqe, //
    }, //
};

/// The most CQEs that one poll takes.
const POLL_LIMIT: u32 = 256;

/// The fields are in the order of teardown.
pub(crate) struct TxRing {
    qp: SendQp,
    /// The most units that firmware allows in a WQE, and the most segments.
    max_units: usize,
    max_segments: u32,
    /// Whether that leaves room for a frame of [`send::MAX_INLINE`] bytes, in two segments.
    can_inline: bool,
    /// The clock, if packets can be stamped.
    clock: Option<Arc<Clock>>,
    counters: Arc<TxCounters>,
    reporter: Reporter,
}

impl TxRing {
    /// Creates the ring of `queue`, which is number `index`. Also returns its CQN.
    #[inline(never)]
    pub(crate) fn load(
        context: &Context<'_>,
        (index, queue): (usize, &tx::Queue<Self>),
        counters: &Arc<TxCounters>,
    ) -> Result<(Loaded<Self>, u32)> {
        let (blocks, stamps) = (context.config.ring_sizes.tx, context.config.timestamping.tx);
        let cq = context.cq(index, blocks, stamps, queue.waker())?;
        let (qp, blueflame) = SendQp::new(context.qpns, (Role::Send, index), blocks, &cq)?;
        let (dev, cqn) = (&context.port.hca().caps.dev, cq.number());
        let max_units = (usize::from(dev.max_send_wqe_size()) / UNIT).min(send::MAX_UNITS as usize);
        let max_segments = dev.max_send_segments().into();
        let ring = Self {
            qp,
            max_units,
            max_segments,
            can_inline: max_units >= 2 * send::BLOCK_UNITS && max_segments >= 2,
            clock: stamps.then(|| context.clock.clone()),
            counters: counters.clone(),
            reporter: context.reporter(),
        };
        Ok((queue.load(blocks, ring, blueflame, cq)?, cqn))
    }

    #[inline(always)]
    fn announce(&self, ends_batch: bool) {
        match ends_batch {
            true => self.qp.doorbell.ring(),
            false => self.counters.xmit_more.add(1),
        }
    }

    /// Sends a packet that needs no tag.
    #[inline(always)]
    fn post(
        &self,
        blueflame: &mut Option<BlueFlame>,
        packet: Mapped<'_>,
        wqe: Wqe,
        checksum: bool,
    ) {
        let committed = packet.commit(wqe.blocks(), self.clock.is_some());
        // BlueFlame saves the adapter a read. Behind other packets that gains nothing, and it costs
        // the CPU more than a doorbell.
        if committed.was_idle && committed.ends_batch {
            if let Some(blueflame) = blueflame {
                return self.post_blueflame(blueflame, wqe, checksum);
            }
        }
        let offloads = Offloads {
            checksum,
            tag: None,
        };
        self.qp.ring.post(wqe, offloads);
        self.announce(committed.ends_batch);
    }

    #[inline(never)]
    fn post_blueflame(&self, blueflame: &mut BlueFlame, wqe: Wqe, checksum: bool) {
        let mut blocks = [Block::default(); BlueFlame::MAX_BLOCKS];
        let blocks = &mut blocks[..BlueFlame::MAX_BLOCKS.min(wqe.blocks().into())];
        (self.qp.ring).post_blueflame(wqe, checksum, self.qp.number(), blocks);
        blueflame.send(blocks);
        self.counters.blueflame.add(1);
    }

    /// Sends any packet. The usual one has a shorter way.
    #[inline(never)]
    fn send_any(&self, mut packet: Outgoing<'_>) -> Result {
        if packet.length() < send::MIN_FRAME {
            packet = packet.pad(send::MIN_FRAME)?;
        }
        let offloads = Offloads {
            checksum: packet.needs_checksum(),
            tag: packet.vlan_tag().map(|(protocol, control)| Tag {
                is_service: protocol == VlanProtocol::Service,
                control,
            }),
        };
        let counter = packet.counter();
        let packet = packet.map()?;
        let lso = (packet.segmentation()).map(|it| (it.headers, it.segment_size));
        let segments = packet.segment_count();
        let units = send::units(lso.map(|(headers, _)| headers.len()), segments);
        if units > self.max_units || !(1..=self.max_segments).contains(&segments) {
            return Err(EMSGSIZE);
        }
        if lso.is_some() {
            self.counters.tso.add(1);
        }
        let wqe = self.qp.ring.build(counter, lso, packet.segments());
        let committed = packet.commit(wqe.blocks(), self.clock.is_some());
        self.qp.ring.post(wqe, offloads);
        self.announce(committed.ends_batch);
        Ok(())
    }

    /// Takes CQEs one by one, as timestamps and errors need. Returns how far it has come.
    #[inline(never)]
    fn complete_each(
        &self,
        cq: &Cq,
        (mut counter, limit): (u32, u32),
        packets: &mut Completions<'_>,
    ) -> u32 {
        while let Some(cqe) = cq.get(counter).filter(|_| counter != limit) {
            counter = counter.wrapping_add(1);
            let outcome = cqe.check(true).inspect_err(|&fault| self.bad_cqe(fault));
            let time = || {
                outcome
                    .ok()
                    .and(self.clock.as_ref()?.time_of(cqe.timestamp()))
            };
            if outcome != Err(Fault::Garbled) && !packets.free_through(cqe.wqe(), time) {
                self.bad_cqe(Fault::Garbled);
            }
        }
        counter
    }

    #[cold]
    fn bad_cqe(&self, fault: Fault) {
        self.counters.completed.bad_cqe.add(1);
        self.reporter.report("send", fault);
    }
}

impl tx::Ring for TxRing {
    type Sender = Option<BlueFlame>;
    type Completer = Cq;

    const MAX_SPAN: u16 = send::MAX_BLOCKS;
    const SPARE_SLOTS: u16 = send::SPARE_BLOCKS;

    #[inline(always)]
    fn send(&self, blueflame: &mut Option<BlueFlame>, packet: Outgoing<'_>) -> Result {
        if !packet.is_simple() || packet.vlan_tag().is_some() || packet.length() < send::MIN_FRAME {
            return self.send_any(packet);
        }
        let (counter, checksum) = (packet.counter(), packet.needs_checksum());
        // A copy spares the adapter a read, and an IOMMU two changes.
        if packet.head().len() <= send::MAX_INLINE && self.can_inline {
            let wqe = self.qp.ring.build_inline(counter, packet.head());
            self.post(blueflame, packet.map_nothing(), wqe, checksum);
        } else {
            let (packet, segment) = packet.map_simple()?;
            let wqe = self.qp.ring.build_simple(counter, segment);
            self.post(blueflame, packet, wqe, checksum);
        }
        Ok(())
    }

    fn flush(&self, _blueflame: &mut Option<BlueFlame>) {
        self.qp.doorbell.ring();
    }

    #[inline(always)]
    fn complete(&self, cq: &mut Cq, packets: &mut Completions<'_>) -> bool {
        let (mut counter, tail) = (cq.counter(), packets.tail());
        let limit = counter.wrapping_add(POLL_LIMIT);
        if self.clock.is_none() {
            // The last success stands for those before it.
            while counter != limit && cq.sent(counter).is_some() {
                counter = counter.wrapping_add(1);
            }
            let last = cq
                .sent(counter.wrapping_sub(1))
                .filter(|_| counter != cq.counter());
            if last.is_some_and(|cqe| !packets.free_through(cqe.wqe(), || None)) {
                self.bad_cqe(Fault::Garbled);
            }
        }
        if counter != limit && cq.get(counter).is_some() {
            counter = self.complete_each(cq, (counter, limit), packets);
        }
        // The CQ must have its slots back before the sender can use those of the ring again.
        cq.report(counter);
        self.qp.ring.stamp(tail, packets.tail());
        self.counters.completed.traffic.add(packets.traffic());
        counter == limit
    }

    #[inline(always)]
    fn arm(&self, cq: &mut Cq) {
        cq.arm();
    }
}
