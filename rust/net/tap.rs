// SPDX-License-Identifier: GPL-2.0

//! Watching an interface for one frame, as a loopback test does.

use crate::{
    bindings,
    device::Device,
    rtnl::Rtnl,
    skb::HEADER_SIZE, //
};
use core::{
    mem,
    ptr,
    slice, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::Delta, //
};

const POLL_INTERVAL: Delta = Delta::from_millis(1);

struct Watch<'a> {
    /// What the frame has after its header.
    payload: &'a [u8],
    has_arrived: Atomic<bool>,
}

/// # Safety
///
/// It is called as the function of `tap`, whose private pointer is to a [`Watch`].
unsafe extern "C" fn inspect(
    skb: *mut bindings::sk_buff,
    _dev: *mut bindings::net_device,
    tap: *mut bindings::packet_type,
    _original_dev: *mut bindings::net_device,
) -> c_int {
    // SAFETY: By the safety requirements. A tap is given a reference to the packet, whose head
    // nobody changes meanwhile.
    unsafe {
        let watch = &*(*tap).af_packet_priv.cast::<Watch<'_>>();
        let head = slice::from_raw_parts((*skb).data, ((*skb).len - (*skb).data_len) as usize);
        if head.starts_with(watch.payload) {
            watch.has_arrived.store(true, Relaxed);
        }
        bindings::napi_consume_skb(skb, 0);
    }
    0
}

impl Device {
    /// Runs `send`, and keeps its result until the interface has received a frame with the payload
    /// of `frame`. `ETIMEDOUT` if none comes.
    pub fn expect_frame<T>(
        &self,
        rtnl: &Rtnl,
        frame: &[u8],
        timeout: Delta,
        send: impl FnOnce() -> Result<T>,
    ) -> Result {
        self.ensure_registered(rtnl)?;
        let watch = Watch {
            payload: frame.get(HEADER_SIZE as usize..).ok_or(EINVAL)?,
            has_arrived: Atomic::new(false),
        };
        // A tap of all protocols also sees the frames that a bridge or a bond takes.
        let mut tap = bindings::packet_type {
            // CAST: The constant is an EtherType.
            type_: (bindings::ETH_P_ALL as u16).to_be(),
            ignore_outgoing: true,
            dev: self.as_raw(),
            func: Some(inspect),
            af_packet_priv: ptr::from_ref(&watch).cast_mut().cast(),
            // SAFETY: The other fields are pointers that may be null.
            ..unsafe { mem::zeroed() }
        };
        let tap = &raw mut tap;
        // SAFETY: The tap, the watch and the device stay in place until the tap is removed below.
        unsafe { bindings::dev_add_pack(tap) };
        let result = send().and_then(|_sent| {
            let has_arrived = || Ok(watch.has_arrived.load(Relaxed));
            read_poll_timeout(has_arrived, |&it| it, POLL_INTERVAL, timeout)
        });
        // SAFETY: It was added above. This waits for the calls that are in progress.
        unsafe { bindings::dev_remove_pack(tap) };
        result.map(drop)
    }
}
