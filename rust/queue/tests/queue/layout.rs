// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The layouts of QPs and SRQs, for any sizes that a consumer may ask for.

use queue::{
    layout::{QpFormat, QpParams, Transport, WqLayout, WqLimits, WqParams, HEADER_STRIDE},
    send::MIN_SEND_UNITS,
    srq::{self, SrqFormat, MIN_SRQ_UNITS},
    Arbel, ConnectX, Tavor,
};

const LIMITS: WqLimits = WqLimits {
    max_wr: 16_351,
    max_sge: 30,
    max_wqe_size: 1008,
};

fn random_queue(random: &mut fastrand::Rng) -> WqParams {
    WqParams {
        max_wr: random.u32(..=LIMITS.max_wr) >> random.u8(..14),
        max_sge: random.u32(..=LIMITS.max_sge),
    }
}

#[track_caller]
fn assert_holds(layout: &WqLayout, params: WqParams, header_units: u32) {
    assert!(
        layout.slots == 0 || layout.slots.is_power_of_two(),
        "{layout:?}"
    );
    assert!(
        (params.max_wr..=layout.slots).contains(&layout.capacity),
        "{layout:?}"
    );
    assert!(layout.max_sge >= params.max_sge, "{layout:?}");
    assert!(
        16 * (header_units + layout.max_sge) <= 1 << layout.log_stride,
        "{layout:?}"
    );
    // An aligned slot crosses no page.
    assert_eq!(layout.offset % (1 << layout.log_stride), 0, "{layout:?}");
}

fn check_qps<F: QpFormat>(receive_header: u32) {
    let mut random = fastrand::Rng::with_seed(3);
    let transports = [
        (Transport::Rc, 2),
        (Transport::Uc, 2),
        (Transport::Ud, 4),
        (Transport::Gsi, 3),
    ];
    let mut accepted = 0;
    for (transport, send_header) in transports.repeat(500) {
        let (send, receive) = (random_queue(&mut random), random_queue(&mut random));
        let params = QpParams {
            transport,
            send,
            receive,
            max_inline: 0,
            has_rq: true,
            lso: false,
        };
        let Ok(layout) = F::qp_layout(&LIMITS, &params) else {
            assert!(send.max_sge > LIMITS.max_sge - 2, "{params:?}");
            continue;
        };
        accepted += 1;
        assert_holds(&layout.send, send, send_header);
        assert_holds(&layout.receive, receive, receive_header);
        assert!(1 << layout.send.log_stride >= 16 * MIN_SEND_UNITS);

        let headers = layout
            .packet_headers
            .map(|start| (start, layout.send.slots * HEADER_STRIDE));
        let queues = [layout.send, layout.receive].map(|queue| (queue.offset, queue.size()));
        let mut parts = Vec::from_iter(queues.into_iter().chain(headers));
        parts.push((layout.size, 0));
        parts.sort();
        assert!(
            parts.is_sorted_by(|(start, size), (next, _)| start + size <= *next),
            "{layout:?}"
        );
        assert_eq!(parts.last().unwrap().0, layout.size);
    }
    assert!(accepted > 1900);
}

#[test]
fn a_qp_has_the_room_that_was_asked_for_and_its_parts_do_not_overlap() {
    check_qps::<ConnectX>(0);
    check_qps::<Tavor>(1);
    check_qps::<Arbel>(1);
}

fn check_srqs<F: SrqFormat>() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let params = random_queue(&mut random);
        let layout = srq::layout::<F>(params, false);
        assert_holds(&layout, params, 1);
        assert!(layout.capacity < layout.slots && 1 << layout.log_stride >= 16 * MIN_SRQ_UNITS);
    }
}

#[test]
fn an_srq_has_the_room_that_was_asked_for_and_a_spare_slot() {
    check_srqs::<ConnectX>();
    check_srqs::<Tavor>();
    check_srqs::<Arbel>();
    let params = WqParams {
        max_wr: 4,
        max_sge: 1,
    };
    assert_eq!(srq::layout::<Tavor>(params, true).slots, 5);
    assert_eq!(srq::layout::<Arbel>(params, true).slots, 8);
}
