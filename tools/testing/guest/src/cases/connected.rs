// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Connected operations beyond plain RC sends, writes and reads.

use std::fs;

use anyhow::{ensure, Context, Result};

use crate::pattern::pattern;
use crate::rig::{self, expect, expect_empty, expect_event, expect_success, Link, QUIET};
use crate::verbs::{sys, Mr, Operation, Qp, QpSpec, Srq};

const LEN: usize = 5000;

pub fn unreliable_connection() -> Result<()> {
    let pd = rig::open()?;
    let link = Link::of(&rig::spec(&pd, 4, 4)?, sys::IBV_QPT_UC, |_, _| ())?;
    let (source, target) = (Mr::new(&pd, LEN)?, Mr::new(&pd, 2 * LEN)?);
    let post = |seed, operation, opcode| {
        source.write(0, &pattern(seed, LEN));
        link.requester
            .post(seed, operation, &[source.local(0..LEN)])?;
        expect_success(&link.send_cq, seed, opcode)
    };

    // Nothing is sent again, so a message that finds no receive is lost without a word.
    post(1, Operation::Send, sys::IBV_WC_SEND)?;
    std::thread::sleep(QUIET);
    link.responder.receive(2, &[target.local(0..LEN)])?;
    post(2, Operation::Send, sys::IBV_WC_SEND)?;
    expect_success(&link.recv_cq, 2, sys::IBV_WC_RECV)?;

    link.responder.receive(3, &[])?;
    let write = Operation::WriteWithImmediate(target.remote(LEN..2 * LEN), 77);
    post(3, write, sys::IBV_WC_RDMA_WRITE)?;
    let wc = expect_success(&link.recv_cq, 3, sys::IBV_WC_RECV_RDMA_WITH_IMM)?;
    ensure!((wc.immediate, wc.len) == (Some(77), LEN), "{wc:?}");
    let wanted = [pattern(2, LEN), pattern(3, LEN)].concat();
    ensure!(target.read(0..2 * LEN) == wanted, "corrupt data");
    Ok(())
}

pub fn atomics() -> Result<()> {
    const BIG: u64 = 0x0102_0304_ffff_ffff;
    let pd = rig::open()?;
    let (link, result) = (Link::new(&pd)?, Mr::new(&pd, 8)?);
    let target = Mr::with_access(&pd, 16, Mr::READ_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC)?;
    let word = target.remote(0..8);
    let swap_if = |compare| Operation::CompareSwap {
        word,
        compare,
        swap: 7,
    };

    let mut before = 0_u64;
    for (operation, opcode, after) in [
        (Operation::FetchAdd(word, BIG), sys::IBV_WC_FETCH_ADD, BIG),
        (Operation::FetchAdd(word, 2), sys::IBV_WC_FETCH_ADD, BIG + 2),
        (swap_if(1), sys::IBV_WC_COMP_SWAP, BIG + 2),
        (swap_if(BIG + 2), sys::IBV_WC_COMP_SWAP, 7),
    ] {
        link.requester.post(1, operation, &[result.local(0..8)])?;
        expect_success(&link.send_cq, 1, opcode)?;
        let found = [result.read(0..8), target.read(0..8)];
        ensure!(
            found == [before, after].map(u64::to_ne_bytes),
            "got {found:x?}"
        );
        before = after;
    }

    let plain = Mr::new(&pd, 8)?;
    for (what, word, status) in [
        (
            "a misaligned word",
            target.remote(4..12),
            sys::IBV_WC_REM_INV_REQ_ERR,
        ),
        (
            "a region without atomic access",
            plain.remote(0..8),
            sys::IBV_WC_REM_ACCESS_ERR,
        ),
    ] {
        let add = Operation::FetchAdd(word, 1);
        rig::expect_failure(&pd, add, result.local(0..8), status).context(what)?;
    }
    Ok(())
}

/// Every length, so that the data ends at each place in the request.
pub fn inline_data() -> Result<()> {
    const MAX: usize = 200;
    let pd = rig::open()?;
    let spec = rig::spec(&pd, 4, 4)?;
    let sizes = sys::ibv_qp_cap {
        max_inline_data: MAX as u32,
        ..spec.sizes()
    };
    let qps = [
        Qp::with(&spec, sys::IBV_QPT_RC, sizes, 0)?,
        Qp::new(&spec, sys::IBV_QPT_RC)?,
    ];
    let link = Link::from_qps(&spec, qps, |_, _| ())?;
    let target = Mr::new(&pd, MAX)?;

    for len in 1..=MAX {
        let (id, data) = (len as u64, pattern(len as u64, len));
        if len % 2 == 0 {
            let write = Operation::Write(target.remote(0..len));
            link.requester.post_inline(id, write, &data)?;
            expect_success(&link.send_cq, id, sys::IBV_WC_RDMA_WRITE)?;
        } else {
            link.responder.receive(id, &[target.local(0..MAX)])?;
            link.requester.post_inline(id, Operation::Send, &data)?;
            expect_success(&link.send_cq, id, sys::IBV_WC_SEND)?;
            let wc = expect_success(&link.recv_cq, id, sys::IBV_WC_RECV)?;
            ensure!(wc.len == len, "{len} bytes arrived as {wc:?}");
        }
        ensure!(target.read(0..len) == data, "{len} bytes are corrupt");
    }
    Ok(())
}

