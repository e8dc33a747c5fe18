// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Path migration, from a connection on port 1 to one on port 2.

use std::process::Command;
use std::sync::Arc;

use anyhow::{ensure, Result};

use crate::rig::{self, expect_event, Link, NOWHERE, OTHER_PORT};
use crate::verbs::{sys, Operation, Pd, Qp, QpAttr, PORT};

/// Makes a link whose ends have agreed to migrate. The responder expects `peer` there, if given.
fn armed(pd: &Arc<Pd>, peer: Option<u16>) -> Result<Link> {
    let flags = pd.device.query()?.orig_attr.device_cap_flags;
    ensure!(flags & sys::IBV_DEVICE_AUTO_PATH_MIG != 0, "not advertised");
    let link = Link::new(pd)?;
    arm(&link, pd.device.path(OTHER_PORT, OTHER_PORT)?, peer)?;
    expect_place(&link.requester, sys::IBV_MIG_ARMED, PORT)?;
    Ok(link)
}

fn arm(link: &Link, alternate: sys::ibv_ah_attr, peer: Option<u16>) -> Result<()> {
    for (qp, peer) in [(&link.requester, None), (&link.responder, peer)] {
        let mut attr = QpAttr {
            alt_ah_attr: alternate,
            alt_port_num: alternate.port_num,
            alt_timeout: 18,
            path_mig_state: sys::IBV_MIG_REARM,
            ..Default::default()
        };
        attr.alt_ah_attr.dlid = peer.unwrap_or(attr.alt_ah_attr.dlid);
        let mask = sys::IBV_QP_ALT_PATH | sys::IBV_QP_PATH_MIG_STATE;
        qp.modify(sys::IBV_QPS_RTS, mask, attr)?;
    }
    link.exchange(1)?;
    link.exchange(2)?;
    expect_place(&link.responder, sys::IBV_MIG_ARMED, PORT)
}

fn expect_place(qp: &Qp, state: sys::ibv_mig_state, port: u8) -> Result<()> {
    let attr = qp.query()?;
    let found = (attr.path_mig_state, attr.port_num);
    ensure!(
        found == (state, port),
        "expected state {state} on port {port}, got {found:?}"
    );
    Ok(())
}

fn migrate(qp: &Qp) -> Result<()> {
    let attr = QpAttr {
        path_mig_state: sys::IBV_MIG_MIGRATED,
        ..Default::default()
    };
    Ok(qp.modify(sys::IBV_QPS_RTS, sys::IBV_QP_PATH_MIG_STATE, attr)?)
}

fn expect_migration(pd: &Pd, link: &Link) -> Result<()> {
    link.exchange(3)?;
    expect_event(&pd.device, sys::IBV_EVENT_PATH_MIG, Some(&link.responder))?;
    expect_place(&link.requester, sys::IBV_MIG_MIGRATED, OTHER_PORT)?;
    expect_place(&link.responder, sys::IBV_MIG_MIGRATED, OTHER_PORT)?;
    link.exchange(4)
}

pub fn migration_on_request() -> Result<()> {
    let pd = rig::open()?;
    let link = armed(&pd, None)?;
    migrate(&link.requester)?;
    expect_migration(&pd, &link)
}

pub fn migration_on_failure() -> Result<()> {
    let pd = rig::open()?;
    let link = armed(&pd, None)?;
    let mut broken = Qp::settings(pd.device.address()?);
    (broken.ah_attr.dlid, broken.timeout) = (NOWHERE, 8);
    link.requester.move_to(sys::IBV_QPS_SQD)?;
    link.requester.modify(
        sys::IBV_QPS_SQD,
        sys::IBV_QP_AV | sys::IBV_QP_TIMEOUT,
        broken,
    )?;
    link.requester.move_to(sys::IBV_QPS_RTS)?;
    expect_migration(&pd, &link)
}

/// The primary path leads from port 2 through the switch, and the alternate stays within port 1.
pub fn migration_on_pulled_cable() -> Result<()> {
    let pd = rig::open()?;
    let device = &pd.device;
    let (there, back) = (
        device.path(OTHER_PORT, PORT)?,
        device.path(PORT, OTHER_PORT)?,
    );
    let link = Link::of(
        &rig::spec(&pd, 4, 4)?,
        sys::IBV_QPT_RC,
        |requester, responder| {
            (requester.port_num, requester.ah_attr, requester.timeout) = (OTHER_PORT, there, 10);
            responder.ah_attr = back;
        },
    )?;
    arm(&link, device.path(PORT, PORT)?, None)?;
    expect_place(&link.requester, sys::IBV_MIG_ARMED, OTHER_PORT)?;

    let cable = |verb: &str| {
        let port = format!("guest{}:{OTHER_PORT}", std::env::var("LAB_GUEST")?);
        let status = Command::new("lab-fabric").args([verb, &port]).status()?;
        ensure!(status.success(), "cannot {verb} {port}");
        Ok(())
    };
    cable("pull")?;
    let carried_on = link.exchange(3);
    cable("plug")?;
    rig::await_until("the port", || {
        Ok(device.port(OTHER_PORT)?.state == sys::IBV_PORT_ACTIVE)
    })?;
    carried_on?;
    expect_place(&link.requester, sys::IBV_MIG_MIGRATED, PORT)?;
    expect_place(&link.responder, sys::IBV_MIG_MIGRATED, PORT)
}

pub fn migration_refused() -> Result<()> {
    let pd = rig::open()?;
    let link = armed(&pd, Some(NOWHERE))?;
    migrate(&link.requester)?;
    link.requester.post(3, Operation::Send, &[])?;
    expect_event(
        &pd.device,
        sys::IBV_EVENT_PATH_MIG_ERR,
        Some(&link.responder),
    )?;
    expect_place(&link.responder, sys::IBV_MIG_ARMED, PORT)
}
