// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which provider is loaded, and what its posting and polling cost, as `NAME.UNIT COUNT` lines.

use std::collections::BTreeMap;
use std::{sync::Arc, thread, time::Duration};

use anyhow::Result;
use nix::errno::Errno;

use crate::rig::{self, Link};
use crate::verbs::{counted, sys, Device, Mr, Pd, Qp, QpSpec, Srq};

const BATCH: u8 = 16;
const ROUNDS: usize = 10;
const MESSAGE: usize = 32;

#[derive(Default)]
struct Samples(BTreeMap<&'static str, (u8, Vec<u64>)>);

impl Samples {
    fn add(&mut self, name: &'static str, operations: u8, cost: u64) {
        let (_, costs) = self.0.entry(name).or_insert((operations, Vec::new()));
        costs.push(cost);
    }

    fn print(self) {
        let overhead = (0..ROUNDS).map(|_| counted::nothing()).min().unwrap_or(0);
        for (name, (operations, mut costs)) in self.0 {
            costs.sort_unstable();
            // The names of a send's and a receive's polls are the same, and so add up.
            let name = name.trim_end_matches('+');
            println!("{name}.instructions {}", costs[costs.len() / 2] - overhead);
            println!("{name}.operations {operations}");
        }
    }
}

fn link(
    spec: &QpSpec,
    new: impl Fn(&QpSpec, sys::ibv_qp_cap) -> crate::verbs::Result<Qp>,
) -> Result<Link> {
    let sizes = sys::ibv_qp_cap {
        max_send_sge: 1,
        max_recv_sge: 1,
        ..spec.sizes()
    };
    Link::from_qps(spec, [new(spec, sizes)?, new(spec, sizes)?], |_, _| {})
}

/// Passes batches of messages, and adds the cost of each receive and send under those names.
fn exchange(
    samples: &mut Samples,
    (link, srq): (&Link, Option<&Srq>),
    mr: &Mr,
    [receives, sends]: [&'static str; 2],
    send: impl Fn(&Qp) -> crate::verbs::Result<u64>,
) -> Result<()> {
    let is_plain = sends == "user_post_send";
    for round in 0..ROUNDS {
        for _ in 0..BATCH {
            samples.add(
                receives,
                1,
                counted::post_recv(&link.responder, srq, mr.local(0..MESSAGE))?,
            );
            samples.add(sends, 1, send(&link.requester)?);
        }
        // The CQs cannot be watched without polling them.
        thread::sleep(Duration::from_millis(1));
        link.requester.query()?;
        for (cq, batch, one) in [
            (&link.send_cq, "user_poll_cq", "user_poll_cq_one"),
            (&link.recv_cq, "user_poll_cq+", "user_poll_cq_one+"),
        ] {
            match round % 2 {
                _ if !is_plain => drop(rig::take(cq, BATCH.into())?),
                0 => samples.add(batch, BATCH, counted::poll_cq(cq, BATCH, BATCH)?),
                _ => (0..BATCH).try_for_each(|_| {
                    counted::poll_cq(cq, 1, 1).map(|cost| samples.add(one, 1, cost))
                })?,
            }
            samples.add("user_poll_cq_empty", 1, counted::poll_cq(cq, 1, 0)?);
        }
    }
    Ok(())
}

fn spec(pd: &Arc<Pd>) -> Result<QpSpec> {
    rig::spec(pd, BATCH.into(), BATCH.into())
}

/// Prints the library that has the device.
pub fn name_provider() -> Result<()> {
    println!("{}", Device::open()?.provider()?);
    Ok(())
}

pub fn run() -> Result<()> {
    let (pd, mut samples) = (rig::open()?, Samples::default());
    let mr = Mr::new(&pd, MESSAGE)?;
    let sge = mr.local(0..MESSAGE);
    let plain = |spec: &QpSpec, sizes| Qp::with(spec, sys::IBV_QPT_RC, sizes, 0);

    let own = link(&spec(&pd)?, plain)?;
    let send = |qp: &Qp| counted::post_send(qp, sge, sys::IBV_SEND_SIGNALED);
    exchange(
        &mut samples,
        (&own, None),
        &mr,
        ["user_post_recv", "user_post_send"],
        send,
    )?;

    let srq = Srq::new(&pd, BATCH.into())?;
    let shared = link(
        &QpSpec {
            srq: Some(srq.clone()),
            ..spec(&pd)?
        },
        |spec, sizes| {
            plain(
                spec,
                sys::ibv_qp_cap {
                    max_inline_data: MESSAGE as u32,
                    ..sizes
                },
            )
        },
    )?;
    let send = |qp: &Qp| counted::post_send(qp, sge, sys::IBV_SEND_SIGNALED | sys::IBV_SEND_INLINE);
    exchange(
        &mut samples,
        (&shared, Some(&srq)),
        &mr,
        ["user_post_srq_recv", "user_post_send_inline"],
        send,
    )?;

    match Pd::for_one_thread(&pd) {
        Err(Errno::EOPNOTSUPP) => {}
        alone => {
            let link = link(&spec(&alone?)?, Qp::extended)?;
            let send = |qp: &Qp| counted::wr_send(qp, sge);
            exchange(
                &mut samples,
                (&link, None),
                &mr,
                ["user_post_recv_alone", "user_wr_send"],
                send,
            )?;
        }
    }
    samples.print();
    Ok(())
}
