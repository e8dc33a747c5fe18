// SPDX-License-Identifier: GPL-2.0

//! The work queues of a kernel QP, and posting to them.
//!
//! Posters hold a queue's own lock and pollers the CQ's. They meet at the queue's head and tail,
//! each of which only one side writes.

use super::{
    packet::Special,
    wqe::{
        NoPrefetch,
        Prefetch,
        Unit,
        Writer, //
    },
    Request,
    Shape,
    Transport, //
};
use crate::{
    ah::Addressing,
    chip::Chip,
    cq::Cq,
    hardware::Hardware,
    records::{
        DoorbellRecords,
        Queue, //
    },
    srq::KernelSrq,
    verbs::Verbs, //
};
use hca::wqe::{
    DataSegment,
    END_OF_LIST_KEY,
    UNIT, //
};
use kernel::{
    prelude::*,
    sync::{
        new_spinlock_irq,
        Arc,
        SpinLockIrq, //
    }, //
};
use rdma::{
    qp::{
        QpHandle,
        QpInit, //
    },
    wr::{
        RecvWrs,
        SendWrs,
        Sge, //
    }, //
};
use ring::work::Outstanding;
use support::{
    barrier::{
        dma_release,
        dma_rmb,
        dma_wmb, //
    },
    dma,
    Shared, //
};

/// How a chip takes work requests.
pub(crate) trait Posting: DoorbellRecords + Addressing {
    type Prefetch: Prefetch;

    /// The most requests that one doorbell announces.
    const SENDS_PER_DOORBELL: u32;
    const RECEIVES_PER_DOORBELL: u32;

    /// Makes both queues and their records empty. The QP is in reset.
    fn clear_queues(queues: &Queues<Self>)
    where
        Self: Chip;

    fn put_datagram(
        wqe: &mut Writer<'_, Self::Prefetch>,
        to: &Self::Destination,
        qpn: u32,
        qkey: u32,
    );

    /// Adds the packet headers of request `counter` of QP0 or QP1.
    fn put_headers(
        wqe: &mut Writer<'_, Self::Prefetch>,
        queues: &Queues<Self>,
        counter: u32,
        headers: &[u32],
    ) where
        Self: Chip;

    /// Fills in the first segment of send request `counter`, and lets the adapter have it.
    fn hand_over(queues: &Queues<Self>, counter: u32, request: &Request, starts_batch: bool)
    where
        Self: Chip;

    /// Announces `count` send requests from `counter` on, of which `first` is the first.
    fn ring_send(
        hardware: &Hardware<Self>,
        queues: &Queues<Self>,
        counter: u32,
        count: u32,
        first: &Request,
    ) where
        Self: Chip;

    fn put_receive(queues: &Queues<Self>, counter: u32, sges: &[Sge])
    where
        Self: Chip;

    /// Announces `count` receive requests from `counter` on, the first with `first_sges` entries.
    fn ring_receive(
        hardware: &Hardware<Self>,
        queues: &Queues<Self>,
        counter: u32,
        count: u32,
        first_sges: usize,
    ) where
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

    /// The slot for `counter`.
    #[inline(always)]
    pub(crate) fn slot<'a>(&self, pages: &'a dma::Pages, counter: u32) -> &'a [Unit] {
        let units = 1usize.wrapping_shl(self.log_stride.into()) / UNIT;
        let rest = pages.groups(self.address(counter) as usize);
        rest.get(..units).unwrap_or_default()
    }
}

#[inline(always)]
pub(super) fn data_segment(sge: &Sge) -> DataSegment {
    DataSegment::zeroed()
        .with_length(sge.length)
        .with_key(sge.lkey)
        .with_address(sge.addr)
}

impl<'a> Writer<'a, NoPrefetch> {
    /// Writes a scatter list into `slot` after `skipped` units, and ends it unless it fills `slot`.
    #[inline(always)]
    pub(crate) fn scatter(slot: &'a [Unit], skipped: usize, sges: &[Sge]) {
        let mut wqe = Self::new(slot, skipped);
        for sge in sges {
            wqe.put(&data_segment(sge));
        }
        wqe.put(&DataSegment::zeroed().with_key(END_OF_LIST_KEY));
    }
}

