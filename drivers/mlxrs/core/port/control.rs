// SPDX-License-Identifier: GPL-2.0

//! The commands of a port, and queries of firmware's subnet management agent.

use super::state::Port;
use crate::{
    caps::Protocol,
    cmd::Command,
    hca::Hca,
    undo::Undo, //
};
use hca::{
    command::{
        modifier::{
            IGNORE_B_KEY,
            IGNORE_M_KEY, //
        },
        Opcode, //
    },
    firmware::SetPort,
    mad::{
        Attribute,
        Mad,
        MadStatus,
        PortInfo, //
    }, //
};
use kernel::prelude::*;

/// Reads a subnet management attribute of `port`.
pub fn get(hca: &Hca, port: &Port, attribute: Attribute, modifier: u32) -> Result<Mad> {
    let command =
        Command::on(Opcode::MAD_IFC, port.number.into()).with_modifier(IGNORE_M_KEY | IGNORE_B_KEY);
    let mut session = hca.cmd.session();
    session.append(Mad::get(attribute, modifier).words());
    let reply: Mad = session.query(command)?;
    if reply.status() != MadStatus::OK {
        return Err(EIO);
    }
    Ok(reply)
}

/// Reads the PortInfo of `port`.
pub fn info(hca: &Hca, port: &Port) -> Result<PortInfo> {
    Ok(get(hca, port, Attribute::PORT_INFO, port.number.into())?.payload())
}

/// Reads the SL-to-VL table into the cache. If firmware has none yet, everything goes on lane 0.
pub fn read_sl_to_vl(hca: &Hca, port: &Port) {
    if let Ok(table) = get(hca, port, Attribute::SL_TO_VL_TABLE, 0) {
        port.cache.update_sl_to_vl(&table.data());
    }
}

/// Tells the adapter the QPNs of QP0 and QP1, until the result is dropped.
pub fn assign_special_qps(hca: &Hca) -> Result<[Option<Undo>; 2]> {
    hca.model
        .port
        .assign_special_qps(&hca.cmd, hca.limits().special_qps)
}

/// Gets a port that is still down ready for QP0.
pub fn prepare(hca: &Hca, port: &Port) -> Result {
    let info = info(hca, port)?;
    port.cache.update(&info);
    if hca.caps.features.software_vl {
        read_sl_to_vl(hca, port);
    }
    hca.model.port.prepare(&hca.cmd, port, info.capabilities())
}

/// Brings the link up, until the result is dropped.
pub fn open(hca: &Hca, port: &Port) -> Result<Undo> {
    hca.model.port.open(&hca.cmd, port)?;
    if let Some(clock) = &hca.clock {
        clock.recalibrate(&hca.cmd);
    }
    Ok(Undo::new(
        &hca.cmd,
        Command::on(Opcode::CLOSE_PORT, port.number.into()),
    ))
}

/// The other protocol, if port `number` is down and senses that one.
pub fn sense_change(hca: &Hca, number: u8) -> Option<Protocol> {
    let port = hca.any_port(number).ok()?;
    if !port.caps.can_sense || port.is_active.get() != 0 {
        return None;
    }
    let sensed = hca.model.port.sense(&hca.cmd, number);
    sensed.filter(|_| sensed != port.caps.protocol())
}

/// Replaces the capability mask, and clears the count of Q_Key violations if asked to.
pub fn set_capabilities(hca: &Hca, port: &Port, mask: u32, reset_qkey_violations: bool) -> Result {
    let settings = SetPort::zeroed()
        .with_capabilities(mask)
        .with_reset_qkey_violations(reset_qkey_violations);
    hca.cmd
        .send(Command::on(Opcode::SET_PORT, port.number.into()), &settings)?;
    Ok(())
}

/// Lets firmware tell the subnet manager of a new node description, if it can.
pub fn announce_description(hca: &Hca, description: &[u8; 64]) {
    hca.model.port.announce_description(&hca.cmd, description);
}
