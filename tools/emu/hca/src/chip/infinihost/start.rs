// SPDX-License-Identifier: GPL-2.0 OR MIT

//! InfiniHost's part in QUERY_FW, MAP_ICM and INIT_HCA.

use std::ops::Range;

use hca::firmware::{DeviceCaps, InitHca, QueryFw, TABLE_BASE_MASK};
use hca::memory::Mtt;
use hca::{infinihost as ih, PAGE_SHIFT};

use super::caps::{EEC_SIZE, EXTENDED_EEC_SIZE, LOG_UAR_AREA_MIB};
use super::ddr::{DDR_END, DDR_START, FIRMWARE_START, MTT_SEGMENT_SIZE};
use super::registers;
use crate::config::Config;
use crate::firmware::StartHal;
use crate::memory::IcmLayout;
use crate::ports::MemberList;
use crate::violation::Checked;

/// Log2 of the bytes of ICM that hold Arbel's doorbell records.
fn log_uar_context_size(init: &InitHca) -> u8 {
    init.log_uars() + init.log_uar_context_pages() + PAGE_SHIFT
}

pub(super) struct Start {
    pub(super) mem_free: bool,
}

impl StartHal for Start {
    fn query_fw(&self, _: &Config, common: QueryFw) -> QueryFw {
        // These chips give addresses in a space of their own, which drivers must mask.
        const CONTROL_BASE: u64 = 0xf_d000_0000;
        let common = common.with_error_buffer(CONTROL_BASE + common.error_buffer());
        if !self.mem_free {
            return common
                .with_pages(0)
                .with_ddr_start(FIRMWARE_START)
                .with_ddr_end(DDR_END);
        }
        common
            .with_clear_interrupt(CONTROL_BASE + ih::CLEAR_INTERRUPT as u64)
            .with_eq_arm(CONTROL_BASE + registers::EQ_ARM as u64)
            .with_eq_consumer_indices(CONTROL_BASE + registers::EQ_CONSUMER_INDICES as u64)
    }

    fn table_space(&self, icm_size: u64) -> Range<u64> {
        if self.mem_free {
            0..icm_size
        } else {
            DDR_START..FIRMWARE_START
        }
    }

    fn mtt_unit(&self, init: &InitHca) -> u64 {
        match self.mem_free {
            true => Mtt::SIZE as u64,
            false => MTT_SEGMENT_SIZE << init.log_mtt_segment_size(),
        }
    }

    fn extend_layout(&self, caps: &DeviceCaps, init: &InitHca, layout: &mut IcmLayout) -> Checked {
        let log_uar_pages = init.log_uars().saturating_add(init.log_uar_page_size());
        let records_fit = log_uar_pages <= 20 + LOG_UAR_AREA_MIB - PAGE_SHIFT
            && init.log_uar_context_pages() <= 7;
        require!(
            records_fit,
            BadParameter,
            "too many UARs, or too many records for each"
        );

        let responder = (ih::RESPONDER_ENTRY_SIZE as u64) << init.log_qps();
        layout.add_other("RDB", init.responder_base() & TABLE_BASE_MASK, responder);
        let scratch = u64::from(caps.uar_scratch_entry_size()) << init.log_uars();
        layout.add_other("UAR scratch", init.uar_scratch_base(), scratch);
        // On Tavor, ib_mthca gives the unused end-to-end contexts no room.
        if self.mem_free {
            let records = 1 << log_uar_context_size(init);
            layout.add_other("UAR context", init.uar_context_base(), records);
            for (name, base, entry_size) in [
                ("EEC", init.eec_base(), EEC_SIZE),
                ("extended EEC", init.aux_base(), EXTENDED_EEC_SIZE),
            ] {
                let size = u64::from(entry_size) << init.log_eecs();
                layout.add_other(name, base & TABLE_BASE_MASK, size);
            }
        }
        Ok(())
    }

    fn mcg_format(&self, init: &InitHca) -> (u32, MemberList) {
        (init.group_hash_size().into(), MemberList::Flagged)
    }

    /// ib_mthca maps a user's page of doorbell records again whenever it comes back into use, and
    /// behind an IOMMU the page then has another bus address.
    fn may_remap(&self, init: &InitHca, icm_address: u64) -> bool {
        self.mem_free
            && icm_address.wrapping_sub(init.uar_context_base()) >> log_uar_context_size(init) == 0
    }
}