/// Software's record of the requests in a send or receive queue.
pub(crate) struct WorkQueue {
    pub(crate) geometry: Geometry,
    /// Where its requests complete.
    pub(crate) cqn: Option<u32>,
    wr_ids: KVVec<Shared<u64>>,
    head: Shared<u32>,
    tail: Shared<u32>,
}

impl WorkQueue {
    fn new(geometry: Geometry, cqn: Option<u32>) -> Result<Self> {
        let mut wr_ids = KVVec::with_capacity(geometry.slots as usize, GFP_KERNEL)?;
        for _ in 0..geometry.slots {
            wr_ids.push_within_capacity(Shared::default())?;
        }
        Ok(Self {
            geometry,
            cqn,
            wr_ids,
            head: Shared::default(),
            tail: Shared::default(),
        })
    }

    #[inline(always)]
    pub(crate) fn outstanding(&self) -> Outstanding {
        let outstanding = Outstanding {
            tail: self.tail.get(),
            head: self.head.get(),
        };
        // Pairs with the barriers in `commit` and `retire`.
        dma_rmb();
        outstanding
    }

    #[inline(always)]
    fn wr_id(&self, counter: u32) -> Option<&Shared<u64>> {
        self.wr_ids.get((counter & self.geometry.mask()) as usize)
    }

    /// The counter for a new request with `sges` entries, if there is room for it.
    #[inline(always)]
    fn admit(&self, sges: usize) -> Result<u32> {
        let outstanding = self.outstanding();
        if outstanding.count() >= self.geometry.capacity {
            return Err(ENOMEM);
        }
        if sges > self.geometry.max_sge as usize {
            return Err(EINVAL);
        }
        Ok(outstanding.head)
    }

    /// Records a request. The adapter may complete it as soon as it has it, so this comes first.
    #[inline(always)]
    fn commit(&self, counter: u32, wr_id: u64) {
        if let Some(slot) = self.wr_id(counter) {
            slot.set(wr_id);
        }
        dma_wmb();
        self.head.set(counter.wrapping_add(1));
    }

    /// The counter and ID of the outstanding request in slot `index`, or else of the oldest.
    #[inline(always)]
    pub(crate) fn find(&self, index: Option<u32>) -> Option<(u32, u64)> {
        let outstanding = self.outstanding();
        let counter = outstanding.find(index.unwrap_or(outstanding.tail), self.geometry.mask())?;
        Some((counter, self.wr_id(counter)?.get()))
    }

    /// Frees the slots up to that of `counter`.
    #[inline(always)]
    pub(crate) fn retire(&self, counter: u32) {
        dma_release();
        self.tail.set(counter.wrapping_add(1));
    }

    /// Posts each of `wrs` with `post`, and calls `ring` after every `limit` and at the end.
    ///
    /// `post` is told whether it starts a batch. `ring` gets the batch's first counter, its length,
    /// and what `post` returned for its first request.
    #[inline(always)]
    fn post_all<W, F>(
        &self,
        mut wrs: impl Iterator<Item = W>,
        limit: u32,
        mut post: impl FnMut(W, bool) -> Result<F>,
        ring: impl Fn(u32, u32, &F),
    ) -> Result {
        loop {
            let (start, mut first, mut count) = (self.head.get(), None, 0);
            let result = wrs.by_ref().take(limit as usize).try_for_each(|wr| {
                let posted = post(wr, count == 0)?;
                first.get_or_insert(posted);
                count += 1;
                Ok(())
            });
            if let Some(first) = &first {
                dma_wmb();
                ring(start, count, first);
            }
            if count < limit {
                return result;
            }
        }
    }
}

