// SPDX-License-Identifier: GPL-2.0

//! Bringing a ConnectX up.

use super::{
    clock::Clock,
    ConnectX,
    LOG_UARS_PER_PAGE, //
};
use crate::{
    firmware::{
        Command,
        Firmware, //
    },
    hardware::{
        Boot,
        Description,
        Started,
        Tables, //
    },
    icm::Kind,
    limits::{
        power,
        Limits,
        Profile, //
    },
    log2, //
};
use core::ops::Range;
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode, //
    },
    connectx::{
        modifier,
        MadDemux,
        QueryFunc,
        StaticConfig,
        EQS_PER_UAR,
        EQ_UARS,
        INIT_HCA_VERSION,
        LOG_CMPT_PART_ENTRIES,
        LOG_EQS_OF_SYSTEM, //
    },
    firmware::{
        DeviceCaps,
        InitHca,
        QueryFw, //
    },
    mad::Class,
    registers::UAR_BAR, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use support::{
    dma,
    pci::Registers,
    system, //
};

/// The revision of the command interface that this driver speaks.
const INTERFACE_REVISION: u16 = 3;

/// This function's share of the `system_eqs`, as far as a context can name them.
#[inline(never)]
fn own_eqs(firmware: &Firmware, system_eqs: u32) -> Result<Range<u32>> {
    let share: QueryFunc = firmware.query(Command::new(Opcode::QUERY_FUNC))?;
    let end = u32::from(share.max_eqs())
        .min(system_eqs)
        .min(1 << u8::BITS);
    Ok(share.reserved_eqs().into()..end)
}

/// Leaves firmware the subnet management datagrams that it insists on, and returns which those are.
#[inline(never)]
fn divide_mads(firmware: &Firmware) -> Result<MadDemux> {
    let command = Command::on(Opcode::MAD_DEMUX, Class::SUBNET.bits());
    let kept = firmware.query(command.with_modifier(modifier::QUERY_DEMUX_RESTRICTIONS))?;
    firmware.send(command.with_modifier(modifier::CONFIGURE_DEMUX), &kept)?;
    Ok(kept)
}

impl Boot for ConnectX {
    const PROFILE: Profile = Profile {
        qps: 18,
        cqs: 16,
        srqs: 16,
        mpts: 19,
        responder_depth: 4,
        group_entry_size: 10,
    };

    const HAS_TRANSPORT_COUNTERS: bool = true;
    const TELLING_ERROR_WORDS: usize = 1;

    fn start(firmware: &Arc<Firmware>) -> Result<Started> {
        let info: QueryFw = firmware.query(Command::new(Opcode::QUERY_FW))?;
        let revision = info.interface_revision();
        if revision != INTERFACE_REVISION {
            dev_err!(
                firmware.function(),
                "firmware has command interface {}, not {}\n",
                revision,
                INTERFACE_REVISION
            );
            return Err(ENODEV);
        }
        let started = Started::in_host_memory(firmware, info, None)?;

        // Asks for 4 KiB doorbell pages. Old firmware lacks the command, and has them anyway.
        let config = StaticConfig::zeroed().with_change_page_size(true);
        let _ = firmware.send(Command::new(Opcode::MOD_STAT_CFG), &config);
        Ok(started)
    }

    fn amend_limits(caps: &DeviceCaps, limits: &mut Limits) {
        let kept = u32::from(caps.reserved_uars());
        limits.eqs = match caps.system_eqs() {
            // An EQ's doorbell lies in one of the first pages, which firmware may have kept.
            0 => limits.eqs.start.max(kept * EQS_PER_UAR as u32)..limits.eqs.end,
            // This function learns its share after INIT_HCA.
            all => 0..all.into(),
        };
        limits.uars.start = kept.max(EQ_UARS as u32).div_ceil(1 << LOG_UARS_PER_PAGE);

        // Enough to register all of memory twice over, in small pages.
        let wanted = system::ram_pages()
            .saturating_mul(2)
            .clamp(1 << 20, 1 << 31);
        // CAST: It has just been clamped.
        limits.mtts.end = wanted.next_power_of_two() as u32;

        let receive_sge = u32::from(caps.max_receive_segments());
        limits.max_sge = limits.max_sge.min(receive_sge);
        limits.max_srq_sge = receive_sge.saturating_sub(1);
        limits.max_wr = limits.max_wr.saturating_sub(super::qp::MAX_SPARE_SENDS);
        limits.max_message = power(caps.log_max_message(), 31);

        if caps.xrc() && caps.srq() {
            // Zero is the number of the SRQs that are in no domain.
            limits.xrcds = u32::from(caps.reserved_xrcds()).max(1)..power(caps.log_max_xrcds(), 16);
        }
    }

