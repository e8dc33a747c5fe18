// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What our own provider does, and the stock ones do not.

use std::process::Command;
use std::{sync::Arc, thread};

use anyhow::{ensure, Context, Result};
use nix::errno::Errno;

use crate::pattern::pattern;
use crate::rig::{self, expect_success, Feeder, Link};
use crate::verbs::{sys, Ah, Data, Mr, Operation, Pd, Qp, QpSpec};

const GRH: usize = 40;

fn lab_fault(rule: &str) -> Result<()> {
    ensure!(
        Command::new("lab-fault")
            .arg(rule)
            .output()?
            .status
            .success(),
        "lab-fault {rule} failed"
    );
    Ok(())
}

/// A stock library lets only the message through that was under way when the resize began.
pub fn resize_beside_a_poller() -> Result<()> {
    let mut feeder = Feeder::new(&rig::open()?, 15)?;
    // Firmware is slow before it switches rings, and then after.
    for delay in ["delay", "delay-reply"] {
        lab_fault(&format!("{delay}:command=MODIFY_CQ:ms=500:count=4"))?;
        let (cq, mut during) = (feeder.cq().clone(), 0);
        for entries in [255, 31, 63, 15] {
            thread::scope(|scope| {
                let resizer = scope.spawn(|| cq.resize(entries));
                while !resizer.is_finished() {
                    feeder.advance(3)?;
                    during += u32::from(!resizer.is_finished());
                }
                anyhow::Ok(resizer.join().ok().context("the resizer panicked")??)
            })?;
        }
        println!("{delay} {during}");
        ensure!(
            during >= 40,
            "only {during} polls ended during resizes with {delay}"
        );
    }
    feeder.exercise()
}

fn numbers(cap: &sys::ibv_qp_cap) -> [u32; 5] {
    [
        cap.max_send_wr,
        cap.max_recv_wr,
        cap.max_send_sge,
        cap.max_recv_sge,
        cap.max_inline_data,
    ]
}

/// Uses the whole of each limit of a new QP, which sends to itself. One more is refused.
fn use_limits(spec: &QpSpec, qp: &Qp, kind: sys::ibv_qp_type, cap: &sys::ibv_qp_cap) -> Result<()> {
    let here = spec.pd.device.address()?;
    let (ah, mr) = (Ah::new(&spec.pd, here)?, Mr::new(&spec.pd, 4096)?);
    let mut attr = Qp::settings(here);
    attr.dest_qp_num = qp.number();
    qp.advance(&Qp::START, attr)?;
    let (send, skip) = match kind {
        sys::IBV_QPT_UD => (
            Operation::Datagram {
                ah: &ah,
                qp: qp.number(),
                qkey: attr.qkey,
            },
            GRH,
        ),
        _ => (Operation::Send, 0),
    };
    let list = |start: usize, count: u32| {
        Vec::from_iter(
            (start..)
                .step_by(16)
                .take(count as usize)
                .map(|at| mr.local(at..at + 16)),
        )
    };
    let arrives = |data: &[u8]| {
        expect_success(&spec.send_cq, 1, sys::IBV_WC_SEND)?;
        let len = expect_success(&spec.recv_cq, 2, sys::IBV_WC_RECV)?.len;
        ensure!(
            mr.read(2048 + skip..2048 + len) == data,
            "{} bytes were damaged",
            data.len()
        );
        Ok(())
    };

    let data = pattern(cap.max_inline_data.into(), cap.max_inline_data as usize + 1);
    ensure!(
        qp.post_inline(0, send, &data) == Err(Errno::EINVAL),
        "too much went inline"
    );
    qp.receive(2, &[mr.local(2048..4096)])?;
    qp.post_inline(1, send, &data[1..])?;
    arrives(&data[1..])?;

    let data = pattern(7, 16 * cap.max_send_sge as usize);
    mr.write(0, &data);
    ensure!(
        qp.post(0, send, &list(0, cap.max_send_sge + 1)) == Err(Errno::EINVAL),
        "too long a gather"
    );
    ensure!(
        qp.receive(0, &list(2048, cap.max_recv_sge + 1)) == Err(Errno::EINVAL),
        "too long a scatter"
    );
    let mut scatter = list(2048, cap.max_recv_sge);
    scatter.last_mut().context("no entries")?.length = 1024;
    qp.receive(2, &scatter)?;
    qp.post(1, send, &list(0, cap.max_send_sge))?;
    arrives(&data)?;

    // Nothing is polled, so no slot is freed.
    spec.recv_cq.resize(cap.max_recv_wr)?;
    spec.send_cq.resize(cap.max_send_wr)?;
    (0..cap.max_recv_wr).try_for_each(|_| qp.receive(0, &[mr.local(0..GRH)]))?;
    (0..cap.max_send_wr).try_for_each(|_| qp.post(0, send, &[]))?;
    let beyond = [qp.receive(0, &[]), qp.post(0, send, &[])];
    ensure!(
        beyond == [Err(Errno::ENOMEM); 2],
        "full queues gave {beyond:?}"
    );
    Ok(())
}

