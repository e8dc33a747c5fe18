// SPDX-License-Identifier: GPL-2.0

//! The ports of an InfiniHost, and addresses on them.

use super::{
    Generation,
    Hca,
    InfiniHost, //
};
use crate::{
    ah::{
        Addressing,
        FULL_RATE, //
    },
    chip::Model,
    firmware::{
        Command,
        Firmware,
        Undo, //
    },
    port::{
        Port,
        Ports,
        SDR_MBPS, //
    }, //
};
use hca::{
    command::Opcode,
    firmware::{
        DeviceCaps,
        InitPort, //
    },
    infinihost::{
        modifier::{
            CONFIGURE_QP0,
            CONFIGURE_QP1, //
        },
        ALL_STATIC_RATES,
        BASIC_STATIC_RATES, //
    },
    qp::AddressVector, //
};
use kernel::prelude::*;

/// [`AddressVector::max_message`] for datagrams of up to 2048 bytes.
const MESSAGE_2048: u8 = 3;

/// What Arbel wants as the destination GID of an address that has none.
const NO_GID: [u8; 16] = 2u128.to_be_bytes();

impl<G: Generation> Ports for InfiniHost<G> {
    const VENDOR_SMPS: bool = false;
    const CONGESTION_MADS: bool = false;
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

    fn static_rates(hardware: &Hca<G>, port: &Port) -> impl Iterator<Item = (u8, u32)> {
        let supported = match hardware.about.caps.static_rates() {
            0 if hardware.about.model.sinai => ALL_STATIC_RATES,
            reported => reported | BASIC_STATIC_RATES,
        };
        let full = port.seen.rate.get();
        let slower = G::static_rates(full)
            .into_iter()
            .filter(move |(code, _)| supported & 1 << code != 0)
            .map(move |(code, mbps)| match supported {
                BASIC_STATIC_RATES => (code, SDR_MBPS),
                _ => (code, mbps),
            })
            .filter(move |&(_, mbps)| mbps < full);
        Iterator::chain(slower, [(FULL_RATE, full)])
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
