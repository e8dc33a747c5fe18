// SPDX-License-Identifier: GPL-2.0

//! Bringing an InfiniHost up.

use super::InfiniHost;
use crate::{
    caps::{
        Caps,
        Features,
        Limits,
        Profile, //
    },
    cmd::{
        Cmd,
        Command,
        Failure, //
    },
    firmware::{
        CardMemory,
        Firmware, //
    },
    hal::blocks::{
        BootHal,
        Options, //
    },
    icm::plan::Kind,
    mtt::segments::SEGMENT_ENTRIES,
    undo::Undo, //
};
use hca::{
    command::{
        Opcode,
        Status, //
    },
    event::EventType,
    firmware::{
        DeviceCaps,
        InitHca,
        QueryFw, //
    },
    infinihost::{
        Ddr,
        NextSegment,
        DDR_BAR,
        RESPONDER_ENTRY_SIZE, //
    },
    memory::Mpt,
    registers::CONTROL_BAR,
    wqe::{
        DatagramSegment,
        UNIT, //
    }, //
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*,
    sync::Arc, //
};
use queue::layout::log2;
use support::pci::Function;

/// The registers that arm and report EQs have a bit for this many.
const MAX_EQS: u32 = 32;
/// QP0 and QP1 of two ports.
const SPECIAL_QPS: u32 = 4;
const MTT_ENTRIES: u32 = 1 << 23;
/// The bytes of doorbell records that each UAR of a mem-free chip has.
const UAR_CONTEXT_SIZE: u32 = 256 << 10;

const PROFILE: Profile = Profile {
    qps: 16,
    cqs: 16,
    srqs: 16,
    mpts: 17,
    responder_depth: 2,
    mcg_entry_size: 8,
};

fn start_on_card(cmd: &Arc<Cmd>) -> Result<Firmware> {
    cmd.run(Command::new(Opcode::SYS_EN))?;
    let disable = Undo::new(cmd, Command::new(Opcode::SYS_DIS));
    let info: QueryFw = cmd.query(Command::new(Opcode::QUERY_FW))?;
    let memory: Ddr = cmd.query(Command::new(Opcode::QUERY_DDR))?;
    Ok(Firmware {
        info,
        card_memory: Some(CardMemory {
            // Firmware keeps the top of the card's memory.
            range: memory.start()..info.ddr_start(),
            bar: (!memory.hidden()).then_some(DDR_BAR),
        }),
        _area: None,
        _disable: Some(disable),
    })
}

fn start_mem_free(cmd: &Arc<Cmd>) -> Result<Firmware> {
    let info: QueryFw = cmd.query(Command::new(Opcode::QUERY_FW))?;
    // Some boards have memory all the same, which firmware then uses as a cache.
    let enable = Command::new(Opcode::ENABLE_LAM).expecting(Status::LAM_NOT_PRESENT);
    let disable = match cmd.run(enable.with_output_mailbox()) {
        Ok(_) => Some(Undo::new(cmd, Command::new(Opcode::SYS_DIS).optional())),
        Err(Failure::Refused(Status::LAM_NOT_PRESENT)) => None,
        Err(failure) => return Err(failure.into()),
    };
    Firmware::in_host_memory(cmd, info, disable)
}

