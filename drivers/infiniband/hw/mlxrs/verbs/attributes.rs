// SPDX-License-Identifier: GPL-2.0

//! What the adapter tells ib_core about itself.

use super::Verbs;
use crate::{
    chip::{
        Chip,
        Family, //
    },
    counters,
    cq::Statistics,
    debugfs::Files,
    eq::QueueNumbers,
    events::Listeners,
    hardware::Hardware,
    limits::power,
    mad,
    multicast::Groups,
    port::LastBlock, //
};
use hca::{
    connectx::{
        MAX_FAST_REGISTER_PAGES,
        TIMESTAMP_MASK, //
    },
    firmware::{
        QueryAdapter,
        TOPSPIN_SIGNATURE, //
    },
    mad::{
        Attribute,
        NodeInfo, //
    }, //
};
use kernel::{
    device::Device,
    prelude::*,
    str::{
        BStr,
        CString, //
    },
    sync::{
        new_mutex,
        Arc, //
    }, //
};
use rdma::{
    device::{
        AtomicCap,
        DeviceAttr,
        DeviceCap,
        DeviceInfo,
        Feature,
        Features,
        KernelCap,
        KernelCaps, //
    },
    mr::MwType,
    Registration, //
};
use support::debugfs::DeviceDir;

impl<C: Chip> Verbs<C> {
    /// Makes the adapter an RDMA device. ib_core's clients start using it before this returns.
    pub(crate) fn register(
        hardware: &Arc<Hardware<C>>,
        listeners: Arc<Listeners>,
        eqs: QueueNumbers,
        debugfs: &DeviceDir,
    ) -> Result<Registration<Self>> {
        let (about, function) = (&hardware.about, hardware.function());
        let port = about
            .ports
            .iter()
            .find(|port| port.infiniband)
            .ok_or(ENODEV)?
            .number;
        let node: NodeInfo = mad::get(hardware, port, Attribute::NODE_INFO, 0)?.payload();
        let description = mad::get(hardware, port, Attribute::NODE_DESCRIPTION, 0)?.data();

        let firmware = &about.info;
        let version = CString::try_from_fmt(fmt!(
            "{}.{}.{}",
            firmware.major(),
            firmware.minor(),
            firmware.subminor()
        ))?;
        let part = match about.model.name {
            Some(name) => CString::try_from_fmt(fmt!("{}", name)),
            None => CString::try_from_fmt(fmt!("MT{}", function.device_id())),
        }?;
        let board_id = board_id(&hardware.board)?;

        let mut unsupported = Features::empty();
        for (feature, supported) in [
            (Feature::CqModeration, C::HAS_MODERATION),
            (
                Feature::FastRegistration,
                C::has_fast_registration(hardware),
            ),
            (Feature::MemoryWindows, hardware.has_any_windows()),
            (Feature::Multicast, about.caps.multicast()),
            (Feature::Reregistration, C::REREGISTERS),
            (Feature::Srq, about.caps.srq()),
            (Feature::Xrc, about.limits.has_xrc()),
        ] {
            if !supported {
                unsupported |= feature;
            }
        }
        let info = DeviceInfo {
            name: c"mlxrs_%d",
            uverbs_abi_version: C::abi_version(hardware),
            node_guid: node.node_guid(),
            node_desc: description,
            ports: about.caps.ports(),
            comp_vectors: eqs.completion.len().try_into()?,
            local_dma_lkey: C::reserved_lkey(hardware),
            unsupported,
            fw_ver: &version,
            hw_rev: match about.model.family {
                Family::Tavor => hardware.board.revision(),
                _ => node.revision(),
            },
            hca_type: &part,
            board_id: &board_id,
            device_counters: &counters::names(hardware, false)?,
            port_counters: &counters::names(hardware, true)?,
        };

        let device: &Device = (**hardware).as_ref();
        let resizes = Arc::new(Statistics::new(), GFP_KERNEL)?;
        let verbs = try_pin_init!(Self {
            files: Files::new(debugfs, hardware, &resizes)?,
            resizes,
            listeners,
            eqs,
            groups: Groups::new::<C>(&hardware.firmware, about)?,
            node,
            description <- new_mutex!(description),
            last_blocks <- pin_init::pin_init_array_from_fn(|_| new_mutex!(LastBlock::default())),
            capabilities <- new_mutex!(()),
            hardware: hardware.clone(),
        });
        let registration = Registration::new(function.as_ref(), &info, &hardware.device, verbs)?;
        dev_info!(device, "{}, firmware {}\n", &*part, &*version);
        Ok(registration)
    }

