// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How the sizing options and the `few-objects` fault change what each chip offers.

use hca::firmware::DeviceCaps;

use crate::config::{Config, Family, Level};

/// Varies a chip's usual capabilities.
pub(super) fn apply(config: &Config, mut caps: DeviceCaps) -> DeviceCaps {
    let (sizing, family) = (config.sizing, config.family());
    if sizing.large_contexts {
        caps = double_contexts(family, caps);
    }
    caps = match sizing.reserved {
        Level::Low => reserve_few(caps),
        Level::Usual => caps,
        Level::High => reserve_many(caps),
    };
    match sizing.limits {
        Level::Low => lower_limits(family, caps),
        Level::Usual => caps,
        Level::High => raise_limits(family, caps),
    }
}

fn double_contexts(family: Family, caps: DeviceCaps) -> DeviceCaps {
    let caps = caps
        .with_alt_entry_size(2 * caps.alt_entry_size())
        .with_eq_entry_size(2 * caps.eq_entry_size())
        .with_cq_entry_size(2 * caps.cq_entry_size())
        .with_srq_entry_size(2 * caps.srq_entry_size());
    // Tavor's MPT entries have one size, and its memory has no room for larger QP contexts.
    if family == Family::Tavor {
        return caps;
    }
    let caps = caps
        .with_qp_entry_size(2 * caps.qp_entry_size())
        .with_mpt_entry_size(2 * caps.mpt_entry_size());
    if family == Family::Arbel {
        return caps;
    }
    caps.with_aux_entry_size(2 * caps.aux_entry_size())
        .with_responder_entry_size(2 * caps.responder_entry_size())
        .with_cmpt_entry_size(2 * caps.cmpt_entry_size())
}

fn reserve_few(caps: DeviceCaps) -> DeviceCaps {
    caps.with_log_reserved_qps(1)
        .with_log_reserved_srqs(0)
        .with_log_reserved_cqs(0)
        .with_log_reserved_eqs(0)
        .with_log_reserved_mtts(0)
        .with_reserved_pds(1)
}

/// Reserves so many QPs and MPTs that they span several of the chunks in which drivers map ICM.
fn reserve_many(caps: DeviceCaps) -> DeviceCaps {
    caps.with_log_reserved_qps(12)
        .with_log_reserved_srqs(8)
        .with_log_reserved_cqs(12)
        .with_log_reserved_eqs(4)
        .with_log_reserved_mpts(13)
        .with_log_reserved_mtts(12)
        .with_reserved_pds(15)
        .with_reserved_uars(8)
}

/// The counts of objects are not lowered, because the C drivers size their tables regardless.
fn lower_limits(family: Family, caps: DeviceCaps) -> DeviceCaps {
    let caps = caps
        .with_log_max_qp_size(12)
        .with_log_max_srq_size(11)
        .with_log_max_cq_size(15)
        .with_log_max_eqs(5)
        .with_log_max_initiator_depth(4)
        .with_log_max_responder_depth(4)
        .with_max_send_segments(26)
        .with_max_send_wqe_size(512);
    match family {
        Family::Tavor => caps,
        _ => caps.with_max_receive_segments(24),
    }
}

/// Leaves drivers so few objects that they can run out. The C drivers need more.
pub(super) fn few_objects(family: Family, caps: DeviceCaps) -> DeviceCaps {
    let above = |log_reserved: u8| (log_reserved + 1).max(8);
    let caps = caps
        .with_log_max_qps(above(caps.log_reserved_qps()))
        .with_log_max_cqs(above(caps.log_reserved_cqs()))
        .with_log_max_srqs(above(caps.log_reserved_srqs()))
        .with_log_max_mpts(above(caps.log_reserved_mpts()).max(11))
        .with_log_max_pds(9)
        .with_log_max_groups(7);
    match family {
        // ConnectX's BlueFlame pages begin where its UARs end, so that area cannot shrink.
        Family::ConnectX => caps,
        _ => caps.with_log_uar_area_mib(0),
    }
}

fn raise_limits(family: Family, caps: DeviceCaps) -> DeviceCaps {
    let caps = caps
        .with_log_max_qps(24)
        .with_log_max_cqs(24)
        .with_log_max_mpts(24)
        .with_log_max_pds(23)
        .with_log_max_groups(16);
    match family {
        Family::ConnectX => caps
            .with_log_max_srqs(23)
            .with_log_max_eqs(9)
            .with_log_max_srq_size(15),
        _ => caps.with_log_max_srqs(12),
    }
}
