// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands that only ConnectX has, and those that it handles in its own way.

use hca::command::{Opcode, Status};
use hca::connectx::{
    modifier, MadDemux, PortId, QueryFunc, QueryPort, SensedProtocol, SetNode, StaticConfig,
};
use hca::mad::{Attribute, Class, Mad};

use super::caps::FUNCTION_EQS;
use super::{contexts, diagnostics, ethernet, phy, steering};
use crate::config::Quirk;
use crate::device::Device;
use crate::firmware::{
    icm, ports, qp, Command, Handler, Hca, Reply, ANY_STAGE, OPEN, RUNNING_OR_OPEN,
};
use crate::management::is_subnet;

/// The MADs that secure-host firmware keeps from the driver, which only compares these masks with
/// zero and hands them back.
const RESTRICTIONS: MadDemux = MadDemux::zeroed()
    .with_set(0x0000_00f2)
    .with_get_response(0x0000_00ff)
    .with_trap(0x0000_0002)
    .with_trap_repress(0x0000_0002);

pub(super) fn handler(device: &Device, command: &Command) -> Option<Handler> {
    let caps = &device.params.caps;
    let is_recent = command.opcode == Opcode::SET_NODE
        || (command.opcode, command.modifier) == (Opcode::MOD_STAT_CFG, modifier::QUERY_PORT_ID);
    let is_refused = is_recent && device.has_quirk(Quirk::OldCommands);
    let has_ethernet = device.params.config.can_be_ethernet();
    let handler: Handler = match command.opcode {
        _ if is_refused => (ANY_STAGE, |_, _| Err(Status::BAD_OP.into())),
        Opcode::QUERY_PORT => (RUNNING_OR_OPEN, query_port),
        Opcode::SENSE_PORT => (RUNNING_OR_OPEN, sense_port),
        Opcode::QUERY_FUNC if caps.system_eqs() != 0 => (OPEN, query_func),
        Opcode::MOD_STAT_CFG => (RUNNING_OR_OPEN, mod_stat_cfg),
        Opcode::SET_NODE => (RUNNING_OR_OPEN, set_node),
        Opcode::DIAG_RPRT => (RUNNING_OR_OPEN, diagnostics::diag_rprt),
        Opcode::RESIZE_SRQ if caps.resize_srq() => (RUNNING_OR_OPEN, contexts::resize_srq),
        Opcode::MODIFY_CQ => (OPEN, contexts::modify_cq),
        Opcode::MAD_IFC => (OPEN, mad_ifc),
        Opcode::MAD_DEMUX if caps.mad_demux() => (OPEN, mad_demux),
        Opcode::CONF_SPECIAL_QP => (OPEN, conf_special_qp),
        Opcode::TO_RST_QP => (OPEN, |hca, command| qp::to_rst_qp(hca, command, false)),
        Opcode::SET_PORT if has_ethernet => (OPEN, ethernet::set_port),
        Opcode::SET_VLAN_FLTR if has_ethernet => (OPEN, ethernet::set_vlan_fltr),
        Opcode::SET_MCAST_FLTR if has_ethernet => (OPEN, ethernet::set_mcast_fltr),
        Opcode::DUMP_ETH_STATS if has_ethernet => (OPEN, ethernet::dump_eth_stats),
        Opcode::HW_HEALTH_CHECK if has_ethernet => (OPEN, |_, _| Ok(0)),
        Opcode::QUERY_IF_STAT if caps.counters() && device.params.init.counters() => {
            (OPEN, ethernet::query_if_stat)
        }
        Opcode::CONFIG_DEV if caps.roce_v2() && command.modifier == modifier::SET_CONFIG => {
            (OPEN, ethernet::set_config)
        }
        Opcode::CONFIG_DEV if caps.query_config() => (OPEN, ethernet::query_config),
        Opcode::ACCESS_REG if caps.ptys() => (OPEN, phy::access_reg),
        Opcode::WRITE_MCG if command.modifier == modifier::DEFAULT_GROUP => {
            (OPEN, steering::write_default_group)
        }
        Opcode::ATTACH_FLOW if caps.managed_steering() => (OPEN, steering::attach_flow),
        Opcode::DETACH_FLOW if caps.managed_steering() => (OPEN, steering::detach_flow),
        opcode => return icm::handler(opcode),
    };
    Some(handler)
}

fn query_func(hca: &mut Hca, command: &Command) -> Reply {
    require!(
        command.input_modifier == 0,
        BadParameter,
        "virtual functions are not emulated"
    );
    let function = QueryFunc::zeroed()
        .with_reserved_eqs(FUNCTION_EQS.start as u16)
        .with_max_eqs(FUNCTION_EQS.end as u16)
        .with_reserved_uars(hca.device.params.caps.reserved_uars());
    command.outbox(&hca.device)?.put(&function)
}

