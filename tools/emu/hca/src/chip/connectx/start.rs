// SPDX-License-Identifier: GPL-2.0 OR MIT

//! ConnectX's part in QUERY_FW and INIT_HCA.

use hca::connectx::{self as cx, CmptPart, LOG_EQS_OF_SYSTEM};
use hca::firmware::{DeviceCaps, InitHca, QueryFw, TABLE_BASE_MASK};

use super::registers::CLOCK;
use crate::config::{Config, Quirk};
use crate::device::Device;
use crate::firmware::StartHal;
use crate::memory::{IcmLayout, IcmTable, ObjectKind};
use crate::ports::MemberList;
use crate::violation::Checked;

pub(super) struct Start;

impl StartHal for Start {
    fn query_fw(&self, config: &Config, common: QueryFw) -> QueryFw {
        let (bar, offset) = config.profile.clear_interrupt;
        common
            .with_interface_revision(3)
            .with_clock(CLOCK as u64)
            .with_clear_interrupt(offset as u64)
            .with_clear_interrupt_bar(bar / 2)
    }

    fn log_eqs(&self, device: &Device, init: &InitHca) -> Checked<(u8, u8)> {
        let caps = &device.params.caps;
        if !device.has_quirk(Quirk::SystemEqs) {
            return Ok((init.log_eqs(), caps.log_max_eqs()));
        }
        require!(
            (init.log_eqs(), init.system_eqs()) == (LOG_EQS_OF_SYSTEM, caps.system_eqs()),
            BadParameter,
            "the table of EQs is not for the system's {}",
            caps.system_eqs()
        );
        let log_system = caps.system_eqs().ilog2() as u8;
        Ok((log_system, log_system))
    }

    fn extend_layout(&self, caps: &DeviceCaps, init: &InitHca, layout: &mut IcmLayout) -> Checked {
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
        layout.mtt_origin = init.mtt_base();

        let responder_size = u64::from(caps.responder_entry_size()) << init.log_responder_depth();
        for (base, entry_size) in [
            (init.aux_base(), caps.aux_entry_size().into()),
            (init.responder_base(), responder_size),
        ] {
            layout.tables.push(IcmTable {
                kind: ObjectKind::Qp,
                base: base & TABLE_BASE_MASK,
                entry_size,
                log_entries: init.log_qps(),
            });
        }

        let entry_size = u64::from(caps.cmpt_entry_size());
        for (kind, part, log_entries) in [
            (ObjectKind::Qp, CmptPart::QP, init.log_qps()),
            (ObjectKind::Srq, CmptPart::SRQ, init.log_srqs()),
            (ObjectKind::Cq, CmptPart::CQ, init.log_cqs()),
            (
                ObjectKind::Eq,
                CmptPart::EQ,
                layout.log_entries(ObjectKind::Eq),
            ),
        ] {
            let base = init
                .cmpt_base()
                .saturating_add((u64::from(part.0) * entry_size) << cx::LOG_CMPT_PART_ENTRIES);
            layout.tables.push(IcmTable {
                kind,
                base,
                entry_size,
                log_entries,
            });
        }
        Ok(())
    }

    fn mcg_format(&self, init: &InitHca) -> (u32, MemberList) {
        (1 << init.log_group_hash_size(), MemberList::Counted)
    }
}
