// SPDX-License-Identifier: GPL-2.0

//! Offloads, as `ethtool -k` lists them.
//!
//! C header: [`include/linux/netdev_features.h`](srctree/include/linux/netdev_features.h)

use crate::bindings;

kernel::impl_flags! {
    /// A set of offloads.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct Features(u64);

    /// A member of [`Features`].
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub enum Feature {
        /// A packet to send may be in several pieces.
        ScatterGather = 1 << bindings::NETIF_F_SG_BIT,
        /// Those pieces may lie in high memory.
        HighDma = 1 << bindings::NETIF_F_HIGHDMA_BIT,
        /// The device fills in the checksums of TCP and UDP over IPv4.
        Ipv4Checksum = 1 << bindings::NETIF_F_IP_CSUM_BIT,
        /// The same over IPv6.
        Ipv6Checksum = 1 << bindings::NETIF_F_IPV6_CSUM_BIT,
        /// The device cuts TCP over IPv4 into segments.
        Tso = 1 << bindings::NETIF_F_TSO_BIT,
        /// The same over IPv6.
        Tso6 = 1 << bindings::NETIF_F_TSO6_BIT,
        /// The device verifies the checksums of what it receives.
        RxChecksum = 1 << bindings::NETIF_F_RXCSUM_BIT,
        /// The device hashes the flows of what it receives.
        RxHash = 1 << bindings::NETIF_F_RXHASH_BIT,
        /// The device inserts 802.1Q tags.
        VlanInsert = 1 << bindings::NETIF_F_HW_VLAN_CTAG_TX_BIT,
        /// The device strips 802.1Q tags.
        VlanStrip = 1 << bindings::NETIF_F_HW_VLAN_CTAG_RX_BIT,
        /// The driver is told which 802.1Q VLANs are in use.
        VlanFilter = 1 << bindings::NETIF_F_HW_VLAN_CTAG_FILTER_BIT,
        /// The driver is told which 802.1ad VLANs are in use.
        ServiceVlanFilter = 1 << bindings::NETIF_F_HW_VLAN_STAG_FILTER_BIT,
        /// The user can steer flows to queues.
        FlowRules = 1 << bindings::NETIF_F_NTUPLE_BIT,
        /// The device receives what it is given to send.
        Loopback = 1 << bindings::NETIF_F_LOOPBACK_BIT,
    }
}

impl Features {
    pub(crate) fn from_raw(bits: bindings::netdev_features_t) -> Self {
        Self(bits & Self::all_bits())
    }

    /// Returns these features, with `more` added if `condition` holds.
    #[must_use]
    pub fn with(self, more: impl Into<Self>, condition: bool) -> Self {
        if condition {
            self | more.into()
        } else {
            self
        }
    }
}
