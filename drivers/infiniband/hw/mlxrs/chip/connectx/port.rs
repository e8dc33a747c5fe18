// SPDX-License-Identifier: GPL-2.0

//! The ports of a ConnectX, and addresses on them.

use super::ConnectX;
use crate::{
    ah::Addressing,
    chip::Model,
    firmware::{
        Command,
        Failure,
        Firmware,
        Undo, //
    },
    hardware::Hardware,
    port::{
        Port,
        Ports, //
    }, //
};
use hca::{
    command::{
        Opcode,
        Status, //
    },
    connectx::{
        QueryPort,
        SensedProtocol,
        SetNode,
        STATIC_RATE_OFFSET, //
    },
    firmware::{
        DeviceCaps,
        SetPort, //
    },
    qp::AddressVector, //
};
use kernel::prelude::*;
use rdma::{
    ah::rate_to_mbps,
    device::NodeDesc, //
};

/// The code of 2.5 Gb/s, which every adapter has.
const SLOWEST_RATE: u8 = 2 + STATIC_RATE_OFFSET;

/// A dual-protocol port runs InfiniBand unless firmware senses, or else suggests, Ethernet.
fn runs_infiniband(firmware: &Firmware, port: &QueryPort, number: u8, can_sense: bool) -> bool {
    if !(port.infiniband() && port.ethernet()) {
        return port.infiniband();
    }
    let sensed = (can_sense && port.sense_by_default())
        .then(|| {
            firmware
                .run(Command::on(Opcode::SENSE_PORT, number.into()))
                .ok()
        })
        .flatten()
        .and_then(|result| result.try_into().ok());
    match sensed.map(SensedProtocol) {
        Some(SensedProtocol::INFINIBAND) => true,
        Some(SensedProtocol::ETHERNET) => false,
        _ => !port.suggests_ethernet(),
    }
}

impl Ports for ConnectX {
    const VENDOR_SMPS: bool = true;
    const CONGESTION_MADS: bool = true;
    const SOFTWARE_VL: bool = true;

    fn describe_port(
        firmware: &Firmware,
        model: &Model,
        caps: &DeviceCaps,
        number: u8,
    ) -> Result<Port> {
        let port: QueryPort = firmware.query(Command::on(Opcode::QUERY_PORT, number.into()))?;
        let can_sense = caps.mixed_ports() && (caps.sense_port() || model.senses_ports);
        Ok(Port {
            number,
            infiniband: runs_infiniband(firmware, &port, number, can_sense),
            gids: Port::table_size(port.log_max_gids()),
            pkeys: Port::table_size(port.log_max_pkeys()),
            max_mtu: port.max_mtu(),
            max_vls: port.max_vls(),
            widths: port.widths(),
            seen: Default::default(),
        })
    }

    fn assign_special_qps(hardware: &Hardware<Self>) -> Result<[Option<Undo>; 2]> {
        let firmware = &hardware.firmware;
        firmware.run(Command::on(
            Opcode::CONF_SPECIAL_QP,
            hardware.limits().special_qps,
        ))?;
        Ok([
            Some(Undo::new(firmware, Command::new(Opcode::CONF_SPECIAL_QP))),
            None,
        ])
    }

    fn prepare_port(hardware: &Hardware<Self>, port: &Port, capabilities: u32) -> Result {
        let command = Command::on(Opcode::SET_PORT, port.number.into()).expecting(Status::BAD_SIZE);
        let settings = SetPort::zeroed()
            .with_change_mtu(true)
            .with_mtu(port.max_mtu)
            .with_change_vls(true)
            .with_capabilities(capabilities);
        // The lanes share the port's buffer, which may not hold all eight at the largest MTU.
        for lanes in [8, 4, 2, 1] {
            match hardware.firmware.send(command, &settings.with_vls(lanes)) {
                Err(Failure::Refused(Status::BAD_SIZE | Status::EXCEED_LIM)) => {}
                result => return Ok(result.map(drop)?),
            }
        }
        Err(ENOMEM)
    }

    fn open_port(hardware: &Hardware<Self>, port: &Port) -> Result {
        hardware
            .firmware
            .run(Command::on(Opcode::INIT_PORT, port.number.into()))?;
        if let Some(clock) = &hardware.chip.clock {
            clock.recalibrate(&hardware.firmware);
        }
        Ok(())
    }

    fn announces_changes(hardware: &Hardware<Self>) -> bool {
        hardware.about.caps.port_management_events()
    }

    fn announce_description(hardware: &Hardware<Self>, description: &NodeDesc) {
        // Old firmware lacks the command, and the subnet manager then finds out by itself.
        let command = Command::on(Opcode::SET_NODE, 1).expecting(Status::BAD_OP);
        let _ = hardware
            .firmware
            .send(command, &SetNode::zeroed().with_description(*description));
    }
}

impl Addressing for ConnectX {
    type Destination = AddressVector;

    fn static_rates(hardware: &Hardware<Self>, _port: &Port) -> impl Iterator<Item = (u8, u32)> {
        let supported = hardware.about.caps.static_rates() | 1 << SLOWEST_RATE;
        (SLOWEST_RATE..16)
            .filter(move |code| supported & 1 << code != 0)
            .filter_map(|code| Some((code, rate_to_mbps(code - STATIC_RATE_OFFSET)?)))
    }

    fn destination(
        _hardware: &Hardware<Self>,
        _port: &Port,
        vector: AddressVector,
        _lkey: u32,
        _may_sleep: bool,
    ) -> Result<AddressVector> {
        Ok(vector)
    }
}
