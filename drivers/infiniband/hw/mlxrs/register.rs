// SPDX-License-Identifier: GPL-2.0

//! Making an adapter an RDMA device.

use crate::{
    abi::UserAbi,
    attributes,
    chip::Chip,
    device::{
        Device,
        Parts, //
    },
    verbs::Verbs, //
};
use hca::mad::{
    Attribute,
    NodeInfo, //
};
use kernel::{
    device,
    prelude::*,
    str::CString,
    sync::aref::ARef, //
};
use mlxrs_core::{
    hal::{
        arbel,
        connectx,
        tavor, //
    },
    port::control, //
};
use rdma::{
    device::DeviceInfo,
    Registration, //
};
use support::{
    debugfs::DeviceDir,
    pci::Function, //
};

/// Registers an adapter, whose debugfs files go into the directory. ib_core's clients start using
/// the device before this returns.
pub type Register = fn(Parts, &DeviceDir) -> Result<KBox<dyn IbDevice>>;

/// Registers a ConnectX.
pub fn register_connectx(parts: Parts, debugfs: &DeviceDir) -> Result<KBox<dyn IbDevice>> {
    register::<connectx::datapath::Queues>(parts, debugfs)
}

/// Registers a Tavor.
pub fn register_tavor(parts: Parts, debugfs: &DeviceDir) -> Result<KBox<dyn IbDevice>> {
    register::<tavor::Queues>(parts, debugfs)
}

/// Registers a mem-free InfiniHost.
pub fn register_arbel(parts: Parts, debugfs: &DeviceDir) -> Result<KBox<dyn IbDevice>> {
    register::<arbel::Queues>(parts, debugfs)
}

/// An RDMA device. Dropping it unregisters it, and waits until consumers have destroyed every object.
pub trait IbDevice: Send + Sync {
    /// Removes ib_core's clients. They may keep some objects, which go on working as far as they can.
    fn unregister(&mut self, function: &Function);

    /// The device as the driver core knows it.
    fn device(&self, function: &Function) -> Option<ARef<device::Device>>;
}

impl<C: Chip> IbDevice for Registration<Verbs<C>> {
    fn unregister(&mut self, function: &Function) {
        // This only fails for a function that is not the device's.
        let _ = Registration::unregister(self, function.as_ref());
    }

    fn device(&self, function: &Function) -> Option<ARef<device::Device>> {
        Registration::device(self, function.as_ref()).ok()
    }
}

fn register<C: Chip>(parts: Parts, debugfs: &DeviceDir) -> Result<KBox<dyn IbDevice>> {
    let (hca, client) = (parts.hca.clone(), parts.client.clone());
    let (fw, features, function) = (&hca.caps.fw, &hca.caps.features, hca.function());
    let port = hca.ports().next().map_or_else(|| hca.any_port(1), Ok)?;
    let node: NodeInfo = control::get(&hca, port, Attribute::NODE_INFO, 0)?.payload();
    let description = control::get(&hca, port, Attribute::NODE_DESCRIPTION, 0)?.data();

    let version = CString::try_from_fmt(fmt!("{}.{}.{}", fw.major(), fw.minor(), fw.subminor()))?;
    let part = match hca.model.name {
        Some(name) => CString::try_from_fmt(fmt!("{}", name)),
        None => CString::try_from_fmt(fmt!("MT{}", function.device_id())),
    }?;
    let info = DeviceInfo {
        name: parts.name,
        uverbs_abi_version: C::Abi::version(&hca),
        node_guid: node.node_guid(),
        node_desc: description,
        ports: hca.caps.dev.ports(),
        comp_vectors: parts.eqs.completion.len().try_into()?,
        local_dma_lkey: features.reserved_lkey,
        unsupported: attributes::unsupported(&hca),
        fw_ver: &version,
        hw_rev: if features.revision_from_board {
            hca.board.revision()
        } else {
            node.revision()
        },
        hca_type: &part,
        board_id: &attributes::board_id(&hca.board)?,
        device_counters: &attributes::counter_names(&hca, false)?,
        port_counters: &attributes::counter_names(&hca, true)?,
    };
    let verbs = Verbs::<C>::new(Device::new(parts, debugfs)?, node, description);
    let registration = Registration::new(function.as_ref(), &info, &client.0, verbs)?;
    dev_info!(function, "{}, firmware {}\n", &*part, &*version);
    Ok(KBox::new(registration, GFP_KERNEL)?)
}