fn limits(dev: &DeviceCaps, mem_free: bool) -> Limits {
    let mut limits = Limits::new(dev, &PROFILE, PAGE_SHIFT);
    limits.place_special_qps(limits.qps.start.next_multiple_of(2), SPECIAL_QPS);
    limits.eqs.end = limits.eqs.end.min(MAX_EQS);
    limits.mtts.end = MTT_ENTRIES;
    // Firmware reports one UAR fewer than it keeps.
    limits.uars.start += 1;

    let wq = &mut limits.wq;
    if mem_free {
        wq.max_sge = wq.max_sge.min(dev.max_receive_segments().into());
        wq.max_wqe_size = wq.max_wqe_size.min(dev.max_receive_wqe_size().into());
    } else {
        limits.mtts.start *= SEGMENT_ENTRIES;
        wq.max_wr -= 1;
    }
    let room = |size: u32, overhead: usize| size.saturating_sub(overhead as u32) / UNIT as u32;
    wq.max_sge = wq.max_sge.min(room(
        wq.max_wqe_size,
        NextSegment::SIZE + DatagramSegment::SIZE,
    ));
    limits.max_srq_sge = match mem_free {
        true => wq.max_sge,
        // Tavor reads the whole stride of an SRQ, which is a power of two.
        false => wq
            .max_sge
            .min(room(1 << log2(wq.max_wqe_size), NextSegment::SIZE)),
    };
    limits
}

impl BootHal for InfiniHost {
    fn start_firmware(&self, cmd: &Arc<Cmd>) -> Result<Firmware> {
        match self.is_mem_free() {
            true => start_mem_free(cmd),
            false => start_on_card(cmd),
        }
    }

    fn decode_caps(&self, caps: &mut Caps, _function: &Function, _options: &Options) {
        let mem_free = self.is_mem_free();
        caps.limits = limits(&caps.dev, mem_free);
        caps.features = Features {
            checksum_offload: mem_free && caps.dev.ipoib_checksum(),
            // No command is known that changes the size in a mem-free chip's SRQ context.
            srq_growth: !mem_free,
            rings_are_regions: true,
            absolute_mtt: true,
            av_in_memory: !mem_free,
            uar_context_size: if mem_free { UAR_CONTEXT_SIZE } else { 0 },
            revision_from_board: !mem_free,
            own_events: EventType::DEVICE_FATAL.mask(),
            error_buffer_bar: CONTROL_BAR.into(),
            ..Features::default()
        };
    }

    fn request_tables(
        &self,
        Caps {
            dev, limits, plan, ..
        }: &mut Caps,
    ) {
        let rdmarc = RESPONDER_ENTRY_SIZE as u32 * limits.responder_depth;
        plan.request(Kind::Rdmarc, rdmarc, limits.qps.end);
        plan.request(
            Kind::UarScratch,
            dev.uar_scratch_entry_size(),
            limits.uars.end,
        );
        if !self.is_mem_free() {
            return plan.request(Kind::Mpt, Mpt::SIZE as u32, limits.mpts.end);
        }
        plan.request(Kind::Mpt, dev.mpt_entry_size(), limits.mpts.end);
        plan.request(Kind::UarContext, UAR_CONTEXT_SIZE, limits.uars.end);
        // Reliable datagrams are not used, but their tables must not lie in any other.
        plan.request(Kind::Eec, hca::PAGE_SIZE as u32, 1);
        plan.request(Kind::ExtendedEec, hca::PAGE_SIZE as u32, 1);
    }

    fn amend_init_hca(&self, init_hca: InitHca, caps: &Caps) -> InitHca {
        let (plan, limits) = (&caps.plan, &caps.limits);
        let init_hca = init_hca
            .with_sinai_keys(*self == Self::Sinai)
            // CAST: There are at most 2^13 groups.
            .with_group_hash_size((limits.mcgs / 2) as u16)
            .with_log_uar_page_size(PAGE_SHIFT as u8 - hca::PAGE_SHIFT)
            .with_uar_scratch_base(plan[Kind::UarScratch].base);
        if !self.is_mem_free() {
            return init_hca;
        }
        init_hca
            .with_arbel_checksums(if caps.features.checksum_offload {
                0b111
            } else {
                0
            })
            .with_log_uar_context_pages(log2(UAR_CONTEXT_SIZE) - hca::PAGE_SHIFT)
            .with_log_uars(log2(limits.uars.end))
            .with_eec_base(plan[Kind::Eec].base)
            .with_aux_base(plan[Kind::ExtendedEec].base)
            .with_uar_context_base(plan[Kind::UarContext].base)
    }
}
