// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What InfiniHost firmware offers.

use hca::firmware::DeviceCaps;
use hca::infinihost as ih;

use crate::chip::caps::common_caps;
use crate::config::{Config, Quirk};

/// The MTU code for 2048 bytes.
const MAX_MTU: u8 = 4;
pub(super) const LOG_UAR_AREA_MIB: u8 = 3;
/// End-to-end contexts serve reliable datagrams, which no driver uses.
pub(super) const EEC_SIZE: u16 = 256;
pub(super) const EXTENDED_EEC_SIZE: u16 = 32;

fn both(config: &Config) -> DeviceCaps {
    common_caps(config)
        .with_max_mtu(MAX_MTU)
        .with_static_rates(match config.has_quirk(Quirk::NoRateMask) {
            true => 0,
            false => ih::ALL_STATIC_RATES,
        })
        .with_log_uar_area_mib(LOG_UAR_AREA_MIB)
        .with_log_max_qps(18)
        .with_log_reserved_qps(10)
        .with_log_max_srqs(10)
        .with_log_reserved_srqs(4)
        .with_log_max_cq_size(17)
        .with_log_max_eqs(6)
        .with_log_max_mpts(20)
        .with_log_max_mtt_segments(24)
        .with_log_max_responder_total(20)
        .with_log_max_group_members(6)
        .with_max_send_segments(59)
        .with_responder_entry_size(EEC_SIZE)
        .with_aux_entry_size(EXTENDED_EEC_SIZE)
        .with_alt_entry_size(32)
        .with_eq_entry_size(64)
        .with_cq_entry_size(64)
        .with_uar_scratch_entry_size(32)
}

pub(super) fn tavor(config: &Config) -> DeviceCaps {
    both(config)
        .with_log_max_address_vectors(20)
        .with_srq_entry_size(32)
        .with_max_receive_wqe_size(0)
        .with_mtt_entry_size(0)
        .with_mpt_entry_size(0)
}

pub(super) fn arbel(config: &Config) -> DeviceCaps {
    both(config)
        .with_max_receive_segments(30)
        .with_srq_entry_size(64)
        .with_max_icm_size(1 << 38)
}
