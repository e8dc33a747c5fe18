// SPDX-License-Identifier: GPL-2.0

//! The ports of a ConnectX, and addresses on them.

use super::ConnectX;
use crate::{
    caps::{
        Caps,
        PortCaps,
        PortType,
        Protocol, //
    },
    cmd::{
        Cmd,
        Command,
        Failure, //
    },
    hal::blocks::{
        AvHal,
        PortHal,
        StaticRates, //
    },
    port::state::Port,
    undo::Undo, //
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
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The code of 2.5 Gb/s, which every adapter has.
const SLOWEST_RATE: u8 = 2 + STATIC_RATE_OFFSET;

/// The Mb/s of each code from [`SLOWEST_RATE`] on. The order is that of a path record's rates.
const RATES: [u32; 9] = [
    2_500, 10_000, 30_000, 5_000, 20_000, 40_000, 60_000, 80_000, 120_000,
];

impl PortHal for ConnectX {
    fn query(&self, cmd: &Cmd, dev: &DeviceCaps, number: u8, wanted: PortType) -> Result<PortCaps> {
        let port: QueryPort = cmd.query(Command::on(Opcode::QUERY_PORT, number.into()))?;
        let is_dual = port.infiniband() && port.ethernet();
        let can_sense = is_dual && dev.mixed_ports() && (dev.sense_port() || self.senses_ports);
        let (is_sensed, unsensed) = match wanted {
            PortType::Fixed(protocol) => (false, protocol),
            PortType::Sensed(protocol) => (can_sense, protocol),
            PortType::Default => (
                can_sense && port.sense_by_default(),
                match port.suggests_ethernet() {
                    true => Protocol::Ethernet,
                    false => Protocol::InfiniBand,
                },
            ),
        };
        let sensed = is_sensed.then(|| self.sense(cmd, number)).flatten();
        let runs = |protocol| !is_dual || sensed.unwrap_or(unsensed) == protocol;
        Ok(PortCaps {
            infiniband: port.infiniband() && runs(Protocol::InfiniBand),
            ethernet: port.ethernet() && runs(Protocol::Ethernet),
            is_dual,
            can_sense,
            is_sensed,
            mac: port.mac(),
            macs: PortCaps::table_size(port.log_max_macs()),
            vlans: PortCaps::table_size(port.log_max_vlans()),
            roce: false,
            ethernet_mtu: port.ethernet_mtu(),
            gids: PortCaps::table_size(port.log_max_gids()),
            pkeys: PortCaps::table_size(port.log_max_pkeys()),
            max_mtu: port.max_mtu(),
            mtu: port.max_mtu(),
            max_vls: port.max_vls(),
            widths: port.widths(),
        })
    }

    fn sense(&self, cmd: &Cmd, number: u8) -> Option<Protocol> {
        let result = cmd
            .run(Command::on(Opcode::SENSE_PORT, number.into()))
            .ok()?;
        match SensedProtocol(result.try_into().ok()?) {
            SensedProtocol::INFINIBAND => Some(Protocol::InfiniBand),
            SensedProtocol::ETHERNET => Some(Protocol::Ethernet),
            _ => None,
        }
    }

    fn assign_special_qps(&self, cmd: &Arc<Cmd>, first: u32) -> Result<[Option<Undo>; 2]> {
        cmd.run(Command::on(Opcode::CONF_SPECIAL_QP, first))?;
        Ok([
            Some(Undo::new(cmd, Command::new(Opcode::CONF_SPECIAL_QP))),
            None,
        ])
    }

    fn prepare(&self, cmd: &Cmd, port: &Port, capabilities: u32) -> Result {
        let command = Command::on(Opcode::SET_PORT, port.number.into()).expecting(Status::BAD_SIZE);
        let settings = SetPort::zeroed()
            .with_change_mtu(true)
            .with_mtu(port.caps.mtu)
            .with_change_vls(true)
            .with_capabilities(capabilities);
        // The lanes share the port's buffer, which may not hold all eight at the largest MTU.
        for lanes in [8, 4, 2, 1] {
            match cmd.send(command, &settings.with_vls(lanes)) {
                Err(Failure::Refused(Status::BAD_SIZE | Status::EXCEED_LIM)) => {}
                result => return Ok(result.map(drop)?),
            }
        }
        Err(ENOMEM)
    }

    fn open(&self, cmd: &Cmd, port: &Port) -> Result {
        cmd.run(Command::on(Opcode::INIT_PORT, port.number.into()))?;
        Ok(())
    }

    fn announce_description(&self, cmd: &Cmd, description: &[u8; 64]) {
        // Old firmware lacks the command, and the subnet manager then finds out by itself.
        let command = Command::on(Opcode::SET_NODE, 1).expecting(Status::BAD_OP);
        let _ = cmd.send(command, &SetNode::zeroed().with_description(*description));
    }
}

impl AvHal for ConnectX {
    fn static_rates(&self, caps: &Caps, _port_mbps: u32) -> StaticRates {
        let supported = caps.dev.static_rates() | 1 << SLOWEST_RATE;
        let mut codes = SLOWEST_RATE..;
        RATES.map(|mbps| {
            codes
                .next()
                .filter(|code| supported & 1 << code != 0)
                .zip(Some(mbps))
        })
    }
}
