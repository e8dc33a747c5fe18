// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What ConnectX firmware offers, and the commands that only it has.

use hca::{
    command::{Opcode, Status},
    connectx::{
        self as cx, modifier, CmptPart, PortId, QueryFunc, QueryPort, SensedProtocol, SetNode,
        SrqContext, StaticConfig,
    },
    firmware::{DeviceCaps, InitHca, TABLE_BASE_MASK},
    Layout, PAGE_SHIFT,
};

use super::{ring, FUNCTION_EQS, LOG_BLUEFLAME_REGISTER, LOG_UAR_AREA_MIB};
use crate::{
    adapter::{Adapter, Area, Kind, Tables},
    chip::{check_queue_size, common_caps},
    config::{Feature, PortType, Quirk},
    firmware::{check_modifier, existing, Command, Reply, Stage},
    violation::Checked,
    Config,
};

/// 2.5, 5, 10, 20, 30 and 40 Gb/s, each at the bit of its code.
const STATIC_RATES: u16 = 0x3f << 7;
const LOG_MAX_LSO_SIZE: u8 = 17;
const SYSTEM_EQS: u16 = 1024;

pub(super) fn caps(config: &Config) -> DeviceCaps {
    let has = |feature| config.has(feature);
    // Only invalidation unbinds them.
    let type_2_windows = has(Feature::Windows) && has(Feature::FastRegistration);
    let lso = has(Feature::Lso) && has(Feature::Checksums);
    let log_blueflame_registers = PAGE_SHIFT - LOG_BLUEFLAME_REGISTER;
    let quirk = |quirk| config.has_quirk(quirk);
    common_caps(config)
        .with_system_eqs(if quirk(Quirk::SystemEqs) {
            SYSTEM_EQS
        } else {
            0
        })
        .with_mad_demux(quirk(Quirk::SecureHost))
        .with_sl_to_vl_event(quirk(Quirk::SlToVlEvent))
        .with_recoverable_error_events(quirk(Quirk::CableEvents))
        .with_xrc(has(Feature::Xrc))
        .with_log_max_lso_size(if lso { LOG_MAX_LSO_SIZE } else { 0 })
        .with_big_lso_headers(lso)
        .with_timestamps(has(Feature::Timestamps))
        .with_user_clock(has(Feature::Timestamps))
        .with_port_management_events(has(Feature::ManagementEvents))
        .with_diagnostics_per_port(has(Feature::PortDiagnostics))
        .with_static_rates(STATIC_RATES)
        .with_mixed_ports(true)
        .with_sense_port(true)
        .with_cqe_64(config.cqe_64)
        .with_eqe_64(config.eqe_64)
        .with_fast_registration(has(Feature::FastRegistration))
        .with_local_invalidate(has(Feature::FastRegistration))
        .with_remote_invalidate(has(Feature::FastRegistration))
        .with_type_2_windows(type_2_windows)
        .with_type_2b_windows(type_2_windows)
        .with_has_reserved_lkey(has(Feature::ReservedLkey))
        .with_reserved_lkey(if has(Feature::ReservedLkey) { 0x500 } else { 0 })
        .with_blueflame(has(Feature::BlueFlame))
        .with_resize_srq(has(Feature::SrqResize))
        .with_log_blueflame_register_size(LOG_BLUEFLAME_REGISTER)
        .with_log_blueflame_registers_per_page(match quirk(Quirk::BlueFlameCount) {
            true => 1 << log_blueflame_registers,
            false => log_blueflame_registers,
        })
        .with_log_uar_area_mib(LOG_UAR_AREA_MIB)
        .with_log_max_message(30)
        .with_log_max_qps(18)
        .with_log_reserved_qps(6)
        .with_log_max_srqs(16)
        .with_log_reserved_srqs(6)
        .with_log_max_cq_size(22)
        .with_log_max_eqs(7)
        .with_log_reserved_eqs(2)
        .with_log_max_mpts(19)
        .with_log_max_xrcds(16)
        .with_reserved_xrcds(2)
        .with_log_max_responder_total(22)
        .with_log_max_group_members(8)
        .with_max_send_segments(62)
        .with_max_receive_segments(32)
        .with_responder_entry_size(32)
        .with_aux_entry_size(1)
        .with_alt_entry_size(64)
        .with_eq_entry_size(128)
        .with_cq_entry_size(128)
        .with_srq_entry_size(128)
        .with_cmpt_entry_size(64)
        .with_max_icm_size(1 << 40)
}

