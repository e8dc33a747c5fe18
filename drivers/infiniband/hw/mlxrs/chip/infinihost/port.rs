// SPDX-License-Identifier: GPL-2.0

//! The ports of an InfiniHost, and addresses on them.

use super::{
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    ah::Addressing,
    chip::Model,
    firmware::{
        Command,
        Firmware,
        Undo, //
    },
    port::{
        Port,
        Ports, //
    }, //
};
use hca::{
    command::Opcode,
    firmware::{
        DeviceCaps,
        InitPort, //
    },
    infinihost::modifier::{
        CONFIGURE_QP0,
        CONFIGURE_QP1, //
    },
    qp::AddressVector, //
};
use kernel::prelude::*;

/// The values of `enum ib_rate` that these chips can have, with their multiples of 2.5 Gb/s.
const RATES: [(u8, u32); 7] = [(2, 1), (5, 2), (3, 4), (6, 8), (4, 12), (7, 16), (8, 24)];

/// Every chip has the port's own rate and one that is slower. Old firmware reports neither.
const BASIC_RATES: u16 = 0b11;
const SLOW_RATE: u8 = 1;

/// [`AddressVector::max_message`] for datagrams of up to 2048 bytes.
const MESSAGE_2048: u8 = 3;

/// What Arbel wants as the destination GID of an address that has none.
const NO_GID: [u8; 16] = 2u128.to_be_bytes();

impl<G: Generation> Ports for InfiniHost<G> {
    const VENDOR_SMPS: bool = false;
    const SOFTWARE_VL: bool = false;

    fn describe_port(
        _firmware: &Firmware,
        _model: &Model,
        caps: &DeviceCaps,
        number: u8,
    ) -> Result<Port> {
        Ok(Port {
            number,
            infiniband: true,
            // An address vector numbers the GIDs of both ports in one field.
            gids: Port::table_size(caps.log_max_gids()).min(64),
            pkeys: Port::table_size(caps.log_max_pkeys()),
            max_mtu: caps.max_mtu(),
            max_vls: caps.max_vls(),
            widths: caps.port_widths(),
            seen: Default::default(),
        })
    }

    fn assign_special_qps(hardware: &Hca<G>) -> Result<[Option<Undo>; 2]> {
        let assign = |modifier, qpn| -> Result<Option<Undo>> {
            let command = |qpn| Command::on(Opcode::CONF_SPECIAL_QP, qpn).with_modifier(modifier);
            hardware.firmware.run(command(qpn))?;
            Ok(Some(Undo::new(&hardware.firmware, command(0))))
        };
        let first = hardware.limits().special_qps;
        Ok([
            assign(CONFIGURE_QP0, first)?,
            assign(CONFIGURE_QP1, first + 2)?,
        ])
    }

    fn prepare_port(_hardware: &Hca<G>, _port: &Port, _capabilities: u32) -> Result {
        // These chips take their settings when the port is opened.
        Ok(())
    }

    fn open_port(hardware: &Hca<G>, port: &Port) -> Result {
        let settings = InitPort::zeroed()
            .with_mtu(port.max_mtu)
            .with_widths(port.widths)
            .with_vls(port.max_vls)
            .with_gids(port.gids)
            .with_pkeys(port.pkeys);
        let command = Command::on(Opcode::INIT_PORT, port.number.into());
        hardware.firmware.send(command, &settings)?;
        Ok(())
    }
}

impl<G: Generation> Addressing for InfiniHost<G> {
    type Destination = G::Destination;

    fn encode_rate(hardware: &Hca<G>, port: &Port, rate: u8) -> u8 {
        let port_rate = port.seen.rate.get();
        let slower = RATES
            .iter()
            .find(|&&(name, multiple)| name == rate && multiple < port_rate);
        let Some(code) = slower.map(|&(_, multiple)| G::encode_rate(multiple, port_rate)) else {
            return 0;
        };
        let supported = match hardware.about.caps.static_rates() {
            0 if hardware.about.model.sinai => 0b1111,
            0 => BASIC_RATES,
            reported => reported,
        };
        if supported & 1 << code != 0 {
            code
        } else {
            SLOW_RATE
        }
    }

    fn decode_rate(port: &Port, code: u8) -> u8 {
        let rate = G::decode_rate(code, port.seen.rate.get());
        let known = RATES.iter().find(|&&(_, multiple)| multiple == rate);
        known.map_or(0, |&(name, _)| name)
    }

    fn destination(
        hardware: &Hca<G>,
        port: &Port,
        vector: AddressVector,
        lkey: u32,
        may_sleep: bool,
    ) -> Result<G::Destination> {
        let vector = if vector.has_grh() {
            let first_gid = u16::from(port.number - 1) * port.gids;
            vector.with_gid_index((first_gid + u16::from(vector.gid_index())).try_into()?)
        } else {
            vector.with_dgid(NO_GID)
        };
        G::destination(
            hardware,
            vector.with_max_message(MESSAGE_2048),
            lkey,
            may_sleep,
        )
    }
}
