// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The speeds of an Ethernet port, and the EEPROM of its cable.

use hca::connectx::{
    EthernetSpeed, LinkMode, ModuleError, ModuleId, ModuleInfo, Ptys, PtysAccess, QueryPort,
    RegisterAccess, RegisterId, RegisterMethod, MODULE_I2C_ADDRESS, MODULE_READ_SIZE,
};
use hca::mad::{Mad, MadStatus};
use wire::agent::response;

use super::ethernet::port_at;
use crate::ethernet::EthernetPort;
use crate::firmware::{Command, Hca, Reply};

/// What the port and the switch can do, with the fastest first.
const MODES: [(LinkMode, EthernetSpeed); 3] = [
    (LinkMode::CR4_40G, EthernetSpeed::GBIT_40),
    (LinkMode::CR_10G, EthernetSpeed::XFI_10G),
    (LinkMode::KX_1G, EthernetSpeed::GBIT_1),
];
const SUPPORTED: u32 = MODES[0].0.mask() | MODES[1].0.mask() | MODES[2].0.mask();

/// A module shows its lower page, and then one of its upper pages.
const MODULE_SIZE: usize = 256;
const MODULE_PAGES: u8 = 4;
/// A passive copper cable of one metre, by the offsets of SFF-8436. The rest is zero.
const CABLE: [(usize, &[u8]); 9] = [
    // Its memory is flat.
    (0, &[ModuleId::QSFP_PLUS.0, 0, 0x04]),
    // It has no separable connector, and is for 40GBASE-CR4.
    (128, &[ModuleId::QSFP_PLUS.0, 0, 0x23, 0x08]),
    // In units of 100 Mb/s for each lane.
    (140, &[103]),
    // Its length, and its technology.
    (146, &[1, 0xa0]),
    (148, b"mlxrs-emu       "),
    (168, b"EMULATED-DAC-1M "),
    (184, b"A1"),
    (196, b"0000000000000001"),
    (212, b"260101  "),
];
/// The bytes that each checksum covers. It follows them.
const CABLE_CHECKSUMS: [(usize, usize); 2] = [(128, 191), (192, 223)];

fn active_mode(port: &EthernetPort) -> Option<(LinkMode, EthernetSpeed)> {
    let allowed = port.negotiated_modes.unwrap_or(SUPPORTED);
    let best = MODES.into_iter().find(|it| it.0.mask() & allowed != 0);
    best.filter(|_| port.has_link)
}

/// Adds the state of the link to the output of QUERY_PORT.
pub(super) fn describe_link(port: &EthernetPort, output: QueryPort) -> QueryPort {
    output
        .with_link_up(port.has_link)
        .with_autoneg(true)
        .with_autoneg_complete(port.has_link)
        .with_speed(active_mode(port).map_or(EthernetSpeed::OTHER, |(_, speed)| speed))
}

pub(super) fn access_reg(hca: &mut Hca, command: &Command) -> Reply {
    let request: PtysAccess = command.inbox(&hca.device)?.get();
    let outbox = command.outbox(&hca.device)?;
    let (access, wanted) = (request.access(), request.ptys());
    let method = access.method();
    require!(
        access == RegisterAccess::new(RegisterId::PTYS, method, Ptys::WORDS)
            && method.name().is_some()
            && wanted.ethernet(),
        BadParameter,
        "{request:x?} is no access to Ethernet's PTYS"
    );
    let port = port_at(hca, wanted.port())?;
    if method == RegisterMethod::WRITE {
        let modes = wanted.advertised();
        require!(
            modes != 0 && modes & !SUPPORTED == 0,
            BadParameter,
            "link modes {modes:#x}"
        );
        port.advertised_modes = Some(modes);
    }
    let ptys = Ptys::zeroed()
        .with_port(wanted.port())
        .with_ethernet(true)
        .with_supported(SUPPORTED)
        .with_advertised(port.advertised_modes.unwrap_or(SUPPORTED))
        .with_active(active_mode(port).map_or(0, |(mode, _)| mode.mask()))
        .with_partner_advertised(if port.has_link { SUPPORTED } else { 0 });
    outbox.put(&request.with_ptys(ptys))
}

fn module_memory(page: u8) -> [u8; MODULE_SIZE] {
    let mut memory = [0; MODULE_SIZE];
    for (at, bytes) in CABLE {
        memory[at..at + bytes.len()].copy_from_slice(bytes);
    }
    for (start, end) in CABLE_CHECKSUMS {
        memory[end] = memory[start..end].iter().copied().fold(0, u8::wrapping_add);
    }
    if page != 0 {
        memory[MODULE_SIZE / 2..].fill(0);
    }
    memory
}

fn read_module(port: &EthernetPort, request: ModuleInfo) -> Result<ModuleInfo, ModuleError> {
    let (offset, size) = (usize::from(request.offset()), usize::from(request.size()));
    if !port.has_cable {
        return Err(ModuleError::NO_CABLE);
    } else if request.i2c_address() != MODULE_I2C_ADDRESS {
        return Err(ModuleError::BAD_I2C_ADDRESS);
    } else if request.page() >= MODULE_PAGES {
        return Err(ModuleError::BAD_PAGE);
    } else if !(1..=MODULE_READ_SIZE).contains(&size) || offset + size > MODULE_SIZE {
        return Err(ModuleError::BAD_RANGE);
    }
    let mut data = [0; MODULE_READ_SIZE];
    data[..size].copy_from_slice(&module_memory(request.page())[offset..offset + size]);
    Ok(request.with_data(data))
}

/// The response to a MAD that asks for the module's memory.
pub(super) fn module_info(port: &EthernetPort, mad: &Mad) -> Mad {
    response(mad, |set| match read_module(port, mad.payload()) {
        _ if set => Err(MadStatus::BAD_METHOD),
        Ok(info) => Ok(mad.with_payload(&info)),
        Err(error) => Err(MadStatus(u16::from(error.0) << 8)),
    })
}
