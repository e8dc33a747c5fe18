// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling libibverbs which devices the provider takes.

use super::{context, mlx4dv};
use crate::object::{self, create, Blank};
use crate::sys::*;
use hca::{PCI_VENDOR_MELLANOX, PCI_VENDOR_TOPSPIN};
use std::{env, panic};

/// The kernel gives no driver ID for these.
const INFINIHOST_DEVICES: [u16; 5] = [0x5a44, 0x6278, 0x6282, 0x5e8c, 0x6274];

unsafe extern "C" fn takes_connectx(sysfs: *mut verbs_sysfs_dev) -> bool {
    // SAFETY: libibverbs passes a valid device.
    !unsafe { (*sysfs).match_.is_null() } && mlx4dv::interpose()
}

extern "C" fn alloc_device(_sysfs: *mut verbs_sysfs_dev) -> *mut verbs_device {
    create(|| Ok(Blank::new()?.finish(())))
}

unsafe extern "C" fn uninit_device(device: *mut verbs_device) {
    // SAFETY: It came from `alloc_device`, and libibverbs has done with it.
    unsafe { object::destroy::<_, ()>(device) };
}

fn register(mut table: Vec<verbs_match_ent>, ops: verbs_device_ops) {
    table.push(verbs_match_ent::default());
    let ops = verbs_device_ops {
        name: c"mlxrs".as_ptr(),
        match_table: table.leak().as_ptr(),
        alloc_device: Some(alloc_device),
        uninit_device: Some(uninit_device),
        ..ops
    };
    // SAFETY: The operations and their table last for ever, and the table ends with a sentinel.
    unsafe { verbs_register_driver(Box::leak(Box::new(ops))) };
}

extern "C" fn load() {
    if env::var_os("RUST_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|_| ()));
    }

    let mut connectx = verbs_match_ent {
        kind: VERBS_MATCH_DRIVER_ID as u8,
        ..Default::default()
    };
    connectx.u.driver_id = RDMA_DRIVER_MLX4.into();
    let mlx4 = verbs_device_ops {
        match_min_abi_version: 3,
        match_max_abi_version: 4,
        match_device: Some(takes_connectx),
        alloc_context: Some(context::alloc_context::<RDMA_DRIVER_MLX4>),
        ..Default::default()
    };
    register(vec![connectx], mlx4);

    let infinihost = [PCI_VENDOR_MELLANOX, PCI_VENDOR_TOPSPIN].map(|vendor| {
        INFINIHOST_DEVICES.map(|device| verbs_match_ent {
            kind: VERBS_MATCH_PCI as u8,
            vendor,
            device,
            ..Default::default()
        })
    });
    let mthca = verbs_device_ops {
        match_min_abi_version: 1,
        match_max_abi_version: 1,
        alloc_context: Some(context::alloc_context::<RDMA_DRIVER_MTHCA>),
        ..Default::default()
    };
    register(infinihost.concat(), mthca);
}

#[used]
#[link_section = ".init_array"]
static LOAD: extern "C" fn() = load;
