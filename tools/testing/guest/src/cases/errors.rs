// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Operations that wait or fail, with the status that the InfiniBand specification gives.

use std::{collections::BTreeSet, process::Command, sync::Arc};

use anyhow::{ensure, Context, Result};

use crate::pattern::pattern;
use crate::rig::{self, expect, expect_empty, expect_event, expect_failure, expect_success};
use crate::rig::{Feeder, Link, NOWHERE, QUIET};
use crate::verbs::{sys, Mr, Operation, Pd, QpAttr, Sge};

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

/// The keys by which the kernel's PDs reach all of memory. Anyone can guess them.
fn dma_keys() -> Result<BTreeSet<u32>> {
    let listing = Command::new("rdma")
        .args(["resource", "show", "pd"])
        .output()?;
    let listing = String::from_utf8(listing.stdout)?;
    let key = |line: &str| {
        let digits = line.split_once("local_dma_lkey 0x")?.1.split(' ').next()?;
        u32::from_str_radix(digits, 16).ok().filter(|&key| key != 0)
    };
    let keys: BTreeSet<_> = listing.lines().filter_map(key).collect();
    ensure!(!keys.is_empty(), "no key in {listing:?}");
    Ok(keys)
}

/// A process cannot put kernel memory on the wire, or read it from there.
pub fn kernel_keys() -> Result<()> {
    const RAM: u64 = 16 << 20;
    let pd = rig::open()?;
    let target = Mr::new(&pd, LEN)?;
    let (own, write) = (
        target.local(0..LEN),
        Operation::Write(target.remote(0..LEN)),
    );
    for lkey in dma_keys()? {
        let kernel = Sge {
            addr: RAM,
            lkey,
            ..own
        };
        expect_failure(&pd, write, kernel, sys::IBV_WC_LOC_PROT_ERR)
            .with_context(|| format!("L_Key {lkey:#x}"))?;
        expect_failure(
            &pd,
            Operation::Read(kernel),
            own,
            sys::IBV_WC_REM_ACCESS_ERR,
        )
        .with_context(|| format!("R_Key {lkey:#x}"))?;
    }
    expect_untouched(&target)
}

/// A way to connect a link, given the attributes of its requester and its responder.
type Setting = fn(&mut QpAttr, &mut QpAttr);

/// Each refusal takes the responder down, and tells its owner why.
pub fn responder_refusals() -> Result<()> {
    const LONG: usize = 3000;
    let pd = rig::open()?;
    let local = Mr::new(&pd, LONG)?;
    let target = Mr::with_access(&pd, LONG, Mr::READ_WRITE | sys::IBV_ACCESS_REMOTE_ATOMIC)?;
    let (whole, word) = (target.remote(0..LONG), target.remote(0..8));
    let (write, read) = (Operation::Write(whole), Operation::Read(whole));
    let invalid = (sys::IBV_WC_REM_INV_REQ_ERR, sys::IBV_EVENT_QP_REQ_ERR);
    let denied = (sys::IBV_WC_REM_ACCESS_ERR, sys::IBV_EVENT_QP_ACCESS_ERR);

    let refusals: [(&str, Setting, _, _, _); 6] = [
        (
            "a bad key",
            |_, _| (),
            Operation::Write(miskeyed(whole)),
            LONG,
            denied,
        ),
        (
            "no right to write",
            |_, qp| qp.qp_access_flags &= !sys::IBV_ACCESS_REMOTE_WRITE,
            write,
            LONG,
            invalid,
        ),
        (
            "no right to read",
            |_, qp| qp.qp_access_flags &= !sys::IBV_ACCESS_REMOTE_READ,
            read,
            LONG,
            invalid,
        ),
        (
            "no right to atomics",
            |_, qp| qp.qp_access_flags &= !sys::IBV_ACCESS_REMOTE_ATOMIC,
            Operation::FetchAdd(word, 1),
            8,
            invalid,
        ),
        (
            "no room for reads",
            |_, qp| qp.max_dest_rd_atomic = 0,
            read,
            LONG,
            invalid,
        ),
        (
            "a larger MTU",
            |qp, _| qp.path_mtu = sys::IBV_MTU_2048,
            write,
            LONG,
            invalid,
        ),
    ];
    for (what, setting, operation, len, (status, event)) in refusals {
        let attempt = || {
            let link = Link::of(&rig::spec(&pd, 4, 4)?, sys::IBV_QPT_RC, setting)?;
            link.requester.post(1, operation, &[local.local(0..len)])?;
            expect(&link.send_cq, 1, status)?;
            expect_event(&pd.device, event, Some(&link.responder))?;
            rig::expect_state(&link.responder, sys::IBV_QPS_ERR)
        };
        attempt().context(what)?;
    }
    Ok(())
}

pub fn retries_exhausted() -> Result<()> {
    let pd = rig::open()?;
    let faults: [(&str, Setting); 3] = [
        ("an unused LID", |qp, _| qp.ah_attr.dlid = NOWHERE),
        ("an unused QP number", |qp, _| qp.dest_qp_num ^= 0x4000),
        ("a sequence number that is ahead", |qp, _| qp.sq_psn = 1000),
    ];
    for (what, fault) in faults {
        let link = Link::of(
            &rig::spec(&pd, 4, 4)?,
            sys::IBV_QPT_RC,
            |requester, responder| {
                (requester.timeout, requester.retry_cnt) = (10, 3);
                fault(requester, responder);
            },
        )?;
        link.responder.receive(1, &[])?;
        link.requester.post(2, Operation::Send, &[])?;
        expect(&link.send_cq, 2, sys::IBV_WC_RETRY_EXC_ERR).context(what)?;
        rig::expect_state(&link.requester, sys::IBV_QPS_ERR)?;
        expect_empty(&link.recv_cq)?;
    }
    Ok(())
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
    rig::expect_no_event(&pd.device).context("on a CQ that is just full")?;
    victim.start(3)?;
    // The CQ and the QP that lost its completion may report in either order.
    let mut events = [
        rig::next_event(&pd.device)?.kind,
        rig::next_event(&pd.device)?.kind,
    ];
    events.sort_unstable();
    ensure!(
        events == [sys::IBV_EVENT_CQ_ERR, sys::IBV_EVENT_QP_FATAL],
        "got events {events:?}"
    );
    bystander.exercise()
}
