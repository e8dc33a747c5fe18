// SPDX-License-Identifier: GPL-2.0

//! What sending and receiving both need to know of a socket buffer.
//!
//! C header: [`include/linux/skbuff.h`](srctree/include/linux/skbuff.h)

use crate::bindings;

/// The bytes in an Ethernet header.
pub(crate) const HEADER_SIZE: u32 = 14;

/// The kind of a VLAN tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum VlanProtocol {
    /// 802.1Q.
    Customer = 0x8100,
    /// 802.1ad.
    Service = 0x88a8,
}

impl VlanProtocol {
    /// Converts an EtherType in network byte order, which the kernel has found to be a tag's.
    #[inline(always)]
    pub(crate) fn from_raw(protocol: u16) -> Self {
        match protocol == (Self::Service as u16).to_be() {
            true => Self::Service,
            false => Self::Customer,
        }
    }
}

/// The fields that C groups as `headers`.
pub(crate) type Headers = bindings::sk_buff__bindgen_ty_4__bindgen_ty_2;

/// # Safety
///
/// `skb` is valid.
#[inline(always)]
pub(crate) unsafe fn headers(skb: *mut bindings::sk_buff) -> *mut Headers {
    // SAFETY: By the safety requirements. Both members of the union have the same fields.
    unsafe { (&raw mut (*skb).__bindgen_anon_4).cast() }
}

/// The same as `skb_shinfo()` in a 64-bit kernel.
///
/// # Safety
///
/// `skb` is valid.
#[inline(always)]
pub(crate) unsafe fn shared_info(skb: *mut bindings::sk_buff) -> *mut bindings::skb_shared_info {
    // SAFETY: By the safety requirements. The structure follows the data in one allocation.
    unsafe { (*skb).head.add((*skb).end as usize).cast() }
}
