// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What ConnectX firmware offers.

use std::ops::Range;

use hca::firmware::DeviceCaps;
use hca::PAGE_SHIFT;

use super::uar::{LOG_BLUEFLAME_REGISTER, LOG_UAR_AREA_MIB};
use crate::chip::caps::common_caps;
use crate::config::{Config, Feature, Quirk, SteeringMode};
use crate::firmware::query::ERROR_BUFFER;

/// The MTU code for 4096 bytes.
const MAX_MTU: u8 = 5;
/// The static rates 2.5, 5, 10, 20, 30 and 40 Gb/s, each at the bit of its code.
const STATIC_RATES: u16 = 0x3f << 7;
const LOG_MAX_LSO_SIZE: u8 = 17;
/// For `quirk=system-eqs`: the EQs of all PCI functions, and the share of the physical function.
const SYSTEM_EQS: u16 = 1024;
pub(super) const FUNCTION_EQS: Range<u32> = 36..100;
const LOG_MAX_RSS_QPS: u8 = 7;
const COUNTERS: u32 = 128;
/// As many as fit the smallest entry that mlx4 gives the rule table.
const MAX_RULE_QPS: u8 = 24;

fn with_steering(config: &Config, caps: DeviceCaps) -> DeviceCaps {
    let b0 = config.steering() >= SteeringMode::B0;
    let managed = config.steering() == SteeringMode::Managed;
    caps.with_unicast_steering(b0)
        .with_multicast_steering(b0)
        .with_managed_steering(managed)
        .with_sniffer_rules(managed)
        .with_max_rule_qps(if managed { MAX_RULE_QPS } else { 0 })
}

/// Some of these change what mlx4 does on InfiniBand, so a card without Ethernet has none of them.
fn with_ethernet(config: &Config, caps: DeviceCaps) -> DeviceCaps {
    if !config.can_be_ethernet() {
        return caps;
    }
    let has = |feature| config.has(feature);
    caps.with_rss_toeplitz(true)
        .with_rss_xor(true)
        .with_log_max_rss_qps(LOG_MAX_RSS_QPS)
        .with_rss_ip_fragments(true)
        .with_udp_rss(has(Feature::UdpRss))
        .with_keep_fcs(has(Feature::KeepFcs))
        .with_unicast_loopback(has(Feature::Loopback))
        .with_counters(has(Feature::Counters))
        .with_max_counters(if has(Feature::Counters) { COUNTERS } else { 0 })
        .with_pause_counters(has(Feature::Counters))
        .with_ptys(has(Feature::LinkModes))
        .with_reports_autoneg(has(Feature::LinkModes))
        .with_query_config(has(Feature::ChecksumModes))
        .with_reassign_mac(true)
        .with_roce(config.roce)
        .with_roce_v2(config.roce && config.model.has_roce_v2)
}

pub(super) fn caps(config: &Config) -> DeviceCaps {
    let has = |feature| config.has(feature);
    // Type 2 windows need invalidation, since nothing else unbinds them.
    let type_2_windows = has(Feature::Windows) && has(Feature::FastRegistration);
    let lso = has(Feature::Lso) && has(Feature::Checksums);
    let log_blueflame_registers = PAGE_SHIFT - LOG_BLUEFLAME_REGISTER;
    let quirk = |quirk| config.has_quirk(quirk);
    with_ethernet(config, with_steering(config, common_caps(config)))
        .with_max_mtu(MAX_MTU)
        .with_system_eqs(if quirk(Quirk::SystemEqs) {
            SYSTEM_EQS
        } else {
            0
        })
        .with_health_buffer(u32::from(quirk(Quirk::HealthBuffer)) * ERROR_BUFFER as u32)
        .with_mad_demux(quirk(Quirk::SecureHost))
        .with_sl_to_vl_event(quirk(Quirk::SlToVlEvent))
        .with_recoverable_error_events(quirk(Quirk::CableEvents))
        .with_xrc(has(Feature::Xrc))
        .with_log_max_lso_size(if lso { LOG_MAX_LSO_SIZE } else { 0 })
        .with_big_lso_headers(lso)
        .with_timestamps(has(Feature::Timestamps))
        .with_user_clock(has(Feature::Timestamps))
        .with_port_management_events(has(Feature::ManagementEvents))
        .with_diagnostics_per_port(has(Feature::PortDiagnostics))
        .with_static_rates(STATIC_RATES)
        .with_mixed_ports(true)
        .with_sense_port(true)
        .with_cqe_64(config.cqe_64)
        .with_eqe_64(config.eqe_64)
        .with_fast_registration(has(Feature::FastRegistration))
        .with_local_invalidate(has(Feature::FastRegistration))
        .with_remote_invalidate(has(Feature::FastRegistration))
        .with_type_2_windows(type_2_windows)
        .with_type_2b_windows(type_2_windows)
        .with_has_reserved_lkey(has(Feature::ReservedLkey))
        .with_reserved_lkey(if has(Feature::ReservedLkey) { 0x500 } else { 0 })
        .with_blueflame(has(Feature::BlueFlame))
        .with_resize_srq(has(Feature::SrqResize))
        .with_log_blueflame_register_size(LOG_BLUEFLAME_REGISTER)
        .with_log_blueflame_registers_per_page(match quirk(Quirk::BlueFlameCount) {
            true => 1 << log_blueflame_registers,
            false => log_blueflame_registers,
        })
        .with_log_uar_area_mib(LOG_UAR_AREA_MIB)
        .with_log_max_message(30)
        .with_log_max_qps(18)
        .with_log_reserved_qps(6)
        .with_log_max_srqs(16)
        .with_log_reserved_srqs(6)
        .with_log_max_cq_size(22)
        .with_log_max_eqs(7)
        .with_log_reserved_eqs(2)
        .with_log_max_mpts(19)
        .with_log_max_xrcds(16)
        .with_reserved_xrcds(2)
        .with_log_max_responder_total(22)
        .with_log_max_group_members(8)
        .with_max_send_segments(62)
        .with_max_receive_segments(32)
        .with_responder_entry_size(32)
        .with_aux_entry_size(1)
        .with_alt_entry_size(64)
        .with_eq_entry_size(128)
        .with_cq_entry_size(128)
        .with_srq_entry_size(128)
        .with_cmpt_entry_size(64)
        .with_max_icm_size(1 << 40)
}
