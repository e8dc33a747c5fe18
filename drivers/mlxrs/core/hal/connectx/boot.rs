// SPDX-License-Identifier: GPL-2.0

//! Bringing a ConnectX up.

use super::{
    ConnectX,
    LOG_PAGES_PER_HOST_PAGE, //
};
use crate::{
    caps::{
        power,
        Caps,
        Features,
        Limits,
        Profile,
        SteeringMode, //
    },
    cmd::{
        Cmd,
        Command, //
    },
    firmware::Firmware,
    hal::blocks::{
        BootHal,
        Options, //
    },
    icm::plan::{
        Area,
        Kind,
        Plan, //
    }, //
};
use core::ops::Range;
use hca::{
    command::Opcode,
    connectx::{
        self as wire,
        modifier,
        CmptPart,
        MadDemux,
        QueryFunc,
        StaticConfig, //
    },
    event::EventType,
    firmware::{
        DeviceCaps,
        InitHca,
        QueryFw, //
    },
    mad::Class,
    multicast::{
        Group,
        Member, //
    },
    registers::CONTROL_SIZE,
    wqe::{
        RemoteSegment,
        UNIT, //
    }, //
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::Arc, //
};
use queue::{
    connectx::layout::MAX_SPARE_SENDS,
    layout::log2, //
};
use support::{
    pci::Function,
    system, //
};

/// The revision of the command interface that this driver speaks.
const INTERFACE_REVISION: u16 = 3;

/// The PCI revision of the first silicon, whose large sends are broken.
const REVISION_A0: u8 = 0xa0;

/// The least bytes in an entry of the table of device-managed rules.
const MIN_RULE_ENTRY_SIZE: u32 = 128;

/// The QPNs kept for QP0 and QP1 of each port, and the alignment of the first.
const SPECIAL_QPS: u32 = 8;

/// The QPNs after firmware's that steering may reach without a rule, unless firmware says otherwise.
const HIGH_RATE_QPS: u32 = 256;

const PROFILE: Profile = Profile {
    qps: 18,
    cqs: 16,
    srqs: 16,
    mpts: 19,
    responder_depth: 4,
    mcg_entry_size: 10,
};

/// The first QPN that is neither firmware's nor open to steering without a rule.
///
/// A table that ends before that one gets the first after firmware's.
fn first_special_qp(dev: &DeviceCaps, qps: &Range<u32>) -> u32 {
    let reserved = qps.start;
    let end = match dev.high_rate_qps() {
        count @ 1.. if dev.managed_steering() => dev.high_rate_qpn().max(reserved) + count,
        _ => reserved + HIGH_RATE_QPS,
    };
    match (end + 1).next_power_of_two().max(SPECIAL_QPS) {
        usual if usual < qps.end => usual,
        _ => reserved.next_multiple_of(SPECIAL_QPS),
    }
}

fn limits(dev: &DeviceCaps) -> Limits {
    let mut limits = Limits::new(dev, &PROFILE, PAGE_SHIFT);
    limits.place_special_qps(first_special_qp(dev, &limits.qps), SPECIAL_QPS);
    let kept = u32::from(dev.reserved_uars());
    limits.eqs = match dev.system_eqs() {
        // An EQ's doorbell lies in one of the first UARs, which firmware may have kept.
        0 => limits.eqs.start.max(kept * wire::EQS_PER_UAR as u32)..limits.eqs.end,
        // This PCI function learns its share of the system's EQs after INIT_HCA.
        all => 0..all.into(),
    };
    limits.uars.start = kept
        .max(wire::EQ_UARS as u32)
        .div_ceil(1 << LOG_PAGES_PER_HOST_PAGE);
    // The MTT is large enough to register all of memory twice over, in small pages.
    let wanted = system::ram_pages()
        .saturating_mul(2)
        .clamp(1 << 20, 1 << 31);
    // CAST: It has just been clamped.
    limits.mtts.end = wanted.next_power_of_two() as u32;

    let receive_sge = u32::from(dev.max_receive_segments());
    limits.wq.max_sge = limits.wq.max_sge.min(receive_sge);
    limits.wq.max_wr = limits.wq.max_wr.saturating_sub(MAX_SPARE_SENDS);
    // The adapter keeps 512 bytes of a read's WQE while it waits for the data.
    limits.max_read_sge = ((512 - wire::ControlSegment::SIZE - RemoteSegment::SIZE) / UNIT) as u32;
    limits.max_srq_sge = receive_sge.saturating_sub(1);
    limits.max_message = power(dev.log_max_message(), 31);
    if dev.xrc() && dev.srq() {
        // Domain zero stands for the SRQs that are in no domain.
        limits.xrcds = u32::from(dev.reserved_xrcds()).max(1)..power(dev.log_max_xrcds(), 16);
    }
    limits
}

