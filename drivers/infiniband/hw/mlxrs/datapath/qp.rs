// SPDX-License-Identifier: GPL-2.0

//! The work queues of a kernel QP.

use super::{
    packet::Special,
    srq::KernelSrq, //
};
use crate::{
    device::Device,
    events::Client, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};
use mlxrs_core::{
    address::DoorbellAddress,
    hca::Hca,
    pd::Pd,
    records::{
        self,
        KernelUar,
        QueueHal,
        QueueKind, //
    },
    rings::{
        self,
        DmaRing,
        RingMap, //
    }, //
};
use queue::{
    layout::{
        QpLayout,
        Transport,
        WqLayout, //
    },
    receive::ReceiveQueue,
    send::{
        SendQueue,
        MIN_SEND_UNITS, //
    },
    wq::Doorbells, //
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
        Poster, //
    },
    Provider, //
};
use support::{
    dma,
    new_irq_lock,
    IrqLock,
    Volatile, //
};

/// What the lock of a send queue guards.
pub(super) struct SendState {
    pub(super) poster: Poster,
    pub(super) special: Special,
    /// The counter of the first request since the consumer moved the QP to error, if it has.
    error_start: Option<u32>,
}

/// The ends at which a QP's requests come out. Each belongs to a CQ, and to that CQ's lock.
pub(crate) struct Completers {
    pub(crate) send: Option<Completer>,
    pub(crate) receive: Option<Completer>,
}

impl Completers {
    /// Whether every request has come out.
    pub(super) fn are_idle(&mut self) -> bool {
        let mut ends = [&mut self.send, &mut self.receive].into_iter().flatten();
        ends.all(|end| end.find(None).is_none())
    }
}

/// The part of a kernel QP that posting and polling use. The fields are in the order of teardown.
// That order also keeps what each side uses together, in few cache lines.
#[pin_data]
#[repr(C)]
pub(crate) struct Queues<Q: QueueHal> {
    #[pin]
    pub(super) send_lock: IrqLock<SendState>,
    pub(super) send: SendQueue<Q::Format, DmaRing<MIN_SEND_UNITS>>,
    pub(super) doorbells: Doorbells<KernelUar, Q::Records>,
    #[pin]
    pub(super) receive_lock: IrqLock<Poster>,
    pub(super) receive: ReceiveQueue<Q::Format, DmaRing<1>>,
    /// The QP is connected and has no SRQ, which is the case that polling is fastest for.
    pub(super) has_plain_receives: bool,
    /// Not zero if its port is an Ethernet port. That is settled before it can receive.
    pub(crate) is_on_roce: Volatile<u32>,
    pub(crate) srq: Option<Arc<KernelSrq<Q>>>,
    /// The key that reaches all bus addresses in the QP's PD.
    pub(super) local_dma_lkey: u32,
    /// Copied from the QP's layout.
    pub(super) packet_headers: Option<u32>,
    pub(crate) handle: QpHandle,
    pub(crate) map: RingMap,
    pub(super) pages: Arc<dma::Pages>,
    /// These two are for the packet headers of QP0 and QP1.
    pub(super) client: Arc<Client>,
    pub(super) hca: Arc<Hca>,
}

impl<Q: QueueHal> Queues<Q> {
    pub(crate) fn new(
        device: &Device<Q>,
        init: &QpInit<'_, impl Provider<Pd = Pd>>,
        (qpn, transport): (u32, Transport),
        layout: &QpLayout,
        srq: Option<Arc<KernelSrq<Q>>>,
    ) -> Result<(Arc<Self>, Completers, DoorbellAddress)> {
        let hca = &*device.hca;
        let ids = |direction, wq: &WqLayout| init.work_queue(direction, wq.slots, wq.capacity);
        let (poster, send) = ids(Direction::Send, &layout.send)?;
        let (receive_poster, receive) = ids(Direction::Receive, &layout.receive)?;
        let state = SendState {
            poster,
            special: Special::new(init.port),
            error_start: None,
        };
        let pages = dma::Pages::new(hca.function(), layout.size as usize)?;
        let (uar, records, address) = records::alloc(hca, &device.queues, QueueKind::Qp, qpn)?;

        let queues = try_pin_init!(Self {
            has_plain_receives: transport.is_connected() && srq.is_none(),
            is_on_roce: Volatile::default(),
            local_dma_lkey: init.local_dma_lkey,
            packet_headers: layout.packet_headers,
            pages,
            send: SendQueue::new(rings::work_queue(pages, layout.send)?, transport, init.signal_all),
            receive: ReceiveQueue::new(rings::work_queue(pages, layout.receive)?),
            srq,
            handle: init.handle.clone(),
            send_lock <- new_irq_lock!(state),
            receive_lock <- new_irq_lock!(receive_poster),
            doorbells: Doorbells { uar, records, number: qpn },
            map: RingMap::new(hca, pages, init.pd)?,
            client: device.client.clone(),
            hca: device.hca.clone(),
        });
        let queues = Arc::pin_init(queues, GFP_KERNEL)?;
        queues.reset_rings();
        let (send, receive) = (Some(send), Some(receive));
        Ok((queues, Completers { send, receive }, address))
    }

    pub(super) fn qpn(&self) -> u32 {
        self.doorbells.number
    }

    /// Makes both rings empty. The QP is in reset.
    pub(crate) fn reset_rings(&self) {
        self.send.reset(&self.doorbells.records);
        self.receive.reset(&self.doorbells.records);
    }

    /// Forgets the requests that `completers` stand for. Their CQEs have been removed.
    pub(super) fn forget(&self, completers: &mut Completers) {
        if let Some(completer) = &mut completers.send {
            self.send_lock.with(|state| {
                state.poster.clear(completer);
                state.error_start = None;
            });
        }
        if let Some(completer) = &mut completers.receive {
            self.receive_lock.with(|poster| poster.clear(completer));
        }
    }

    /// Records that the consumer has moved the QP to error.
    pub(crate) fn note_error(&self) {
        self.send_lock.with(|state| {
            state.error_start.get_or_insert(state.poster.head());
        });
    }

    /// Finds the oldest send of a stopped adapter that is due a completion.
    ///
    /// An unsignalled send may have succeeded long ago, and what its ID points to been freed. So it
    /// is only due one if it came after the move to error, as that of `ib_drain_sq()` does.
    pub(super) fn next_to_flush<'a>(
        &self,
        completer: &'a mut Completer,
    ) -> Option<Outstanding<'a>> {
        // A WQE's flags are written after its request has been posted, under this lock.
        self.send_lock.with(|state| loop {
            let request = completer.find(None)?;
            let (counter, slots) = (request.counter(), self.send.wq.layout.slots);
            let is_earlier = |start: u32| (1..=slots).contains(&start.wrapping_sub(counter));
            if self.send.is_signaled(counter) || !state.error_start.is_none_or(is_earlier) {
                return Some(());
            }
            request.retire();
        })?;
        completer.find(None)
    }

    /// Takes note of the keys that go into the packet headers of QP0 or QP1.
    pub(crate) fn set_special_keys(&self, qkey: Option<u32>, pkey_index: Option<u16>) {
        self.send_lock
            .with(|state| state.special.set_keys(qkey, pkey_index));
    }
}
