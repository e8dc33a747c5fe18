// SPDX-License-Identifier: GPL-2.0

//! What the adapter tells ib_core about itself.

use hca::{
    firmware::{
        QueryAdapter,
        TOPSPIN_SIGNATURE, //
    },
    mad::NodeInfo, //
};
use kernel::{
    prelude::*,
    str::{
        BStr,
        CString, //
    }, //
};
use mlxrs_core::{
    caps::{
        power,
        Protocol, //
    },
    hca::Hca, //
};
use rdma::device::{
    AtomicCap,
    DeviceAttr,
    DeviceCap,
    Feature,
    Features,
    KernelCap,
    KernelCaps, //
};

/// The optional verbs that the adapter lacks.
pub(crate) fn unsupported(hca: &Hca) -> Features {
    let (dev, features) = (&hca.caps.dev, &hca.caps.features);
    [
        (Feature::CqModeration, features.cq_moderation),
        (Feature::FastRegistration, features.fast_register_pages != 0),
        (Feature::Flows, hca.caps.has_flows()),
        (Feature::MemoryWindows, features.has_windows()),
        (Feature::Multicast, dev.multicast()),
        (Feature::Reregistration, features.reregistration),
        (Feature::Rss, hca.caps.max_rss_queues() != 0),
        (Feature::Srq, dev.srq()),
        (Feature::Xrc, hca.limits().has_xrc()),
    ]
    .into_iter()
    .filter(|(_, supported)| !supported)
    .fold(Features::empty(), |all, (feature, _)| all | feature)
}

/// The names in `hw_counters` of each port, or else of the device.
pub(crate) fn counter_names(hca: &Hca, of_port: bool) -> Result<KVec<&'static CStr>> {
    let mut names = KVec::new();
    let offered = hca
        .model
        .counters
        .map(|hal| hal.offered(&hca.caps, of_port));
    for &(name, _) in offered.unwrap_or_default() {
        names.push(name, GFP_KERNEL)?;
    }
    Ok(names)
}

/// The answer to `query_device`. A multicast group can have `members` QPs.
pub(crate) fn device(hca: &Hca, node: &NodeInfo, members: u32) -> DeviceAttr {
    let (tables, limits, features) = (&hca.tables, hca.limits(), &hca.caps.features);
    let (caps, firmware) = (&hca.caps.dev, &hca.caps.fw);
    let atomics = if caps.atomics() {
        AtomicCap::Hca
    } else {
        AtomicCap::None
    };
    let groups = if caps.multicast() { limits.mcgs } else { 0 };

    let moderation = if features.cq_moderation { u16::MAX } else { 0 };

    let max_rss_queues = hca.caps.max_rss_queues();
    let max_wqs = u32::from(max_rss_queues != 0) * tables.qps.capacity();

    let type_2 = features.type_2_windows;
    let clock = hca.clock.as_ref().map(|clock| clock.khz());
    let always = DeviceCap::ChangePhysicalPort
        | DeviceCap::PortActiveEvent
        | DeviceCap::SysImageGuid
        | DeviceCap::RcRnrNak;
    DeviceAttr {
        fw_ver: u64::from(firmware.major()) << 32
            | u64::from(firmware.minor()) << 16
            | u64::from(firmware.subminor()),
        sys_image_guid: node.system_image_guid(),
        max_mr_size: u64::MAX,
        page_size_cap: power(caps.log_min_page_size(), 31).wrapping_neg().into(),
        vendor_id: node.vendor_id(),
        vendor_part_id: hca.function().device_id().into(),
        hw_ver: node.revision(),
        caps: always
            .with(DeviceCap::BadPkeyCounter, caps.bad_pkey_counter())
            .with(DeviceCap::BadQkeyCounter, caps.bad_qkey_counter())
            .with(
                DeviceCap::AutoPathMigration,
                caps.path_migration() && hca.caps.runs(Protocol::InfiniBand),
            )
            .with(
                DeviceCap::UdPortEnforcement,
                caps.address_vector_port_check(),
            )
            .with(DeviceCap::UdIpChecksum, features.checksum_offload)
            .with(DeviceCap::RawIpChecksum, hca.caps.has_roce())
            .with(DeviceCap::ManagedFlowSteering, hca.caps.has_flows())
            .with(DeviceCap::Xrc, limits.has_xrc())
            .with(DeviceCap::MemWindow, features.type_1_windows)
            .with(
                DeviceCap::MemWindowType2A,
                type_2 && !caps.type_2b_windows(),
            )
            .with(DeviceCap::MemWindowType2B, type_2 && caps.type_2b_windows())
            .with(
                DeviceCap::MemManagementExtensions,
                features.fast_register_pages != 0,
            ),
        kernel_caps: KernelCaps::empty()
            .with(KernelCap::BlockMulticastLoopback, features.extended)
            .with(KernelCap::UdTso, features.lso),
        max_qp: tables.qps.capacity(),
        max_qp_wr: limits.wq.max_wr,
        max_send_sge: limits.wq.max_sge,
        max_recv_sge: limits.wq.max_sge,
        max_sge_rd: limits.wq.max_sge.min(limits.max_read_sge),
        max_cq: tables.cqs.capacity(),
        max_cqe: limits.max_cqe,
        max_mr: tables.mpts.capacity(),
        max_mw: if features.has_windows() {
            tables.mpts.capacity()
        } else {
            0
        },
        max_pd: tables.pds.capacity(),
        max_ah: i32::MAX.unsigned_abs(),
        max_qp_rd_atom: limits.responder_depth,
        max_res_rd_atom: limits.responder_depth * tables.qps.capacity(),
        max_qp_init_rd_atom: limits.initiator_depth,
        atomic_cap: atomics,
        masked_atomic_cap: if features.extended {
            atomics
        } else {
            AtomicCap::None
        },
        max_mcast_grp: groups,
        max_mcast_qp_attach: members,
        max_total_mcast_qp_attach: groups * members,
        max_srq: tables.srqs.capacity(),
        max_srq_wr: limits.max_srq_wr,
        max_srq_sge: limits.max_srq_sge,
        max_fast_reg_page_list_len: features.fast_register_pages,
        max_pkeys: hca
            .caps
            .ports
            .iter()
            .map(|port| port.pkeys)
            .max()
            .unwrap_or(0),
        local_ca_ack_delay: caps.ack_delay(),
        timestamp_mask: clock.map_or(0, |_| features.timestamp_mask),
        hca_core_clock: clock.unwrap_or(0),
        max_cq_moderation_count: moderation,
        max_cq_moderation_period: moderation,
        max_wq_type_rq: max_wqs,
        max_rwq_indirection_tables: max_wqs,
        max_rwq_indirection_table_size: max_rss_queues,
        scatter_fcs: hca.caps.has_roce() && caps.keep_fcs(),
    }
}

pub(crate) fn board_id(board: &QueryAdapter) -> Result<CString> {
    let signatures = [board.first_signature(), board.second_signature()];
    let (topspin, mut mellanox) = (board.topspin_board_id(), board.board_id());
    mellanox.chunks_exact_mut(4).for_each(<[u8]>::reverse);
    let field: &[u8] = if signatures == [TOPSPIN_SIGNATURE; 2] {
        &topspin
    } else {
        &mellanox
    };
    let text = field.split(|&byte| byte == 0).next().unwrap_or_default();
    CString::try_from_fmt(fmt!("{}", BStr::from_bytes(text)))
}
