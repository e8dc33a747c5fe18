// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Address handles, of which the kernel knows nothing.

use super::device::{self, Device};
use super::pd::Domain;
use crate::av::{self, Av};
use crate::buffer::Buffer;
use crate::chip::Model;
use crate::error::{ensure, Result, EHOSTUNREACH, EINVAL};
use crate::object::{self, create, verb, Blank};
use crate::sys::*;
use hca::connectx::mac_from_bytes;
use hca::qp::AddressVector;
use std::ffi::c_int;

/// Asks the kernel's routes and neighbours for the MAC and the VLAN that lead to a GID.
unsafe fn next_hop(context: *mut ibv_context, mut attr: ibv_ah_attr) -> Result<(u64, Option<u16>)> {
    const MAX_VLAN: u16 = 0xfff;
    ensure(attr.is_global != 0, EINVAL)?;
    let (mut mac, mut vlan) = ([0; 6], u16::MAX);
    // SAFETY: By the verbs contract, and `mac` has room for a MAC.
    match -unsafe { ibv_resolve_eth_l2_from_gid(context, &mut attr, mac.as_mut_ptr(), &mut vlan) } {
        0 => Ok((mac_from_bytes(mac), (vlan <= MAX_VLAN).then_some(vlan))),
        libc::EHOSTUNREACH => Err(EHOSTUNREACH),
        _ => Err(EINVAL),
    }
}

pub unsafe extern "C" fn create_ah(pd: *mut ibv_pd, attr: *mut ibv_ah_attr) -> *mut ibv_ah {
    create(|| {
        // SAFETY: By the verbs contract.
        let (model, domain, attr, port) = unsafe {
            let context = (*pd).context;
            let port = device::port(context, (*attr).port_num)?;
            (Device::of(context).model(), Domain::of(pd)?, &*attr, port)
        };
        // SAFETY: It only looks its argument up.
        let rate = match u32::try_from(unsafe { ibv_rate_to_mbps(attr.static_rate.into()) }) {
            Ok(limit) => av::static_rate(model, port, attr.static_rate, limit),
            Err(_) => 0,
        };
        let mut vector = AddressVector::zeroed()
            .with_port(attr.port_num)
            .with_pd(domain.number)
            .with_source_path_bits(attr.src_path_bits)
            .with_dlid(attr.dlid)
            .with_wide_static_rate(rate)
            .with_service_level(attr.sl);
        if attr.is_global != 0 {
            ensure(u32::from(attr.grh.sgid_index) < port.gids, EINVAL)?;
            vector = vector
                .with_has_grh(true)
                .with_gid_index(attr.grh.sgid_index)
                .with_hop_limit(attr.grh.hop_limit)
                .with_traffic_class(attr.grh.traffic_class)
                .with_flow_label(attr.grh.flow_label)
                // SAFETY: Any bytes are a GID.
                .with_dgid(unsafe { attr.grh.dgid.raw });
        }
        let vector = av::amend(model, port, vector);

        let new_page = || {
            let mut page = Buffer::new(hca::PAGE_SIZE)?;
            // SAFETY: The page goes with its last address handle, which is of `pd`'s context.
            unsafe { page.register(pd, page.address(), 0) }.map(|()| page)
        };
        let av = match model {
            _ if port.is_ethernet => {
                // SAFETY: By the verbs contract.
                let (mac, vlan) = unsafe { next_hop((*pd).context, *attr) }?;
                Av::for_roce(vector, mac, vlan)
            }
            Model::Tavor => Av::fetched(vector, &domain.avs, new_page)?,
            _ => Av::copied(vector),
        };
        Ok(Blank::new()?.finish(av))
    })
}

pub unsafe extern "C" fn destroy_ah(ah: *mut ibv_ah) -> c_int {
    verb(|| {
        // SAFETY: By the verbs contract.
        unsafe { object::destroy::<_, Av>(ah) };
        Ok(())
    })
}
