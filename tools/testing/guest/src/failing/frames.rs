// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The verbs of raw packet QPs. They need no link.

use anyhow::Result;

use super::Trial;
use crate::frames::{start, to, RECEIVER};
use crate::rig;
use crate::verbs::{sys, Device, Flow, Pd, Qp, Table, Wq, PORT};

pub(super) fn try_all(trial: &Trial) -> Result<()> {
    let pd = Pd::new(&Device::open()?)?;
    let spec = rig::spec(&pd, 8, 8)?;
    let raw = trial.create("create_qp for frames", || {
        Qp::new(&spec, sys::IBV_QPT_RAW_PACKET)
    })?;
    trial.create("create_flow", || Flow::new(&raw, 0, &[to(RECEIVER)]))?;
    let sniffer = sys::ibv_flow_attr {
        type_: sys::IBV_FLOW_ATTR_SNIFFER,
        ..Default::default()
    };
    trial.create("create_flow of two rules", || {
        Flow::with(&raw, sniffer, &[])
    })?;

    let new_wq = || Wq::new(&pd, &spec.recv_cq, 8, 0);
    let first = trial.create("create_wq", || {
        pd.device.expect_wqs(2).and_then(|()| new_wq())
    })?;
    let wqs = [first, new_wq()?];
    let table = trial.create("create_rwq_ind_table", || Table::new(&pd.device, &wqs))?;
    let qp = trial.create("create_qp with a table", || {
        Qp::spreading(&pd, &table, 0, [1; 40])
    })?;

    // The first queue gets its port from the QP, and the second has it before it is ready.
    let ready = |wq: &Wq| {
        let reset = || Ok(wq.move_to(sys::IBV_WQS_RESET)?);
        trial.change("modify_wq", || wq.move_to(sys::IBV_WQS_RDY), reset)
    };
    ready(&wqs[0])?;
    let reset = || Ok(qp.move_to(sys::IBV_QPS_RESET)?);
    trial.change(
        "modify_qp with a table",
        || start(&qp, PORT, &[sys::IBV_QPS_INIT]),
        reset,
    )?;
    ready(&wqs[1])
}
