// SPDX-License-Identifier: GPL-2.0

//! The speeds of an Ethernet port, and the EEPROM of its cable module.

use super::port::Port;
use crate::cmd::Command;
use hca::{
    command::{
        modifier::{
            IGNORE_B_KEY,
            IGNORE_M_KEY, //
        },
        Opcode, //
    },
    connectx::{
        ModuleError,
        ModuleInfo,
        Ptys,
        PtysAccess,
        RegisterAccess,
        RegisterId,
        RegisterMethod,
        MODULE_I2C_ADDRESS,
        MODULE_READ_SIZE, //
    },
    mad::{
        Attribute,
        Mad,
        MadStatus, //
    }, //
};
use kernel::prelude::*;

/// The bytes at one I2C address.
const I2C_SIZE: usize = 256;
/// The upper half of those, which a QSFP module has several pages of.
const QSFP_PAGE_SIZE: usize = 128;

fn access_ptys(port: &Port, method: RegisterMethod, ptys: Ptys) -> Result<Ptys> {
    if !port.hca().caps.dev.ptys() {
        return Err(EOPNOTSUPP);
    }
    let request = PtysAccess::zeroed()
        .with_access(RegisterAccess::new(RegisterId::PTYS, method, Ptys::WORDS))
        .with_ptys(ptys.with_port(port.number).with_ethernet(true));
    let mut session = port.cmd().session();
    session.append(request.words());
    let reply: PtysAccess = session.query(Command::new(Opcode::ACCESS_REG))?;
    match reply.access().status() {
        0 => Ok(reply.ptys()),
        _ => Err(EIO),
    }
}

/// Reads the port's link modes. `EOPNOTSUPP` if firmware is too old to tell.
pub fn link_modes(port: &Port) -> Result<Ptys> {
    access_ptys(port, RegisterMethod::QUERY, Ptys::zeroed())
}

/// Chooses the modes that the port offers from the next time that it is opened.
pub fn advertise(port: &Port, modes: u32, autoneg: bool) -> Result {
    let now = link_modes(port)?;
    let wanted = now
        .with_advertised(modes)
        .with_autoneg_disabled(!autoneg && now.can_disable_autoneg());
    access_ptys(port, RegisterMethod::WRITE, wanted).map(drop)
}

/// Fills `data` from `offset` in the module's EEPROM, as ethtool lays that out: an SFP module has
/// its second I2C address after the first, and a QSFP module its further pages.
pub fn read_module(port: &Port, is_sfp: bool, mut offset: usize, mut data: &mut [u8]) -> Result {
    while !data.is_empty() {
        let (second_address, page, start) = match offset {
            0..I2C_SIZE => (false, 0, offset),
            _ if is_sfp => (true, 0, offset % I2C_SIZE),
            _ => {
                let start = QSFP_PAGE_SIZE + offset % QSFP_PAGE_SIZE;
                (false, offset / QSFP_PAGE_SIZE - 1, start)
            }
        };
        let size = data.len().min(MODULE_READ_SIZE).min(I2C_SIZE - start);
        let request = ModuleInfo::zeroed()
            .with_i2c_address(MODULE_I2C_ADDRESS + u8::from(second_address))
            .with_page(page.try_into()?)
            .with_offset(start.try_into()?)
            .with_size(size.try_into()?);
        let command = port.command(Opcode::MAD_IFC);
        let mut session = port.cmd().session();
        session.append(
            Mad::get(Attribute::MODULE_INFO, 0)
                .with_payload(&request)
                .words(),
        );
        let reply: Mad = session.query(command.with_modifier(IGNORE_M_KEY | IGNORE_B_KEY))?;
        if reply.status() != MadStatus::OK {
            // A passive SFP cable has nothing at the second address.
            let is_absent = reply.status().bits() >> 8 == ModuleError::BAD_I2C_ADDRESS.bits();
            return (second_address && is_absent).then_some(()).ok_or(EIO);
        }
        let (part, rest) = data.split_at_mut(size);
        for (byte, read) in part.iter_mut().zip(reply.payload::<ModuleInfo>().data()) {
            *byte = read;
        }
        (offset, data) = (offset + size, rest);
    }
    Ok(())
}