    fn own_tables(caps: &DeviceCaps, limits: &Limits) -> impl Iterator<Item = (Kind, u32, u32)> {
        let responder = u32::from(caps.responder_entry_size()) * limits.responder_depth;
        [
            (Kind::Responder, responder, limits.qps.end),
            (
                Kind::Auxiliary,
                caps.aux_entry_size().into(),
                limits.qps.end,
            ),
            (Kind::Mpt, caps.mpt_entry_size().into(), limits.mpts.end),
            (
                Kind::Cmpt,
                caps.cmpt_entry_size().into(),
                4 << LOG_CMPT_PART_ENTRIES,
            ),
        ]
        .into_iter()
    }

    fn mtt_origin(_base: u64) -> u64 {
        0
    }

    fn error_buffer_bar(info: &QueryFw) -> u32 {
        u32::from(info.error_buffer_bar()) * 2
    }

    fn amend_init_hca(init_hca: InitHca, about: &Description) -> InitHca {
        let (plan, limits, caps) = (&about.plan, &about.limits, &about.caps);
        let init_hca = match caps.system_eqs() {
            0 => init_hca,
            all => init_hca
                .with_log_eqs(LOG_EQS_OF_SYSTEM)
                .with_system_eqs(all),
        };
        init_hca
            .with_version(INIT_HCA_VERSION)
            .with_log_cache_line(log2(system::cache_line_size() / 16))
            .with_cache_line_valid(true)
            .with_ipoib_checksum(caps.ipoib_checksum())
            .with_cqe_64(caps.cqe_64())
            .with_eqe_64(caps.eqe_64())
            .with_recoverable_error_events(caps.recoverable_error_events())
            .with_windows(caps.windows() || caps.type_2_windows())
            .with_aux_base(plan[Kind::Auxiliary].base)
            .with_log_responder_depth(log2(limits.responder_depth))
            .with_log_group_hash_size(log2(limits.groups / 2))
            .with_cmpt_base(plan[Kind::Cmpt].base)
            .with_log_uars(log2(limits.uars.end) + LOG_UARS_PER_PAGE)
    }

    fn amend_description(firmware: &Firmware, about: &mut Description) -> Result {
        if about.caps.system_eqs() != 0 {
            about.limits.eqs = own_eqs(firmware, about.limits.eqs.end)?;
            if let Some(what) = about.limits.absurdity() {
                dev_err!(firmware, "firmware offers too few {}\n", what);
                return Err(ENODEV);
            }
        }
        if about.caps.mad_demux() {
            about.secure_host = divide_mads(firmware)?.is_secure_host();
        }
        if about.secure_host {
            dev_info!(firmware, "firmware is in secure-host mode\n");
        }
        Ok(())
    }

    fn new(firmware: &Arc<Firmware>, about: &Description, _tables: &Tables) -> Result<Self> {
        let (function, info) = (firmware.function(), &about.info);
        let eq_pages = about.limits.uars.start as usize * PAGE_SIZE;
        let clear_bar = u32::from(info.clear_interrupt_bar()) * 2;
        Ok(Self {
            eq_doorbells: Registers::map(function, UAR_BAR.into(), 0, eq_pages)?,
            clear_interrupt: Registers::map(
                function,
                clear_bar,
                info.clear_interrupt().try_into()?,
                8,
            )
            .inspect_err(|_| dev_err!(function, "cannot map the interrupt register\n"))?,
            records: dma::Pool::new(function, c"mlxrs_records")?,
            clock: Clock::new(firmware, about),
        })
    }

    fn take_back(opcode: Opcode, number: u32) -> Command {
        Command::on(opcode, number).with_modifier(NO_OUTPUT)
    }
}