pub fn reported_limits() -> Result<()> {
    let pd = rig::open()?;
    let device = pd.device.query()?.orig_attr;
    let (most_wr, most_sge) = (
        device.max_qp_wr.unsigned_abs(),
        device.max_sge.unsigned_abs(),
    );
    for kind in [sys::IBV_QPT_RC, sys::IBV_QPT_UC, sys::IBV_QPT_UD] {
        let spec = rig::spec(&pd, 1, 1)?;
        let accepts = |&max_inline_data: &u32| {
            Qp::with(
                &spec,
                kind,
                sys::ibv_qp_cap {
                    max_inline_data,
                    ..spec.sizes()
                },
                0,
            )
            .is_ok()
        };
        let most_inline = (0..=1024)
            .rev()
            .step_by(4)
            .find(accepts)
            .context("no QP has inline data")?;
        for (max_wr, max_sge, max_inline_data) in [
            (1, 1, 0),
            (5, 3, 100),
            (70, most_sge, 0),
            (1, 1, 400),
            (1, 1, most_inline),
            (most_wr, 1, 0),
        ] {
            let spec = rig::spec(&pd, 1, 1)?;
            let asked = sys::ibv_qp_cap {
                max_send_wr: max_wr,
                max_recv_wr: max_wr,
                max_send_sge: max_sge,
                max_recv_sge: max_sge,
                max_inline_data,
            };
            let check = || {
                let cap = Qp::with(&spec, kind, asked, 0)?.query()?.cap;
                let is_enough = numbers(&cap)
                    .iter()
                    .zip(numbers(&asked))
                    .all(|(&got, least)| got >= least);
                let again = Qp::with(&spec, kind, cap, 0).context("cannot ask for it again")?;
                ensure!(
                    is_enough && numbers(&again.query()?.cap) == numbers(&cap),
                    "it reports {cap:?}"
                );
                use_limits(&spec, &again, kind, &cap).with_context(|| format!("{cap:?}"))
            };
            check().with_context(|| format!("type {kind} with {asked:?}"))?;
        }
    }
    Ok(())
}

fn batches(pd: &Arc<Pd>) -> Result<()> {
    let spec = rig::spec(pd, 256, 256)?;
    let sizes = sys::ibv_qp_cap {
        max_send_wr: 40,
        max_inline_data: 200,
        ..spec.sizes()
    };
    let link = Link::from_qps(
        &spec,
        [Qp::extended(&spec, sizes)?, Qp::extended(&spec, sizes)?],
        |_, _| {},
    )?;
    let (qp, mr) = (&link.requester, Mr::new(pd, 1 << 16)?);
    let cap = qp.query()?.cap;
    let depth = u64::from(cap.max_send_wr);
    let source = pattern(1, 200);
    mr.write(0, &source);
    let place = |id: u64| (id as usize + 1) * 256..(id as usize + 2) * 256;
    (0..depth).try_for_each(|id| link.responder.receive(id, &[mr.local(place(id))]))?;

    let draft = |count: u64| {
        let mut batch = qp.batch()?;
        for id in 0..count {
            let (len, cut) = (100 + id as usize, id as usize);
            match id % 3 {
                0 => batch.send(id, Data::List(&[mr.local(0..len)])),
                1 => batch.send(id, Data::List(&[mr.local(0..cut), mr.local(cut..len)])),
                // The copies are gone before the batch is posted.
                _ => batch.send(
                    id,
                    Data::Inline(&[&Vec::from(&source[..cut]), &Vec::from(&source[cut..len])]),
                ),
            }
        }
        anyhow::Ok(batch)
    };
    drop(draft(depth)?);
    draft(0)?.complete()?;
    ensure!(
        draft(depth + 1)?.complete() == Err(Errno::ENOMEM),
        "too long a batch"
    );
    let too_much = vec![0; cap.max_inline_data as usize + 1];
    let too_many = vec![mr.local(0..1); cap.max_send_sge as usize + 1];
    for bad in [Data::Inline(&[&too_much]), Data::List(&too_many)] {
        let mut batch = draft(2)?;
        batch.send(2, bad);
        ensure!(
            batch.complete() == Err(Errno::EINVAL),
            "a bad request was posted"
        );
    }
    thread::sleep(rig::QUIET);
    rig::expect_empty(&link.recv_cq).context("a batch that did not complete was sent")?;

    draft(depth - 1)?.complete()?;
    ensure!(
        draft(2)?.complete() == Err(Errno::ENOMEM),
        "a batch passed the room that was left"
    );
    qp.post(
        depth - 1,
        Operation::Send,
        &[mr.local(0..99 + depth as usize)],
    )?;
    for id in 0..depth {
        expect_success(&link.send_cq, id, sys::IBV_WC_SEND)?;
        let (len, start) = (
            expect_success(&link.recv_cq, id, sys::IBV_WC_RECV)?.len,
            place(id).start,
        );
        ensure!(
            mr.read(start..start + len) == source[..100 + id as usize],
            "message {id} is damaged"
        );
    }
    link.responder.receive(0, &[mr.local(place(0))])?;
    draft(1)?.complete()?;
    expect_success(&link.recv_cq, 0, sys::IBV_WC_RECV).map(drop)
}

pub fn wr_batches() -> Result<()> {
    batches(&rig::open()?)
}

pub fn thread_domain() -> Result<()> {
    let pd = Pd::for_one_thread(&rig::open()?)?;
    let qp = Qp::reliable(&rig::spec(&pd, 1, 1)?)?;
    let outcomes = pd.free_while_in_use(&qp);
    ensure!(
        outcomes == Some([Err(Errno::EBUSY); 3]),
        "freeing gave {outcomes:?}"
    );
    batches(&pd)
}
