// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inline data, and the layouts of the provider's QPs, which have room for it.

use crate::mock::{accesses, Access, Memory};
use queue::{
    connectx, infinihost, inline,
    layout::{QpLayout, QpParams, Transport, WqLimits, WqParams},
    memory::{Ring, Slot},
    send::SendFormat,
    wqe::Wqe,
    ConnectX, Tavor,
};

const LIMITS: WqLimits = WqLimits {
    max_wr: 16_351,
    max_sge: 30,
    max_wqe_size: 1008,
};

type Plan = fn(&WqLimits, &QpParams) -> queue::Result<QpLayout>;

/// The pieces of data in a WQE from unit `unit` up to `end`, each with the byte at which it starts.
fn segments(slot: impl Slot, mut unit: usize, end: usize) -> Vec<(usize, Vec<u8>)> {
    let mut found = Vec::new();
    while unit < end {
        let header = u32::from_be(slot.read(unit, 0));
        assert_eq!(header >> 10, 1 << 21, "unit {unit} is no inline header");
        let (start, len) = (16 * unit + 4, header as usize % 1024);
        let byte = |at: usize| slot.read(at / 16, at / 4 % 4).to_ne_bytes()[at % 4];
        found.push((start, (start..start + len).map(byte).collect()));
        unit = (start + len).div_ceil(16);
    }
    assert_eq!(unit, end);
    found
}

fn check<F: SendFormat>(plan: Plan) {
    let mut random = fastrand::Rng::with_seed(5);
    let transports = [(Transport::Rc, 2), (Transport::Uc, 1), (Transport::Ud, 4)];
    for (transport, header) in transports.repeat(200) {
        let mut queue = || WqParams {
            max_wr: random.u32(1..=LIMITS.max_wr) >> random.u8(..14),
            max_sge: random.u32(..=LIMITS.max_sge) >> random.u8(..5),
        };
        let mut params = QpParams {
            transport,
            send: queue(),
            receive: queue(),
            max_inline: random.u32(..=884) >> random.u8(..6),
            has_rq: true,
            lso: false,
        };
        let layout = plan(&LIMITS, &params).unwrap();
        assert!(layout.max_inline >= params.max_inline, "{params:?}");
        for (asked, given) in [
            (&mut params.send, layout.send),
            (&mut params.receive, layout.receive),
        ] {
            assert!((asked.max_wr..=LIMITS.max_wr).contains(&given.capacity));
            assert!((asked.max_sge..=LIMITS.max_sge).contains(&given.max_sge));
            (asked.max_wr, asked.max_sge) = (given.capacity, given.max_sge);
        }
        params.max_inline = layout.max_inline;
        let again = plan(&LIMITS, &params).unwrap();
        assert_eq!(
            (again.send, again.receive, again.max_inline),
            (layout.send, layout.receive, layout.max_inline)
        );

        let len = [layout.max_inline, random.u32(..=layout.max_inline)][random.usize(..2)];
        let data = Vec::from_iter((0..len).map(|_| random.u8(..)));
        let (front, back) = data.split_at(random.usize(..=data.len()));
        let memory = Memory::new(1, 1 << (layout.send.log_stride - 4));
        let mut wqe = Wqe {
            size: header,
            ..Wqe::default()
        };
        inline::append::<F, _>(memory.slot(0), &mut wqe, [front, back].into_iter());
        assert!(wqe.size <= 63);
        let found = segments(memory.slot(0), header.into(), wqe.size.into());
        let stays_in_block = |(start, piece): &(usize, Vec<u8>)| start % 64 + piece.len() <= 64;
        assert!(!F::READS_AHEAD || found.iter().all(stays_in_block));
        assert!(found.into_iter().flat_map(|(_, piece)| piece).eq(data));
    }
}

#[test]
fn each_reported_limit_can_be_used_and_asked_for_again() {
    check::<ConnectX>(connectx::layout::for_provider);
    check::<Tavor>(infinihost::layout::for_provider);
}

#[test]
fn connectx_gives_each_block_away_with_its_header() {
    let (memory, mut wqe) = (
        Memory::new(1, 16),
        Wqe {
            size: 4,
            ..Wqe::default()
        },
    );
    let log = accesses(|| {
        inline::append::<ConnectX, _>(memory.slot(0), &mut wqe, [&[7; 150][..]].into_iter())
    });
    for header in [16, 32, 48] {
        let is_in_block =
            |access: &Access| matches!(access, Access::Write(0, word) if word / 16 == header / 16);
        let last = log.iter().rposition(is_in_block).unwrap();
        assert_eq!(
            log[last - 1..=last],
            [Access::Wmb, Access::Write(0, header)]
        );
    }
}
