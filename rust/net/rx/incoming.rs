// SPDX-License-Identifier: GPL-2.0

//! A packet on its way from the device to the stack.

use crate::{
    bindings,
    skb::{
        self,
        Headers,
        VlanProtocol, //
    }, //
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop, //
};

/// A packet that has been received. Dropping it discards it.
///
/// # Invariants
///
/// It is the only owner of `skb`, whose head has at least an Ethernet header. The current thread
/// runs the poll of `napi` for `'a`.
pub struct Incoming<'a> {
    pub(super) skb: *mut bindings::sk_buff,
    pub(super) napi: *mut bindings::napi_struct,
    pub(super) _poll: PhantomData<&'a ()>,
}

impl Incoming<'_> {
    #[inline(always)]
    fn headers(&mut self) -> &mut Headers {
        // SAFETY: By the invariant nothing else uses the buffer.
        unsafe { &mut *skb::headers(self.skb) }
    }

    /// Says that the device has verified the TCP or UDP checksum.
    #[inline(always)]
    pub fn set_checksum_verified(&mut self) {
        // CAST: The constant has two bits.
        self.headers()
            .set_ip_summed(bindings::CHECKSUM_UNNECESSARY as u8);
    }

    /// Gives the hash of the packet's flow, and says whether that covers its ports.
    #[inline(always)]
    pub fn set_hash(&mut self, hash: u32, covers_ports: bool) {
        let headers = self.headers();
        headers.hash = hash;
        if covers_ports {
            headers.set_l4_hash(1);
        }
    }

    /// Gives the tag that the device has stripped.
    #[inline(always)]
    pub fn set_vlan_tag(&mut self, protocol: VlanProtocol, tag: u16) {
        let vlan = &mut self.headers().__bindgen_anon_2;
        vlan.__bindgen_anon_1.vlan_proto = (protocol as u16).to_be();
        vlan.__bindgen_anon_1.vlan_tci = tag;
    }

    /// Gives the time of arrival, in nanoseconds of the device's clock.
    #[inline]
    pub fn set_timestamp(&mut self, nanoseconds: i64) {
        // SAFETY: By the invariant nothing else uses the buffer.
        let stamps = unsafe { &mut (*skb::shared_info(self.skb)).__bindgen_anon_1.hwtstamps };
        stamps.__bindgen_anon_1.hwtstamp = nanoseconds;
    }

    /// Hands the packet to the stack, through GRO.
    #[inline(always)]
    pub fn deliver(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: By the invariant. An instance that is being polled has a device.
        unsafe {
            let protocol = bindings::eth_type_trans(this.skb, (*this.napi).dev);
            this.headers().protocol = protocol;
            bindings::gro_receive_skb(&raw mut (*this.napi).gro, this.skb);
        }
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is ours to free.
        unsafe { bindings::dev_kfree_skb_any(self.skb) }
    }
}
