// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The capabilities that all chips share.

use hca::firmware::DeviceCaps;
use hca::PAGE_SHIFT;
use wire::GIDS;

use crate::config::{Config, Feature};

pub(super) fn common_caps(config: &Config) -> DeviceCaps {
    DeviceCaps::zeroed()
        .with_rc(true)
        .with_uc(true)
        .with_ud(true)
        .with_srq(true)
        .with_atomics(config.has(Feature::Atomics))
        .with_path_migration(config.has(Feature::Migration))
        .with_ipoib_checksum(config.has(Feature::Checksums))
        .with_multicast(true)
        .with_windows(config.has(Feature::Windows))
        .with_bad_pkey_counter(true)
        .with_bad_qkey_counter(true)
        .with_address_vector_port_check(true)
        .with_ports(config.ports)
        .with_port_widths(3)
        .with_max_vls(4)
        .with_log_max_gids(GIDS.ilog2() as u8)
        .with_log_max_pkeys(config.profile.pkeys.ilog2() as u8)
        .with_ack_delay(15)
        .with_log_max_qp_size(14)
        .with_log_max_srq_size(14)
        .with_log_max_cqs(16)
        .with_log_reserved_cqs(7)
        .with_log_reserved_mpts(4)
        .with_log_reserved_mtts(4)
        .with_log_max_initiator_depth(7)
        .with_log_max_responder_depth(7)
        .with_log_max_groups(13)
        .with_log_max_pds(15)
        .with_reserved_pds(4)
        .with_reserved_uars(1)
        .with_log_min_page_size(PAGE_SHIFT)
        .with_max_send_wqe_size(1008)
        .with_max_receive_wqe_size(512)
        .with_qp_entry_size(256)
        .with_mtt_entry_size(8)
        .with_mpt_entry_size(64)
}
