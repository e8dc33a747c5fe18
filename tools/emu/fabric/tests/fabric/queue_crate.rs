// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The driver's `queue` crate against the emulated adapters, in one process and with no guest.

use std::cell::RefCell;

use hca::{
    command::Opcode,
    event::EventType,
    qp::{OptionalParams, QpContext, Service},
    wqe::{SendOpcode, Syndrome},
};
use queue::{
    cq::{CqDoorbell, CqFormat, CqRing},
    cqe::{Cqe, Received},
    layout::Transport,
    receive::ReceiveQueue,
    segment::{SgList, Sge},
    send::{SendFormat, SendQueue},
    srq::{ReceiveChain, Srq, SrqFormat},
    wq::Batch,
    wqe::{option, Remote, Wqe, WqeBuilder},
    Arbel, ConnectX, Error, Tavor,
};
use ring::{shared::Slot, Carry, Consumer, Slots, Verdict};

use crate::host::{pair, Guest, GuestDoorbells, GuestRecords, Qp, Region, Span};

trait Format: SendFormat + SrqFormat + CqFormat {}

impl<F: SendFormat + SrqFormat + CqFormat> Format for F {}

/// One end of a connection, with a page of data.
struct End<'a, F: Format> {
    guest: Guest<'a>,
    qp: Qp,
    data: Region,
    sq: SendQueue<F, Span<'a>>,
    rq: ReceiveQueue<F, Span<'a>>,
    doorbells: GuestDoorbells<'a>,
    cq: CqRing<F, Span<'a>>,
    cq_doorbell: CqDoorbell<F, Guest<'a>, GuestRecords<'a>>,
    sent: u32,
}

impl<'a, F: Format> End<'a, F> {
    fn new(guest: Guest<'a>, qp: Qp) -> Self {
        let ([send, receive], doorbells) = guest.qp(&qp);
        let entries = guest.entries(&qp.cq, qp.cq.ring, qp.cq.log_size);
        let data = guest.0.borrow_mut().register(1);
        let end = Self {
            guest,
            data,
            sq: SendQueue::new(send, Transport::Rc, false),
            rq: ReceiveQueue::new(receive),
            doorbells,
            cq: CqRing::<F, _>::new(Consumer::new(entries, 0)),
            cq_doorbell: guest.cq_doorbell(&qp.cq),
            qp,
            sent: 0,
        };
        end.sq.reset(&end.doorbells.records);
        end.rq.reset(&end.doorbells.records);
        end
    }

    fn sge(&self, address: u32, length: u32) -> Sge {
        Sge {
            address: address.into(),
            length,
            lkey: self.data.key,
        }
    }

    fn bytes(&self, offset: u32, length: u32) -> Vec<u8> {
        self.guest
            .0
            .borrow()
            .read(&self.data, offset as usize, length as usize)
    }

