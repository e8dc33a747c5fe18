// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A port's keys, addresses, counters and events.
//!
//! Cases that play the subnet manager do so on port 2, which IPoIB leaves alone in the lab.

use std::{fs, path::Path};

use anyhow::{ensure, Context, Result};
use hca::mad::{Attribute, PhysicalState, PortInfo, PortState, PKEYS_PER_BLOCK};
use nix::errno::Errno;

use crate::rig::{self, expect, expect_empty, expect_port_event, expect_success, Link, OTHER_PORT};
use crate::socket::{Socket, QKEY};
use crate::verbs::{sys, Ah, Device, Manager, Mr, Operation, QpAttr, PORT};

/// A change to an attribute of port 2, which is undone when this is dropped.
struct Edit {
    manager: Manager,
    attribute: Attribute,
    block: u32,
    original: [u8; 64],
}

impl Edit {
    fn new(
        device: &Device,
        attribute: Attribute,
        block: u32,
        change: impl FnOnce(&mut [u8; 64]),
    ) -> Result<Self> {
        let manager = Manager::open(device, OTHER_PORT)?;
        let mut original = manager.get(attribute, block)?;
        if attribute == Attribute::PORT_INFO {
            let info = PortInfo::from_bytes(&original).with_state(PortState::UNCHANGED);
            original = info
                .with_physical_state(PhysicalState::UNCHANGED)
                .to_bytes();
        }
        let mut changed = original;
        change(&mut changed);
        manager.set(attribute, block, changed)?;
        Ok(Self {
            manager,
            attribute,
            block,
            original,
        })
    }

    fn port_info(device: &Device, change: impl FnOnce(PortInfo) -> PortInfo) -> Result<Self> {
        Self::new(device, Attribute::PORT_INFO, 0, |bytes| {
            *bytes = change(PortInfo::from_bytes(bytes)).to_bytes();
        })
    }
}

impl Drop for Edit {
    fn drop(&mut self) {
        if let Err(error) = self.manager.set(self.attribute, self.block, self.original) {
            eprintln!("cannot restore {:?}: {error}", self.attribute);
            std::process::exit(1);
        }
    }
}

pub fn partitions() -> Result<()> {
    const DEFAULT: u16 = 0;
    const FULL: u16 = PKEYS_PER_BLOCK as u16;
    const LIMITED: u16 = FULL + 1;
    let pd = rig::open()?;
    let device = &pd.device;
    // This also leaves the old block with a driver that keeps it.
    ensure!(device.pkey(OTHER_PORT, FULL)? == 0, "the entry is in use");
    let _edit = Edit::new(device, Attribute::PKEY_TABLE, 1, |block| {
        block[..4].copy_from_slice(&[0x92, 0x34, 0x12, 0x34]);
    })?;
    expect_port_event(device, sys::IBV_EVENT_PKEY_CHANGE, OTHER_PORT)?;
    let pkeys = [
        device.pkey(OTHER_PORT, FULL)?,
        device.pkey(OTHER_PORT, LIMITED)?,
    ];
    ensure!(pkeys == [0x9234, 0x1234], "the table has {pkeys:x?}");

    let path = device.path(OTHER_PORT, OTHER_PORT)?;
    let join = |attr: &mut QpAttr, index| {
        (attr.port_num, attr.ah_attr, attr.pkey_index) = (OTHER_PORT, path, index);
        (attr.timeout, attr.retry_cnt) = (14, 1);
    };
    let ah = Ah::with(&pd, path)?;
    for (from, to, passes) in [
        (FULL, LIMITED, true),
        (LIMITED, FULL, true),
        (LIMITED, LIMITED, false),
        (DEFAULT, FULL, false),
    ] {
        let attempt = || {
            let sender = Socket::with(&pd, 0, |attr| join(attr, from))?;
            let receiver = Socket::with(&pd, 0, |attr| join(attr, to))?;
            let violations = device.port(OTHER_PORT)?.bad_pkey_cntr;
            sender.send(1, &ah, receiver.qp.number(), QKEY)?;
            if passes {
                receiver.take(1, &sender)?;
            } else {
                rig::await_until("a count", || {
                    Ok(device.port(OTHER_PORT)?.bad_pkey_cntr > violations)
                })?;
                expect_empty(&receiver.recv_cq)?;
            }

            let link = Link::of(
                &rig::spec(&pd, 4, 4)?,
                sys::IBV_QPT_RC,
                |requester, responder| {
                    join(requester, from);
                    join(responder, to);
                },
            )?;
            link.responder.receive(1, &[])?;
            link.requester.post(2, Operation::Send, &[])?;
            let status = if passes {
                sys::IBV_WC_SUCCESS
            } else {
                sys::IBV_WC_RETRY_EXC_ERR
            };
            expect(&link.send_cq, 2, status)
        };
        attempt().with_context(|| format!("from index {from} to {to}"))?;
    }
    Ok(())
}

