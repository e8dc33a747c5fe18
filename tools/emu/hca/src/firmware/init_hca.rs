// SPDX-License-Identifier: GPL-2.0 OR MIT

//! INIT_HCA, which lays out the context tables and opens the adapter, and CLOSE_HCA.

use hca::command::MAILBOX_SIZE;
use hca::firmware::{InitHca, TABLE_BASE_MASK};
use hca::memory::Mpt;
use hca::multicast::Group;

use super::command::{Command, Reply};
use super::icm::ICM_SLACK;
use super::state::{Hca, Stage};
use crate::config::Quirk;
use crate::memory::{IcmLayout, IcmTable, ObjectKind};
use crate::ports::McgTable;
use crate::queue::ObjectTable;
use crate::violation::Checked;

/// The size of the rule table that mlx4 asks for, which no capability limits.
const LOG_MAX_RULES: u8 = 17;

pub(super) fn init_hca(hca: &mut Hca, command: &Command) -> Reply {
    let init: InitHca = command.inbox(&hca.device)?.get();
    let layout = lay_out(hca, &init)?;
    let device = &mut hca.device;
    let caps = device.params.caps;
    let (hash_size, member_list) = hca.hal.start.mcg_format(&init);
    require!(
        (1..=1 << init.log_groups()).contains(&hash_size),
        BadParameter,
        "{hash_size} hash buckets"
    );
    require!(
        !init.big_endian_host(),
        BadParameter,
        "big-endian guests are not emulated"
    );
    for (what, asked, offered) in [
        ("64-byte CQEs", init.cqe_64(), caps.cqe_64()),
        ("64-byte EQEs", init.eqe_64(), caps.eqe_64()),
        ("checksums", init.ipoib_checksum(), caps.ipoib_checksum()),
        ("windows", init.windows(), caps.windows()),
        (
            "steering modes",
            init.unicast_steering(),
            caps.unicast_steering(),
        ),
        ("rules", init.managed_steering(), caps.managed_steering()),
        (
            "hashes of fragments",
            init.rss_ip_fragments(),
            caps.rss_ip_fragments(),
        ),
        (
            "cable events",
            init.recoverable_error_events(),
            caps.recoverable_error_events(),
        ),
    ] {
        require!(offered || !asked, BadParameter, "{what} were not offered");
    }
    // mlx4 asks for both or for neither, so no other pair is known to work.
    require!(
        init.cqe_64() == init.eqe_64() || !(caps.cqe_64() && caps.eqe_64()),
        BadParameter,
        "64-byte CQEs and 64-byte EQEs go together"
    );

    device.params.init = init;
    device.queues.eqs.table = ObjectTable::new(layout.log_entries(ObjectKind::Eq));
    device.memory.configure(
        layout,
        caps.has_reserved_lkey().then_some(caps.reserved_lkey()),
    );
    device.ports.mcgs = McgTable::new(hash_size, 1 << init.log_group_entry_size(), member_list);
    device.queues.cqs = ObjectTable::new(init.log_cqs());
    device.queues.srqs = ObjectTable::new(init.log_srqs());
    hca.qps = ObjectTable::new(init.log_qps());
    hca.reset_while_open = false;
    hca.enter_stage(Stage::Open)
}

pub(super) fn close_hca(hca: &mut Hca, _: &Command) -> Reply {
    hca.close();
    hca.enter_stage(Stage::Running)
}

/// Checks where `init` puts the context tables.
fn lay_out(hca: &Hca, init: &InitHca) -> Checked<IcmLayout> {
    let (device, hal) = (&hca.device, hca.hal.start);
    let caps = &device.params.caps;
    // Device-managed rules take the place of the multicast groups.
    let (group_base, log_group_size, log_groups, log_max_groups) = match init.managed_steering() {
        true => (
            init.rule_base(),
            init.log_rule_entry_size(),
            init.log_rules(),
            LOG_MAX_RULES,
        ),
        false => (
            init.group_base(),
            init.log_group_entry_size(),
            init.log_groups(),
            caps.log_max_groups(),
        ),
    };
    let group_size = 1u64 << log_group_size;
    let group_sizes = 2 * Group::SIZE as u64..=MAILBOX_SIZE as u64;
    require!(
        group_sizes.contains(&group_size),
        BadParameter,
        "multicast entries of {group_size} bytes"
    );

    let (log_eqs, log_max_eqs) = hal.log_eqs(device, init)?;
    let first_free_mtt = init
        .mtt_base()
        .saturating_add(hal.mtt_unit(init) << caps.log_reserved_mtts());
    let mut layout = IcmLayout {
        reserved_mtts: init.mtt_base()..first_free_mtt,
        others: vec![("MTT", init.mtt_base()..first_free_mtt)],
        ..IcmLayout::default()
    };
    for (kind, base, entry_size, log_entries, limit) in [
        (
            ObjectKind::Qp,
            init.qp_base(),
            caps.qp_entry_size().into(),
            init.log_qps(),
            caps.log_max_qps(),
        ),
        (
            ObjectKind::Qp,
            init.alt_base(),
            caps.alt_entry_size().into(),
            init.log_qps(),
            caps.log_max_qps(),
        ),
        (
            ObjectKind::Srq,
            init.srq_base(),
            caps.srq_entry_size().into(),
            init.log_srqs(),
            caps.log_max_srqs(),
        ),
        (
            ObjectKind::Cq,
            init.cq_base(),
            caps.cq_entry_size().into(),
            init.log_cqs(),
            caps.log_max_cqs(),
        ),
        (
            ObjectKind::Eq,
            init.eq_base(),
            caps.eq_entry_size().into(),
            log_eqs,
            log_max_eqs,
        ),
        (
            ObjectKind::Mpt,
            init.mpt_base(),
            u64::from(caps.mpt_entry_size()).max(Mpt::SIZE as u64),
            init.log_mpts(),
            caps.log_max_mpts(),
        ),
        (
            ObjectKind::Group,
            group_base,
            group_size,
            log_groups,
            log_max_groups,
        ),
    ] {
        require!(
            log_entries <= limit,
            BadParameter,
            "2^{log_entries} entries in the {kind:?} table"
        );
        layout.tables.push(IcmTable {
            kind,
            base: base & TABLE_BASE_MASK,
            entry_size,
            log_entries,
        });
    }
    hal.extend_layout(caps, init, &mut layout)?;

    let room = hal.table_space(hca.firmware.memory.icm_size);
    let tables = layout.tables.iter().map(|table| {
        let shared = table.kind == ObjectKind::Eq && device.has_quirk(Quirk::SystemEqs);
        let slack = if shared { ICM_SLACK } else { 0 };
        (format!("{:?}", table.kind), table.range(), slack)
    });
    let others = layout.others.iter().cloned();
    let others = others.map(|(name, range)| (name.to_owned(), range, 0));
    let mut all: Vec<_> = tables.chain(others).collect();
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
    Ok(layout)
}