/// A port's MAC is its GUID without the two bytes in the middle, and is never a group's.
fn mac(guid: u64) -> u64 {
    const GROUP: u64 = 1 << 40;
    (((guid >> 40) << 24) | guid & 0xff_ffff) & !GROUP
}

fn query_port(hca: &mut Hca, command: &Command) -> Reply {
    let kind = hca.port_type(command)?;
    let guid = hca.port_of(command)?.guid();
    let caps = &hca.device.params.caps;
    let port = QueryPort::zeroed()
        .with_infiniband(kind.dual_protocol || kind.infiniband)
        .with_ethernet(kind.can_be_ethernet())
        // A port that is sensed suggests the wrong protocol, to catch a driver that does not sense.
        .with_suggests_ethernet(kind.infiniband == kind.sensed)
        .with_sense_by_default(kind.sensed)
        .with_max_mtu(caps.max_mtu())
        .with_ethernet_mtu(ethernet::MAX_MTU)
        .with_widths(caps.port_widths())
        .with_max_vls(caps.max_vls())
        .with_log_max_gids(caps.log_max_gids())
        .with_log_max_pkeys(caps.log_max_pkeys())
        .with_log_max_macs(7)
        .with_log_max_vlans(7)
        .with_mac(mac(guid));
    let ethernet = hca.device.ethernet.port(command.input_modifier as u8);
    let port = ethernet.map_or(port, |ethernet| phy::describe_link(ethernet, port));
    command.outbox(&hca.device)?.put(&port)
}

fn sense_port(hca: &mut Hca, command: &Command) -> Reply {
    let infiniband = hca.port_type(command)?.infiniband;
    let sensed = match infiniband {
        true => SensedProtocol::INFINIBAND,
        false => SensedProtocol::ETHERNET,
    };
    Ok(sensed.0.into())
}

fn mod_stat_cfg(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0, modifier::QUERY_PORT_ID])?;
    if command.modifier == modifier::QUERY_PORT_ID {
        let guid = hca
            .port_of(&Command {
                input_modifier: command.input_modifier >> 8,
                ..*command
            })?
            .guid();
        let id = PortId::zeroed()
            .with_guid_high((guid >> 32) as u32)
            .with_guid_low(guid as u32);
        return command.outbox(&hca.device)?.put(&id);
    }
    let config: StaticConfig = command.inbox(&hca.device)?.get();
    require!(
        !config.change_page_size() || config.log_page_size() == 0,
        BadParameter,
        "{config:x?}"
    );
    Ok(0)
}

fn set_node(hca: &mut Hca, command: &Command) -> Reply {
    hca.device.ports.agent.description = command.inbox(&hca.device)?.get::<SetNode>().description();
    Ok(0)
}

/// Whether mlx4_ib ever passes such a MAD to firmware.
fn has_agent(mad: &Mad) -> bool {
    match mad.class() {
        Class::PERFORMANCE | Class::CONGESTION | Class::MELLANOX_1 | Class::MELLANOX_2 => true,
        _ => is_subnet(mad) && mad.attribute() != Attribute::SM_INFO,
    }
}

fn mad_ifc(hca: &mut Hca, command: &Command) -> Reply {
    let device = &hca.device;
    if let Some(port) = device.ethernet.port(command.input_modifier as u8) {
        let mad: Mad = command.inbox(device)?.peek();
        if is_subnet(&mad) && mad.attribute() == Attribute::MODULE_INFO {
            let response = phy::module_info(port, &device.monitor.tracer.input(mad));
            return command.outbox(device)?.put(&response);
        }
    }
    ports::mad_ifc(hca, command, has_agent)
}

fn mad_demux(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[
        modifier::CONFIGURE_DEMUX,
        modifier::QUERY_DEMUX_RESTRICTIONS,
    ])?;
    require!(
        command.input_modifier == Class::SUBNET.bits(),
        BadParameter,
        "only subnet management is restricted"
    );
    if command.modifier == modifier::QUERY_DEMUX_RESTRICTIONS {
        return command.outbox(&hca.device)?.put(&RESTRICTIONS);
    }
    let wanted: MadDemux = command.inbox(&hca.device)?.get();
    require!(
        wanted == RESTRICTIONS,
        BadParameter,
        "{wanted:x?} is not what firmware asked for"
    );
    hca.device.ports.intercepts_sets = true;
    Ok(0)
}

/// Takes one block of QPNs: QP0 of each port, and then QP1 of each.
fn conf_special_qp(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0])?;
    let base = Some(command.number()).filter(|&base| base != 0);
    hca.device.ports.special_qps = [base, base.map(|base| base + 2)];
    ports::check_special_qp_base(command, 8)
}
