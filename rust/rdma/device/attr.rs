// SPDX-License-Identifier: GPL-2.0

//! The attributes of a device.

use crate::bindings;

/// A node description: UTF-8, padded with zeros if it is shorter.
pub type NodeDesc = [u8; bindings::IB_DEVICE_NODE_DESC_MAX as usize];

c_flags! {
    /// The optional capabilities of a device.
    pub struct DeviceCaps(u64) of DeviceCap {
        /// Counts P_Key violations.
        BadPkeyCounter = IB_DEVICE_BAD_PKEY_CNTR,
        /// Counts Q_Key violations.
        BadQkeyCounter = IB_DEVICE_BAD_QKEY_CNTR,
        /// Multicasts raw packets.
        RawMulticast = IB_DEVICE_RAW_MULTI,
        /// Migrates to the alternate path by itself.
        AutoPathMigration = IB_DEVICE_AUTO_PATH_MIG,
        /// Changes the port of a drained QP.
        ChangePhysicalPort = IB_DEVICE_CHANGE_PHY_PORT,
        /// Checks the port of a UD request's address handle.
        UdPortEnforcement = IB_DEVICE_UD_AV_PORT_ENFORCE,
        /// Accepts [`QpChange::cur_state`](crate::qp::QpChange::cur_state).
        CurrentQpStateModifier = IB_DEVICE_CURR_QP_STATE_MOD,
        /// Shuts a port down on request.
        ShutdownPort = IB_DEVICE_SHUTDOWN_PORT,
        /// Raises an event when a port becomes active.
        PortActiveEvent = IB_DEVICE_PORT_ACTIVE_EVENT,
        /// Has a system image GUID.
        SysImageGuid = IB_DEVICE_SYS_IMAGE_GUID,
        /// Sends RNR NAKs on RC QPs.
        RcRnrNak = IB_DEVICE_RC_RNR_NAK_GEN,
        /// Resizes shared receive queues.
        SrqResize = IB_DEVICE_SRQ_RESIZE,
        /// Has memory windows.
        MemWindow = IB_DEVICE_MEM_WINDOW,
        /// Has memory windows of type 2A.
        MemWindowType2A = IB_DEVICE_MEM_WINDOW_TYPE_2A,
        /// Has memory windows of type 2B.
        MemWindowType2B = IB_DEVICE_MEM_WINDOW_TYPE_2B,
        /// Computes and checks IP checksums on UD QPs.
        UdIpChecksum = IB_DEVICE_UD_IP_CSUM,
        /// Has the XRC transport.
        Xrc = IB_DEVICE_XRC,
        /// Has fast registration, and local and remote invalidation.
        MemManagementExtensions = IB_DEVICE_MEM_MGT_EXTENSIONS,
        /// Computes and checks IP checksums on raw packet QPs.
        RawIpChecksum = IB_DEVICE_RAW_IP_CSUM,
        /// Has [flows](crate::flow).
        ManagedFlowSteering = IB_DEVICE_MANAGED_FLOW_STEERING,
    }
}

c_flags! {
    /// The optional capabilities of a device that concern only the kernel.
    pub struct KernelCaps(u64) of KernelCap {
        /// Can keep a QP's multicast messages from looping back to it.
        BlockMulticastLoopback = IBK_BLOCK_MULTICAST_LOOPBACK,
        /// Segments large sends on UD QPs.
        UdTso = IBK_UD_TSO,
    }
}

c_enum! {
    /// What atomic operations are atomic against.
    #[derive(Default)]
    pub enum AtomicCap {
        /// There are none.
        #[default]
        None = IB_ATOMIC_NONE,
        /// Other operations of this device.
        Hca = IB_ATOMIC_HCA,
        /// CPUs and other devices too.
        Global = IB_ATOMIC_GLOB,
    }
}