pub(super) fn extend_tables(caps: &DeviceCaps, init: &InitHca, tables: &mut Tables) -> Checked {
    require!(
        init.version() == cx::INIT_HCA_VERSION,
        BadParameter,
        "version {}",
        init.version()
    );
    require!(
        init.log_uar_page_size() == 0,
        BadParameter,
        "UAR pages other than 4 KiB are not emulated"
    );
    tables.mtt_origin = init.mtt_base();

    let responder_size = u64::from(caps.responder_entry_size()) << init.log_responder_depth();
    for (base, entry_size) in [
        (init.aux_base(), caps.aux_entry_size().into()),
        (init.responder_base(), responder_size),
    ] {
        tables.areas.push(Area {
            kind: Kind::Qp,
            base: base & TABLE_BASE_MASK,
            entry_size,
            log_entries: init.log_qps(),
        });
    }

    let entry_size = u64::from(caps.cmpt_entry_size());
    for (kind, part, log_entries) in [
        (Kind::Qp, CmptPart::QP, init.log_qps()),
        (Kind::Srq, CmptPart::SRQ, init.log_srqs()),
        (Kind::Cq, CmptPart::CQ, init.log_cqs()),
        (Kind::Eq, CmptPart::EQ, tables.log_entries(Kind::Eq)),
    ] {
        let base = init
            .cmpt_base()
            .saturating_add((u64::from(part.0) * entry_size) << cx::LOG_CMPT_PART_ENTRIES);
        tables.areas.push(Area {
            kind,
            base,
            entry_size,
            log_entries,
        });
    }
    Ok(())
}

pub(super) fn command(adapter: &mut Adapter, command: &Command) -> Option<Reply> {
    let is_recent = command.opcode == Opcode::SET_NODE
        || (command.opcode, command.modifier) == (Opcode::MOD_STAT_CFG, modifier::QUERY_PORT_ID);
    if is_recent && adapter.device.config.has_quirk(Quirk::OldCommands) {
        return Some(Err(Status::BAD_OP.into()));
    }
    let handler = match command.opcode {
        Opcode::QUERY_PORT => query_port,
        Opcode::SENSE_PORT => sense_port,
        Opcode::QUERY_FUNC if adapter.device.caps.system_eqs() != 0 => query_function,
        Opcode::MOD_STAT_CFG => configure,
        Opcode::SET_NODE => set_node,
        Opcode::DIAG_RPRT => report_diagnostics,
        Opcode::RESIZE_SRQ if adapter.device.caps.resize_srq() => resize_srq,
        _ => return None,
    };
    let running = adapter.require_stage(Stage::Running..=Stage::Open);
    Some(
        running
            .map_err(Into::into)
            .and_then(|()| handler(adapter, command)),
    )
}

fn query_function(adapter: &mut Adapter, command: &Command) -> Reply {
    adapter.require_stage(Stage::Open..=Stage::Open)?;
    require!(
        command.input_modifier == 0,
        BadParameter,
        "virtual functions are not emulated"
    );
    let function = QueryFunc::zeroed()
        .with_reserved_eqs(FUNCTION_EQS.start as u16)
        .with_max_eqs(FUNCTION_EQS.end as u16)
        .with_reserved_uars(adapter.device.caps.reserved_uars());
    adapter.device.outbox(command)?.put(&function)
}

fn port_type(adapter: &mut Adapter, command: &Command) -> Checked<PortType> {
    adapter.port_of(command)?;
    Ok(adapter.device.config.port_types[usize::from(command.input_modifier as u8) - 1])
}

