// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sending and receiving whole frames.

use anyhow::{ensure, Context, Result};

use crate::frames::*;
use crate::rig::{self, OTHER_PORT};
use crate::verbs::{sys, Cq, Flow, Operation, QpSpec, Srq, PORT};

pub fn raw_frames() -> Result<()> {
    let pd = rig::open()?;
    let (sender, receiver) = (Endpoint::sender(&pd)?, Endpoint::receiver(&pd)?);
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    // More than both rings hold.
    for len in (60..=1514).step_by(14).chain([1514]) {
        let wc = sender.pass(&frame(RECEIVER, len), &receiver.inbox)?;
        ensure!(wc.qp == receiver.qp.number(), "{wc:?}");
    }
    sender.pass(&tagged(0x6007, frame(RECEIVER, 1514)), &receiver.inbox)?;

    let short = frame(RECEIVER, 20);
    sender.send(&short)?;
    receiver.inbox.expect(&[short, vec![0; 40]].concat())?;
    sender.send(&frame(STRANGER, 60))?;
    expect_no_more(&[&sender.inbox, &receiver.inbox])
}

/// BlueFlame puts the QPN where a WQE asks for a VLAN tag, so some QPNs would add one.
pub fn raw_inline_frames() -> Result<()> {
    let pd = rig::open()?;
    let receiver = Endpoint::receiver(&pd)?;
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    let (spec, mut senders) = (rig::spec(&pd, 1, 1)?, Vec::new());
    for len in (60..=Endpoint::MAX_INLINE).step_by(2) {
        let (sender, frame) = (Endpoint::new(&spec, OTHER_PORT, 0)?, frame(RECEIVER, len));
        sender.send_inline(&frame)?;
        receiver.inbox.expect(&frame)?;
        senders.push(sender);
    }
    Ok(())
}

/// A frame for another QP of the same port does not reach the switch, and never its own sender.
pub fn raw_loopback() -> Result<()> {
    let pd = rig::open()?;
    let (first, second) = (Endpoint::receiver(&pd)?, Endpoint::receiver(&pd)?);
    let _flows = [
        Flow::new(&second.qp, 0, &[to(RECEIVER)])?,
        Flow::new(&first.qp, 0, &[to(GROUP)])?,
        Flow::new(&second.qp, 0, &[to(GROUP)])?,
    ];
    first.pass(&frame(RECEIVER, 100), &second.inbox)?;
    first.pass(&frame(GROUP, 101), &second.inbox)?;
    second.send_inline(&frame(GROUP, 102))?;
    first.inbox.expect(&frame(GROUP, 102))?;
    expect_no_more(&[&first.inbox, &second.inbox])?;

    // A flow that names no address keeps no frame from leaving.
    let far = Endpoint::sender(&pd)?;
    let attr = sys::ibv_flow_attr {
        port: OTHER_PORT,
        ..Default::default()
    };
    let _everything = Flow::with(&far.qp, attr, &[])?;
    far.pass(&frame(RECEIVER, 103), &second.inbox).map(drop)
}

pub fn raw_checksums() -> Result<()> {
    const IP_CHECKSUM: usize = 24;
    let pd = rig::open()?;
    let offered = pd.device.capability_flags()? & sys::IBV_DEVICE_RAW_IP_CSUM != 0;
    ensure!(offered, "checksums are not offered");
    let (sender, receiver) = (Endpoint::sender(&pd)?, Endpoint::receiver(&pd)?);
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    for (protocol, checksum) in [(Protocol::Udp, 40), (Protocol::Tcp, 50)] {
        let right = packet(protocol, "203.0.113.1:1000", "203.0.113.2:2000")?;
        let mut wrong = right.clone();
        wrong[IP_CHECKSUM] ^= 1;
        wrong[checksum] ^= 1;
        let wc = sender.pass(&wrong, &receiver.inbox)?;
        ensure!(!wc.checksums_ok, "wrong checksums passed: {wc:?}");
        sender.send_as(Operation::ChecksummedSend, &wrong)?;
        let wc = receiver.inbox.expect(&right)?;
        ensure!(wc.checksums_ok, "right checksums failed: {wc:?}");
    }
    Ok(())
}

