// SPDX-License-Identifier: GPL-2.0

//! Ports: their limits, and their state as firmware's subnet management agent has it.

pub(crate) mod changes;
mod tables;

pub(crate) use tables::LastBlock;

use crate::{
    chip::{
        Chip,
        Model, //
    },
    firmware::{
        Command,
        Firmware,
        Undo, //
    },
    hardware::Hardware,
    mad, //
};
use hca::{
    command::Opcode,
    firmware::{
        DeviceCaps,
        SetPort, //
    },
    mad::{
        port_capability,
        Attribute,
        ExtendedPortInfo,
        PhysicalState,
        PortInfo, //
    }, //
};
use kernel::prelude::*;
use rdma::{
    device::NodeDesc,
    port::{
        PortAttr,
        PortChange,
        PortState, //
    }, //
};
use support::Shared;

/// Values of `enum ib_port_speed`.
mod speed {
    pub(super) const SDR: u16 = 1;
    pub(super) const QDR: u16 = 4;
    pub(super) const FDR10: u16 = 8;
    pub(super) const FDR: u16 = 16;
    pub(super) const EDR: u16 = 32;
}

/// The rate of one lane at the slowest speed.
pub(crate) const SDR_MBPS: u32 = 2500;

/// How a chip's ports are driven.
pub(crate) trait Ports: Sized {
    /// Whether firmware's agent takes Mellanox's own subnet management attributes.
    const VENDOR_SMPS: bool;

    /// Whether firmware has an agent for congestion control.
    const CONGESTION_MADS: bool;

    /// Whether software chooses the virtual lane of what QP1 sends.
    const SOFTWARE_VL: bool;

    /// Finds out what port `number`, counted from 1, can do and which protocol it runs.
    fn describe_port(
        firmware: &Firmware,
        model: &Model,
        caps: &DeviceCaps,
        number: u8,
    ) -> Result<Port>;

    /// Tells the adapter the numbers of QP0 and QP1, until the result is dropped.
    fn assign_special_qps(hardware: &Hardware<Self>) -> Result<[Option<Undo>; 2]>;

    /// Configures a port that is still down. `capabilities` is its mask as firmware has it.
    fn prepare_port(hardware: &Hardware<Self>, port: &Port, capabilities: u32) -> Result;

    /// Starts link training.
    fn open_port(hardware: &Hardware<Self>, port: &Port) -> Result;

    /// Whether firmware has events for what the subnet manager changes.
    fn announces_changes(_hardware: &Hardware<Self>) -> bool {
        false
    }

    /// Lets firmware tell the subnet manager of a new node description, if it can.
    fn announce_description(_hardware: &Hardware<Self>, _description: &NodeDesc) {}
}

#[derive(Default)]
pub(crate) struct Port {
    pub(crate) number: u8,
    /// An Ethernet port keeps its number, and is otherwise left alone.
    pub(crate) infiniband: bool,
    pub(crate) gids: u16,
    pub(crate) pkeys: u16,
    pub(crate) max_mtu: u8,
    pub(crate) max_vls: u8,
    pub(crate) widths: u8,
    pub(crate) seen: Seen,
}

/// What the subnet manager last set, for code that cannot ask firmware.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) lid: Shared<u32>,
    pub(crate) gid_prefix: Shared<u64>,
    pub(crate) sm_lid: Shared<u32>,
    pub(crate) sm_service_level: Shared<u32>,
    /// In Mb/s. Speeds beyond QDR count as QDR.
    pub(crate) rate: Shared<u32>,
    /// Four bits for each service level, starting at the top.
    pub(crate) lanes: Shared<u64>,
    /// Takes a new value when the GID or P_Key table has changed.
    pub(crate) table_changes: Shared<u32>,
}

impl Seen {
    pub(crate) fn update(&self, info: &PortInfo) {
        self.lid.set(info.lid().into());
        self.gid_prefix.set(info.gid_prefix());
        self.sm_lid.set(info.sm_lid().into());
        self.sm_service_level.set(info.sm_service_level().into());
        self.update_rate(info);
    }

    fn update_rate(&self, info: &PortInfo) {
        let lanes = match info.width() {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        };
        self.rate.set(lanes * u32::from(info.speed()) * SDR_MBPS);
    }

    /// Takes the payload of an SL-to-VL mapping table.
    pub(crate) fn update_lanes(&self, table: &[u8; 64]) {
        self.lanes.set(u64::from_be_bytes(
            table.first_chunk().copied().unwrap_or_default(),
        ));
    }

    #[inline]
    pub(crate) fn virtual_lane(&self, service_level: u8) -> u8 {
        // CAST: Masked to four bits.
        (self.lanes.get() >> (60 - 4 * (service_level & 0xf)) & 0xf) as u8
    }
}

