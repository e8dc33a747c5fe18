// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Self-contained checks on one device. Each runs in a process of its own.

mod buffers;
mod completions;
mod connected;
mod errors;
mod flows;
mod growth;
mod migration;
mod ports;
mod provider;
mod rates;
mod raw_packets;
mod regions;
mod resize;
mod rss;
mod states;
mod transport;
mod wide;
mod windows;
mod xrc;

/// The setups in which a case applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    /// InfiniHost, or its library, lacks the feature.
    ConnectX,
    /// It uses the mthca ABI.
    InfiniHost,
    /// It uses that ABI's doorbell records.
    Arbel,
    /// It needs our own provider.
    Provider,
    /// It needs user SRQs that grow.
    Growth,
    /// It needs user SRQs that do not.
    NoGrowth,
    /// It needs two Ethernet ports that are up, and flows.
    Frames,
}

pub struct Case {
    pub name: &'static str,
    pub scope: Scope,
    pub run: fn() -> anyhow::Result<()>,
}

macro_rules! cases {
    ($($module:ident :: $name:ident : $scope:ident,)*) => {
        &[$(Case { name: stringify!($name), scope: Scope::$scope, run: $module::$name },)*]
    };
}

pub const CASES: &[Case] = cases![
    transport::send_scatter_gather: Everywhere,
    transport::rdma_write: Everywhere,
    transport::rdma_read: Everywhere,
    transport::immediate: Everywhere,
    transport::datagram: Everywhere,
    transport::multicast: Everywhere,
    transport::multicast_loopback_blocked: ConnectX,
    transport::multicast_collisions: Everywhere,
    transport::multicast_attached_twice: Everywhere,
    transport::multicast_wrong_lid: Everywhere,
    transport::shared_receive_queue: Everywhere,
    connected::unreliable_connection: Everywhere,
    connected::atomics: Everywhere,
    connected::inline_data: Everywhere,
    connected::blueflame: ConnectX,
    connected::fence: Everywhere,
    connected::fence_missing: Everywhere,
    connected::read_limits: Everywhere,
    connected::srq_events: Everywhere,
    xrc::xrc_traffic: ConnectX,
    xrc::xrc_foreign_domain: ConnectX,
    xrc::xrc_shared_target: ConnectX,
    regions::large_region: Everywhere,
    regions::region_address: Everywhere,
    regions::huge_pages: Everywhere,
    regions::huge_pages_save_entries: ConnectX,
    regions::reregistration: ConnectX,
    regions::failed_reregistration: ConnectX,
    windows::window_type_1: ConnectX,
    windows::window_type_2: ConnectX,
    windows::window_holds_region: ConnectX,
    states::qp_transitions: Everywhere,
    states::qp_attributes: Everywhere,
    states::qp_limits: Everywhere,
    states::qp_reuse: Everywhere,
    states::communication_established: Everywhere,
    states::send_queue_drain: Everywhere,
    states::send_queue_error: Everywhere,
    wide::wide_retry_count: Everywhere,
    wide::wide_fields: Everywhere,
    rates::static_rates: Everywhere,
    rates::static_rates_above_the_link: Everywhere,
    buffers::cq_buffer_attribute: ConnectX,
    buffers::unsupported_buffers: Everywhere,
    buffers::record_page_named_twice: Arbel,
    buffers::record_page_shared: ConnectX,
    buffers::fork: Everywhere,
    migration::migration_on_request: Everywhere,
    migration::migration_on_failure: Everywhere,
    migration::migration_on_pulled_cable: Everywhere,
    migration::migration_refused: Everywhere,
    completions::moderation: ConnectX,
    completions::timestamps: ConnectX,
    completions::qp_created_while_polling: ConnectX,
    completions::completion_vectors: Everywhere,
    ports::partitions: Everywhere,
    ports::queue_keys: Everywhere,
    ports::global_route: Everywhere,
    ports::gid_changes: Everywhere,
    ports::lid_change: Everywhere,
    ports::client_reregistration: Everywhere,
    ports::node_description: Everywhere,
    ports::port_counters: Everywhere,
    ports::transport_counters: ConnectX,
    errors::rnr_wait: Everywhere,
    errors::rnr_exhausted: Everywhere,
    errors::flush: Everywhere,
    errors::local_protection: Everywhere,
    errors::remote_protection: Everywhere,
    errors::kernel_keys: Everywhere,
    errors::responder_refusals: Everywhere,
    errors::retries_exhausted: Everywhere,
    errors::receive_too_short: Everywhere,
    errors::cq_overrun: Everywhere,
    resize::resize_rounding: Everywhere,
    resize::resize_every_position: Everywhere,
    resize::resize_back_to_back: Everywhere,
    resize::resize_keeps_arming: Everywhere,
    resize::resize_keeps_solicited_arming: Everywhere,
    resize::resize_bad_size: Everywhere,
    resize::resize_below_pending: Everywhere,
    resize::resize_over_memlock: Everywhere,
    resize::resize_from_two_threads: Everywhere,
    resize::resize_bad_lkey: InfiniHost,
    resize::resize_bad_response: Everywhere,
    resize::resize_to_maximum: Everywhere,
    resize::srq_cannot_grow: NoGrowth,
    growth::srq_growth: Growth,
    growth::srq_growth_to_maximum: Growth,
    growth::srq_growth_keeps_limit: Growth,
    growth::srq_growth_bad_request: Growth,
    growth::srq_growth_under_traffic: Growth,
    provider::resize_beside_a_poller: Provider,
    provider::reported_limits: Provider,
    provider::wr_batches: Provider,
    provider::thread_domain: Provider,
    raw_packets::raw_frames: Frames,
    raw_packets::raw_inline_frames: Frames,
    raw_packets::raw_loopback: Frames,
    raw_packets::raw_checksums: Frames,
    raw_packets::raw_timestamps: Frames,
    raw_packets::raw_receive_queues: Frames,
    raw_packets::raw_scatter_fcs: Frames,
    raw_packets::raw_resize: Frames,
    flows::flow_matching: Frames,
    flows::flow_source_and_type: Frames,
    flows::flow_defaults: Frames,
    flows::flow_copies: Frames,
    flows::flow_refusals: Frames,
    rss::rss_spread: Frames,
    rss::rss_queue_states: Frames,
    rss::rss_queue_without_qp: Frames,
    rss::rss_refusals: Frames,
];
