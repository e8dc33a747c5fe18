// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What goes into WQEs and doorbells.

use crate::mock::{accesses, send_queue, sges, work_queue, Device, Memory, QPN};
use hca::{
    connectx::{ControlSegment, LsoSegment, STAMP},
    infinihost::{ArbelSendDoorbell, ReceiveDoorbell},
    wqe::{
        AtomicSegment, DataSegment, DatagramSegment, RemoteSegment, SendOpcode, END_OF_LIST_KEY,
    },
};
use queue::{
    layout::Transport,
    receive::ReceiveQueue,
    segment::Sge,
    send::{SendFormat, SendQueue},
    wq::Batch,
    wqe::{option, Datagram, Extended, Remote},
    Arbel, ConnectX, Error, Tavor,
};

const REMOTE: Remote = Remote {
    address: 0x1122_3344_5566_7788,
    rkey: 0xabcd,
};
const TO: Datagram<'_> = Datagram {
    ethernet: [0; 2],
    address: &[1, 2, 3, 4, 5, 6, 7, 8],
    qpn: 0x45_6789,
    qkey: 0x8001_0000,
};

/// Checks that the entries of `list` that have bytes lie from unit `first` on, and counts them.
#[track_caller]
fn assert_list(memory: &Memory, first: usize, list: &[Sge]) -> usize {
    let nonempty = Vec::from_iter(list.iter().filter(|sge| sge.length != 0));
    for (unit, sge) in (first..).zip(&nonempty) {
        let segment = DataSegment::from_words(memory.words(0, unit));
        assert_eq!(
            (segment.address(), segment.length(), segment.key()),
            (sge.address, sge.length, sge.lkey)
        );
    }
    nonempty.len()
}

fn random_list(random: &mut fastrand::Rng) -> Vec<Sge> {
    let lengths = (0..random.usize(..=10)).map(|_| random.u32(..4) * 1000);
    sges(&Vec::from_iter(lengths))
}

#[test]
fn any_gather_list_follows_its_operations_header_without_its_empty_entries() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (queue, list) = (
            send_queue::<ConnectX>(Transport::Rc),
            random_list(&mut random),
        );
        let (options, immediate) = (random.u32(..32), random.bool().then(|| random.u32(..)));
        let builder = queue.builder(queue.wq.slot(0), &list[..], options);
        let with = |plain, with| immediate.map_or(plain, |_| with);
        let (wqe, opcode, header) = match random.u8(..3) {
            0 => (
                builder.send(immediate),
                with(SendOpcode::SEND, SendOpcode::SEND_IMMEDIATE),
                1,
            ),
            1 => (
                builder.write(REMOTE, immediate),
                with(SendOpcode::WRITE, SendOpcode::WRITE_IMMEDIATE),
                2,
            ),
            _ => (
                builder.send_to(TO, immediate),
                with(SendOpcode::SEND, SendOpcode::SEND_IMMEDIATE),
                4,
            ),
        };
        let size = header + assert_list(&queue.wq.ring, header, &list);
        assert_eq!((wqe.opcode, usize::from(wqe.size)), (opcode, size));
        assert_eq!(wqe.flags.immediate(), immediate.unwrap_or(0));
        assert_eq!(
            [
                wqe.fence,
                wqe.flags.signaled(),
                wqe.flags.solicited(),
                wqe.flags.ip_checksum()
            ],
            [
                option::FENCE,
                option::SIGNALED,
                option::SOLICITED,
                option::IP_CHECKSUM
            ]
            .map(|bit| options & bit != 0)
        );
    }
}

#[test]
fn any_scatter_list_is_ended_by_the_special_key() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let (queue, list) = (
            ReceiveQueue::<Arbel, _>::new(work_queue(4)),
            random_list(&mut random),
        );
        let segments = queue.write(0, &list[..]);
        assert_eq!(assert_list(&queue.wq.ring, 1, &list), segments);
        let end = DataSegment::from_words(queue.wq.ring.words(0, 1 + segments));
        assert_eq!((end.key(), end.length()), (END_OF_LIST_KEY, 0));
    }
}

#[test]
fn an_atomic_has_its_target_and_its_operands() {
    let (queue, list) = (send_queue::<Tavor>(Transport::Rc), sges(&[8]));
    let builder = queue.builder(queue.wq.slot(0), &list[..], 0);
    let wqe = builder.compare_swap(REMOTE, 5, 6).unwrap();
    let target = RemoteSegment::from_words(queue.wq.ring.words(0, 1));
    let operands = AtomicSegment::from_words(queue.wq.ring.words(0, 2));
    assert_eq!((wqe.opcode, wqe.size), (SendOpcode::COMPARE_SWAP, 4));
    assert_eq!(
        (target.address(), target.key()),
        (REMOTE.address, REMOTE.rkey)
    );
    assert_eq!((operands.compare(), operands.swap_or_add()), (5, 6));
    assert_list(&queue.wq.ring, 3, &list);
}

