// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Every verb that creates, modifies or resizes. What comes of them must then work.

use std::{cell::RefCell, sync::Arc};

use anyhow::{ensure, Result};
use nix::errno::Errno;

use super::Trial;
use crate::rig::{self, Feeder, Link};
use crate::usage::Usage;
use crate::verbs::{
    raw, sys, Ah, Buffer, Cq, Device, Mr, Pages, Pd, Qp, QpAttr, QpSpec, Srq, Window, Xrcd,
};

const GROUP: [u8; 16] = [0xff, 0x12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x66, 1];
const GROUP_LID: u16 = 0xc066;
/// More than fit into one chunk of context memory.
const CROWD: usize = 5000;

pub(super) fn try_all(trial: &Trial) -> Result<()> {
    let open = || match Device::open() {
        // That is how ib_core reports that it had no memory to map a doorbell page with.
        Err(Errno::EAGAIN) => Err(Errno::ENOMEM),
        result => result,
    };
    let device = trial.create("open", open)?;
    let pd = trial.create("alloc_pd", || Pd::new(&device))?;
    let spec = QpSpec {
        pd: pd.clone(),
        send_cq: trial.create("create_cq", || Cq::new(&device, 1000))?,
        recv_cq: Cq::new(&device, 8)?,
        srq: None,
        depth: 8,
    };
    trial.create("reg_mr", || Mr::new(&pd, 40_000))?;
    connection(trial, &spec)?;
    datagrams(trial, &spec)?;
    resize(trial, &pd)?;
    if device.capability_flags()? & sys::IBV_DEVICE_XRC != 0 {
        extensions(trial, &spec)?;
    }
    new_chunks(trial, &spec)
}

fn connection(trial: &Trial, spec: &QpSpec) -> Result<()> {
    let mut srq = trial.create("create_srq", || Srq::new(&spec.pd, 100))?;
    trial.change("modify_srq", || srq.set_limit(0), || Ok(()))?;
    if spec.pd.device.capability_flags()? & sys::IBV_DEVICE_SRQ_RESIZE != 0 {
        // An SRQ cannot shrink, so each growth that survives its fault uses one up.
        let small = RefCell::new(srq);
        let grow = || small.borrow().grow(200);
        trial.change("modify_srq to grow", grow, || {
            small.replace(Srq::new(&spec.pd, 100)?);
            Ok(())
        })?;
        srq = small.into_inner();
    }
    trial.create("query_srq", || srq.query())?;
    let shared = QpSpec {
        srq: Some(srq),
        ..spec.clone()
    };
    trial.create("create_qp on an SRQ", || Qp::reliable(&shared))?;

    let qp = trial.create("create_qp", || Qp::reliable(spec))?;
    let attr = QpAttr {
        dest_qp_num: qp.number(),
        ..Qp::settings(spec.pd.device.address()?)
    };
    for (done, state) in Qp::START.iter().enumerate() {
        let back = || {
            qp.move_to(sys::IBV_QPS_RESET)?;
            Ok(qp.advance(&Qp::START[..done], attr)?)
        };
        trial.change("modify_qp", || qp.advance(&[*state], attr), back)?;
    }
    trial.create("query_qp", || qp.query())?;
    trial.change("modify_qp to error", || qp.move_to_error(), || Ok(()))?;
    qp.move_to(sys::IBV_QPS_RESET)?;
    Link::from_qps(spec, [qp, Qp::reliable(spec)?], |_, _| {})?.exchange(1)
}

fn datagrams(trial: &Trial, spec: &QpSpec) -> Result<()> {
    let path = spec.pd.device.address()?;
    trial.create("create_ah", || Ah::new(&spec.pd, path))?;
    let qp = trial.create("create_qp for UD", || Qp::new(spec, sys::IBV_QPT_UD))?;
    let detach = || Ok(qp.detach(GROUP, GROUP_LID)?);
    trial.change("attach_mcast", || qp.attach(GROUP, GROUP_LID), detach)?;
    detach()
}

fn resize(trial: &Trial, pd: &Arc<Pd>) -> Result<()> {
    let mut feeder = Feeder::new(pd, 7)?;
    feeder.produce(5)?;
    let cq = feeder.cq().clone();
    let is_mthca = raw::has_mthca_abi();
    let grow = || {
        Errno::clear();
        match cq.resize(127) {
            // libmthca says so whatever kept it from registering the ring, but errno has the cause.
            Err(Errno::ENOMEM) if is_mthca => Err(Errno::last()),
            result => result,
        }
    };
    trial.change("resize_cq", grow, || Ok(cq.resize(7)?))?;
    feeder.exercise()
}

/// What only ConnectX has.
fn extensions(trial: &Trial, spec: &QpSpec) -> Result<()> {
    let (pd, cq) = (&spec.pd, &spec.send_cq);
    trial.change("modify_cq", || cq.moderate(0, 0), || Ok(()))?;
    for kind in [sys::IBV_MW_TYPE_1, sys::IBV_MW_TYPE_2] {
        trial.create("alloc_mw", || Window::new(pd, kind))?;
    }
    let domain = trial.create("open_xrcd", || Xrcd::open(&pd.device, None))?;
    trial.create("create_srq for XRC", || Srq::in_domain(pd, &domain, cq, 8))?;
    trial.create("create_qp for XRC", || Qp::target(&domain, None))?;

    let mut region = Mr::new(pd, 4096)?;
    let larger = Buffer::new(1 << 16, Pages::Small)?;
    let rereg = || region.change(None, Some(&larger), None);
    trial.change("rereg_mr", rereg, || Ok(()))
}

fn new_chunks(trial: &Trial, spec: &QpSpec) -> Result<()> {
    let chunks = || Usage::now().map(|usage| usage.context_chunks());
    // Tavor has its contexts on the card.
    if chunks()? == 0 {
        return Ok(());
    }
    // Regions this large fill the table of page lists before that of keys.
    let (length, access) = (4 << 20, sys::IBV_ACCESS_LOCAL_WRITE);
    let buffer = Buffer::new(length, Pages::Small)?;
    let region = || Mr::over(&spec.pd, &buffer, 0..length, None, access);
    let mut regions = Vec::new();
    let mut fill_chunk = || {
        let (before, first) = (chunks()?, regions.len());
        while chunks()? == before {
            ensure!(regions.len() < CROWD, "no context memory was mapped");
            regions.push(region()?);
        }
        Ok(regions.len() - first)
    };
    // A chunk that has been in use may stay mapped, so the next must be reached without entering it.
    let each = fill_chunk().and_then(|_| fill_chunk())?;
    for _ in 1..each {
        regions.push(region()?);
    }
    let before = chunks()?;
    regions.push(trial.create("reg_mr in a new chunk", region)?);
    ensure!(chunks()? > before, "the region took no new chunk");
    drop(regions);

    let mut qps = Vec::new();
    if trial.fault.refuse_next_mapping()? {
        let (errno, before) = loop {
            ensure!(qps.len() < CROWD, "no context memory was mapped");
            let before = Usage::now()?;
            match Qp::reliable(spec) {
                Ok(qp) => qps.push(qp),
                Err(errno) => break (errno, before),
            }
        };
        ensure!(errno == trial.fault.errno(), "a QP in a new chunk: {errno}");
        Usage::now()?.expect_tables(&before)?;
    }
    Link::from_qps(spec, [Qp::reliable(spec)?, Qp::reliable(spec)?], |_, _| {})?.exchange(2)?;
    rig::expect_empty(&spec.send_cq)
}
