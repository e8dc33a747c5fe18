// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Memory that a process names for a queue in ways that no library does.

use anyhow::{ensure, Result};
use nix::errno::Errno;

use crate::rig::{self, expect_success, Link};
use crate::usage;
use crate::verbs::ioctl::{self, Naming, Ring};
use crate::verbs::{raw, sys, Cq, Operation};

/// Two CQs keep their doorbell records in one page, which the adapter reads for as long as either lives.
pub fn record_page_shared() -> Result<()> {
    let pd = rig::open()?;
    let _first = Cq::new(&pd.device, 1)?;
    let before = usage::pinned()?;
    drop(Cq::new(&pd.device, 1)?);
    let after = usage::pinned()?;
    ensure!(after == before, "{after} after {before}");
    Ok(())
}

pub fn cq_buffer_attribute() -> Result<()> {
    let pd = rig::open()?;
    for naming in [Naming::AddressAndLength, Naming::Descriptor] {
        let spec = rig::spec(&pd, 4, 4)?;
        let small = ioctl::create_cq(&pd, 255, Some((naming, &Ring::new(1)?)));
        ensure!(small == Err(Errno::EINVAL), "one page gives {small:?}");

        let ring = Ring::new(4)?;
        let cq = ioctl::create_cq(&pd, 255, Some((naming, &ring)))?;
        let link = ioctl::in_place_of(&spec.recv_cq, cq, || Link::with(&spec, 0))?;
        link.responder.receive(1, &[])?;
        link.requester.post(1, Operation::Send, &[])?;
        expect_success(&link.send_cq, 1, sys::IBV_WC_SEND)?;
        // A CQE has 32 bytes, which may be the second half of 64, and begins with the QP's number.
        let names_qp = |offset| ring.word(offset) & 0xff_ffff == link.responder.number();
        rig::await_until("the completion", || Ok(names_qp(0) || names_qp(32)))?;
    }
    Ok(())
}

/// None of these requests has the driver's own data, so each fails in some way.
pub fn unsupported_buffers() -> Result<()> {
    let pd = rig::open()?;
    let (spec, ring) = (rig::spec(&pd, 4, 4)?, Ring::new(4)?);
    let judge = |what: &str, with: Result<u32, Errno>, without| {
        let refusal = Err(Errno::EOPNOTSUPP);
        ensure!(with == refusal, "{what} with a buffer gives {with:?}");
        ensure!(without != refusal, "{what} is refused for another reason");
        Ok(())
    };
    for attribute in ioctl::QP_BUFFERS {
        let create = |ring| ioctl::create_qp(&spec, ring);
        judge("a QP", create(Some((attribute, &ring))), create(None))?;
    }
    let create = |ring| ioctl::create_srq(&pd, ring);
    // An older ib_uverbs has no such attribute, and refuses it itself.
    let with = create(Some(&ring));
    if with != Err(Errno::EPROTONOSUPPORT) {
        judge("an SRQ", with, create(None))?;
    }
    if raw::has_mthca_abi() {
        for naming in [Naming::AddressAndLength, Naming::Descriptor] {
            let create = |ring| ioctl::create_cq(&pd, 7, ring);
            judge("a CQ", create(Some((naming, &ring))), create(None))?;
        }
    }
    Ok(())
}

/// The adapter would go on reading the first page, and never see the second CQ's doorbells.
pub fn record_page_named_twice() -> Result<()> {
    let pd = raw::MthcaPd::new()?;
    pd.create_cq(127, pd.register_ring(128)?)?;
    let second = pd.create_cq(127, pd.register_ring(128)?);
    ensure!(
        second == Err(Errno::EINVAL),
        "another page gives {second:?}"
    );
    Ok(())
}

/// A child shares the pages of rings and records, and the parent must not lose them by writing.
pub fn fork() -> Result<()> {
    let mut feeder = rig::Feeder::new(&rig::open()?, 7)?;
    feeder.produce(3)?;
    let _child = crate::verbs::raw::Child::new()?;
    feeder.exercise()?;
    feeder.cq().resize(31)?;
    feeder.exercise()
}