pub fn raw_timestamps() -> Result<()> {
    let pd = rig::open()?;
    let (device, mask) = (&pd.device, pd.device.query()?.completion_timestamp_mask);
    let spec = QpSpec {
        recv_cq: Cq::with_timestamps(device, DEPTH)?,
        ..rig::spec(&pd, DEPTH, 1)?
    };
    let (sender, receiver) = (Endpoint::sender(&pd)?, Endpoint::new(&spec, PORT, 0)?);
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    for wr_id in 0..3 {
        let (before, mut found) = (device.clock()? & mask, None);
        sender.send(&frame(RECEIVER, 60))?;
        rig::await_until("a frame", || {
            found = spec.recv_cq.poll_timestamp()?;
            Ok(found.is_some())
        })?;
        let (span, (id, stamp)) = (before..=device.clock()? & mask, found.context("no frame")?);
        ensure!(
            id == wr_id && span.contains(&stamp),
            "{id} at {stamp}, not {wr_id} in {span:?}"
        );
    }
    Ok(())
}

/// With the smallest receive queue, with a large one, and with an SRQ.
pub fn raw_receive_queues() -> Result<()> {
    let pd = rig::open()?;
    let sender = Endpoint::sender(&pd)?;
    for (depth, srq) in [(1, None), (512, None), (3, Some(Srq::new(&pd, 3)?))] {
        let spec = QpSpec {
            srq,
            ..rig::spec(&pd, depth, depth)?
        };
        let receiver = Endpoint::new(&spec, PORT, 0)?;
        let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
        for len in 60..68 {
            sender.pass(&frame(RECEIVER, len), &receiver.inbox)?;
        }
        receiver.qp.move_to_error()?;
        match spec.srq {
            None => receiver.inbox.expect_flush()?,
            Some(_) => rig::expect_event(
                &pd.device,
                sys::IBV_EVENT_QP_LAST_WQE_REACHED,
                Some(&receiver.qp),
            )?,
        }
    }
    Ok(())
}

pub fn raw_scatter_fcs() -> Result<()> {
    let pd = rig::open()?;
    let offered = pd.device.query()?.raw_packet_caps & sys::IBV_RAW_PACKET_CAP_SCATTER_FCS != 0;
    ensure!(offered, "keeping the FCS is not offered");
    let spec = rig::spec(&pd, DEPTH, DEPTH)?;
    let receiver = Endpoint::new(&spec, PORT, sys::IBV_QP_CREATE_SCATTER_FCS)
        .context("a QP that keeps the FCS")?;
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    Endpoint::sender(&pd)?.send(&frame(RECEIVER, 99))?;
    receiver
        .inbox
        .expect(&with_fcs(frame(RECEIVER, 99)))
        .map(drop)
}

pub fn raw_resize() -> Result<()> {
    let pd = rig::open()?;
    let (sender, receiver) = (Endpoint::sender(&pd)?, Endpoint::receiver(&pd)?);
    let _flow = Flow::new(&receiver.qp, 0, &[to(RECEIVER)])?;
    for (round, entries) in [200, DEPTH, 1000, 40, DEPTH].into_iter().enumerate() {
        let frames = Vec::from_iter((0..11).map(|index| frame(RECEIVER, 60 + 11 * round + index)));
        frames[..7].iter().try_for_each(|it| sender.send(it))?;
        receiver.inbox.cq.resize(entries)?;
        frames[7..].iter().try_for_each(|it| sender.send(it))?;
        frames
            .iter()
            .try_for_each(|it| receiver.inbox.expect(it).map(drop))?;
    }
    expect_no_more(&[&receiver.inbox])
}
