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
use hca::{
    command::{
        modifier::NO_OUTPUT,
        Opcode, //
    },
    connectx::{
        StaticConfig,
        EQS_PER_UAR,
        EQ_UARS,
        INIT_HCA_VERSION,
        LOG_CMPT_PART_ENTRIES, //
    },
    firmware::{
        DeviceCaps,
        InitHca,
        QueryFw, //
    },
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
        // An EQ's doorbell lies in one of the first pages, and firmware may have kept that page.
        let kept = u32::from(caps.reserved_uars());
        limits.eqs.start = limits.eqs.start.max(kept * EQS_PER_UAR as u32);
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

    fn own_tables(caps: &DeviceCaps, limits: &Limits) -> [(Kind, u32, u32); 4] {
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
    }

    fn mtt_origin(_base: u64) -> u64 {
        0
    }

    fn error_buffer_bar(info: &QueryFw) -> u32 {
        u32::from(info.error_buffer_bar()) * 2
    }

    fn amend_init_hca(init_hca: InitHca, about: &Description) -> InitHca {
        let (plan, limits, caps) = (&about.plan, &about.limits, &about.caps);
        init_hca
            .with_version(INIT_HCA_VERSION)
            .with_log_cache_line(log2(system::CACHE_LINE_SIZE as u32 / 16))
            .with_cache_line_valid(true)
            .with_ipoib_checksum(caps.ipoib_checksum())
            .with_cqe_64(caps.cqe_64())
            .with_windows(caps.windows() || caps.type_2_windows())
            .with_aux_base(plan[Kind::Auxiliary].base)
            .with_log_responder_depth(log2(limits.responder_depth))
            .with_log_group_hash_size(log2(limits.groups / 2))
            .with_cmpt_base(plan[Kind::Cmpt].base)
            .with_log_uars(log2(limits.uars.end) + LOG_UARS_PER_PAGE)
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