/// With a BlueFlame page, libmlx4 announces a lone inline request through that page alone.
pub fn blueflame() -> Result<()> {
    const SECOND_PAGE: &str = "00001000";
    let pd = rig::open()?;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let mut ours = maps.lines().filter(|line| line.contains("/uverbs"));
    ensure!(
        ours.any(|line| line.split(' ').nth(2) == Some(SECOND_PAGE)),
        "no BlueFlame page:\n{maps}"
    );
    let (link, target) = (Link::new(&pd)?, Mr::new(&pd, 16)?);
    // The library uses the two halves of the register in turn.
    for seed in 0..4 {
        let write = Operation::Write(target.remote(0..16));
        link.requester
            .post_inline(seed, write, &pattern(seed, 16))?;
        expect_success(&link.send_cq, seed, sys::IBV_WC_RDMA_WRITE)?;
        ensure!(target.read(0..16) == pattern(seed, 16), "corrupt data");
    }
    Ok(())
}

/// Reads pattern 1 over pattern 2, and sends that buffer on by `send`. Returns what arrives.
fn relay(send: Operation<'_>) -> Result<Vec<u8>> {
    let pd = rig::open()?;
    let (link, origin) = (Link::new(&pd)?, Mr::new(&pd, LEN)?);
    let (relay, target) = (Mr::new(&pd, LEN)?, Mr::new(&pd, LEN)?);
    origin.write(0, &pattern(1, LEN));
    relay.write(0, &pattern(2, LEN));
    link.responder.receive(3, &[target.local(0..LEN)])?;
    let (read, buffer) = (
        Operation::Read(origin.remote(0..LEN)),
        [relay.local(0..LEN)],
    );
    link.requester
        .post_chain(&[(read, &buffer), (send, &buffer)])?;
    expect_success(&link.send_cq, 1, sys::IBV_WC_RDMA_READ)?;
    expect_success(&link.send_cq, 2, sys::IBV_WC_SEND)?;
    expect_success(&link.recv_cq, 3, sys::IBV_WC_RECV)?;
    Ok(target.read(0..LEN))
}

pub fn fence() -> Result<()> {
    ensure!(
        relay(Operation::FencedSend)? == pattern(1, LEN),
        "the send passed the read"
    );
    Ok(())
}

/// The mistake that the lab must not hide.
pub fn fence_missing() -> Result<()> {
    ensure!(
        relay(Operation::Send)? == pattern(2, LEN),
        "the send waited for the read"
    );
    Ok(())
}

pub fn read_limits() -> Result<()> {
    let pd = rig::open()?;
    let (origin, target) = (Mr::new(&pd, LEN)?, Mr::new(&pd, LEN)?);
    let (read, buffer) = (
        Operation::Read(origin.remote(0..LEN)),
        [target.local(0..LEN)],
    );
    for (allowed, third) in [(2, sys::IBV_WC_SUCCESS), (4, sys::IBV_WC_REM_INV_REQ_ERR)] {
        let link = Link::of(
            &rig::spec(&pd, 4, 4)?,
            sys::IBV_QPT_RC,
            |requester, responder| {
                (requester.max_rd_atomic, responder.max_dest_rd_atomic) = (allowed, 2);
            },
        )?;
        link.requester.post_chain(&[(read, &buffer[..]); 3])?;
        for (wr_id, status) in (1..).zip([sys::IBV_WC_SUCCESS, sys::IBV_WC_SUCCESS, third]) {
            expect(&link.send_cq, wr_id, status)?;
        }
    }
    Ok(())
}

pub fn srq_events() -> Result<()> {
    const DEPTH: u32 = 7;
    const LIMIT: u32 = 3;
    let pd = rig::open()?;
    let srq = Srq::new(&pd, DEPTH)?;
    let spec = QpSpec {
        srq: Some(srq.clone()),
        ..rig::spec(&pd, 8, 8)?
    };
    let (link, other) = (Link::with(&spec, 0)?, Link::with(&spec, 0)?);
    let deliver = |link: &Link, wr_id: u32| {
        link.requester.post(0, Operation::Send, &[])?;
        expect_success(&spec.send_cq, 0, sys::IBV_WC_SEND)?;
        expect(&spec.recv_cq, wr_id.into(), sys::IBV_WC_SUCCESS).map(drop)
    };

    (0..DEPTH).try_for_each(|wr_id| srq.receive(wr_id.into(), &[]))?;
    ensure!(srq.set_limit(2 * DEPTH).is_err(), "a limit above the size");
    srq.set_limit(LIMIT)?;
    ensure!(srq.query()?.srq_limit == LIMIT, "the limit is not armed");
    (0..DEPTH - LIMIT).try_for_each(|wr_id| deliver(&link, wr_id))?;
    rig::expect_no_event(&pd.device)?;
    deliver(&link, DEPTH - LIMIT)?;
    expect_event(&pd.device, sys::IBV_EVENT_SRQ_LIMIT_REACHED, None)?;
    ensure!(srq.query()?.srq_limit == 0, "the limit is still armed");

    // The requests that are left are not flushed with one QP, and serve the other.
    link.responder.move_to_error()?;
    expect_event(
        &pd.device,
        sys::IBV_EVENT_QP_LAST_WQE_REACHED,
        Some(&link.responder),
    )?;
    expect_empty(&spec.recv_cq)?;
    deliver(&other, DEPTH - LIMIT + 1)
}