pub fn queue_keys() -> Result<()> {
    /// Stands for the sending QP's own key.
    const OWN: u32 = 1 << 31;
    let pd = rig::open()?;
    let (device, ah) = (&pd.device, Ah::new(&pd, pd.device.address()?)?);
    let (sender, receiver) = (Socket::new(&pd)?, Socket::new(&pd)?);
    let violations = device.port(PORT)?.qkey_viol_cntr;
    sender.send(1, &ah, receiver.qp.number(), QKEY + 1)?;
    sender.send(2, &ah, receiver.qp.number(), OWN)?;
    receiver.take(2, &sender)?;
    let counted = device.port(PORT)?.qkey_viol_cntr - violations;
    ensure!(counted == 1, "{counted} violations were counted");
    Ok(())
}

/// Sends a datagram and a connected message from GID `index` of port 2 to port 1.
fn send_globally(index: u8) -> Result<()> {
    let pd = rig::open()?;
    let device = &pd.device;
    let (source, destination) = (device.gid(OTHER_PORT, index)?, device.gid(PORT, 0)?);
    let mut path = rig::global(device.path(OTHER_PORT, PORT)?, index, destination);
    path.sl = 3;

    let sender = Socket::with(&pd, 0, |attr| attr.port_num = OTHER_PORT)?;
    let receiver = Socket::new(&pd)?;
    sender.send(1, &Ah::with(&pd, path)?, receiver.qp.number(), QKEY)?;
    let (wc, grh) = receiver.take(1, &sender)?;
    let grh = grh.context("no global header")?;
    ensure!(
        (grh.sgid(), grh.dgid(), wc.service_level) == (source, destination, path.sl)
            && (grh.traffic_class(), grh.flow_label())
                == (path.grh.traffic_class, path.grh.flow_label),
        "{wc:?} came with {grh:?}"
    );

    let back = rig::global(device.path(PORT, OTHER_PORT)?, 0, source);
    let link = Link::of(
        &rig::spec(&pd, 4, 4)?,
        sys::IBV_QPT_RC,
        |requester, responder| {
            (requester.port_num, requester.ah_attr, responder.ah_attr) = (OTHER_PORT, path, back);
        },
    )?;
    link.exchange(2)
}

pub fn global_route() -> Result<()> {
    send_globally(0)
}

/// Waits for a GID of port 2 to change in ib_core, which refreshes its cache and tells nobody.
fn await_gid(device: &Device, index: u8, has_changed: impl Fn([u8; 16]) -> bool) -> Result<()> {
    rig::await_until(&format!("GID {index} to change"), || {
        match device.gid(OTHER_PORT, index) {
            // ib_core's answer if it takes the entry out, to replace it, in the midst of the query.
            Err(Errno::EINVAL) => Ok(false),
            gid => Ok(has_changed(gid?)),
        }
    })
}

pub fn gid_changes() -> Result<()> {
    const GUID: [u8; 8] = [2, 0, 0, 0, 0xaa, 0xbb, 0xcc, 0xdd];
    const PREFIX: u64 = 0xfec0 << 48;
    let device = rig::open()?.device.clone();
    let _second = Edit::new(&device, Attribute::GUID_INFO, 0, |block| {
        block[8..16].copy_from_slice(&GUID)
    })?;
    await_gid(&device, 1, |gid| gid.ends_with(&GUID))?;
    send_globally(1)?;

    let _renamed = Edit::port_info(&device, |info| info.with_gid_prefix(PREFIX))?;
    await_gid(&device, 0, |gid| gid.starts_with(&PREFIX.to_be_bytes()))
}

