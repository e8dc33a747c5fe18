// SPDX-License-Identifier: GPL-2.0

//! The ports of an InfiniHost, and addresses on them.

use super::InfiniHost;
use crate::{
    caps::{
        Caps,
        PortCaps,
        PortType, //
    },
    cmd::{
        Cmd,
        Command, //
    },
    hal::blocks::{
        AvHal,
        PortHal,
        StaticRates,
        FULL_RATE, //
    },
    port::state::{
        Port,
        SDR_MBPS, //
    },
    undo::Undo, //
};
use hca::{
    command::Opcode,
    firmware::{
        DeviceCaps,
        InitPort, //
    },
    infinihost::{
        modifier,
        MemFreeRate,
        TavorDatagramSegment,
        TavorRate,
        ALL_STATIC_RATES,
        BASIC_STATIC_RATES, //
    },
    qp::AddressVector, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// [`AddressVector::max_message`] for datagrams of up to 2048 bytes.
const MESSAGE_2048: u8 = 3;

/// What Arbel wants as the destination GID of an address that has none.
const NO_GID: [u8; 16] = 2u128.to_be_bytes();

impl PortHal for InfiniHost {
    fn query(
        &self,
        _cmd: &Cmd,
        dev: &DeviceCaps,
        _number: u8,
        _wanted: PortType,
    ) -> Result<PortCaps> {
        Ok(PortCaps {
            infiniband: true,
            // An address vector numbers the GIDs of both ports in one field.
            gids: PortCaps::table_size(dev.log_max_gids()).min(64),
            pkeys: PortCaps::table_size(dev.log_max_pkeys()),
            max_mtu: dev.max_mtu(),
            mtu: dev.max_mtu(),
            max_vls: dev.max_vls(),
            widths: dev.port_widths(),
            ..PortCaps::default()
        })
    }

    fn assign_special_qps(&self, cmd: &Arc<Cmd>, first: u32) -> Result<[Option<Undo>; 2]> {
        let assign = |modifier, qpn| -> Result<Option<Undo>> {
            let command = |qpn| Command::on(Opcode::CONF_SPECIAL_QP, qpn).with_modifier(modifier);
            cmd.run(command(qpn))?;
            Ok(Some(Undo::new(cmd, command(0))))
        };
        Ok([
            assign(modifier::CONFIGURE_QP0, first)?,
            assign(modifier::CONFIGURE_QP1, first + 2)?,
        ])
    }

    fn open(&self, cmd: &Cmd, port: &Port) -> Result {
        let settings = InitPort::zeroed()
            .with_mtu(port.caps.mtu)
            .with_widths(port.caps.widths)
            .with_vls(port.caps.max_vls)
            .with_gids(port.caps.gids)
            .with_pkeys(port.caps.pkeys);
        cmd.send(
            Command::on(Opcode::INIT_PORT, port.number.into()),
            &settings,
        )?;
        Ok(())
    }
}

impl AvHal for InfiniHost {
    fn static_rates(&self, caps: &Caps, full: u32) -> StaticRates {
        let supported = match caps.dev.static_rates() {
            0 if *self == Self::Sinai => ALL_STATIC_RATES,
            reported => reported | BASIC_STATIC_RATES,
        };
        let known = match self.is_mem_free() {
            true => [
                (MemFreeRate::HALF.0, full / 2),
                (MemFreeRate::QUARTER.0, full / 4),
                (MemFreeRate::EIGHTH.0, full / 8),
            ],
            false => [
                (TavorRate::GBPS_2_5.0, 2_500),
                (TavorRate::GBPS_5.0, 5_000),
                (TavorRate::GBPS_10.0, 10_000),
            ],
        };
        let slower = known
            .into_iter()
            .filter(|(code, _)| supported & 1 << code != 0)
            .map(|(code, mbps)| match supported {
                BASIC_STATIC_RATES => (code, SDR_MBPS),
                _ => (code, mbps),
            })
            .filter(|&(_, mbps)| mbps < full);
        let mut rates = Iterator::chain(slower, [(FULL_RATE, full)]);
        core::array::from_fn(|_| rates.next())
    }

    fn amend(&self, vector: AddressVector, port: &Port) -> Result<AddressVector> {
        let vector = vector.with_max_message(MESSAGE_2048);
        if !vector.has_grh() {
            return Ok(vector.with_dgid(NO_GID));
        }
        let first_gid = u16::from(port.number - 1) * port.caps.gids;
        Ok(vector.with_gid_index((first_gid + u16::from(vector.gid_index())).try_into()?))
    }

    fn pointer(&self, lkey: u32, address: u64) -> [u32; AddressVector::WORDS] {
        let segment = TavorDatagramSegment::zeroed()
            .with_key(lkey)
            .with_address(address);
        let [pointer @ .., _qpn, _qkey, _, _] = *segment.words();
        pointer
    }
}
