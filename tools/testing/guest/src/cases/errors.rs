// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Operations that wait or fail, with the status that the InfiniBand specification gives.

use std::sync::Arc;

use anyhow::{bail, ensure, Context, Result};

use crate::pattern::pattern;
use crate::rig::{self, expect, expect_empty, expect_success, Feeder, Link, PATIENCE, QUIET};
use crate::verbs::{sys, Mr, Operation, Pd, Sge};

const LEN: usize = 256;

fn filled(pd: &Arc<Pd>) -> Result<Mr> {
    let mr = Mr::new(pd, LEN)?;
    mr.write(0, &pattern(1, LEN));
    Ok(mr)
}

/// The same memory under a key that was never issued.
fn miskeyed(sge: Sge) -> Sge {
    Sge {
        lkey: sge.lkey ^ 0x5500_0055,
        ..sge
    }
}

/// Checks that a request fails with `status`, and that the one behind it is flushed.
fn expect_failure(
    pd: &Arc<Pd>,
    operation: Operation<'_>,
    local: Sge,
    status: sys::ibv_wc_status,
) -> Result<()> {
    let link = Link::new(pd)?;
    link.requester.post(1, operation, &[local])?;
    link.requester.post(2, Operation::Send, &[])?;
    expect(&link.send_cq, 1, status)?;
    expect(&link.send_cq, 2, sys::IBV_WC_WR_FLUSH_ERR).map(drop)
}

fn expect_untouched(mr: &Mr) -> Result<()> {
    ensure!(mr.read(0..LEN) == [0; LEN], "a refused request wrote data");
    Ok(())
}

pub fn rnr_wait() -> Result<()> {
    let pd = rig::open()?;
    let (link, source, target) = (Link::new(&pd)?, filled(&pd)?, Mr::new(&pd, LEN)?);
    link.requester
        .post(1, Operation::Send, &[source.local(0..LEN)])?;
    std::thread::sleep(QUIET);
    expect_empty(&link.send_cq)?;
    link.responder.receive(2, &[target.local(0..LEN)])?;
    expect_success(&link.send_cq, 1, sys::IBV_WC_SEND)?;
    expect_success(&link.recv_cq, 2, sys::IBV_WC_RECV)?;
    ensure!(target.read(0..LEN) == source.read(0..LEN), "corrupt data");
    Ok(())
}

pub fn rnr_exhausted() -> Result<()> {
    let pd = rig::open()?;
    for retries in [0, 3] {
        let link = Link::with(&rig::spec(&pd, 4, 4)?, retries)?;
        link.requester.post(1, Operation::Send, &[])?;
        expect(&link.send_cq, 1, sys::IBV_WC_RNR_RETRY_EXC_ERR)?;
    }
    Ok(())
}

pub fn flush() -> Result<()> {
    let link = Link::new(&rig::open()?)?;
    let qp = &link.requester;
    // The responder has no receives, so the sends wait. The second round finds the QP in error.
    for wr_ids in [0..10, 10..13] {
        for wr_id in wr_ids.clone() {
            qp.receive(wr_id, &[])?;
            qp.post(wr_id, Operation::Send, &[])?;
        }
        if wr_ids.start == 0 {
            qp.move_to_error()?;
        }
        for wr_id in wr_ids {
            expect(&link.send_cq, wr_id, sys::IBV_WC_WR_FLUSH_ERR).context("send queue")?;
            expect(&link.recv_cq, wr_id, sys::IBV_WC_WR_FLUSH_ERR).context("receive queue")?;
        }
    }
    expect_empty(&link.send_cq)?;
    expect_empty(&link.recv_cq)
}

pub fn local_protection() -> Result<()> {
    const STATUS: sys::ibv_wc_status = sys::IBV_WC_LOC_PROT_ERR;
    let pd = rig::open()?;
    let (source, target) = (filled(&pd)?, Mr::new(&pd, LEN)?);
    let foreign = filled(&Pd::new(&pd.device)?)?;
    let write = Operation::Write(target.remote(0..LEN));
    for (what, local) in [
        ("a bad L_Key", miskeyed(source.local(0..LEN))),
        ("one byte past the end", source.local(1..LEN + 1)),
        ("another PD's region", foreign.local(0..LEN)),
    ] {
        expect_failure(&pd, write, local, STATUS).context(what)?;
    }
    expect_untouched(&target)?;

    let read_only = Mr::with_access(&pd, LEN, 0)?;
    let read = Operation::Read(source.remote(0..LEN));
    expect_failure(&pd, read, read_only.local(0..LEN), STATUS).context("a read-only region")?;
    expect_untouched(&read_only)
}

pub fn remote_protection() -> Result<()> {
    let pd = rig::open()?;
    let (local, target) = (filled(&pd)?, Mr::new(&pd, LEN)?);
    let foreign = Mr::new(&Pd::new(&pd.device)?, LEN)?;
    let private = Mr::with_access(&pd, LEN, sys::IBV_ACCESS_LOCAL_WRITE)?;
    let deregistered = Mr::new(&pd, LEN)?.remote(0..LEN);
    for (what, remote) in [
        ("a deregistered region", deregistered),
        ("a bad R_Key", miskeyed(target.remote(0..LEN))),
        ("one byte past the end", target.remote(1..LEN + 1)),
        ("another PD's region", foreign.remote(0..LEN)),
        ("a region without remote access", private.remote(0..LEN)),
    ] {
        for operation in [Operation::Write(remote), Operation::Read(remote)] {
            let status = sys::IBV_WC_REM_ACCESS_ERR;
            expect_failure(&pd, operation, local.local(0..LEN), status).context(what)?;
        }
    }
    ensure!(local.read(0..LEN) == pattern(1, LEN), "a refused read read");
    [target, foreign, private]
        .iter()
        .try_for_each(expect_untouched)
}

pub fn receive_too_short() -> Result<()> {
    let pd = rig::open()?;
    let (link, source, target) = (Link::new(&pd)?, filled(&pd)?, Mr::new(&pd, LEN)?);
    link.responder.receive(1, &[target.local(0..LEN / 2)])?;
    link.requester
        .post(2, Operation::Send, &[source.local(0..LEN)])?;
    expect(&link.recv_cq, 1, sys::IBV_WC_LOC_LEN_ERR)?;
    expect(&link.send_cq, 2, sys::IBV_WC_REM_INV_REQ_ERR)?;
    let beyond = target.read(LEN / 2..LEN);
    ensure!(beyond == [0; LEN / 2], "data landed beyond the buffer");
    Ok(())
}

pub fn cq_overrun() -> Result<()> {
    let pd = rig::open()?;
    let (mut victim, mut bystander) = (Feeder::new(&pd, 7)?, Feeder::new(&pd, 7)?);
    victim.produce(7)?;
    let early = pd.device.next_event(QUIET)?;
    ensure!(early.is_none(), "event {early:?} on a CQ that is just full");
    victim.start(3)?;
    loop {
        match pd.device.next_event(PATIENCE)? {
            Some(sys::IBV_EVENT_CQ_ERR) => return bystander.exercise(),
            // The QP that lost its completion may report first.
            Some(sys::IBV_EVENT_QP_FATAL) => {}
            other => bail!("expected a CQ error event, got {other:?}"),
        }
    }
}