fn features(Caps { dev, fw, .. }: &Caps, function: &Function, options: &Options) -> Features {
    let fast_registration =
        dev.fast_registration() && dev.local_invalidate() && dev.remote_invalidate();
    let event = |kind: EventType, offered: bool| if offered { kind.mask() } else { 0 };
    Features {
        large_cqes: dev.cqe_64(),
        large_eqes: dev.eqe_64(),
        cq_moderation: true,
        timestamp_mask: if dev.timestamps() {
            wire::TIMESTAMP_MASK
        } else {
            0
        },
        public_clock: dev
            .user_clock()
            .then(|| (u32::from(fw.clock_bar()) * 2, fw.clock())),
        extended: true,
        checksum_offload: dev.ipoib_checksum(),
        lso: dev.log_max_lso_size() != 0
            && dev.big_lso_headers()
            && function.revision_id() != REVISION_A0,
        xrc_target_mark: wire::XRC_TARGET_QPN,
        srq_growth: dev.resize_srq() && options.srq_resize,
        fast_register_pages: u32::from(fast_registration) * wire::MAX_FAST_REGISTER_PAGES as u32,
        reregistration: true,
        type_1_windows: dev.windows(),
        type_2_windows: dev.type_2_windows(),
        reserved_lkey: dev.has_reserved_lkey().then(|| dev.reserved_lkey()),
        counts_mcg_members: true,
        vendor_smps: true,
        congestion_mads: true,
        software_vl: true,
        management_events: dev.port_management_events(),
        own_events: EventType::FATAL_WARNING.mask()
            | event(
                EventType::PORT_MANAGEMENT_CHANGE,
                dev.port_management_events(),
            )
            | event(EventType::RECOVERABLE_ERROR, dev.recoverable_error_events()),
        error_buffer_bar: u32::from(fw.error_buffer_bar()) * 2,
        error_in_first_word: true,
        health_buffer: Some(dev.health_buffer() as usize).filter(|&at| {
            at % 4 == 0 && (1..CONTROL_SIZE - wire::HEALTH_BUFFER_SIZE).contains(&at)
        }),
        ..Features::default()
    }
}

/// This PCI function's share of the `system_eqs`, as far as a context can name them.
#[inline(never)]
fn own_eqs(cmd: &Cmd, system_eqs: u32) -> Result<Range<u32>> {
    let share: QueryFunc = cmd.query(Command::new(Opcode::QUERY_FUNC))?;
    let end = u32::from(share.max_eqs())
        .min(system_eqs)
        .min(1 << u8::BITS);
    Ok(share.reserved_eqs().into()..end)
}

/// Leaves firmware the subnet management MADs that it insists on, and returns which those are.
#[inline(never)]
fn divide_mads(cmd: &Cmd) -> Result<MadDemux> {
    let command = Command::on(Opcode::MAD_DEMUX, Class::SUBNET.bits());
    let kept = cmd.query(command.with_modifier(modifier::QUERY_DEMUX_RESTRICTIONS))?;
    cmd.send(command.with_modifier(modifier::CONFIGURE_DEMUX), &kept)?;
    Ok(kept)
}

/// Adds the fields of INIT_HCA that choose the steering mode.
fn with_steering(init_hca: InitHca, caps: &Caps) -> InitHca {
    let mode = caps.features.steering;
    if mode != SteeringMode::DeviceManaged {
        return init_hca
            .with_log_group_hash_size(log2(caps.limits.mcgs / 2))
            .with_unicast_steering(mode == SteeringMode::B0);
    }
    init_hca
        .with_managed_steering(true)
        .with_rule_base(init_hca.group_base())
        .with_log_rule_entry_size(init_hca.log_group_entry_size())
        .with_log_rules(init_hca.log_groups())
        .with_group_base(0)
        .with_log_group_entry_size(0)
        .with_log_groups(0)
        .with_ethernet_tcp_rules(true)
        .with_ethernet_udp_rules(true)
        .with_ethernet_rule_addresses(wire::RULE_L2_ADDRESSES)
        .with_ipoib_tcp_rules(true)
        .with_ipoib_udp_rules(true)
        .with_ipoib_rule_addresses(wire::RULE_L2_ADDRESSES)
}

