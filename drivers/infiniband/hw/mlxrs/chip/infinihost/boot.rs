// SPDX-License-Identifier: GPL-2.0

//! Bringing an InfiniHost up.

use super::{
    Generation,
    InfiniHost,
    UAR_CONTEXT_SIZE, //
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
        Limits,
        Profile, //
    },
    log2,
    mr::Pd,
    mtt::SEGMENT_ENTRIES, //
};
use hca::{
    command::Opcode,
    firmware::{
        DeviceCaps,
        InitHca, //
    },
    infinihost::{
        NextSegment,
        RESPONDER_ENTRY_SIZE, //
    },
    memory::Mpt,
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

/// The registers that arm and report EQs have a bit for this many.
const MAX_EQS: u32 = 32;
const MTT_ENTRIES: u32 = 1 << 23;

impl<G: Generation> Boot for InfiniHost<G> {
    const PROFILE: Profile = Profile {
        qps: 16,
        cqs: 16,
        srqs: 16,
        mpts: 17,
        responder_depth: 2,
        group_entry_size: 8,
    };

    const HAS_TRANSPORT_COUNTERS: bool = false;
    const TELLING_ERROR_WORDS: usize = usize::MAX;

    fn start(firmware: &Arc<Firmware>) -> Result<Started> {
        G::start(firmware)
    }

    fn amend_limits(caps: &DeviceCaps, limits: &mut Limits) {
        limits.eqs.end = limits.eqs.end.min(MAX_EQS);
        limits.mtts.end = MTT_ENTRIES;
        // Firmware reports one page fewer than it keeps.
        limits.uars.start += 1;

        if G::MEM_FREE {
            limits.max_sge = limits.max_sge.min(caps.max_receive_segments().into());
            limits.max_wqe_size = limits.max_wqe_size.min(caps.max_receive_wqe_size().into());
        } else {
            limits.mtts.start *= SEGMENT_ENTRIES;
            limits.max_wr -= 1;
        }

        let room = |size: u32, overhead: usize| size.saturating_sub(overhead as u32) / UNIT as u32;
        let datagram = NextSegment::SIZE + DatagramSegment::SIZE;
        limits.max_sge = limits.max_sge.min(room(limits.max_wqe_size, datagram));
        // Tavor reads the whole stride of an SRQ, which is a power of two.
        limits.max_srq_sge = match G::MEM_FREE {
            true => limits.max_sge,
            false => limits
                .max_sge
                .min(room(1 << log2(limits.max_wqe_size), NextSegment::SIZE)),
        };
    }

    fn own_tables(caps: &DeviceCaps, limits: &Limits) -> impl Iterator<Item = (Kind, u32, u32)> {
        let responder = RESPONDER_ENTRY_SIZE as u32 * limits.responder_depth;
        let (mpt, uar_context, unused) = match G::MEM_FREE {
            true => (caps.mpt_entry_size().into(), UAR_CONTEXT_SIZE, 1),
            false => (Mpt::SIZE as u32, 0, 0),
        };
        [
            (Kind::Responder, responder, limits.qps.end),
            (Kind::Mpt, mpt, limits.mpts.end),
            (
                Kind::UarScratch,
                caps.uar_scratch_entry_size().into(),
                limits.uars.end,
            ),
            (Kind::UarContext, uar_context, limits.uars.end),
            // Reliable datagrams are not used, but their tables must not lie in any other.
            (Kind::EndToEnd, hca::PAGE_SIZE as u32, unused),
            (Kind::ExtendedEndToEnd, hca::PAGE_SIZE as u32, unused),
        ]
        .into_iter()
    }

    fn mtt_origin(base: u64) -> u64 {
        base
    }

    fn error_buffer_bar(_info: &hca::firmware::QueryFw) -> u32 {
        hca::registers::CONTROL_BAR.into()
    }

    fn amend_init_hca(init_hca: InitHca, about: &Description) -> InitHca {
        let (plan, limits) = (&about.plan, &about.limits);
        let init_hca = init_hca
            .with_sinai_keys(about.model.sinai)
            // CAST: The profile has at most 2^13 groups.
            .with_group_hash_size((limits.groups / 2) as u16)
            .with_log_uar_page_size(PAGE_SHIFT as u8 - hca::PAGE_SHIFT)
            .with_uar_scratch_base(plan[Kind::UarScratch].base);
        if !G::MEM_FREE {
            return init_hca;
        }
        init_hca
            .with_arbel_checksums(if about.caps.ipoib_checksum() {
                0b111
            } else {
                0
            })
            .with_log_uar_context_pages(log2(UAR_CONTEXT_SIZE) - hca::PAGE_SHIFT)
            .with_log_uars(log2(limits.uars.end))
            .with_eec_base(plan[Kind::EndToEnd].base)
            .with_aux_base(plan[Kind::ExtendedEndToEnd].base)
            .with_uar_context_base(plan[Kind::UarContext].base)
    }

    fn new(firmware: &Arc<Firmware>, about: &Description, tables: &Tables) -> Result<Self> {
        Ok(Self {
            generation: G::new(firmware, about)?,
            own_pd: Pd::new(tables)?,
        })
    }

    fn take_back(opcode: Opcode, number: u32) -> Command {
        Command::on(opcode, number).with_output_mailbox()
    }
}
