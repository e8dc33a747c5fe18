// SPDX-License-Identifier: GPL-2.0

//! Addresses: those of datagrams, and the paths of connected QPs.

use hca::{
    connectx::{
        mac_from_bytes,
        mac_to_bytes, //
    },
    qp::AddressVector, //
};
use kernel::prelude::*;
use mlxrs_core::{
    av::{
        self,
        Av, //
    },
    hal::blocks::FULL_RATE,
    hca::Hca,
    pd::Pd,
    qp::transition::{
        Path,
        RoceRoute, //
    }, //
};
use rdma::{
    ah::{
        mbps_to_rate,
        rate_to_mbps,
        AhAttr,
        AhInit,
        GlobalRoute, //
    },
    Provider, //
};

pub(crate) fn encode(hca: &Hca, attr: &AhAttr) -> Result<Path> {
    let port = hca.any_port(attr.port)?;
    let limit = rate_to_mbps(attr.static_rate);
    let mut address = AddressVector::zeroed()
        .with_dlid(attr.dlid)
        .with_source_path_bits(attr.src_path_bits)
        .with_wide_static_rate(limit.map_or(FULL_RATE, |mbps| av::encode_rate(hca, port, mbps)));
    if let Some(grh) = &attr.grh {
        if u16::from(grh.sgid_index) >= port.caps.gids {
            return Err(EINVAL);
        }
        address = address
            .with_has_grh(true)
            .with_gid_index(grh.sgid_index)
            .with_hop_limit(grh.hop_limit)
            .with_traffic_class(grh.traffic_class)
            .with_flow_label(grh.flow_label)
            .with_dgid(grh.dgid);
    }
    Ok(Path {
        address,
        port: attr.port,
        service_level: attr.sl,
        roce: attr.roce.map(|route| RoceRoute {
            destination: mac_from_bytes(route.dmac),
            is_v2: route.source.is_v2,
        }),
    })
}

/// The priority and the VLAN of a RoCE path that has one.
pub(crate) fn vlan_tag(attr: &AhAttr) -> Option<u16> {
    Some(u16::from(attr.sl & 7) << 13 | attr.roce?.source.vlan?)
}

/// The inverse of [`encode`]. A path that was never set has no port, and decodes as empty.
pub(crate) fn decode(hca: &Hca, path: &Path) -> AhAttr {
    let (Ok(port), address) = (hca.any_port(path.port), &path.address) else {
        return AhAttr::default();
    };
    let mbps = av::decode_rate(hca, port, address.wide_static_rate());
    AhAttr {
        port: path.port,
        dlid: address.dlid(),
        sl: path.service_level,
        src_path_bits: address.source_path_bits(),
        roce: path.roce.map(|route| rdma::roce::RoceRoute {
            dmac: mac_to_bytes(route.destination),
            ..Default::default()
        }),
        static_rate: mbps.and_then(mbps_to_rate).unwrap_or(0),
        grh: address.has_grh().then(|| GlobalRoute {
            dgid: address.dgid(),
            sgid_index: address.gid_index(),
            sgid: Default::default(),
            flow_label: address.flow_label(),
            hop_limit: address.hop_limit(),
            traffic_class: address.traffic_class(),
        }),
    }
}

/// An address handle.
pub(crate) struct Ah {
    pub(crate) av: Av,
    /// What the consumer gave, for queries and for the packet headers of QP0 and QP1.
    pub(crate) attr: AhAttr,
}

impl Ah {
    pub(crate) fn new(hca: &Hca, init: &AhInit<'_, impl Provider<Pd = Pd>>) -> Result<Self> {
        let attr = init.attr;
        let vector = encode(hca, &attr)?
            .address
            .with_port(attr.port)
            .with_pd(init.pd.number())
            .with_service_level(attr.sl);
        if let Some(route) = attr.roce {
            let av = Av::for_roce(vector, mac_from_bytes(route.dmac), route.source.vlan);
            return Ok(Self { av, attr });
        }
        let av = Av::new(
            hca,
            hca.port(attr.port)?,
            vector,
            init.local_dma_lkey,
            init.may_sleep,
        )?;
        Ok(Self { av, attr })
    }
}