impl Port {
    /// The length of a GID or P_Key table, as far as the index fields of contexts reach.
    pub(crate) fn table_size(log_size: u8) -> u16 {
        1 << log_size.min(7)
    }

    /// Gets the port ready for QP0.
    pub(crate) fn prepare<C: Chip>(&self, hardware: &Hardware<C>) -> Result {
        let info = self.info(hardware)?;
        self.seen.update(&info);
        if C::SOFTWARE_VL {
            self.read_lanes(hardware);
        }
        C::prepare_port(hardware, self, info.capabilities())
    }

    /// Reads the SL-to-VL table. If firmware has none yet, everything goes on lane 0.
    pub(crate) fn read_lanes<C: Chip>(&self, hardware: &Hardware<C>) {
        if let Ok(table) = mad::get(hardware, self.number, Attribute::SL_TO_VL_TABLE, 0) {
            self.seen.update_lanes(&table.data());
        }
    }

    /// Brings the link up, until the result is dropped.
    pub(crate) fn open<C: Chip>(&self, hardware: &Hardware<C>) -> Result<Undo> {
        C::open_port(hardware, self)?;
        let close = Command::on(Opcode::CLOSE_PORT, self.number.into());
        Ok(Undo::new(&hardware.firmware, close))
    }

    fn info<C: Chip>(&self, hardware: &Hardware<C>) -> Result<PortInfo> {
        Ok(mad::get(
            hardware,
            self.number,
            Attribute::PORT_INFO,
            self.number.into(),
        )?
        .payload())
    }

    pub(crate) fn query<C: Chip>(&self, hardware: &Hardware<C>) -> Result<PortAttr> {
        let info = self.info(hardware)?;
        self.seen.update_rate(&info);
        let state = info.state().bits().try_into().map_err(|_| EIO)?;
        let mtu = |code: u8| u32::from(code).try_into().unwrap_or_default();
        Ok(PortAttr {
            state,
            phys_state: info.physical_state().0,
            max_mtu: mtu(info.max_mtu()),
            active_mtu: mtu(info.mtu()),
            cap_mask: info.capabilities(),
            cap_mask2: 0,
            max_msg_size: hardware.limits().max_message,
            pkey_violations: info.pkey_violations(),
            qkey_violations: info.qkey_violations(),
            lid: info.lid(),
            lmc: info.lmc(),
            sm_lid: info.sm_lid(),
            sm_sl: info.sm_service_level(),
            max_vl_num: info.max_vls(),
            subnet_timeout: info.subnet_timeout(),
            init_type_reply: info.init_type_reply(),
            active_width: info.width(),
            // Firmware reports nonsense for a link that is down.
            active_speed: match state {
                PortState::Down => speed::SDR,
                _ => self.speed(hardware, &info),
            },
        })
    }

    fn speed<C: Chip>(&self, hardware: &Hardware<C>, info: &PortInfo) -> u16 {
        // FDR10 is not in the specification, and passes itself off as QDR.
        let is_fdr10 = || {
            mad::get(
                hardware,
                self.number,
                Attribute::EXTENDED_PORT_INFO,
                self.number.into(),
            )
            .is_ok_and(|mad| mad.payload::<ExtendedPortInfo>().fdr10_active())
        };
        let has_extended = info.capabilities() & port_capability::EXTENDED_SPEEDS != 0;
        match (
            has_extended.then(|| info.extended_speed()),
            u16::from(info.speed()),
        ) {
            (Some(1), _) => speed::FDR,
            (Some(2), _) => speed::EDR,
            (_, speed::QDR) if C::VENDOR_SMPS && is_fdr10() => speed::FDR10,
            (_, speed) => speed,
        }
    }

    /// Changes the capability mask. The caller serialises calls.
    pub(crate) fn modify<C: Chip>(&self, hardware: &Hardware<C>, change: &PortChange) -> Result {
        if change.shutdown || change.init_type.is_some() {
            return Err(EOPNOTSUPP);
        }
        let capabilities =
            (self.info(hardware)?.capabilities() | change.set_caps) & !change.clear_caps;
        let settings = SetPort::zeroed()
            .with_capabilities(capabilities)
            .with_reset_qkey_violations(change.reset_qkey_violations);
        let command = Command::on(Opcode::SET_PORT, self.number.into());
        hardware.firmware.send(command, &settings)?;
        Ok(())
    }
}

/// How a port that the driver does not use appears.
pub(crate) fn unused() -> PortAttr {
    PortAttr {
        phys_state: PhysicalState::DISABLED.0,
        active_width: 1,
        active_speed: speed::SDR,
        ..PortAttr::default()
    }
}