    pub(super) fn attributes(&self) -> DeviceAttr {
        let hardware = &*self.hardware;
        let (about, tables, limits) = (&hardware.about, &hardware.tables, hardware.limits());
        let (caps, firmware) = (&about.caps, &about.info);
        let fast_registration = C::has_fast_registration(hardware);
        let atomics = if caps.atomics() {
            AtomicCap::Hca
        } else {
            AtomicCap::None
        };
        let groups = if caps.multicast() { limits.groups } else { 0 };
        let members = self.groups.max_members;
        let moderation = if C::HAS_MODERATION { u16::MAX } else { 0 };

        let type_2 = C::has_windows(hardware, MwType::Type2);
        let clock = C::clock_khz(hardware);
        let always = DeviceCap::ChangePhysicalPort
            | DeviceCap::PortActiveEvent
            | DeviceCap::SysImageGuid
            | DeviceCap::RcRnrNak;
        DeviceAttr {
            fw_ver: u64::from(firmware.major()) << 32
                | u64::from(firmware.minor()) << 16
                | u64::from(firmware.subminor()),
            sys_image_guid: self.node.system_image_guid(),
            max_mr_size: u64::MAX,
            page_size_cap: power(caps.log_min_page_size(), 31).wrapping_neg().into(),
            vendor_id: self.node.vendor_id(),
            vendor_part_id: hardware.function().device_id().into(),
            hw_ver: self.node.revision(),
            caps: always
                .with(DeviceCap::BadPkeyCounter, caps.bad_pkey_counter())
                .with(DeviceCap::BadQkeyCounter, caps.bad_qkey_counter())
                .with(DeviceCap::AutoPathMigration, caps.path_migration())
                .with(
                    DeviceCap::UdPortEnforcement,
                    caps.address_vector_port_check(),
                )
                .with(DeviceCap::UdIpChecksum, C::has_checksum_offload(hardware))
                .with(DeviceCap::Xrc, limits.has_xrc())
                .with(
                    DeviceCap::MemWindow,
                    C::has_windows(hardware, MwType::Type1),
                )
                .with(
                    DeviceCap::MemWindowType2A,
                    type_2 && !caps.type_2b_windows(),
                )
                .with(DeviceCap::MemWindowType2B, type_2 && caps.type_2b_windows())
                .with(DeviceCap::MemManagementExtensions, fast_registration),
            kernel_caps: KernelCaps::empty()
                .with(KernelCap::BlockMulticastLoopback, C::EXTENDED)
                .with(KernelCap::UdTso, C::has_large_sends(hardware)),
            max_qp: tables.qps.capacity(),
            max_qp_wr: limits.max_wr,
            max_send_sge: limits.max_sge,
            max_recv_sge: limits.max_sge,
            max_sge_rd: limits.max_sge.min(C::MAX_READ_SGE),
            max_cq: tables.cqs.capacity(),
            max_cqe: limits.max_cqe,
            max_mr: tables.mpts.capacity(),
            max_mw: if hardware.has_any_windows() {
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
            masked_atomic_cap: if C::EXTENDED {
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
            max_fast_reg_page_list_len: if fast_registration {
                MAX_FAST_REGISTER_PAGES as u32
            } else {
                0
            },
            max_pkeys: about.ports.iter().map(|port| port.pkeys).max().unwrap_or(0),
            local_ca_ack_delay: caps.ack_delay(),
            timestamp_mask: clock.map_or(0, |_| TIMESTAMP_MASK),
            hca_core_clock: clock.unwrap_or(0),
            max_cq_moderation_count: moderation,
            max_cq_moderation_period: moderation,
        }
    }
}

fn board_id(board: &QueryAdapter) -> Result<CString> {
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