pub fn lid_change() -> Result<()> {
    let device = rig::open()?.device.clone();
    let _edit = Edit::port_info(&device, |info| info.with_lid(rig::NOWHERE))?;
    expect_port_event(&device, sys::IBV_EVENT_LID_CHANGE, OTHER_PORT)?;
    let lid = device.port(OTHER_PORT)?.lid;
    ensure!(lid == rig::NOWHERE, "the LID is {lid:#x}");
    Ok(())
}

pub fn client_reregistration() -> Result<()> {
    let device = rig::open()?.device.clone();
    let _edit = Edit::port_info(&device, |info| info.with_client_reregister(true))?;
    expect_port_event(&device, sys::IBV_EVENT_CLIENT_REREGISTER, OTHER_PORT)
}

pub fn node_description() -> Result<()> {
    let device = rig::open()?.device.clone();
    let (file, manager) = (
        device.directory().join("node_desc"),
        Manager::open(&device, PORT)?,
    );
    let original = fs::read_to_string(&file)?;
    for text in [&"x".repeat(64), "short", original.trim_end_matches('\n')] {
        fs::write(&file, text)?;
        let mut padded = text.as_bytes().to_vec();
        padded.resize(64, 0);
        let told = manager.get(Attribute::NODE_DESCRIPTION, 0)?;
        ensure!(
            told[..] == padded,
            "the subnet is told {:?}",
            String::from_utf8_lossy(&told)
        );
        ensure!(
            fs::read_to_string(&file)? == format!("{text}\n"),
            "sysfs lacks {text:?}"
        );
    }
    Ok(())
}

/// Checks that `work` raises each of the counters, a file under `directory`, by at least so much.
fn expect_counted(
    directory: &Path,
    rises: &[(&str, u64)],
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let read = |name: &str| -> Result<u64> {
        let text = fs::read_to_string(directory.join(name)).with_context(|| name.to_owned())?;
        Ok(text.trim().parse()?)
    };
    let targets = rises.iter().map(|&(name, rise)| Ok(read(name)? + rise));
    let targets: Vec<_> = targets.collect::<Result<_>>()?;
    work()?;
    let mut wanted = rises.iter().zip(targets);
    wanted.try_for_each(|(&(name, _), target)| rig::await_until(name, || Ok(read(name)? >= target)))
}

pub fn port_counters() -> Result<()> {
    // Far more than the subnet manager's own traffic while the case waits.
    const LEN: usize = 4 << 20;
    let (words, packets) = (LEN as u64 / 4, LEN as u64 / 1024);
    let pd = rig::open()?;
    let (out, back) = (
        pd.device.path(PORT, OTHER_PORT)?,
        pd.device.path(OTHER_PORT, PORT)?,
    );
    let link = Link::of(
        &rig::spec(&pd, 4, 4)?,
        sys::IBV_QPT_RC,
        |requester, responder| {
            (requester.ah_attr, responder.ah_attr, responder.port_num) = (out, back, OTHER_PORT);
        },
    )?;
    let mr = Mr::new(&pd, LEN)?;
    let rises = [
        ("ports/1/counters/port_xmit_data", words),
        ("ports/1/counters/port_xmit_packets", packets),
        ("ports/2/counters/port_rcv_data", words),
        ("ports/2/counters/port_rcv_packets", packets),
    ];
    expect_counted(&pd.device.directory(), &rises, || {
        link.requester
            .post(1, Operation::Write(mr.remote(0..LEN)), &[mr.local(0..LEN)])?;
        expect_success(&link.send_cq, 1, sys::IBV_WC_RDMA_WRITE).map(drop)
    })
}

pub fn transport_counters() -> Result<()> {
    let pd = rig::open()?;
    let mr = Mr::with_access(&pd, 8, 0)?;
    let rises = [
        ("hw_counters/sq_num_rae", 1),
        ("hw_counters/rq_num_rae", 1),
        ("hw_counters/sq_num_wrfe", 1),
        ("ports/1/hw_counters/sq_num_rae", 1),
    ];
    expect_counted(&pd.device.directory(), &rises, || {
        let write = Operation::Write(mr.remote(0..8));
        rig::expect_failure(&pd, write, mr.local(0..8), sys::IBV_WC_REM_ACCESS_ERR)
    })
}
