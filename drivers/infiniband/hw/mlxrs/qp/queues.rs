// SPDX-License-Identifier: GPL-2.0

//! The work queues of a kernel QP, and posting to them.
//!
//! Posters hold a queue's own lock and pollers the CQ's. They meet at the queue's head and tail,
//! each of which only one side writes.

use super::{
    packet::Special,
    Request,
    Shape,
    Transport, //
};
use crate::{
    ah::Addressing,
    chip::Chip,
    cq::Cq,
    firmware::Firmware,
    hardware::Hardware,
    records::{
        DoorbellRecords,
        Queue, //
    },
    srq::KernelSrq,
    verbs::Verbs, //
};
use core::mem;
use hca::wqe::{
    DatagramSegment,
    SendFlags,
    UNIT, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use rdma::{
    qp::{
        QpHandle,
        QpInit, //
    },
    wr::{
        RecvWrs,
        SendWr,
        SendWrs,
        Sge, //
    }, //
};
use ring::work::Outstanding;
use support::{
    barrier::dma_wmb,
    dma::{
        self,
        Unit, //
    },
    new_irq_lock,
    rarely,
    IrqLock,
    Shared, //
};

/// How a chip takes work requests.
pub(crate) trait Posting: DoorbellRecords + Addressing {
    /// Whether the adapter may fetch a send request before it is handed over.
    const READS_AHEAD: bool;

    /// The most requests that one doorbell announces.
    const SENDS_PER_DOORBELL: u32;
    const RECEIVES_PER_DOORBELL: u32;

    /// Makes both queues and their records empty. The QP is in reset.
    fn clear_queues(queues: &Queues<Self>)
    where
        Self: Chip;

    /// The flags that every send request of a QP has.
    fn standing_flags(transport: Transport) -> SendFlags;

    fn datagram_segment(
        to: &Self::Destination,
        qpn: u32,
        qkey: u32,
    ) -> [u32; DatagramSegment::WORDS];

    /// Gives `add` the segments that carry the packet `headers` of request `counter` of QP0 or QP1.
    fn header_segments(
        queues: &Queues<Self>,
        counter: u32,
        headers: &[u32],
        add: &mut dyn FnMut(&[u32]),
    ) where
        Self: Chip;

    /// Fills in `first`, the first unit of send request `counter`, and lets the adapter have it.
    fn hand_over(
        send: &WorkQueue<SEND_UNITS>,
        counter: u32,
        first: &Unit,
        request: &Request,
        starts_batch: bool,
    );

    /// Announces `count` send requests from `counter` on, of which `first` is the first.
    fn ring_send(queues: &Queues<Self>, counter: u32, count: u32, first: &Request)
    where
        Self: Chip;

    /// Writes receive request `counter` into `slot`, and returns how many entries that took.
    fn put_receive(receive: &WorkQueue<1>, counter: u32, slot: &[Unit], sges: &[Sge]) -> usize;

    /// Announces `count` receive requests from `counter` on, the first with `first_sges` entries.
    fn ring_receive(queues: &Queues<Self>, counter: u32, count: u32, first_sges: usize)
    where
        Self: Chip;
}

/// Where a queue of work requests lies in its memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Geometry {
    pub(crate) offset: u32,
    /// A power of two, or zero, for any kernel queue.
    pub(crate) slots: u32,
    /// A slot is no larger than a page.
    pub(crate) log_stride: u8,
    /// How many requests may be outstanding.
    pub(crate) capacity: u32,
    pub(crate) max_sge: u32,
}

impl Geometry {
    pub(crate) fn size(&self) -> u32 {
        self.slots << self.log_stride
    }

    #[inline(always)]
    pub(crate) fn mask(&self) -> u32 {
        self.slots.wrapping_sub(1)
    }

    /// The position in memory of the slot for `counter`.
    #[inline(always)]
    pub(crate) fn address(&self, counter: u32) -> u32 {
        let position = (counter & self.mask()).wrapping_shl(self.log_stride.into());
        self.offset.wrapping_add(position)
    }

    /// Finds the slots in `pages`. A queue that has none gets one, which is never used.
    pub(crate) fn find_slots<const N: usize, M: Default>(
        &self,
        pages: &Arc<dma::Pages>,
    ) -> Result<dma::Slots<N, M>> {
        let stride = 1 << self.log_stride;
        let (first, units) = match self.slots {
            0 => (0, N),
            _ => (self.offset as usize, stride / UNIT),
        };
        let count = self.slots.max(1);
        dma::Slots::new(
            pages,
            dma::Placement {
                first,
                stride,
                units,
                count,
            },
        )
    }
}

/// The least units in the slot of a send request, on any chip.
pub(crate) const SEND_UNITS: usize = 4;

/// Its note is the request's ID.
pub(super) type SendSlot<'a> = dma::Slot<'a, SEND_UNITS, Shared<u64>>;

