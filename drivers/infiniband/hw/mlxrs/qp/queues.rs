// SPDX-License-Identifier: GPL-2.0

//! The work queues of a kernel QP, and posting to them.
//!
//! Posters hold a queue's own lock and pollers the CQ's. Each side has its own end of the queue's
//! [record of requests](rdma::wq).

use super::{
    packet::Special,
    Request,
    Shape,
    Transport, //
};
use crate::{
    ah::Addressing,
    chip::Chip,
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
    wq::{
        Completer,
        Direction,
        Outstanding,
        Place,
        Poster, //
    },
    wr::{
        RecvWrs,
        SendWr,
        SendWrs,
        Sge, //
    }, //
};
use support::{
    barrier::dma_wmb,
    dma::{
        self,
        Unit, //
    },
    new_irq_lock,
    rarely,
    IrqLock, //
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
    pub(crate) fn find_slots<const N: usize>(
        &self,
        pages: &Arc<dma::Pages>,
    ) -> Result<dma::Slots<N>> {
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

pub(super) type SendSlot<'a> = dma::Slot<'a, SEND_UNITS>;

/// The memory of a send or receive queue whose slots have at least `N` units.
pub(crate) struct WorkQueue<const N: usize> {
    pub(crate) geometry: Geometry,
    slots: dma::Slots<N>,
}

impl<const N: usize> WorkQueue<N> {
    fn new(geometry: Geometry, pages: &Arc<dma::Pages>) -> Result<Self> {
        Ok(Self {
            geometry,
            slots: geometry.find_slots(pages)?,
        })
    }

    #[inline(always)]
    pub(crate) fn slot(&self, counter: u32) -> dma::Slot<'_, N> {
        self.slots.get(counter)
    }

    /// The first unit of the slot for `counter`.
    #[inline(always)]
    pub(crate) fn header(&self, counter: u32) -> &Unit {
        const_assert!(N > 0);
        &self.slots.get(counter).head[0]
    }

    /// Finds room for a request with `sges` entries.
    #[inline(always)]
    fn admit<'a>(&self, poster: &'a mut Poster, sges: usize) -> Result<Place<'a>> {
        let Some(place) = poster.reserve() else {
            rarely();
            return Err(ENOMEM);
        };
        if sges > self.geometry.max_sge as usize {
            rarely();
            return Err(EINVAL);
        }
        Ok(place)
    }
}

/// Calls `post` until it has no request left, and `ring` after every `limit` and at the end.
///
/// `post` is told whether its request starts a batch. `ring` gets the batch's first counter, its
/// length, and what `post` returned for its first request.
#[inline(always)]
fn post_all<F: Default>(
    poster: &mut Poster,
    limit: u32,
    mut post: impl FnMut(&mut Poster, bool) -> Result<Option<F>>,
    ring: impl Fn(u32, u32, &F),
) -> Result {
    let (mut start, mut count, mut first) = (poster.head(), 0u32, F::default());
    let result = loop {
        match post(poster, count == 0) {
            Ok(None) => break Ok(()),
            Ok(Some(posted)) if count == 0 => {
                rarely();
                first = posted;
            }
            Ok(Some(_)) => {}
            Err(error) => {
                rarely();
                break Err(error);
            }
        }
        count = count.wrapping_add(1);
        if limit != u32::MAX && count == limit {
            rarely();
            dma_wmb();
            ring(
                mem::replace(&mut start, poster.head()),
                mem::take(&mut count),
                &first,
            );
        }
    };
    if count != 0 {
        dma_wmb();
        ring(start, count, &first);
    }
    result
}

/// What the lock of a send queue guards.
struct Sending {
    poster: Poster,
    special: Special,
    /// The counter of the first request since the consumer moved the QP to error, if it has.
    error_start: Option<u32>,
}

