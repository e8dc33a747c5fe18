// SPDX-License-Identifier: GPL-2.0

//! The attributes of ports, as firmware's subnet management agent has them.

use hca::mad::{
    port_capability,
    Attribute,
    ExtendedPortInfo,
    PhysicalState,
    PortInfo, //
};
use kernel::prelude::*;
use mlxrs_core::{
    hca::Hca,
    port::{
        control,
        state::Port, //
    }, //
};
use rdma::port::{
    PortAttr,
    PortChange,
    PortState, //
};

/// Values of `enum ib_port_speed`.
mod speed {
    pub(super) const SDR: u16 = 1;
    pub(super) const QDR: u16 = 4;
    pub(super) const FDR10: u16 = 8;
    pub(super) const FDR: u16 = 16;
    pub(super) const EDR: u16 = 32;
}

pub(crate) fn query(hca: &Hca, port: &Port) -> Result<PortAttr> {
    let info = control::info(hca, port)?;
    port.cache.update_rate(&info);
    let state = info.state().bits().try_into().map_err(|_| EIO)?;
    let mtu = |code: u8| u32::from(code).try_into().unwrap_or_default();
    Ok(PortAttr {
        state,
        phys_state: info.physical_state().0,
        max_mtu: mtu(info.max_mtu()),
        active_mtu: mtu(info.mtu()),
        cap_mask: info.capabilities(),
        cap_mask2: 0,
        max_msg_size: hca.limits().max_message,
        pkey_violations: info.pkey_violations(),
        qkey_violations: info.qkey_violations(),
        lid: info.lid(),
        lmc: info.lmc(),
        sm_lid: info.sm_lid(),
        sm_sl: info.sm_service_level(),
        max_vl_num: info.max_vls(),
        subnet_timeout: info.subnet_timeout(),
        init_type_reply: info.init_type_reply(),
        active_width: info.width(),
        active_speed: match state {
            // Firmware reports nonsense for a link that is down.
            PortState::Down => speed::SDR,
            _ => active_speed(hca, port, &info),
        },
    })
}

fn active_speed(hca: &Hca, port: &Port, info: &PortInfo) -> u16 {
    // FDR10 is not in the specification, and passes itself off as QDR.
    let is_fdr10 = || {
        control::get(hca, port, Attribute::EXTENDED_PORT_INFO, port.number.into())
            .is_ok_and(|mad| mad.payload::<ExtendedPortInfo>().fdr10_active())
    };
    let has_extended = info.capabilities() & port_capability::EXTENDED_SPEEDS != 0;
    match (
        has_extended.then(|| info.extended_speed()),
        u16::from(info.speed()),
    ) {
        (Some(1), _) => speed::FDR,
        (Some(2), _) => speed::EDR,
        (_, speed::QDR) if hca.caps.features.vendor_smps && is_fdr10() => speed::FDR10,
        (_, speed) => speed,
    }
}

/// Changes the capability mask. The caller serialises calls.
pub(crate) fn modify(hca: &Hca, port: &Port, change: &PortChange) -> Result {
    if change.shutdown || change.init_type.is_some() {
        return Err(EOPNOTSUPP);
    }
    let mask = (control::info(hca, port)?.capabilities() | change.set_caps) & !change.clear_caps;
    control::set_capabilities(hca, port, mask, change.reset_qkey_violations)
}

/// How a port that the driver does not use appears.
pub(crate) fn unused() -> PortAttr {
    PortAttr {
        phys_state: PhysicalState::DISABLED.0,
        active_width: 1,
        active_speed: speed::SDR,
        ..PortAttr::default()
    }
}
