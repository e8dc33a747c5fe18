// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Send queues.
//!
//! To post a chain, start a [`Batch`]. For each request get a [`WqeBuilder`], call one of its
//! operations, and [commit](SendQueue::commit) the result. Then [ring](SendQueue::ring) the batch.
//! The caller counts the outstanding requests, and checks lists against the layout's `max_sge`.

use crate::{
    error::cold_path,
    layout::Transport,
    memory::{Records, Ring, Slot, Uar},
    segment::{self, HeaderWords, SgList, Sge},
    wq::{Batch, Doorbells, WorkQueue},
    wqe::{Datagram, Extended, Wqe, WqeBuilder},
    Error, Result,
};
use core::marker::PhantomData;
use hca::{
    packet::ICRC_SIZE,
    wqe::{InlineSegment, SendFlags, SendOpcode},
};

/// The fewest units in the slot of a send queue, on any chip.
pub const MIN_SEND_UNITS: usize = 4;

/// How a chip takes send WQEs.
pub trait SendFormat {
    /// Whether the adapter may fetch a WQE before it is handed over.
    const READS_AHEAD: bool;
    /// The most WQEs that one doorbell announces, if there is a limit.
    const SENDS_PER_DOORBELL: Option<u32>;

    /// Makes the queue and its doorbell record empty.
    fn reset_sq(wq: &WorkQueue<impl Ring>, records: &impl Records);

    /// The flags that every WQE of such a QP has.
    fn standing_flags(transport: Transport) -> SendFlags;

    /// The segments that carry the headers of a ready-made packet.
    fn header_segments(packet: &Packet<'_>) -> HeaderWords;

    /// Builds the WQE of an operation that not every chip has.
    #[inline(always)]
    fn extended(_builder: WqeBuilder<impl Slot, impl SgList>, _operation: Extended) -> Result<Wqe> {
        Err(Error::Invalid)
    }

    /// Builds the WQE of a large send, which leaves as datagrams of `headers` and `mss` bytes more.
    #[inline(always)]
    fn lso(
        _builder: WqeBuilder<impl Slot, impl SgList>,
        _to: Datagram<'_>,
        _headers: &[u8],
        _mss: u32,
    ) -> Result<Wqe> {
        Err(Error::Invalid)
    }

    /// Fills in the first unit of `slot`, which is that of `counter`, and lets the adapter have it.
    fn hand_over<S: Slot>(
        wq: &WorkQueue<impl Ring>,
        slot: S,
        counter: u32,
        wqe: &Wqe,
        starts_batch: bool,
    );

    /// Announces a batch.
    fn ring_sq(
        wq: &WorkQueue<impl Ring>,
        doorbells: &Doorbells<impl Uar, impl Records>,
        batch: &Batch<Wqe>,
    );
}

/// A packet of QP0 or QP1, whose headers software has built.
pub struct Packet<'a> {
    /// The headers and any immediate data.
    pub headers: &'a [u32],
    /// Only a RoCE frame has one. Its headers end in the middle of their last word.
    pub priority: Option<u8>,
    /// A copy of `headers`, if the QP's layout has `packet_headers`.
    pub copy: Sge,
    /// The packet has immediate data.
    pub has_immediate: bool,
    /// The flags that route it: `vl15`, `keep_source_lid`, `service_level` and `dlid`, or RoCE's.
    pub route: SendFlags,
}

/// Builds the WQE of a ready-made packet.
pub fn packet<F: SendFormat>(
    builder: WqeBuilder<impl Slot, impl SgList>,
    packet: &Packet<'_>,
) -> Wqe {
    let (slot, segments) = (builder.slot, F::header_segments(packet));
    let list = 1 + segments.words().len().div_ceil(4);
    let end = list + segment::list_units(builder.sges);
    // Room for the invariant CRC, which the adapter fills in.
    let crc = InlineSegment::zeroed()
        .with_is_inline(true)
        .with_length(ICRC_SIZE as u16);
    segment::put(slot, end, crc.words(), F::READS_AHEAD);
    segment::gather(slot, list, builder.sges, F::READS_AHEAD);
    segment::put(slot, 1, segments.words(), F::READS_AHEAD);

    let opcode = match packet.has_immediate {
        true => SendOpcode::SEND_IMMEDIATE,
        false => SendOpcode::SEND,
    };
    let wqe = builder.describe(opcode, end + 1, 0);
    Wqe {
        priority: packet.priority.unwrap_or(0),
        flags: packet.route.with_signaled(wqe.flags.signaled()),
        ..wqe
    }
}

/// The send queue of a QP.
pub struct SendQueue<F, R> {
    /// Its memory.
    pub wq: WorkQueue<R>,
    /// The QP's service.
    pub transport: Transport,
    standing_flags: u32,
    format: PhantomData<fn() -> F>,
}

impl<F: SendFormat, R: Ring> SendQueue<F, R> {
    /// Wraps memory, which must be [reset](Self::reset) before the adapter hears of it.
    pub fn new(wq: WorkQueue<R>, transport: Transport, signal_all: bool) -> Self {
        let [standing_flags, _] = *F::standing_flags(transport)
            .with_signaled(signal_all)
            .words();
        Self {
            wq,
            transport,
            standing_flags,
            format: PhantomData,
        }
    }

    /// Makes the queue empty. The QP must be in the reset state.
    pub fn reset(&self, records: &impl Records) {
        F::reset_sq(&self.wq, records);
    }

    /// Starts a WQE in `slot`, with the [`option`](crate::wqe::option) bits in `options`.
    #[inline(always)]
    pub fn builder<S: Slot, L: SgList>(&self, slot: S, sges: L, options: u32) -> WqeBuilder<S, L> {
        WqeBuilder {
            slot,
            sges,
            options,
            standing_flags: self.standing_flags,
            reliable: matches!(self.transport, Transport::Rc | Transport::XrcInitiator),
            reads_ahead: F::READS_AHEAD,
        }
    }

    /// Lets the adapter have the WQE that was built in `slot`, which is that of `counter`.
    #[inline(always)]
    pub fn commit(
        &self,
        batch: &mut Batch<Wqe>,
        (counter, slot): (u32, impl Slot),
        mut wqe: Wqe,
        doorbells: &Doorbells<impl Uar, impl Records>,
    ) {
        let layout = &self.wq.layout;
        wqe.address = match slot.offset() {
            Some(offset) => layout.offset.wrapping_add(offset),
            None => layout.address(counter),
        };
        F::hand_over(&self.wq, slot, counter, &wqe, batch.count == 0);
        if batch.push(wqe, F::SENDS_PER_DOORBELL) {
            cold_path();
            self.ring(batch, doorbells);
        }
    }

    /// Announces the WQEs that have been committed to `batch`, if there are any.
    #[inline(always)]
    pub fn ring(&self, batch: &mut Batch<Wqe>, doorbells: &Doorbells<impl Uar, impl Records>) {
        if batch.count != 0 {
            R::Slot::dma_wmb();
            F::ring_sq(&self.wq, doorbells, batch);
            batch.restart();
        }
    }

    /// Whether the committed WQE for `counter` asks for a completion.
    pub fn is_signaled(&self, counter: u32) -> bool {
        SendFlags::from_words([self.wq.slot(counter).read(0, 2), 0]).signaled()
    }
}
