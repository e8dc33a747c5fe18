// SPDX-License-Identifier: GPL-2.0

//! The adapters that the driver knows.

use crate::probe::Card;
use kernel::{
    device_id::IdArray,
    pci::{
        DeviceId,
        Vendor, //
    }, //
};
use mlxrs_core::hal::{
    arbel,
    connectx::datapath as connectx,
    models,
    tavor, //
};
use mlxrs_ib::{
    register_arbel,
    register_connectx,
    register_tavor, //
};

const CONNECTX: Card = Card::new::<connectx::Eqs>(&models::CONNECTX, register_connectx);
const CONNECTX_3: Card = Card::new::<connectx::Eqs>(&models::CONNECTX_3, register_connectx);
const TAVOR: Card = Card::new::<tavor::Eqs>(&models::TAVOR, register_tavor);
const ARBEL_AS_TAVOR: Card = Card::new::<tavor::Eqs>(&models::ARBEL_AS_TAVOR, register_tavor);
const ARBEL: Card = Card::new::<arbel::Eqs>(&models::ARBEL, register_arbel);
const SINAI: Card = Card::new::<arbel::Eqs>(&models::SINAI, register_arbel);

const fn mellanox(device: u32) -> DeviceId {
    DeviceId::from_id(Vendor::MELLANOX, device)
}

const fn topspin(device: u32) -> DeviceId {
    DeviceId::from_id(Vendor::TOPSPIN, device)
}

// Not a `pci_device_table!`, whose aliases would have udev load this in the C drivers' place.
// Physical functions only: 0x1002 and 0x1004 are virtual ones.
pub(crate) static PCI_TABLE: IdArray<DeviceId, Card, 35> = IdArray::new([
    // ConnectX and ConnectX-2.
    (mellanox(0x6340), &CONNECTX),
    (mellanox(0x634a), &CONNECTX),
    (mellanox(0x6354), &CONNECTX),
    (mellanox(0x6732), &CONNECTX),
    (mellanox(0x673c), &CONNECTX),
    (mellanox(0x6368), &CONNECTX),
    (mellanox(0x6750), &CONNECTX),
    (mellanox(0x6372), &CONNECTX),
    (mellanox(0x675a), &CONNECTX),
    (mellanox(0x6764), &CONNECTX),
    (mellanox(0x6746), &CONNECTX),
    (mellanox(0x676e), &CONNECTX),
    // ConnectX-3 and ConnectX-3 Pro.
    (mellanox(0x1003), &CONNECTX_3),
    (mellanox(0x1005), &CONNECTX_3),
    (mellanox(0x1006), &CONNECTX_3),
    (mellanox(0x1007), &CONNECTX_3),
    (mellanox(0x1008), &CONNECTX_3),
    (mellanox(0x1009), &CONNECTX_3),
    (mellanox(0x100a), &CONNECTX_3),
    (mellanox(0x100b), &CONNECTX_3),
    (mellanox(0x100c), &CONNECTX_3),
    (mellanox(0x100d), &CONNECTX_3),
    (mellanox(0x100e), &CONNECTX_3),
    (mellanox(0x100f), &CONNECTX_3),
    (mellanox(0x1010), &CONNECTX_3),
    // InfiniHost.
    (mellanox(0x5a44), &TAVOR),
    (topspin(0x5a44), &TAVOR),
    (mellanox(0x6278), &ARBEL_AS_TAVOR),
    (topspin(0x6278), &ARBEL_AS_TAVOR),
    (mellanox(0x6282), &ARBEL),
    (topspin(0x6282), &ARBEL),
    (mellanox(0x6274), &SINAI),
    (topspin(0x6274), &SINAI),
    (mellanox(0x5e8c), &SINAI),
    (topspin(0x5e8c), &SINAI),
]);