/// The part of a kernel QP that posting and polling use.
#[pin_data]
pub(crate) struct Queues<C: Chip> {
    pub(crate) qpn: u32,
    pub(crate) transport: Transport,
    pub(super) signal_all: bool,
    /// Reaches all bus addresses in the QP's PD.
    pub(crate) local_key: u32,
    pub(crate) send: WorkQueue,
    pub(crate) receive: WorkQueue,
    pub(crate) srq: Option<Arc<KernelSrq<C>>>,
    pub(crate) handle: QpHandle,
    #[pin]
    send_lock: SpinLockIrq<Special>,
    #[pin]
    receive_lock: SpinLockIrq<()>,
    pub(crate) records: C::Records,
    /// How the adapter reaches `pages`, and so dropped before them.
    pub(super) map: C::RingMap,
    pub(crate) pages: dma::Pages,
}

impl<C: Chip> Queues<C> {
    pub(super) fn new(
        hardware: &Hardware<C>,
        init: &QpInit<'_, Verbs<C>>,
        qpn: u32,
        transport: Transport,
        shape: &Shape,
    ) -> Result<Arc<Self>> {
        let queues = try_pin_init!(Self {
            qpn,
            transport,
            signal_all: init.signal_all,
            local_key: init.local_dma_lkey,
            send: WorkQueue::new(shape.send, init.send_cq.map(Cq::number))?,
            receive: WorkQueue::new(shape.receive, init.recv_cq.map(Cq::number))?,
            srq: init.srq.map(|srq| srq.kernel().cloned()).transpose()?,
            handle: init.handle.clone(),
            send_lock <- new_spinlock_irq!(Special::new(init.port)),
            receive_lock <- new_spinlock_irq!(()),
            records: C::records(hardware, Queue::Qp, *qpn)?,
            pages: dma::Pages::new(hardware.function(), shape.size as usize)?,
            map: C::map_ring(hardware, pages, init.pd)?,
        });
        let queues = Arc::pin_init(queues, GFP_KERNEL)?;
        C::clear_queues(&queues);
        Ok(queues)
    }

    /// Forgets all requests. The QP is in reset, and its completions have been removed.
    pub(super) fn clear(&self) {
        for queue in [&self.send, &self.receive] {
            queue.head.set(0);
            queue.tail.set(0);
        }
        C::clear_queues(self);
    }

    pub(super) fn set_special_keys(&self, qkey: Option<u32>, pkey_index: Option<u16>) {
        self.send_lock.lock().set_keys(qkey, pkey_index);
    }

    #[inline(always)]
    pub(crate) fn slot(&self, queue: &WorkQueue, counter: u32) -> &[Unit] {
        queue.geometry.slot(&self.pages, counter)
    }

    #[inline]
    pub(crate) fn post_send(
        &self,
        hardware: &Hardware<C>,
        wrs: &mut SendWrs<'_, Verbs<C>>,
    ) -> Result {
        let mut special = self.send_lock.lock();
        self.send.post_all(
            wrs,
            C::SENDS_PER_DOORBELL,
            |wr, starts_batch| {
                let counter = self.send.admit(wr.sges().len())?;
                let request = self.write_send(hardware, &mut special, counter, &wr)?;
                self.send.commit(counter, wr.wr_id());
                C::hand_over(self, counter, &request, starts_batch);
                Ok(request)
            },
            |counter, count, first| C::ring_send(hardware, self, counter, count, first),
        )
    }

    #[inline]
    pub(crate) fn post_receive(&self, hardware: &Hardware<C>, wrs: &mut RecvWrs<'_>) -> Result {
        let _serialised = self.receive_lock.lock();
        self.receive.post_all(
            wrs,
            C::RECEIVES_PER_DOORBELL,
            |wr, _| {
                let counter = self.receive.admit(wr.sges.len())?;
                self.receive.commit(counter, wr.wr_id);
                C::put_receive(self, counter, wr.sges);
                Ok(wr.sges.len())
            },
            |counter, count, &sges| C::ring_receive(hardware, self, counter, count, sges),
        )
    }
}
