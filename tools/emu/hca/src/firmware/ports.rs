// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands about ports, and MAD_IFC.

use hca::command::{modifier, Opcode, Status};
use hca::firmware::SetPort;
use hca::mad::{Mad, Method};

use super::command::{Command, Reply};
use super::state::Hca;
use crate::config::Quirk;
use crate::management::{is_subnet_set, respond};

const MTU_4096: u8 = 5;
/// A port's buffers hold packets of 4096 bytes for no more data VLs than this.
const VLS_AT_MTU_4096: u8 = 4;

pub(crate) fn init_or_close_port(hca: &mut Hca, command: &Command) -> Reply {
    let kind = hca.port_type(command)?;
    let port = hca.device.ethernet.port_mut(command.input_modifier as u8);
    let is_ethernet = port.as_ref().is_some_and(|port| port.selected);
    let open = command.opcode == Opcode::INIT_PORT && kind.links_as(is_ethernet);
    if let Some(port) = port {
        port.open = open && is_ethernet;
        port.negotiated_modes = port.advertised_modes;
    }
    hca.port_of(command)?.open = open && !is_ethernet;
    Ok(0)
}

pub(crate) fn set_port(hca: &mut Hca, command: &Command) -> Reply {
    command.check_modifier(&[0])?;
    let request: SetPort = command.inbox(&hca.device)?.get();
    let max_mtu = hca.device.params.caps.max_mtu();
    let port = hca.port_of(command)?;

    let mut info = port.info.with_capabilities(request.capabilities());
    if request.change_mtu() {
        require!(
            (1..=max_mtu).contains(&request.mtu()),
            BadParameter,
            "MTU code {}",
            request.mtu()
        );
        info = info
            .with_max_mtu(request.mtu())
            .with_mtu(request.mtu().min(info.mtu()));
    }
    if request.change_vls() {
        require!(
            request.vls().is_power_of_two(),
            BadParameter,
            "{} VLs",
            request.vls()
        );
        if info.max_mtu() == MTU_4096 && request.vls() > VLS_AT_MTU_4096 {
            return Err(Status::BAD_SIZE.into());
        }
        info = info.with_max_vls(request.vls().ilog2() as u8 + 1);
    }
    if request.reset_qkey_violations() {
        info = info.with_qkey_violations(0);
    }
    port.info = info;
    Ok(0)
}

/// Checks that CONF_SPECIAL_QP's first QPN is aligned to the chip's block of special QPs.
pub(crate) fn check_special_qp_base(command: &Command, alignment: u32) -> Reply {
    require!(
        command.input_modifier % alignment == 0,
        BadParameter,
        "the base is no multiple of {alignment}"
    );
    Ok(0)
}

/// `has_agent` says whether the chip's C driver ever passes such a MAD to firmware.
pub(crate) fn mad_ifc(hca: &mut Hca, command: &Command, has_agent: fn(&Mad) -> bool) -> Reply {
    let mad: Mad = command.inbox(&hca.device)?.get();
    let outbox = command.outbox(&hca.device)?;
    hca.port_of(command)?;
    let (device, port) = (&mut hca.device, command.input_modifier as u8);
    require!(
        !device.has_quirk(Quirk::StrictAgent) || has_agent(&mad),
        BadParameter,
        "no agent takes attribute {} of class {}",
        mad.attribute(),
        mad.class()
    );
    let locked =
        device.params.caps.mad_demux() && !device.ports.intercepts_sets && is_subnet_set(&mad);
    if locked
        || command.modifier & modifier::IGNORE_M_KEY == 0 && !device.ports.agent.admits(port, &mad)
    {
        return Err(Status::BAD_PKT.into());
    }
    // The adapter has sent no trap, so there is none to stop.
    if mad.method() == Method::TRAP_REPRESS {
        return outbox.put(&mad);
    }
    outbox.put(&respond(device, port, &mad))
}
