// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The order of accesses. An x86 guest runs the same without a barrier, so only these can miss one.

use crate::mock::{
    accesses, send_queue, sges, work_queue,
    Access::{self, *},
    Device, Memory,
};
use queue::{
    cq::{CqDoorbell, CqFormat, CqRing},
    cqe::Entries,
    layout::Transport,
    receive::{ReceiveFormat, ReceiveQueue},
    segment::{SgList, Sge},
    send::SendFormat,
    srq::{ReceiveChain, Srq, SrqFormat},
    wq::Batch,
    Arbel, ConnectX, Tavor,
};
use ring::{shared::Slot, Consumer, Protocol, Slots};

/// Checks that there is a write barrier between `publish` and every write to a WQE before it.
#[track_caller]
fn assert_published(log: &[Access], publish: Access) {
    let before = &log[..log.iter().position(|&it| it == publish).expect("published")];
    let last = before.iter().rfind(|it| matches!(it, Write(..) | Wmb));
    assert_eq!(last, Some(&Wmb), "{publish:?} in {log:?}");
}

/// The accesses with which a send of ten entries is posted to slot 3.
fn send<F: SendFormat>() -> Vec<Access> {
    let (queue, device, list) = (
        send_queue::<F>(Transport::Rc),
        Device::default(),
        sges(&[1; 10]),
    );
    accesses(|| {
        let (mut batch, slot) = (Batch::new(3), queue.wq.slot(3));
        let wqe = queue.builder(slot, &list[..], 0).send(None);
        queue.commit(&mut batch, (3, slot), wqe, &device.doorbells());
        queue.ring(&mut batch, &device.doorbells());
    })
}

#[test]
fn connectx_gives_each_block_and_then_the_wqe_away_with_its_first_word() {
    let log = send::<ConnectX>();
    assert_published(&log, Write(3, 0));
    // The first two words of a unit are one access.
    for block in [32, 16] {
        assert_published(&log, Write(3, block + 1));
    }
    let order = [32, 16, 0].map(|word| log.iter().position(|&it| it == Write(3, word)));
    assert!(order.is_sorted(), "{log:?}");
    assert_published(&log, Doorbell);
}

#[test]
fn infinihost_links_a_wqe_by_its_size_last() {
    for log in [send::<Tavor>(), send::<Arbel>()] {
        assert_published(&log, Write(2, 1));
        assert_published(&log, Doorbell);
    }
    assert_published(&send::<Arbel>(), Record);
}

fn receive<F: ReceiveFormat>() -> Vec<Access> {
    let (queue, device) = (ReceiveQueue::<F, _>::new(work_queue(8)), Device::default());
    accesses(|| {
        let mut batch = Batch::new(3);
        let segments = queue.write(3, &sges(&[1, 2])[..]);
        queue.commit(&mut batch, segments, &device.doorbells());
        queue.ring(&mut batch, &device.doorbells());
    })
}

impl ReceiveChain for Chain {
    type Id = ();

    fn first(&self) -> Option<impl SgList> {
        self.0.as_deref()
    }

    fn pop(&mut self) -> Option<()> {
        self.0.take().map(drop)
    }
}

/// At most one request.
struct Chain(Option<Vec<Sge>>);

fn shared<F: SrqFormat>() -> Vec<Access> {
    let mut srq = Srq::<F, _, _>::new(work_queue(8), vec![Slot::Free(0); 8]);
    let (mut chain, device) = (Chain(Some(sges(&[1]))), Device::default());
    accesses(|| srq.post(&mut chain, &device.doorbells()).unwrap())
}

#[test]
fn receives_are_written_before_they_are_announced() {
    for log in [
        receive::<ConnectX>(),
        receive::<Arbel>(),
        shared::<ConnectX>(),
        shared::<Arbel>(),
    ] {
        assert_published(&log, Record);
    }
    for (log, previous) in [(receive::<Tavor>(), 2), (shared::<Tavor>(), 7)] {
        assert_published(&log, Write(previous, 1));
        assert_published(&log, Doorbell);
    }
}

/// The accesses with which the CQE in slot 0 is read, and its slot given back.
fn poll<F: CqFormat>() -> Vec<Access> {
    let mut entries = Entries(Memory::new(4, 2));
    entries.set_tag(0, F::Protocol::ready_at(1, 0, 4));
    let mut ring = CqRing::<F, _>::new(Consumer::new(entries, 0));
    let device = Device::default();
    accesses(|| {
        let counter = ring.peek().unwrap();
        ring.slots().load(counter);
        ring.consume();
        CqDoorbell::<F, _, _>::new(&device, &device, 9).report(&mut ring);
    })
}

#[test]
fn a_cqe_is_read_after_its_owner_bit_and_before_its_slot_is_given_back() {
    let read = [Read(0, 7), Rmb]
        .into_iter()
        .chain((0..8).map(|word| Read(0, word)));
    let then = |rest: &[Access]| Vec::from_iter(read.clone().chain(rest.iter().copied()));
    assert_eq!(poll::<ConnectX>(), then(&[Release, Record]));
    assert_eq!(
        poll::<Arbel>(),
        then(&[Release, Write(0, 7), Release, Record])
    );
    assert_eq!(
        poll::<Tavor>(),
        then(&[Release, Write(0, 7), Release, Doorbell])
    );
}
