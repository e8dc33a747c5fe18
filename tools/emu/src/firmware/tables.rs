// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks where INIT_HCA puts the context tables.

use hca::{
    command::MAILBOX_SIZE,
    connectx::LOG_EQS_OF_SYSTEM,
    firmware::{InitHca, TABLE_BASE_MASK},
    memory::{Mpt, Mtt},
    multicast::Group,
};

use super::{start::ICM_SLACK, MTT_SEGMENT_SIZE};
use crate::{
    adapter::{Area, Device, Kind, Tables},
    chip::Family,
    config::Quirk,
    violation::Checked,
};

impl Device {
    /// Log2 of the entries in the table of EQs, and of the most that it may have.
    fn log_eqs(&self, init: &InitHca) -> Checked<(u8, u8)> {
        if !self.config.has_quirk(Quirk::SystemEqs) {
            return Ok((init.log_eqs(), self.caps.log_max_eqs()));
        }
        require!(
            (init.log_eqs(), init.system_eqs()) == (LOG_EQS_OF_SYSTEM, self.caps.system_eqs()),
            BadParameter,
            "the table of EQs is not for the system's {}",
            self.caps.system_eqs()
        );
        let log_system = self.caps.system_eqs().ilog2() as u8;
        Ok((log_system, log_system))
    }

    pub(super) fn lay_out(&self, init: &InitHca, icm_size: u64) -> Checked<Tables> {
        let caps = &self.caps;
        let group_size = 1u64 << init.log_group_entry_size();
        let group_sizes = 2 * Group::SIZE as u64..=MAILBOX_SIZE as u64;
        require!(
            group_sizes.contains(&group_size),
            BadParameter,
            "multicast entries of {group_size} bytes"
        );

        let (log_eqs, log_max_eqs) = self.log_eqs(init)?;
        let mtt_unit = match self.config.family() {
            Family::Tavor => MTT_SEGMENT_SIZE << init.log_mtt_segment_size(),
            _ => Mtt::SIZE as u64,
        };
        let first_free_mtt = init
            .mtt_base()
            .saturating_add(mtt_unit << caps.log_reserved_mtts());
        let mut tables = Tables {
            reserved_mtts: init.mtt_base()..first_free_mtt,
            others: vec![("MTT", init.mtt_base()..first_free_mtt)],
            ..Tables::default()
        };
        for (kind, base, entry_size, log_entries, limit) in [
            (
                Kind::Qp,
                init.qp_base(),
                caps.qp_entry_size().into(),
                init.log_qps(),
                caps.log_max_qps(),
            ),
            (
                Kind::Qp,
                init.alt_base(),
                caps.alt_entry_size().into(),
                init.log_qps(),
                caps.log_max_qps(),
            ),
            (
                Kind::Srq,
                init.srq_base(),
                caps.srq_entry_size().into(),
                init.log_srqs(),
                caps.log_max_srqs(),
            ),
            (
                Kind::Cq,
                init.cq_base(),
                caps.cq_entry_size().into(),
                init.log_cqs(),
                caps.log_max_cqs(),
            ),
            (
                Kind::Eq,
                init.eq_base(),
                caps.eq_entry_size().into(),
                log_eqs,
                log_max_eqs,
            ),
            (
                Kind::Mpt,
                init.mpt_base(),
                u64::from(caps.mpt_entry_size()).max(Mpt::SIZE as u64),
                init.log_mpts(),
                caps.log_max_mpts(),
            ),
            (
                Kind::Group,
                init.group_base(),
                group_size,
                init.log_groups(),
                caps.log_max_groups(),
            ),
        ] {
            require!(
                log_entries <= limit,
                BadParameter,
                "2^{log_entries} entries in the {kind:?} table"
            );
            tables.areas.push(Area {
                kind,
                base: base & TABLE_BASE_MASK,
                entry_size,
                log_entries,
            });
        }
        self.front_end.extend_tables(caps, init, &mut tables)?;

        let room = self.front_end.context_space(icm_size);
        let areas = tables.areas.iter().map(|area| {
            let shared = area.kind == Kind::Eq && self.config.has_quirk(Quirk::SystemEqs);
            let slack = if shared { ICM_SLACK } else { 0 };
            (format!("{:?}", area.kind), area.range(), slack)
        });
        let others = tables.others.iter().cloned();
        let others = others.map(|(name, range)| (name.to_owned(), range, 0));
        let mut all: Vec<_> = areas.chain(others).collect();
        all.sort_by_key(|(_, range, _)| range.start);
        let mut free = room.start;
        for (name, range, slack) in all {
            require!(
                range.start >= free && range.end <= room.end + slack,
                BadParameter,
                "the {name} table at {range:#x?} overlaps another or leaves {room:#x?}"
            );
            free = range.end;
        }
        Ok(tables)
    }
}
