// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that set up an Ethernet port and read its counters.

use hca::command::Status;
use hca::connectx::{
    modifier, ChecksumMode, DeviceConfig, GidEntry, MacEntry, PortGeneral, PortSetting,
    QpnCalculation, RoceAddress, VlanEntry, BROADCAST_MAC, CLEAR_MULTICAST_FILTER,
    DUMP_PAUSE_STATS, FIRST_VLAN_INDEX, GID_TABLE_ENTRIES, MAC_TABLE_ENTRIES, PRIORITIES,
    RESET_ETHERNET_STATS, RESET_INTERFACE_COUNTER, VLAN_TABLE_ENTRIES,
};
use wire::Frame;

use crate::ethernet::EthernetPort;
use crate::firmware::{ports, Command, Hca, Mailbox, Reply};
use crate::violation::Checked;

/// The largest MTU of an interface.
pub(super) const MAX_MTU: u16 = 9600;
/// Bounds the memory that a guest can make the multicast filter take.
const MAX_MULTICAST_ADDRESSES: usize = 1 << 16;

pub(super) fn port_at(hca: &mut Hca, number: u8) -> Checked<&mut EthernetPort> {
    let port = hca.device.ethernet.port_mut(number);
    port.ok_or_else(|| violation!(BadParameter, "port {number} cannot be Ethernet"))
}

/// The port in the low byte of the input modifier.
fn port_of<'a>(hca: &'a mut Hca, command: &Command) -> Checked<&'a mut EthernetPort> {
    port_at(hca, command.input_modifier as u8)
}

/// No command names a VPI port's protocol, so the variant of SET_PORT selects it.
pub(super) fn set_port(hca: &mut Hca, command: &Command) -> Reply {
    let is_ethernet = command.modifier == modifier::ETHERNET_PORT;
    match is_ethernet {
        true => set_ethernet_port(hca, command)?,
        false => drop(ports::set_port(hca, command)?),
    }
    let number = command.input_modifier as u8;
    let is_vpi = hca.port_type(command)?.dual_protocol;
    let is_open = hca.port_of(command)?.open;
    if let Some(port) = hca.device.ethernet.port_mut(number).filter(|_| is_vpi) {
        require!(
            port.selected == is_ethernet || !is_open && !port.open,
            CommandOrder,
            "the port is open for its other protocol"
        );
        port.selected = is_ethernet;
    }
    Ok(0)
}

fn set_ethernet_port(hca: &mut Hca, command: &Command) -> Checked {
    let mailbox = command.inbox(&hca.device)?;
    let (has_v1, has_v2) = (
        hca.device.params.caps.roce(),
        hca.device.params.caps.roce_v2(),
    );
    let port = port_of(hca, command)?;
    match PortSetting::from_bits(command.input_modifier >> 8) {
        PortSetting::GENERAL => set_general(port, mailbox.get(), has_v2)?,
        PortSetting::QPN_CALCULATION => {
            let calculation: QpnCalculation = mailbox.get();
            require!(
                calculation.log_vlans() == 0 && calculation.log_priorities() == 0,
                BadParameter,
                "QPs for each VLAN or priority are not emulated"
            );
            port.filters.calculation = Some(calculation);
        }
        PortSetting::MAC_TABLE => {
            let entries = mailbox.get_table(0, MAC_TABLE_ENTRIES).into_iter();
            let mac = |entry: MacEntry| entry.valid().then_some(entry.mac());
            port.filters.macs = entries.map(mac).collect();
        }
        PortSetting::VLAN_TABLE => port.roce.vlans = vlan_table(&mailbox)?,
        PortSetting::GID_TABLE if has_v1 => {
            let entries = mailbox.get_table(0, GID_TABLE_ENTRIES).into_iter();
            let address = |entry: GidEntry| RoceAddress::zeroed().with_gid(entry.gid());
            port.roce.gids = entries.map(address).collect();
        }
        PortSetting::ROCE_ADDRESSES if has_v2 => port.roce.gids = roce_addresses(&mailbox)?,
        setting => return Err(violation!(UnknownCommand, "{setting} was not offered")),
    }
    Ok(())
}

fn set_general(port: &mut EthernetPort, general: PortGeneral, has_roce_v2: bool) -> Checked {
    require!(
        !general.change_ignore_fcs()
            && !general.change_user_mac()
            && (has_roce_v2 || !general.change_roce_v2()),
        BadParameter,
        "{general:x?} has a setting that was not offered"
    );
    if general.change_frame_size() {
        let size = general.frame_size().into();
        require!(
            size <= Frame::MAX_SIZE,
            BadParameter,
            "frames of {size} bytes"
        );
        port.frame_size = size;
    }
    if general.change_roce_v2() {
        port.roce.takes_v2 = general.roce_v2();
    }
    if general.change_tx_pause() {
        port.sends_pause = general.tx_pause() || general.tx_pfc() != 0;
    }
    Ok(())
}

