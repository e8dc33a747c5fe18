// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Flows, which steer frames to a raw packet QP.

use std::marker::PhantomData;
use std::net::Ipv4Addr;

use super::{destroyed, sys, Handle, Qp, Result, PORT};

/// One header to match. Each field that is not zero must be equal.
#[derive(Clone, Copy)]
pub enum Spec {
    Ethernet(sys::ibv_flow_eth_filter),
    /// By its destination.
    Ipv4(Ipv4Addr),
    /// Any IPv6 packet.
    Ipv6,
    /// By the destination port.
    Tcp(u16),
    Udp(u16),
}

/// All ones for a field that is to be compared.
fn mask_of<T: Default + PartialEq>(value: T, ones: T) -> T {
    match value == T::default() {
        true => value,
        false => ones,
    }
}

/// The words of a specification.
///
/// # Safety
///
/// All its bytes are initialised, as after `Default`, and its size is a multiple of four.
unsafe fn words<T>(spec: &T) -> Vec<u32> {
    // SAFETY: By the safety requirements, and each specification starts with a word.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(spec).cast(), size_of::<T>() / 4) }
        .to_vec()
}

impl Spec {
    fn encode(self) -> Vec<u32> {
        /// Fills a zeroed structure in place, which keeps its padding initialised.
        macro_rules! spec {
            ($c:ident, $kind:expr, |$spec:ident| $fill:expr) => {{
                let mut memory = std::mem::MaybeUninit::<sys::$c>::zeroed();
                // SAFETY: Zeros are a valid specification.
                let $spec = unsafe { memory.assume_init_mut() };
                ($spec.type_, $spec.size) = ($kind, size_of::<sys::$c>() as u16);
                $fill;
                // SAFETY: It was zeroed and has not moved, and it is aligned to four bytes.
                unsafe { words(&memory) }
            }};
        }
        let ports = |kind, port: u16| {
            spec!(ibv_flow_spec_tcp_udp, kind, |it| {
                (it.val.dst_port, it.mask.dst_port) = (port.to_be(), mask_of(port, u16::MAX))
            })
        };
        match self {
            Self::Ethernet(value) => spec!(ibv_flow_spec_eth, sys::IBV_FLOW_SPEC_ETH, |it| {
                it.val = value;
                it.mask = sys::ibv_flow_eth_filter {
                    dst_mac: mask_of(value.dst_mac, [u8::MAX; 6]),
                    src_mac: mask_of(value.src_mac, [u8::MAX; 6]),
                    ether_type: mask_of(value.ether_type, u16::MAX),
                    vlan_tag: mask_of(value.vlan_tag, u16::MAX),
                }
            }),
            Self::Ipv4(to) => spec!(ibv_flow_spec_ipv4, sys::IBV_FLOW_SPEC_IPV4, |it| {
                it.val.dst_ip = to.to_bits().to_be();
                it.mask.dst_ip = mask_of(to.to_bits(), u32::MAX);
            }),
            Self::Ipv6 => spec!(ibv_flow_spec_ipv6, sys::IBV_FLOW_SPEC_IPV6, |_it| {}),
            Self::Tcp(port) => ports(sys::IBV_FLOW_SPEC_TCP, port),
            Self::Udp(port) => ports(sys::IBV_FLOW_SPEC_UDP, port),
        }
    }
}

pub struct Flow<'a>(Handle<sys::ibv_flow>, PhantomData<&'a Qp>);

impl<'a> Flow<'a> {
    /// A normal flow of the usual port.
    pub fn new(qp: &'a Qp, priority: u16, specs: &[Spec]) -> Result<Self> {
        let attr = sys::ibv_flow_attr {
            priority,
            ..Default::default()
        };
        Self::with(qp, attr, specs)
    }

    /// Takes the type, the priority, the flags and any port from `attr`.
    pub fn with(qp: &'a Qp, attr: sys::ibv_flow_attr, specs: &[Spec]) -> Result<Self> {
        let head = size_of::<sys::ibv_flow_attr>() / 4;
        let mut request = vec![0; head];
        request.extend(specs.iter().flat_map(|spec| spec.encode()));
        let attr = sys::ibv_flow_attr {
            size: size_of_val(&request[..]) as u16,
            num_of_specs: specs.len() as u8,
            port: attr.port.max(PORT),
            ..attr
        };
        let request = request.as_mut_ptr().cast::<sys::ibv_flow_attr>();
        // SAFETY: The buffer starts with aligned room for `attr`, and has the specifications that
        // it counts. The QP is live, and outlives the flow.
        let flow = unsafe {
            request.write(attr);
            sys::ibv_create_flow(qp.handle.0, request)
        };
        Ok(Self(Handle::new(flow)?, PhantomData))
    }
}

impl Drop for Flow<'_> {
    fn drop(&mut self) {
        // SAFETY: The flow is live, and is not used again.
        destroyed("flow", unsafe { sys::ibv_destroy_flow(self.0 .0) });
    }
}