/// The limits and capabilities of a device.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceAttr {
    /// The firmware version.
    pub fw_ver: u64,
    /// The system image GUID.
    pub sys_image_guid: u64,
    /// The longest memory region, in bytes.
    pub max_mr_size: u64,
    /// The supported page sizes, ORed together.
    pub page_size_cap: u64,
    /// The IEEE vendor ID.
    pub vendor_id: u32,
    /// The vendor's part number.
    pub vendor_part_id: u32,
    /// The hardware version.
    pub hw_ver: u32,
    /// The capabilities that user space is told of.
    pub caps: DeviceCaps,
    /// The capabilities that only kernel consumers are told of.
    pub kernel_caps: KernelCaps,
    /// The most queue pairs.
    pub max_qp: u32,
    /// The most requests on one work queue.
    pub max_qp_wr: u32,
    /// The most entries in a send request.
    pub max_send_sge: u32,
    /// The most entries in a receive request.
    pub max_recv_sge: u32,
    /// The most entries in an RDMA read.
    pub max_sge_rd: u32,
    /// The most completion queues.
    pub max_cq: u32,
    /// The most completions on one queue.
    pub max_cqe: u32,
    /// The most memory regions.
    pub max_mr: u32,
    /// The most memory windows.
    pub max_mw: u32,
    /// The most protection domains.
    pub max_pd: u32,
    /// The most address handles.
    pub max_ah: u32,
    /// The most reads and atomics that one QP serves at once.
    pub max_qp_rd_atom: u32,
    /// The most reads and atomics that the device serves at once.
    pub max_res_rd_atom: u32,
    /// The most reads and atomics that one QP has outstanding.
    pub max_qp_init_rd_atom: u32,
    /// The support for atomics.
    pub atomic_cap: AtomicCap,
    /// The support for masked atomics.
    pub masked_atomic_cap: AtomicCap,
    /// The most multicast groups.
    pub max_mcast_grp: u32,
    /// The most QPs in one multicast group.
    pub max_mcast_qp_attach: u32,
    /// The most QPs in all multicast groups together.
    pub max_total_mcast_qp_attach: u32,
    /// The most shared receive queues.
    pub max_srq: u32,
    /// The most requests on one shared receive queue.
    pub max_srq_wr: u32,
    /// The most entries in a request on a shared receive queue.
    pub max_srq_sge: u32,
    /// The most pages in a fast registration.
    pub max_fast_reg_page_list_len: u32,
    /// The length of a port's P_Key table.
    pub max_pkeys: u16,
    /// The longest delay of an acknowledgement, as 4.096 µs times 2 to this power.
    pub local_ca_ack_delay: u8,
    /// The valid bits of a completion timestamp.
    pub timestamp_mask: u64,
    /// The timestamp counter's frequency, in kHz.
    pub hca_core_clock: u64,
    /// The largest count for [`Provider::moderate_cq`](crate::Provider::moderate_cq).
    pub max_cq_moderation_count: u16,
    /// The longest period for [`Provider::moderate_cq`](crate::Provider::moderate_cq).
    pub max_cq_moderation_period: u16,
    /// The most receive work queues.
    pub max_wq_type_rq: u32,
    /// The most indirection tables.
    pub max_rwq_indirection_tables: u32,
    /// The most entries in one of those. Unless it is zero, raw packet QPs can have one.
    pub max_rwq_indirection_table_size: u32,
    /// Whether raw packet QPs and receive work queues can keep the FCS of frames.
    pub scatter_fcs: bool,
}

impl DeviceAttr {
    pub(crate) fn to_raw(self) -> bindings::ib_device_attr {
        let mut out = bindings::ib_device_attr {
            sys_image_guid: self.sys_image_guid.to_be(),
            device_cap_flags: self.caps.into(),
            kernel_cap_flags: self.kernel_caps.into(),
            atomic_cap: self.atomic_cap as u32,
            masked_atomic_cap: self.masked_atomic_cap as u32,
            ..Default::default()
        };
        copy_fields!(self => out:
            fw_ver, max_mr_size, page_size_cap, vendor_id, vendor_part_id, hw_ver,
            max_fast_reg_page_list_len, max_pkeys, local_ca_ack_delay, timestamp_mask,
            hca_core_clock, max_wq_type_rq,
        );
        // libibverbs has these as `int`, and so has an older `ib_core`.
        macro_rules! copy_limits {
            ($($field:ident),+ $(,)?) => {
                $(out.$field = self.$field.min(i32::MAX as u32) as _;)+
            };
        }
        #[allow(clippy::as_underscore)]
        {
            copy_limits!(
                max_qp,
                max_qp_wr,
                max_send_sge,
                max_recv_sge,
                max_sge_rd,
                max_cq,
                max_cqe,
                max_mr,
                max_mw,
                max_pd,
                max_ah,
                max_qp_rd_atom,
                max_res_rd_atom,
                max_qp_init_rd_atom,
                max_mcast_grp,
                max_mcast_qp_attach,
                max_total_mcast_qp_attach,
                max_srq,
                max_srq_wr,
                max_srq_sge,
            );
        }
        out.raw_packet_caps = u32::from(self.scatter_fcs) * bindings::IB_RAW_PACKET_CAP_SCATTER_FCS;
        out.rss_caps = bindings::ib_rss_caps {
            supported_qpts: u32::from(self.max_rwq_indirection_table_size != 0)
                << bindings::IB_QPT_RAW_PACKET,
            max_rwq_indirection_tables: self.max_rwq_indirection_tables,
            max_rwq_indirection_table_size: self.max_rwq_indirection_table_size,
        };
        out.cq_caps.max_cq_moderation_count = self.max_cq_moderation_count;
        out.cq_caps.max_cq_moderation_period = self.max_cq_moderation_period;
        out
    }
}

/// The attributes of a device to change.
pub struct DeviceChange<'a> {
    /// The new system image GUID.
    pub sys_image_guid: Option<u64>,
    /// The new node description.
    pub node_desc: Option<&'a NodeDesc>,
}