#[test]
fn a_large_send_has_its_destination_and_then_its_headers() {
    let (queue, list) = (send_queue::<ConnectX>(Transport::Ud), sges(&[3000, 4000]));
    for length in 0..=124 {
        let headers = Vec::from_iter(1..=length);
        let builder = queue.builder(queue.wq.slot(0), &list[..], 0);
        let wqe = ConnectX::lso(builder, TO, &headers, 1400).unwrap();

        let to = DatagramSegment::from_words(queue.wq.ring.words(0, 1));
        assert_eq!(
            (to.address().words(), to.qpn(), to.qkey()),
            (TO.address, TO.qpn, TO.qkey)
        );
        let [lso, rest @ ..] = queue.wq.ring.words::<32>(0, 4);
        let lso = LsoSegment::from_words([lso]);
        assert_eq!(
            (lso.segment_size(), lso.header_size()),
            (1400, length.into())
        );
        assert!(rest.map(u32::to_ne_bytes).concat().starts_with(&headers));
        let first = 4 + (4 + headers.len()).div_ceil(16);
        assert_eq!(
            usize::from(wqe.size),
            first + assert_list(&queue.wq.ring, first, &list)
        );
        assert_eq!(wqe.big_headers, length > 60);
    }
}

#[test]
fn a_request_that_is_refused_leaves_its_slot_alone() {
    let (rc, uc) = (
        send_queue::<ConnectX>(Transport::Rc),
        send_queue::<ConnectX>(Transport::Uc),
    );
    let (one, many) = (sges(&[8]), sges(&[4; 10]));
    let on_rc = rc.builder(rc.wq.slot(0), &many[..], 0);
    let on_uc = uc.builder(uc.wq.slot(0), &one[..], 0);
    let log = accesses(|| {
        let results = [
            on_uc.read(REMOTE),
            on_uc.fetch_add(REMOTE, 1),
            on_rc.fetch_add(REMOTE, 1),
            ConnectX::extended(on_uc, Extended::SendInvalidate(1)),
            ConnectX::lso(on_uc, TO, &[0; 125], 1400),
            ConnectX::lso(on_uc, TO, &[0; 40], 1 << 16),
            ConnectX::lso(on_rc, TO, &[0; 40], 1400),
            Arbel::extended(on_rc, Extended::LocalInvalidate(1)),
            Arbel::lso(on_uc, TO, &[0; 40], 1400),
        ];
        assert_eq!(results, [Err(Error::Invalid); 9]);
    });
    assert_eq!(log, []);
}

fn post<F: SendFormat>(
    queue: &SendQueue<F, Memory>,
    device: &Device,
    counters: std::ops::Range<u32>,
) {
    let (mut batch, list) = (Batch::new(counters.start), sges(&[1; 9]));
    for counter in counters {
        let slot = queue.wq.slot(counter);
        let wqe = queue.builder(slot, &list[..], 0).send(None);
        queue.commit(&mut batch, (counter, slot), wqe, &device.doorbells());
    }
    queue.ring(&mut batch, &device.doorbells());
}

#[test]
fn connectx_never_finds_a_stale_wqe_when_it_reads_ahead() {
    let (queue, device) = (send_queue::<ConnectX>(Transport::Rc), Device::default());
    queue.reset(&&device);
    let is_owned = |counter: u32| {
        ControlSegment::from_words(queue.wq.ring.words(counter, 0)).owner() == (counter & 8 != 0)
    };
    for counter in 0..40 {
        post(&queue, &device, counter..counter + 1);
        assert!(is_owned(counter));
        for spare in counter + 1..=counter + 4 {
            let stamps = [4, 8].map(|unit| queue.wq.ring.words(spare, unit));
            assert_eq!((is_owned(spare), stamps), (false, [[STAMP]; 2]), "{spare}");
        }
    }
}

#[test]
fn a_chain_gets_as_few_doorbells_as_the_chip_allows() {
    let device = Device::default();
    post(&send_queue::<ConnectX>(Transport::Rc), &device, 0..600);
    post(&send_queue::<Tavor>(Transport::Rc), &device, 0..600);
    post(&send_queue::<Arbel>(Transport::Rc), &device, 7..7);
    assert_eq!(device.rung.take().len(), 2);

    post(
        &send_queue::<Arbel>(Transport::Rc),
        &device,
        0xff00..0xff00 + 600,
    );
    let doorbells = device
        .rung
        .take()
        .into_iter()
        .map(ArbelSendDoorbell::from_words);
    let batches = doorbells.map(|doorbell| (doorbell.qpn(), doorbell.counter(), doorbell.count()));
    assert_eq!(
        Vec::from_iter(batches),
        [(QPN, 0xff00, 255), (QPN, 0xffff, 255), (QPN, 254, 90)]
    );

    let (queue, mut batch) = (
        ReceiveQueue::<Tavor, _>::new(work_queue(512)),
        Batch::new(0),
    );
    for _ in 0..300 {
        queue.commit(&mut batch, 1, &device.doorbells());
    }
    queue.ring(&mut batch, &device.doorbells());
    let doorbells = device
        .rung
        .take()
        .into_iter()
        .map(ReceiveDoorbell::from_words);
    let batches = doorbells.map(|doorbell| (doorbell.address(), doorbell.count()));
    assert_eq!(Vec::from_iter(batches), [(0, 0), (256 * 4, 44)]);
}