    /// Posts a chain with one WQE for each list. `build` is also given the WQE's counter.
    fn send(
        &mut self,
        lists: &[Vec<Sge>],
        build: impl Fn(WqeBuilder<Span<'a>, &[Sge]>, u32) -> Wqe,
    ) {
        let mut batch = Batch::new(self.sent);
        for list in lists {
            let slot = self.sq.wq.slot(self.sent);
            let wqe = build(self.sq.builder(slot, list, option::SIGNALED), self.sent);
            self.sq
                .commit(&mut batch, (self.sent, slot), wqe, &self.doorbells);
            self.sent += 1;
        }
        self.sq.ring(&mut batch, &self.doorbells);
    }

    /// Posts a chain of receives, of which the first has the counter `head`.
    fn receive(&self, head: u32, lists: &[Vec<Sge>]) {
        let mut batch = Batch::new(head);
        for (counter, list) in (head..).zip(lists) {
            let segments = self.rq.write(counter, &list[..]);
            self.rq.commit(&mut batch, segments, &self.doorbells);
        }
        self.rq.ring(&mut batch, &self.doorbells);
    }

    fn poll_one(&mut self) -> Option<F::Cqe> {
        let entry = self.cq.peek().map(|counter| self.cq.slots().load(counter));
        entry.inspect(|_| self.cq.consume());
        self.cq_doorbell.report(&mut self.cq);
        entry.map(F::Cqe::new)
    }

    fn poll(&mut self) -> Vec<F::Cqe> {
        std::iter::from_fn(|| self.poll_one()).collect()
    }

    fn resize(&mut self, log_size: u8) {
        let ring = self
            .guest
            .0
            .borrow_mut()
            .resize(&self.qp.cq, log_size)
            .unwrap();
        assert!(self
            .cq
            .offer(self.guest.entries(&self.qp.cq, ring, log_size))
            .is_ok());
        assert_eq!(self.cq.carry(Verdict::Switched, 1000), Carry::Finished);
        self.cq.reclaim().unwrap();
        self.cq_doorbell.report(&mut self.cq);
    }
}

/// Runs `test` on both ends of an RC connection. With `shared`, the second end has the SRQ.
fn connected<F: Format>(chip: &str, shared: bool, test: impl Fn(End<F>, End<F>, crate::host::Srq)) {
    let [mut a, mut b] = pair(chip);
    let srq = b.create_srq(0);
    let context = QpContext::zeroed()
        .with_service(Service::RC)
        .with_has_srq(shared)
        .with_srqn(srq.number);
    let (from, to) = (a.create_qp(Service::RC), b.create_qp_with(context, 6));
    a.connect(&from, b.lid(), to.number);
    b.connect(&to, a.lid(), from.number);
    let (a, b) = (RefCell::new(a), RefCell::new(b));
    let from = End::new(Guest(&a), from);
    a.borrow().write(
        &from.data,
        0,
        &Vec::from_iter((0..4096).map(|index| (index % 251) as u8)),
    );
    test(from, End::new(Guest(&b), to), srq);
}

/// Makes a test for each chip from a function that is generic over the format.
macro_rules! on_each_chip {
    ($($test:ident($shared:literal)),*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn on_each_chip() {
                connected::<ConnectX>("connectx3", $shared, $test);
                connected::<Tavor>("tavor", $shared, $test);
                connected::<Arbel>("arbel", $shared, $test);
            }
        }
    )*};
}

on_each_chip!(
    messages_arrive_in_order_through_resizes(false),
    rdma_and_atomics_reach_the_peers_memory(false),
    an_error_flushes_every_later_wqe(false),
    an_srq_reuses_its_slots(true)
);

fn messages_arrive_in_order_through_resizes<F: Format>(
    mut from: End<F>,
    mut to: End<F>,
    _: crate::host::Srq,
) {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..60 {
        let (head, count) = (from.sent, random.u32(1..=7));
        let lengths = Vec::from_iter((0..count).map(|_| [random.u32(..40), random.u32(..40)]));
        let buffers =
            (0..count).map(|index| vec![to.sge(100 * index, 30), to.sge(100 * index + 30, 70)]);
        to.receive(head, &Vec::from_iter(buffers));
        let lists = lengths
            .iter()
            .map(|&[first, second]| vec![from.sge(head, first), from.sge(head + first, second)]);
        from.send(&Vec::from_iter(lists), |wqe, counter| {
            wqe.send(Some(counter))
        });

        to.resize(random.u8(3..6));
        let cqes = to.poll();
        assert_eq!(cqes.len(), lengths.len());
        for ((index, cqe), [first, second]) in (0..).zip(cqes).zip(lengths) {
            let meaning = F::Cqe::RECEIVED[usize::from(cqe.receive_code())];
            assert_eq!(
                (meaning, cqe.immediate_or_key(), cqe.byte_count()),
                (Some(Received::SendImmediate), head + index, first + second)
            );
            assert_eq!(
                to.bytes(100 * index, first + second),
                from.bytes(head, first + second)
            );
        }
        let layout = from.sq.wq.layout;
        let slots = from
            .poll()
            .into_iter()
            .map(|cqe| F::Cqe::slot_index(cqe.origin().position, &layout) % 16);
        assert!(slots.eq((head..head + count).map(|counter| counter % 16)));
    }
}