/// A send or receive queue whose slots have at least `N` units, and software's record of it.
pub(crate) struct WorkQueue<const N: usize> {
    pub(crate) geometry: Geometry,
    /// Where its requests complete.
    pub(crate) cqn: Option<u32>,
    slots: dma::Slots<N, Shared<u64>>,
    head: Shared<u32>,
    tail: Shared<u32>,
}

impl<const N: usize> WorkQueue<N> {
    fn new(geometry: Geometry, pages: &Arc<dma::Pages>, cqn: Option<u32>) -> Result<Self> {
        Ok(Self {
            geometry,
            cqn,
            slots: geometry.find_slots(pages)?,
            head: Shared::default(),
            tail: Shared::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn slot(&self, counter: u32) -> dma::Slot<'_, N, Shared<u64>> {
        self.slots.get(counter)
    }

    /// The first unit of the slot for `counter`.
    #[inline(always)]
    pub(crate) fn header(&self, counter: u32) -> &Unit {
        const_assert!(N > 0);
        &self.slots.get(counter).head[0]
    }

    #[inline(always)]
    pub(crate) fn outstanding(&self) -> Outstanding {
        Outstanding {
            tail: self.tail.get(),
            // Pairs with the release in `commit`.
            head: self.head.get_acquire(),
        }
    }

    /// Checks that there is room for request `counter`, with `sges` entries.
    #[inline(always)]
    fn admit(&self, counter: u32, sges: usize) -> Result {
        // Pairs with the release in `retire`.
        let outstanding = counter.wrapping_sub(self.tail.get_acquire());
        if outstanding >= self.geometry.capacity {
            rarely();
            return Err(ENOMEM);
        }
        if sges > self.geometry.max_sge as usize {
            rarely();
            return Err(EINVAL);
        }
        Ok(())
    }

    /// Records a request. The adapter may complete it as soon as it has it, so this comes first.
    #[inline(always)]
    fn commit(&self, counter: u32, note: &Shared<u64>, wr_id: u64) {
        note.set(wr_id);
        self.head.set_release(counter.wrapping_add(1));
    }

    /// The counter and ID of the outstanding request in slot `index`, or else of the oldest.
    #[inline(always)]
    pub(crate) fn find(&self, index: Option<u32>) -> Option<(u32, u64)> {
        let outstanding = self.outstanding();
        let counter = outstanding.find(index.unwrap_or(outstanding.tail), self.slots.mask())?;
        Some((counter, self.slot(index.unwrap_or(counter)).note.get()))
    }

    /// Frees the slots up to that of `counter`.
    #[inline(always)]
    pub(crate) fn retire(&self, counter: u32) {
        self.tail.set_release(counter.wrapping_add(1));
    }

    /// Forgets all requests.
    fn clear(&self) {
        self.head.set(0);
        self.tail.set(0);
    }

    /// Posts each of `wrs` with `post`, and calls `ring` after every `limit` and at the end.
    ///
    /// `post` gets the request's counter, and whether it starts a batch. `ring` gets the batch's
    /// first counter, its length, and what `post` returned for its first request.
    #[inline(always)]
    fn post_all<W, F: Default>(
        &self,
        wrs: impl Iterator<Item = W>,
        limit: u32,
        mut post: impl FnMut(W, u32, bool) -> Result<F>,
        ring: impl Fn(u32, u32, &F),
    ) -> Result {
        let (mut start, mut first, mut result) = (self.head.get(), F::default(), Ok(()));
        let mut counter = start;
        for wr in wrs {
            if limit != u32::MAX && counter.wrapping_sub(start) == limit {
                rarely();
                dma_wmb();
                ring(mem::replace(&mut start, counter), limit, &first);
            }
            match post(wr, counter, counter == start) {
                Ok(posted) if counter == start => {
                    rarely();
                    first = posted;
                }
                Ok(_) => {}
                Err(error) => {
                    rarely();
                    result = Err(error);
                    break;
                }
            }
            counter = counter.wrapping_add(1);
        }
        if counter != start {
            dma_wmb();
            ring(start, counter.wrapping_sub(start), &first);
        }
        result
    }
}

/// The part of a kernel QP that posting and polling use.
#[pin_data]
pub(crate) struct Queues<C: Chip> {
    pub(crate) qpn: u32,
    pub(crate) transport: Transport,
    /// It is connected, and has no SRQ.
    pub(crate) has_plain_receives: bool,
    /// The first word of the flags that each send request has.
    pub(super) standing_flags: u32,
    /// Reaches all bus addresses in the QP's PD.
    pub(crate) local_key: u32,
    pub(crate) send: WorkQueue<SEND_UNITS>,
    pub(crate) receive: WorkQueue<1>,
    pub(crate) srq: Option<Arc<KernelSrq<C>>>,
    pub(crate) handle: QpHandle,
    #[pin]
    send_lock: IrqLock<Special>,
    #[pin]
    receive_lock: IrqLock<()>,
    pub(crate) records: C::Records,
    /// How the adapter reaches `pages`, and so dropped before them.
    pub(super) map: C::RingMap,
    pub(crate) pages: Arc<dma::Pages>,
    pub(crate) firmware: Arc<Firmware>,
}

impl<C: Chip> Queues<C> {
    pub(super) fn new(
        hardware: &Hardware<C>,
        init: &QpInit<'_, Verbs<C>>,
        qpn: u32,
        transport: Transport,
        shape: &Shape,
    ) -> Result<Arc<Self>> {
        let pages = dma::Pages::new(hardware.function(), shape.size as usize)?;
        let [standing_flags, _] = *C::standing_flags(transport)
            .with_signaled(init.signal_all)
            .words();
        let queues = try_pin_init!(Self {
            qpn,
            transport,
            has_plain_receives: transport.is_connected() && init.srq.is_none(),
            standing_flags,
            pages,
            firmware: hardware.firmware.clone(),
            local_key: init.local_dma_lkey,
            send: WorkQueue::new(shape.send, pages, init.send_cq.map(Cq::number))?,
            receive: WorkQueue::new(shape.receive, pages, init.recv_cq.map(Cq::number))?,
            srq: init.srq.map(|srq| srq.kernel().cloned()).transpose()?,
            handle: init.handle.clone(),
            send_lock <- new_irq_lock!(Special::new(init.port)),
            receive_lock <- new_irq_lock!(()),
            records: C::records(hardware, Queue::Qp, *qpn)?,
            map: C::map_ring(hardware, pages, init.pd)?,
        });
        let queues = Arc::pin_init(queues, GFP_KERNEL)?;
        C::clear_queues(&queues);
        Ok(queues)
    }

    /// Forgets all requests. The QP is in reset, and its completions have been removed.
    pub(super) fn clear(&self) {
        self.send.clear();
        self.receive.clear();
        C::clear_queues(self);
    }

    pub(super) fn set_special_keys(&self, qkey: Option<u32>, pkey_index: Option<u16>) {
        self.send_lock
            .with(|special| special.set_keys(qkey, pkey_index));
    }

    #[inline(always)]
    pub(crate) fn post_send(
        &self,
        hardware: &Hardware<C>,
        wrs: &mut SendWrs<'_, Verbs<C>>,
    ) -> Result {
        match self.transport {
            Transport::Rc | Transport::Uc => self.post_with(
                wrs,
                #[inline(always)]
                |_, _, slot, wr| self.write_connected(slot, wr),
            ),
            Transport::Ud => self.post_with(
                wrs,
                #[inline(always)]
                |_, _, slot, wr| self.write_datagram(slot, wr),
            ),
            Transport::Smi | Transport::Gsi => self.post_with(
                wrs,
                #[inline(always)]
                |special, counter, _, wr| self.write_packet(hardware, special, counter, wr),
            ),
            Transport::XrcInitiator | Transport::XrcTarget => Err(EINVAL),
        }
    }

    /// A loop of its own for each kind of transport.
    #[inline(always)]
    fn post_with(
        &self,
        wrs: &mut SendWrs<'_, Verbs<C>>,
        write: impl Fn(&mut Special, u32, &SendSlot<'_>, SendWr<'_, Verbs<C>>) -> Result<Request>,
    ) -> Result {
        let send = &self.send;
        self.send_lock.with(
            #[inline(always)]
            |special| {
                send.post_all(
                    wrs,
                    C::SENDS_PER_DOORBELL,
                    #[inline(always)]
                    |wr, counter, starts_batch| {
                        send.admit(counter, wr.sges().len())?;
                        let slot = send.slot(counter);
                        let request = write(special, counter, &slot, wr)?;
                        send.commit(counter, slot.note, wr.wr_id());
                        C::hand_over(send, counter, &slot.head[0], &request, starts_batch);
                        Ok(request)
                    },
                    #[inline(always)]
                    |counter, count, first| C::ring_send(self, counter, count, first),
                )
            },
        )
    }

    #[inline(always)]
    pub(crate) fn post_receive(&self, wrs: &mut RecvWrs<'_>) -> Result {
        let receive = &self.receive;
        self.receive_lock.with(
            #[inline(always)]
            |()| {
                receive.post_all(
                    wrs,
                    C::RECEIVES_PER_DOORBELL,
                    #[inline(always)]
                    |wr, counter, _| {
                        receive.admit(counter, wr.sges.len())?;
                        let slot = receive.slot(counter);
                        let entries = C::put_receive(receive, counter, slot.units, wr.sges);
                        receive.commit(counter, slot.note, wr.wr_id);
                        Ok(entries)
                    },
                    #[inline(always)]
                    |counter, count, &sges| C::ring_receive(self, counter, count, sges),
                )
            },
        )
    }
}