fn query_port(adapter: &mut Adapter, command: &Command) -> Reply {
    let kind = port_type(adapter, command)?;
    let guid = adapter.port_of(command)?.guid();
    let caps = &adapter.device.caps;
    let port = QueryPort::zeroed()
        .with_infiniband(kind.dual_protocol || kind.infiniband)
        .with_ethernet(kind.dual_protocol || !kind.infiniband)
        // Where sensing decides, the suggestion is the wrong answer.
        .with_suggests_ethernet(kind.infiniband == kind.sensed)
        .with_sense_by_default(kind.sensed)
        .with_max_mtu(caps.max_mtu())
        .with_ethernet_mtu(9600)
        .with_widths(caps.port_widths())
        .with_max_vls(caps.max_vls())
        .with_log_max_gids(caps.log_max_gids())
        .with_log_max_pkeys(caps.log_max_pkeys())
        .with_log_max_macs(7)
        .with_log_max_vlans(7)
        .with_mac(((guid >> 40) << 24) | (guid & 0xff_ffff));
    adapter.device.outbox(command)?.put(&port)
}

fn sense_port(adapter: &mut Adapter, command: &Command) -> Reply {
    let infiniband = port_type(adapter, command)?.infiniband;
    Ok(if infiniband {
        SensedProtocol::INFINIBAND
    } else {
        SensedProtocol::ETHERNET
    }
    .0
    .into())
}

fn configure(adapter: &mut Adapter, command: &Command) -> Reply {
    check_modifier(command, &[0, modifier::QUERY_PORT_ID])?;
    if command.modifier == modifier::QUERY_PORT_ID {
        let guid = adapter
            .port_of(&Command {
                input_modifier: command.input_modifier >> 8,
                ..*command
            })?
            .guid();
        let id = PortId::zeroed()
            .with_guid_high((guid >> 32) as u32)
            .with_guid_low(guid as u32);
        return adapter.device.outbox(command)?.put(&id);
    }
    let config: StaticConfig = adapter.device.inbox(command)?.get();
    require!(
        !config.change_page_size() || config.log_page_size() == 0,
        BadParameter,
        "{config:x?}"
    );
    Ok(0)
}

fn set_node(adapter: &mut Adapter, command: &Command) -> Reply {
    adapter.device.agent.description = adapter
        .device
        .inbox(command)?
        .get::<SetNode>()
        .description();
    Ok(0)
}

/// Moves an SRQ to a larger ring, in which software has given each slot its old number.
fn resize_srq(adapter: &mut Adapter, command: &Command) -> Reply {
    check_modifier(command, &[0])?;
    let device = &mut adapter.device;
    let request: SrqContext = device.inbox(command)?.get();
    let srq = existing(Kind::Srq, device.srqs.get_mut(command.input_modifier))?;
    let old = SrqContext::read_from(&srq.context);
    let with_new_ring = |context: SrqContext| {
        context
            .with_log_size(request.log_size())
            .with_page_offset(request.page_offset())
            .with_pages(request.pages())
    };
    let bare = with_new_ring(SrqContext::zeroed());
    require!(
        request == bare || request == bare.with_log_stride(old.log_stride()),
        BadParameter,
        "only the size and the pages can change: {request:x?}"
    );
    check_queue_size(request.log_size(), device.caps.log_max_srq_size())?;
    let ring = ring(request.pages(), u32::from(request.page_offset()) * 64);
    srq.queue.grow(&device.memory, ring, request.log_size())?;
    srq.context = with_new_ring(old).to_bytes().into();
    Ok(0)
}

fn report_diagnostics(adapter: &mut Adapter, command: &Command) -> Reply {
    check_modifier(command, &[modifier::TRANSPORT_COUNTERS])?;
    if command.input_modifier != 0 {
        require!(
            adapter.device.caps.diagnostics_per_port(),
            BadParameter,
            "counters for each port were not offered"
        );
        adapter.port_of(command)?;
    }
    let device = &adapter.device;
    device
        .outbox(command)?
        .put(&device.errors.of(command.input_modifier as u8))
}
