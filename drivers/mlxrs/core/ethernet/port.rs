// SPDX-License-Identifier: GPL-2.0

//! The commands that set an Ethernet port up.

use super::{
    adapter::{
        Adapter,
        PortTables, //
    },
    addresses, //
};
use crate::{
    caps::PortCaps,
    client::LinkEvents,
    cmd::{
        Cmd,
        Command, //
    },
    hca::Hca,
    port::control,
    registry::Listing,
    undo::Undo, //
};
use hca::{
    command::{
        input_modifier,
        Opcode, //
    },
    connectx::{
        modifier,
        PortGeneral,
        PortId,
        PortSetting,
        QueryPort,
        VlanFilter, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

/// The bytes of a frame's FCS.
const FCS_SIZE: u32 = 4;

/// What one command sets together.
#[derive(Clone, Copy)]
pub struct Framing {
    /// The longest frame, without its FCS.
    pub max_frame: u32,
    /// The port obeys pause frames.
    pub rx_pause: bool,
    /// The port sends pause frames.
    pub tx_pause: bool,
}

/// An Ethernet port of an adapter.
#[derive(Clone)]
pub struct Port {
    /// Its number, counted from 1.
    pub number: u8,
    /// What it can do.
    pub caps: PortCaps,
    /// Its adapter.
    pub adapter: Arc<Adapter>,
}

impl Port {
    /// Port `number` of `adapter`, if that runs Ethernet.
    pub fn new(adapter: &Arc<Adapter>, number: u8) -> Option<Self> {
        let caps = adapter
            .hca
            .caps
            .ports
            .get(usize::from(number).checked_sub(1)?)?;
        caps.ethernet.then(|| Self {
            number,
            caps: *caps,
            adapter: adapter.clone(),
        })
    }

    /// Its adapter as a whole.
    pub fn hca(&self) -> &Hca {
        &self.adapter.hca
    }

    pub(super) fn cmd(&self) -> &Arc<Cmd> {
        &self.adapter.hca.cmd
    }

    pub(super) fn command(&self, opcode: Opcode) -> Command {
        Command::on(opcode, self.number.into())
    }

    pub(super) fn set_port(&self, setting: PortSetting) -> Command {
        addresses::set_port(self.number, setting)
    }

    pub(super) fn tables(&self) -> Result<&PortTables> {
        let tables = self
            .adapter
            .tables
            .get(usize::from(self.number).wrapping_sub(1));
        tables.and_then(Option::as_ref).ok_or(EINVAL)
    }

    fn set_general(&self, general: PortGeneral) -> Result {
        self.cmd()
            .send(self.set_port(PortSetting::GENERAL), &general)?;
        Ok(())
    }

    /// Tells `listener` whenever the link may have changed, until the result is dropped.
    pub fn listen(&self, listener: Arc<dyn LinkEvents>) -> Result<Listing<dyn LinkEvents>> {
        let links = &self.adapter.listeners.links;
        links.insert(self.number.into(), listener)
    }

    /// Sets the frame size and pause. From this firmware also learns the port's protocol.
    pub fn set_framing(&self, framing: Framing) -> Result {
        let has_roce_v2 = self.hca().caps.dev.roce_v2();
        self.set_general(
            PortGeneral::zeroed()
                .with_change_roce_v2(has_roce_v2)
                .with_roce_v2(has_roce_v2)
                .with_change_frame_size(true)
                .with_frame_size((framing.max_frame + FCS_SIZE).try_into()?)
                .with_change_rx_pause(true)
                .with_rx_pause(framing.rx_pause)
                .with_change_tx_pause(true)
                .with_tx_pause(framing.tx_pause),
        )
    }

    /// Tells firmware the interface's MTU, which it passes on to a management controller.
    pub fn announce_mtu(&self, mtu: u32) -> Result {
        let general = PortGeneral::zeroed().with_change_user_mtu(true);
        self.set_general(general.with_user_mtu(mtu.try_into()?))
    }

    /// Notes the interface's address for RoCE, and tells firmware likewise if it takes that.
    pub fn announce_address(&self, mac: u64) -> Result {
        self.tables()?.address.store(mac, Relaxed);
        if !self.hca().caps.dev.user_mac() {
            return Ok(());
        }
        let general = PortGeneral::zeroed().with_change_user_mac(true);
        self.set_general(general.with_user_mac(mac))
    }

    /// Lets only the tagged frames of these VLANs in.
    pub fn set_vlan_filter(&self, filter: &VlanFilter) -> Result {
        self.cmd()
            .send(self.command(Opcode::SET_VLAN_FLTR), filter)?;
        Ok(())
    }

    /// Brings the link up, until the result is dropped.
    pub fn open(&self) -> Result<Undo> {
        control::open(self.hca(), self.hca().any_port(self.number)?)
    }

    /// Asks how the link is.
    pub fn query(&self) -> Result<QueryPort> {
        Ok(self.cmd().query(self.command(Opcode::QUERY_PORT))?)
    }

    /// The GUID of the physical port, if firmware tells.
    pub fn guid(&self) -> Option<u64> {
        let command = Command::on(Opcode::MOD_STAT_CFG, u32::from(self.number) << 8);
        let command = command.with_modifier(modifier::QUERY_PORT_ID).optional();
        let id: PortId = self.cmd().query(command).ok()?;
        Some(u64::from(id.guid_high()) << 32 | u64::from(id.guid_low())).filter(|&guid| guid != 0)
    }

    /// Has firmware check the adapter's registers.
    pub fn check_health(&self) -> Result {
        self.cmd().run(Command::new(Opcode::HW_HEALTH_CHECK))?;
        Ok(())
    }

    /// Runs a command that does nothing but end in an interrupt.
    pub fn check_interrupt(&self) -> Result {
        self.cmd()
            .run(Command::on(Opcode::NOP, input_modifier::NOP_IMMEDIATE))?;
        Ok(())
    }
}