impl BootHal for ConnectX {
    fn start_firmware(&self, cmd: &Arc<Cmd>) -> Result<Firmware> {
        let info: QueryFw = cmd.query(Command::new(Opcode::QUERY_FW))?;
        let revision = info.interface_revision();
        if revision != INTERFACE_REVISION {
            dev_err!(
                cmd.function(),
                "firmware has command interface {}, not {}\n",
                revision,
                INTERFACE_REVISION
            );
            return Err(ENODEV);
        }
        let firmware = Firmware::in_host_memory(cmd, info, None)?;
        // This asks for 4 KiB UARs. Old firmware lacks the command, and has them anyway.
        let config = StaticConfig::zeroed().with_change_page_size(true);
        let _ = cmd.send(Command::new(Opcode::MOD_STAT_CFG), &config);
        Ok(firmware)
    }

    fn decode_caps(&self, caps: &mut Caps, function: &Function, options: &Options) {
        if !options.large_entries {
            caps.dev = caps.dev.with_cqe_64(false).with_eqe_64(false);
        }
        caps.limits = limits(&caps.dev);
        caps.features = features(caps, function, options);
    }

    fn choose_steering(&self, caps: &mut Caps, options: &Options) {
        let dev = &caps.dev;
        if options.flow_steering && dev.managed_steering() {
            caps.features.steering = SteeringMode::DeviceManaged;
            // The table of rules takes the place of the multicast table, and has such entries.
            let size = Group::SIZE as u32 + u32::from(dev.max_rule_qps()) * Member::SIZE as u32;
            caps.limits.mcg_entry_size = size.next_power_of_two().max(MIN_RULE_ENTRY_SIZE);
        } else if dev.unicast_steering() && dev.multicast_steering() {
            caps.features.steering = SteeringMode::B0;
        }
    }

    fn request_tables(
        &self,
        Caps {
            dev, limits, plan, ..
        }: &mut Caps,
    ) {
        let rdmarc = u32::from(dev.responder_entry_size()) * limits.responder_depth;
        plan.request(Kind::Rdmarc, rdmarc, limits.qps.end);
        plan.request(Kind::Aux, dev.aux_entry_size(), limits.qps.end);
        plan.request(Kind::Mpt, dev.mpt_entry_size(), limits.mpts.end);
        plan.request(
            Kind::Cmpt,
            dev.cmpt_entry_size(),
            4 << wire::LOG_CMPT_PART_ENTRIES,
        );
    }

    fn divide_tables(&self, plan: &mut Plan) {
        let cmpt = plan[Kind::Cmpt];
        for (kind, part, of) in [
            (Kind::QpCmpt, CmptPart::QP, Kind::Qp),
            (Kind::SrqCmpt, CmptPart::SRQ, Kind::Srq),
            (Kind::CqCmpt, CmptPart::CQ, Kind::Cq),
            (Kind::EqCmpt, CmptPart::EQ, Kind::Eq),
        ] {
            let base = cmpt.base + cmpt.offset(part.bits() << wire::LOG_CMPT_PART_ENTRIES);
            plan[kind] = Area {
                base,
                count: plan[of].count,
                ..cmpt
            };
        }
    }

    fn amend_init_hca(&self, init_hca: InitHca, caps: &Caps) -> InitHca {
        let (plan, limits, dev) = (&caps.plan, &caps.limits, &caps.dev);
        let init_hca = match dev.system_eqs() {
            0 => init_hca,
            all => init_hca
                .with_log_eqs(wire::LOG_EQS_OF_SYSTEM)
                .with_system_eqs(all),
        };
        with_steering(init_hca, caps)
            .with_version(wire::INIT_HCA_VERSION)
            .with_log_cache_line(log2(system::cache_line_size() / 16))
            .with_cache_line_valid(true)
            .with_ipoib_checksum(dev.ipoib_checksum())
            .with_cqe_64(dev.cqe_64())
            .with_eqe_64(dev.eqe_64())
            .with_recoverable_error_events(dev.recoverable_error_events())
            .with_windows(caps.features.has_windows())
            .with_aux_base(plan[Kind::Aux].base)
            .with_log_responder_depth(log2(limits.responder_depth))
            .with_cmpt_base(plan[Kind::Cmpt].base)
            .with_log_uars(log2(limits.uars.end) + LOG_PAGES_PER_HOST_PAGE)
            .with_counters(caps.roce_counter(1).or(caps.roce_counter(2)).is_some())
    }

    fn after_init_hca(&self, cmd: &Cmd, caps: &mut Caps) -> Result {
        if caps.dev.system_eqs() != 0 {
            caps.limits.eqs = own_eqs(cmd, caps.limits.eqs.end)?;
            if let Err(what) = caps.limits.validate() {
                dev_err!(cmd, "firmware offers too few {}\n", what);
                return Err(ENODEV);
            }
        }
        caps.features.secure_host = caps.dev.mad_demux() && divide_mads(cmd)?.is_secure_host();
        if caps.features.secure_host {
            dev_info!(cmd, "firmware is in secure-host mode\n");
        }
        Ok(())
    }
}