fn rdma_and_atomics_reach_the_peers_memory<F: Format>(
    mut from: End<F>,
    to: End<F>,
    _: crate::host::Srq,
) {
    let at = |address| Remote {
        address,
        rkey: to.data.key,
    };
    from.guest.0.borrow_mut().events();
    from.cq_doorbell.arm(1, false);
    let lists = [(10, 64), (1000, 64), (2000, 8), (2008, 8)]
        .map(|(address, length)| vec![from.sge(address, length)]);
    from.send(&lists, |wqe, counter| match counter {
        0 => wqe.write(at(200), None),
        1 => wqe.read(at(200)).unwrap(),
        2 => wqe.fetch_add(at(0), 5).unwrap(),
        _ => wqe.compare_swap(at(0), 5, 9).unwrap(),
    });
    let opcodes = Vec::from_iter(from.poll().iter().map(Cqe::send_code));
    assert_eq!(
        opcodes,
        [
            SendOpcode::WRITE,
            SendOpcode::READ,
            SendOpcode::FETCH_ADD,
            SendOpcode::COMPARE_SWAP
        ]
    );
    assert_eq!(
        [to.bytes(200, 64), from.bytes(1000, 64)],
        [from.bytes(10, 64), from.bytes(10, 64)]
    );
    assert_eq!(
        [from.bytes(2008, 8), to.bytes(0, 8)],
        [5u64.to_le_bytes(), 9u64.to_le_bytes()]
    );
    assert_eq!(
        from.guest.0.borrow_mut().event_kinds(),
        [EventType::COMPLETION]
    );
}

fn an_error_flushes_every_later_wqe<F: Format>(mut from: End<F>, _to: End<F>, _: crate::host::Srq) {
    // The peer has no receive, so all five wait.
    for count in [2, 3] {
        from.send(&vec![Vec::new(); count], |wqe, _| wqe.send(None));
    }
    from.guest
        .0
        .borrow_mut()
        .modify(&from.qp, Opcode::TO_ERR_QP, OptionalParams::zeroed());
    let mut flushed = Vec::new();
    while let Some(counter) = from.cq.peek() {
        let entry = from.cq.slots().load(counter);
        let cqe = F::Cqe::new(entry);
        let slot = F::Cqe::slot_index(cqe.origin().position, &from.sq.wq.layout);
        flushed.push((slot, cqe.error().unwrap().0));
        match F::next_in_chain(&entry, &from.sq.wq, slot) {
            Some(next) => from.cq.slots().overwrite(counter, next),
            None => from.cq.consume(),
        }
    }
    assert_eq!(
        flushed,
        [0, 1, 2, 3, 4].map(|slot| (slot, Syndrome::FLUSHED))
    );
}

/// Receives into the buffers at these addresses, each of which is also its request's ID.
struct Buffers(Vec<[Sge; 1]>);

impl ReceiveChain for Buffers {
    type Id = u64;

    fn first(&self) -> Option<impl SgList> {
        self.0.first().map(|list| &list[..])
    }

    fn pop(&mut self) -> Option<u64> {
        Some(self.0.remove(0)[0].address)
    }
}

fn an_srq_reuses_its_slots<F: Format>(mut from: End<F>, mut to: End<F>, srq: crate::host::Srq) {
    let (wq, doorbells) = to.guest.srq(&srq);
    let mut srq = Srq::<F, _, _>::new(wq, vec![Slot::Free(0); 16]);
    let mut chain = Buffers(Vec::from_iter((0..100).map(|index| [to.sge(8 * index, 8)])));
    assert_eq!(
        (srq.post(&mut chain, &doorbells), chain.0.len()),
        (Err(Error::Full), 85)
    );

    for round in 0..14 {
        let lists = (0..5).map(|index| vec![from.sge(8 * (5 * round + index), 8)]);
        from.send(&Vec::from_iter(lists), |wqe, _| wqe.send(None));
        assert_eq!(from.poll().len(), 5);
        // Freeing them in reverse makes the free list differ from the order in memory.
        for (index, cqe) in to.poll().into_iter().enumerate().rev() {
            let slot = F::Cqe::slot_index(cqe.origin().position, srq.layout());
            assert_eq!(
                srq.complete(slot),
                Some(8 * (5 * u64::from(round) + index as u64))
            );
        }
        assert_eq!(srq.post(&mut chain, &doorbells), Err(Error::Full));
    }
    assert_eq!(to.bytes(0, 8 * 70), from.bytes(0, 8 * 70));
}
