// SPDX-License-Identifier: GPL-2.0

//! What a provider declares about a device when it registers it.

use super::attr::NodeDesc;
use kernel::{
    impl_flags,
    prelude::*, //
};

c_enum! {
    /// Names the user-space ABI of a provider.
    pub enum DriverId {
        /// No ABI that `rdma-core` knows by ID.
        Unknown = RDMA_DRIVER_UNKNOWN,
        /// The ABI of `mlx4-abi.h`.
        Mlx4 = RDMA_DRIVER_MLX4,
        /// The ABI of `mthca-abi.h`.
        Mthca = RDMA_DRIVER_MTHCA,
    }
}

impl_flags! {
    /// Groups of optional verbs.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct Features(u32);

    /// A member of [`Features`].
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub enum Feature {
        /// [`Provider::moderate_cq`](crate::Provider::moderate_cq).
        CqModeration = 1 << 0,
        /// [`Provider::resize_user_cq`](crate::Provider::resize_user_cq) and
        /// [`Provider::resize_kernel_cq`](crate::Provider::resize_kernel_cq).
        CqResize = 1 << 1,
        /// [`Provider::alloc_mr`](crate::Provider::alloc_mr) and
        /// [`Provider::map_mr_sg`](crate::Provider::map_mr_sg).
        FastRegistration = 1 << 2,
        /// [`Provider::alloc_mw`](crate::Provider::alloc_mw).
        MemoryWindows = 1 << 3,
        /// [`Provider::attach_mcast`](crate::Provider::attach_mcast) and
        /// [`Provider::detach_mcast`](crate::Provider::detach_mcast).
        Multicast = 1 << 4,
        /// [`Provider::rereg_user_mr`](crate::Provider::rereg_user_mr).
        Reregistration = 1 << 5,
        /// The verbs of shared receive queues.
        Srq = 1 << 6,
        /// [`Provider::alloc_xrcd`](crate::Provider::alloc_xrcd).
        Xrc = 1 << 7,
        /// [`Provider::create_flow`](crate::Provider::create_flow).
        Flows = 1 << 8,
        /// The verbs of [receive-side scaling](crate::rss).
        Rss = 1 << 9,
    }
}

/// What `ib_core` must know of a device before it calls any verb.
pub struct DeviceInfo<'a> {
    /// The name. A final `%d` becomes the lowest free number; no other `%` is allowed.
    pub name: &'a CStr,
    /// The version of the user-space ABI.
    pub uverbs_abi_version: u32,
    /// The node GUID.
    pub node_guid: u64,
    /// The node description.
    pub node_desc: NodeDesc,
    /// The number of ports, at least 1.
    pub ports: u8,
    /// The number of completion vectors, at least 1.
    pub comp_vectors: u32,
    /// An L_Key for all DMA addresses in any PD. Without one, each kernel PD gets a DMA region.
    pub local_dma_lkey: Option<u32>,
    /// The verbs that the provider implements but this device lacks.
    pub unsupported: Features,
    /// The text of the sysfs attribute `fw_ver`.
    pub fw_ver: &'a CStr,
    /// The number in the sysfs attribute `hw_rev`.
    pub hw_rev: u32,
    /// The text of the sysfs attribute `hca_type`.
    pub hca_type: &'a CStr,
    /// The text of the sysfs attribute `board_id`.
    pub board_id: &'a CStr,
    /// The names of the [counters](crate::Provider::read_counters) that the device has as a whole.
    pub device_counters: &'a [&'static CStr],
    /// The names of the counters that each port has.
    pub port_counters: &'a [&'static CStr],
}

impl DeviceInfo<'_> {
    pub(crate) fn validate(&self) -> Result {
        // `ib_core` uses the name as a format string.
        let name = self.name.to_bytes();
        let stem = name.strip_suffix(b"%d").unwrap_or(name);
        if stem.is_empty() || stem.contains(&b'%') || self.ports == 0 || self.comp_vectors == 0 {
            return Err(EINVAL);
        }
        Ok(())
    }

    pub(crate) fn supports(&self, feature: Feature) -> bool {
        !self.unsupported.contains(feature)
    }
}
