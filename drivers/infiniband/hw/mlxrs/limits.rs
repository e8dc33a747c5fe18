// SPDX-License-Identifier: GPL-2.0

//! How many objects there are, and how large: what the driver wants, within what firmware allows.

use crate::qp::wqe::MAX_UNITS;
use core::ops::Range;
use hca::{
    firmware::DeviceCaps,
    wqe::UNIT, //
};
use kernel::{
    page::PAGE_SHIFT,
    prelude::*, //
};

/// The QP numbers kept for QP0 and QP1 of each port, and the alignment of the first.
const SPECIAL_QPS: u32 = 8;

/// The table sizes that suit a chip, as logarithms.
pub(crate) struct Profile {
    pub(crate) qps: u8,
    pub(crate) cqs: u8,
    pub(crate) srqs: u8,
    pub(crate) mpts: u8,
    pub(crate) responder_depth: u8,
    pub(crate) group_entry_size: u8,
}

/// Each range is of the numbers that the driver may use. Those below it are firmware's, and its
/// end is the size of the table.
pub(crate) struct Limits {
    pub(crate) qps: Range<u32>,
    pub(crate) cqs: Range<u32>,
    pub(crate) srqs: Range<u32>,
    pub(crate) eqs: Range<u32>,
    pub(crate) mpts: Range<u32>,
    pub(crate) mtts: Range<u32>,
    pub(crate) pds: Range<u32>,
    /// Empty without XRC.
    pub(crate) xrcds: Range<u32>,
    /// In host pages. The first is the kernel's.
    pub(crate) uars: Range<u32>,
    /// QP0 of each port starts here, followed by QP1 of each.
    pub(crate) special_qps: u32,
    /// Half of them are hash buckets.
    pub(crate) groups: u32,
    pub(crate) group_entry_size: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_wr: u32,
    pub(crate) max_sge: u32,
    pub(crate) max_wqe_size: u32,
    pub(crate) max_srq_wr: u32,
    pub(crate) max_srq_sge: u32,
    pub(crate) max_message: u32,
    pub(crate) initiator_depth: u32,
    pub(crate) responder_depth: u32,
}

/// Two to the power of what firmware says, but at most to the power of `cap`, which is below 32.
pub(crate) fn power(log: u8, cap: u8) -> u32 {
    1 << log.min(cap)
}

impl Limits {
    /// What all chips report alike. Each chip then amends the rest.
    pub(crate) fn new(caps: &DeviceCaps, profile: &Profile) -> Self {
        let range = |log_reserved, log_max, wanted| power(log_reserved, 16)..power(log_max, wanted);
        let special_qps = power(caps.log_reserved_qps(), 16).next_multiple_of(SPECIAL_QPS);
        let uar_area = power(caps.log_uar_area_mib(), 11) << 20;
        Self {
            qps: special_qps + SPECIAL_QPS..power(caps.log_max_qps(), profile.qps),
            cqs: range(caps.log_reserved_cqs(), caps.log_max_cqs(), profile.cqs),
            srqs: range(caps.log_reserved_srqs(), caps.log_max_srqs(), profile.srqs),
            eqs: range(caps.log_reserved_eqs(), caps.log_max_eqs(), 7),
            mpts: range(caps.log_reserved_mpts(), caps.log_max_mpts(), profile.mpts),
            mtts: power(caps.log_reserved_mtts(), 16)..0,
            pds: caps.reserved_pds().into()..power(caps.log_max_pds(), 15),
            xrcds: 0..0,
            uars: caps.reserved_uars().into()..uar_area >> PAGE_SHIFT,
            special_qps,
            groups: power(caps.log_max_groups(), 13),
            group_entry_size: 1 << profile.group_entry_size,
            // One slot stays empty, or is kept for the resize marker. Counters have 24 bits, of
            // which one is the lap.
            max_cqe: power(caps.log_max_cq_size(), 23) - 1,
            // The size fields of contexts have four bits.
            max_wr: power(caps.log_max_qp_size(), 15),
            max_sge: caps.max_send_segments().into(),
            max_wqe_size: u32::from(caps.max_send_wqe_size()).min((MAX_UNITS * UNIT) as u32),
            max_srq_wr: power(caps.log_max_srq_size(), 15) - 1,
            max_srq_sge: 0,
            max_message: 1 << 31,
            initiator_depth: power(caps.log_max_initiator_depth(), 7),
            responder_depth: power(caps.log_max_responder_depth(), profile.responder_depth),
        }
    }

    /// Names a limit that leaves the adapter unusable, if there is one.
    pub(crate) fn absurdity(&self) -> Option<&'static str> {
        [
            (self.qps.is_empty(), "QPs"),
            (self.cqs.is_empty(), "CQs"),
            (self.eqs.len() < 3, "EQs"),
            (self.mpts.is_empty(), "memory keys"),
            (self.mtts.is_empty(), "translation entries"),
            (self.pds.is_empty(), "PDs"),
            (self.uars.is_empty(), "doorbell pages"),
            (self.groups < 2, "multicast groups"),
            (self.max_cqe == 0, "CQ entries"),
            (self.max_wr == 0, "work requests"),
            (self.max_sge == 0, "gather entries"),
        ]
        .into_iter()
        .find_map(|(absurd, what)| absurd.then_some(what))
    }

    /// Writes them as `NAME COUNT` lines, with the names of `resources` for the same things.
    pub(crate) fn show(&self, f: &mut kernel::fmt::Formatter<'_>) -> kernel::fmt::Result {
        let count = |range: &Range<u32>| range.end.saturating_sub(range.start);
        [
            ("qps", count(&self.qps)),
            ("cqs", count(&self.cqs)),
            ("srqs", count(&self.srqs)),
            ("eqs", count(&self.eqs)),
            ("keys", count(&self.mpts)),
            ("pds", count(&self.pds)),
            ("xrcds", count(&self.xrcds)),
            ("uars", count(&self.uars).saturating_sub(1)),
            ("mtt_entries", count(&self.mtts)),
            ("multicast_groups", self.groups),
            ("max_cqe", self.max_cqe),
            ("max_wr", self.max_wr),
            ("max_sge", self.max_sge),
            ("max_wqe_size", self.max_wqe_size),
            ("max_srq_wr", self.max_srq_wr),
            ("max_srq_sge", self.max_srq_sge),
            ("max_message", self.max_message),
            ("initiator_depth", self.initiator_depth),
            ("responder_depth", self.responder_depth),
        ]
        .into_iter()
        .try_for_each(|(name, value)| writeln!(f, "{name} {value}"))
    }

    /// The entry of the QP table that `qpn` names.
    pub(crate) fn qp_index(&self, qpn: u32) -> u32 {
        qpn & self.qps.end.wrapping_sub(1)
    }

    pub(crate) fn has_xrc(&self) -> bool {
        !self.xrcds.is_empty()
    }

    /// The slots in a CQ that holds `entries` completions.
    pub(crate) fn cq_slots(&self, entries: u32) -> Result<u32> {
        if entries == 0 || entries > self.max_cqe {
            return Err(EINVAL);
        }
        Ok((entries + 1).next_power_of_two())
    }
}