fn roce_addresses(mailbox: &Mailbox) -> Checked<Vec<RoceAddress>> {
    let entries: Vec<RoceAddress> = mailbox.get_table(0, GID_TABLE_ENTRIES);
    require!(
        entries.iter().all(|it| it.version().name().is_some()),
        BadParameter,
        "a GID has an unknown version"
    );
    Ok(entries)
}

fn vlan_table(mailbox: &Mailbox) -> Checked<Vec<Option<u16>>> {
    let entries: Vec<VlanEntry> = mailbox.get_table(0, VLAN_TABLE_ENTRIES);
    let mut reserved = entries.iter().take(FIRST_VLAN_INDEX.into());
    require!(
        !reserved.any(VlanEntry::valid),
        BadParameter,
        "a VLAN has a reserved index"
    );
    let vlan = |entry: VlanEntry| entry.valid().then_some(entry.vlan());
    Ok(entries.into_iter().map(vlan).collect())
}

pub(super) fn set_vlan_fltr(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0])?;
    let filter = command.inbox(&hca.device)?.get();
    port_of(hca, command)?.filters.vlans = Some(filter);
    Ok(0)
}

pub(super) fn set_mcast_fltr(hca: &mut Hca, command: &Command) -> Reply {
    use modifier::{ADD_TO_MULTICAST_FILTER, DISABLE_MULTICAST_FILTER, ENABLE_MULTICAST_FILTER};

    command.check_modifier(&[
        ADD_TO_MULTICAST_FILTER,
        DISABLE_MULTICAST_FILTER,
        ENABLE_MULTICAST_FILTER,
    ])?;
    let filters = &mut port_of(hca, command)?.filters;
    if command.modifier != ADD_TO_MULTICAST_FILTER {
        filters.filters_multicast = command.modifier == ENABLE_MULTICAST_FILTER;
        return Ok(0);
    }
    if command.input & CLEAR_MULTICAST_FILTER != 0 {
        filters.multicast.clear();
    }
    if filters.multicast.len() == MAX_MULTICAST_ADDRESSES {
        return Err(Status::EXCEED_LIM.into());
    }
    filters.multicast.insert(command.input & BROADCAST_MAC);
    Ok(0)
}

pub(super) fn dump_eth_stats(hca: &mut Hca, command: &Command) -> Reply {
    let wants_pauses = command.input_modifier & DUMP_PAUSE_STATS != 0;
    require!(
        !wants_pauses || hca.device.params.caps.pause_counters(),
        BadParameter,
        "pause counters were not offered"
    );
    let outbox = command.outbox(&hca.device)?;
    let statistics = &mut port_of(hca, command)?.statistics;
    match wants_pauses {
        true => outbox.put_bytes(&statistics.pause_counters().to_bytes().repeat(PRIORITIES)),
        false => outbox.put_bytes(statistics.dump()),
    }
    if command.input_modifier & RESET_ETHERNET_STATS != 0 {
        *statistics = Default::default();
    }
    Ok(0)
}

pub(super) fn query_if_stat(hca: &mut Hca, command: &Command) -> Reply {
    let index = command.input_modifier & !RESET_INTERFACE_COUNTER;
    // The last counter is the one that counts nothing.
    let readable = hca.device.params.caps.max_counters().saturating_sub(1);
    require!(index < readable, BadParameter, "there is no such counter");
    let outbox = command.outbox(&hca.device)?;
    let counter = hca.device.ethernet.counters.entry(index as u8).or_default();
    match command.input_modifier & RESET_INTERFACE_COUNTER {
        0 => outbox.put(counter),
        _ => outbox.put(&std::mem::take(counter)),
    }
}

pub(super) fn set_config(hca: &mut Hca, command: &Command) -> Reply {
    let config: DeviceConfig = command.inbox(&hca.device)?.get();
    require!(
        !config.change_vxlan_port(),
        BadParameter,
        "VXLAN was not offered"
    );
    if config.change_roce_v2_port() {
        hca.device.ethernet.set_roce_udp_port(config.roce_v2_port());
    }
    Ok(0)
}

pub(super) fn query_config(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[modifier::QUERY_CONFIG])?;
    let config = DeviceConfig::zeroed()
        .with_port_1_checksums(ChecksumMode::ANY_IP_AND_FLAG)
        .with_port_2_checksums(ChecksumMode::ANY_IP_AND_FLAG);
    command.outbox(&hca.device)?.put(&config)
}
