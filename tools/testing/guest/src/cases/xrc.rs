// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Extended reliable connections.

use std::{fs::File, sync::Arc};

use anyhow::{ensure, Result};

use crate::pattern::pattern;
use crate::rig::{self, expect, expect_event, expect_success};
use crate::verbs::{sys, Cq, Mr, Operation, Pd, Qp, QpAttr, Srq, Xrcd};

const LEN: usize = 3000;

/// An SRQ with a PD, a CQ and memory of its own, as one process of a job has.
struct Receiver {
    srq: Srq,
    cq: Arc<Cq>,
    mr: Mr,
}

impl Receiver {
    fn new(pd: &Arc<Pd>, domain: &Arc<Xrcd>) -> Result<Self> {
        let cq = Cq::new(&pd.device, 7)?;
        Ok(Self {
            srq: Srq::in_domain(pd, domain, &cq, 3)?,
            cq,
            mr: Mr::new(pd, LEN)?,
        })
    }
}

struct Sender {
    qp: Qp,
    cq: Arc<Cq>,
    mr: Mr,
}

impl Sender {
    /// Connects a new QP to `target`, which it leaves ready to receive.
    fn new(pd: &Arc<Pd>, target: &Qp) -> Result<Self> {
        let spec = rig::spec(pd, 4, 1)?;
        let qp = Qp::new(&spec, sys::IBV_QPT_XRC_SEND)?;
        let here = Qp::settings(pd.device.address()?);
        let to = |peer: &Qp| QpAttr {
            dest_qp_num: peer.number(),
            ..here
        };
        target.advance(&Qp::START[..2], to(&qp))?;
        qp.advance(&Qp::START, to(target))?;
        Ok(Self {
            qp,
            cq: spec.send_cq,
            mr: Mr::new(pd, LEN)?,
        })
    }

    fn post(
        &self,
        seed: u64,
        to: &Receiver,
        operation: Operation<'_>,
        status: sys::ibv_wc_status,
    ) -> Result<()> {
        self.mr.write(0, &pattern(seed, LEN));
        let source = self.mr.local(0..LEN);
        self.qp
            .post_to_srq(to.srq.number()?, seed, operation, &[source])?;
        expect(&self.cq, seed, status).map(drop)
    }

    fn deliver(&self, seed: u64, to: &Receiver) -> Result<()> {
        to.srq.receive(seed, &[to.mr.local(0..LEN)])?;
        self.post(seed, to, Operation::Send, sys::IBV_WC_SUCCESS)?;
        let wc = expect_success(&to.cq, seed, sys::IBV_WC_RECV)?;
        ensure!(wc.len == LEN, "{wc:?}");
        ensure!(
            to.mr.read(0..LEN) == pattern(seed, LEN),
            "message {seed} is corrupt"
        );
        Ok(())
    }
}

pub fn xrc_traffic() -> Result<()> {
    let pd = rig::open()?;
    let domain = Xrcd::open(&pd.device, None)?;
    let receivers = [
        Receiver::new(&pd, &domain)?,
        Receiver::new(&Pd::new(&pd.device)?, &domain)?,
    ];
    let target = Qp::target(&domain, None)?;
    let sender = Sender::new(&pd, &target)?;

    for seed in 0..20 {
        sender.deliver(seed, &receivers[usize::from(seed % 3 == 0)])?;
    }
    expect_event(&pd.device, sys::IBV_EVENT_COMM_EST, Some(&target))?;
    let [first, second] = &receivers;
    let write = Operation::Write(second.mr.remote(0..LEN));
    sender.post(20, second, write, sys::IBV_WC_SUCCESS)?;
    ensure!(second.mr.read(0..LEN) == pattern(20, LEN), "corrupt data");
    // A key counts only in the PD of the SRQ that the message names.
    sender.post(21, first, write, sys::IBV_WC_REM_ACCESS_ERR)
}

pub fn xrc_foreign_domain() -> Result<()> {
    let pd = rig::open()?;
    let (ours, theirs) = (Xrcd::open(&pd.device, None)?, Xrcd::open(&pd.device, None)?);
    let (receiver, target) = (Receiver::new(&pd, &theirs)?, Qp::target(&ours, None)?);
    receiver.srq.receive(1, &[receiver.mr.local(0..LEN)])?;
    Sender::new(&pd, &target)?.post(1, &receiver, Operation::Send, sys::IBV_WC_REM_INV_REQ_ERR)?;
    rig::expect_empty(&receiver.cq)
}

/// A target belongs to its domain, and so outlives the context that created it.
pub fn xrc_shared_target() -> Result<()> {
    let name = File::open(std::env::current_exe()?)?;
    let pd = rig::open()?;
    let domain = Xrcd::open(&pd.device, Some(&name))?;
    let receiver = Receiver::new(&pd, &domain)?;
    let (sender, target) = {
        let created = Qp::target(&Xrcd::open(&rig::open()?.device, Some(&name))?, None)?;
        (
            Sender::new(&pd, &created)?,
            Qp::target(&domain, Some(created.number()))?,
        )
    };

    sender.deliver(1, &receiver)?;
    let attr = target.query()?;
    let found = (attr.qp_state, attr.dest_qp_num);
    ensure!(
        found == (sys::IBV_QPS_RTR, sender.qp.number()),
        "got {found:?}"
    );

    let number = target.number();
    drop(target);
    ensure!(
        Qp::target(&domain, Some(number)).is_err(),
        "the target outlived its last user"
    );
    Ok(())
}
