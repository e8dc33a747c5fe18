// SPDX-License-Identifier: GPL-2.0

//! Address handles, and the paths that they describe.

use crate::{
    bindings,
    layout::ObjectTypes,
    port::{
        self,
        Gid, //
    },
    roce::{
        RoceRoute,
        RoceSource, //
    },
    user::User, //
};
use kernel::{
    alloc::Flags,
    prelude::*, //
};

/// The contents of a global route header.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct GlobalRoute {
    /// The destination.
    pub dgid: Gid,
    /// The source, as an index into the port's GID table.
    pub sgid_index: u8,
    /// The source itself. A query need not report it.
    pub sgid: Gid,
    /// The flow label.
    pub flow_label: u32,
    /// The most routers to pass.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
}

/// Returns the Mb/s of a [static rate](AhAttr::static_rate), unless it is zero or unknown.
#[inline]
pub fn rate_to_mbps(rate: u8) -> Option<u32> {
    // SAFETY: The function takes any value, and answers an unknown one with -1.
    let mbps = (rate != 0).then(|| unsafe { bindings::ib_rate_to_mbps(rate.into()) });
    mbps?.try_into().ok()
}

/// Returns the [static rate](AhAttr::static_rate) of exactly `mbps`, if there is one.
pub fn mbps_to_rate(mbps: u32) -> Option<u8> {
    // A path record has six bits for it.
    (0..1 << 6).find(|&rate| rate_to_mbps(rate) == Some(mbps))
}

/// A path through an InfiniBand fabric, or through an Ethernet network.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct AhAttr {
    /// The local port. In a request, it is an InfiniBand or RoCE port of the device.
    pub port: u8,
    /// The destination LID.
    pub dlid: u16,
    /// The service level.
    pub sl: u8,
    /// The low bits of the source LID.
    pub src_path_bits: u8,
    /// The rate limit, coded as in a path record. Zero is the port's own rate.
    pub static_rate: u8,
    /// The global route, if packets are to carry one.
    pub grh: Option<GlobalRoute>,
    /// What takes the place of the LIDs on a RoCE port, where there is always a global route.
    pub roce: Option<RoceRoute>,
}

impl AhAttr {
    /// # Safety
    ///
    /// `device` is registered, and `raw` is a path that `ib_core` is passing to one of its verbs.
    pub(crate) unsafe fn from_raw(
        device: *mut bindings::ib_device,
        raw: *const bindings::rdma_ah_attr,
    ) -> Result<Self> {
        // SAFETY: The path is valid, and is read field by field as far as its type and flags say
        // that it is set. `ib_core` holds the source GID's entry during the verb.
        unsafe {
            let caps = port::immutable(device, (*raw).port_num)?.core_cap_flags;
            let (is_roce, protocol) = match (*raw).type_ {
                bindings::RDMA_AH_ATTR_TYPE_IB => (false, bindings::RDMA_CORE_CAP_PROT_IB),
                bindings::RDMA_AH_ATTR_TYPE_ROCE => (true, bindings::RDMA_CORE_CAP_PROT_ROCE),
                _ => return Err(EINVAL),
            };
            if caps & protocol == 0 {
                return Err(EINVAL);
            }

            let grh = if u32::from((*raw).ah_flags) & bindings::IB_AH_GRH == 0 {
                None
            } else if (*raw).grh.sgid_attr.is_null() {
                return Err(EINVAL);
            } else {
                Some(GlobalRoute {
                    dgid: port::gid_bytes((*raw).grh.dgid),
                    sgid_index: (*raw).grh.sgid_index,
                    sgid: port::gid_bytes((*(*raw).grh.sgid_attr).gid),
                    flow_label: (*raw).grh.flow_label,
                    hop_limit: (*raw).grh.hop_limit,
                    traffic_class: (*raw).grh.traffic_class,
                })
            };

            let mut this = Self {
                port: (*raw).port_num.try_into()?,
                sl: (*raw).sl,
                static_rate: (*raw).static_rate,
                grh,
                ..Self::default()
            };
            if is_roce {
                grh.ok_or(EINVAL)?;
                this.roce = Some(RoceRoute {
                    dmac: (*raw).__bindgen_anon_1.roce.dmac,
                    source: RoceSource::from_raw((*raw).grh.sgid_attr)?,
                });
            } else {
                this.dlid = (*raw).__bindgen_anon_1.ib.dlid;
                this.src_path_bits = (*raw).__bindgen_anon_1.ib.src_path_bits;
            }
            Ok(this)
        }
    }

    pub(crate) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            sl: self.sl,
            static_rate: self.static_rate,
            port_num: self.port.into(),
            type_: bindings::RDMA_AH_ATTR_TYPE_IB,
            ..Default::default()
        };
        raw.__bindgen_anon_1.ib.dlid = self.dlid;
        raw.__bindgen_anon_1.ib.src_path_bits = self.src_path_bits;
        if let Some(roce) = self.roce {
            raw.type_ = bindings::RDMA_AH_ATTR_TYPE_ROCE;
            raw.__bindgen_anon_1.roce.dmac = roce.dmac;
        }
        if let Some(grh) = self.grh {
            raw.ah_flags = bindings::IB_AH_GRH as u8;
            raw.grh.dgid.raw = grh.dgid;
            raw.grh.sgid_index = grh.sgid_index;
            raw.grh.flow_label = grh.flow_label;
            raw.grh.hop_limit = grh.hop_limit;
            raw.grh.traffic_class = grh.traffic_class;
        }
        raw
    }
}

/// A request for an address handle.
#[non_exhaustive]
pub struct AhInit<'a, T: ObjectTypes> {
    /// The protection domain.
    pub pd: &'a T::Pd,
    /// The L_Key for all DMA addresses in `pd`, if that is a kernel PD.
    pub local_dma_lkey: u32,
    /// The path.
    pub attr: AhAttr,
    /// Whether the verb may sleep.
    pub may_sleep: bool,
    /// The caller, unless that is the kernel. See [`Provider::USER_AH`](crate::Provider::USER_AH).
    pub user: Option<User<'a, T>>,
}

impl<T: ObjectTypes> AhInit<'_, T> {
    /// Returns the flags with which the verb may allocate.
    pub fn gfp(&self) -> Flags {
        if self.may_sleep {
            GFP_KERNEL
        } else {
            GFP_ATOMIC
        }
    }
}