/// The ends at which a QP's requests come out. Each belongs to a CQ, and to that one's lock.
#[derive(Default)]
pub(crate) struct Completers {
    pub(crate) send: Option<Completer>,
    pub(crate) receive: Option<Completer>,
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
    pub(super) handle: QpHandle,
    #[pin]
    send_lock: IrqLock<Sending>,
    #[pin]
    receive_lock: IrqLock<Poster>,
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
    ) -> Result<(Arc<Self>, Completers)> {
        let record =
            |direction, queue: &Geometry| init.work_queue(direction, queue.slots, queue.capacity);
        let (poster, send) = record(Direction::Send, &shape.send)?;
        let (receive_poster, receive) = record(Direction::Receive, &shape.receive)?;
        let sending = Sending {
            poster,
            special: Special::new(init.port),
            error_start: None,
        };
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
            send: WorkQueue::new(shape.send, pages)?,
            receive: WorkQueue::new(shape.receive, pages)?,
            srq: init.srq.map(|srq| srq.kernel().cloned()).transpose()?,
            handle: init.handle.clone(),
            send_lock <- new_irq_lock!(sending),
            receive_lock <- new_irq_lock!(receive_poster),
            records: C::records(hardware, Queue::Qp, *qpn)?,
            map: C::map_ring(hardware, pages, init.pd)?,
        });
        let queues = Arc::pin_init(queues, GFP_KERNEL)?;
        C::clear_queues(&queues);
        let (send, receive) = (Some(send), Some(receive));
        Ok((queues, Completers { send, receive }))
    }

    /// Forgets the requests that `completers` stand for. Their completions have been removed.
    pub(crate) fn forget(&self, completers: &mut Completers) {
        if let Some(completer) = &mut completers.send {
            self.send_lock.with(|sending| {
                sending.poster.clear(completer);
                sending.error_start = None;
            });
        }
        if let Some(completer) = &mut completers.receive {
            self.receive_lock.with(|poster| poster.clear(completer));
        }
    }

    /// Notes that the consumer has moved the QP to error.
    pub(super) fn note_error(&self) {
        self.send_lock.with(|sending| {
            sending.error_start.get_or_insert(sending.poster.head());
        });
    }

    /// Finds the oldest send of a stopped adapter that is due a completion.
    ///
    /// An unsignalled one may have succeeded long ago, and what its ID points to been freed. So it
    /// is only due one if it came after the move to error, as that of `ib_drain_sq()` does.
    pub(crate) fn next_to_flush<'a>(
        &self,
        completer: &'a mut Completer,
    ) -> Option<Outstanding<'a>> {
        // A request's flags are written after it has been posted, under this lock.
        self.send_lock.with(|sending| loop {
            let request = completer.find(None)?;
            let [_, _, flags, _] = self.send.header(request.counter()).words();
            let is_earlier = |start: u32| {
                (1..=self.send.geometry.slots).contains(&start.wrapping_sub(request.counter()))
            };
            if SendFlags::from_words([flags.get(), 0]).signaled()
                || !sending.error_start.is_none_or(is_earlier)
            {
                return Some(());
            }
            request.retire();
        })?;
        completer.find(None)
    }

    pub(super) fn set_special_keys(&self, qkey: Option<u32>, pkey_index: Option<u16>) {
        self.send_lock
            .with(|sending| sending.special.set_keys(qkey, pkey_index));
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
            |Sending {
                 poster, special, ..
             }| {
                post_all(
                    poster,
                    C::SENDS_PER_DOORBELL,
                    #[inline(always)]
                    |poster, starts_batch| {
                        let Some(wr) = wrs.first() else {
                            return Ok(None);
                        };
                        let place = send.admit(poster, wr.sges().len())?;
                        let counter = place.counter();
                        let slot = send.slot(counter);
                        let request = write(special, counter, &slot, wr)?;
                        wrs.post(place)?;
                        C::hand_over(send, counter, &slot.head[0], &request, starts_batch);
                        Ok(Some(request))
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
            |poster| {
                post_all(
                    poster,
                    C::RECEIVES_PER_DOORBELL,
                    #[inline(always)]
                    |poster, _| {
                        let Some(sges) = wrs.first() else {
                            return Ok(None);
                        };
                        let place = receive.admit(poster, sges.len())?;
                        let counter = place.counter();
                        let entries =
                            C::put_receive(receive, counter, receive.slot(counter).units, sges);
                        wrs.post(place)?;
                        Ok(Some(entries))
                    },
                    #[inline(always)]
                    |counter, count, &sges| C::ring_receive(self, counter, count, sges),
                )
            },
        )
    }
}
