// SPDX-License-Identifier: GPL-2.0

//! Addresses: those of datagrams, and the paths of connected QPs.

use crate::{
    chip::Chip,
    hardware::Hardware,
    port::Port,
    verbs::Verbs, //
};
use hca::qp::AddressVector;
use kernel::prelude::*;
use rdma::ah::{
    mbps_to_rate,
    rate_to_mbps,
    AhAttr,
    AhInit,
    GlobalRoute, //
};

/// How a chip describes a destination.
pub(crate) trait Addressing: Sized {
    /// What a datagram's work request needs. Dropping it must not sleep.
    type Destination: Send + Sync;

    /// The static rates that the adapter has on `port`: each one's code, and its Mb/s.
    fn static_rates(hardware: &Hardware<Self>, port: &Port) -> impl Iterator<Item = (u8, u32)>;

    /// Completes an address vector. `lkey` reaches all bus addresses in its PD.
    fn destination(
        hardware: &Hardware<Self>,
        port: &Port,
        vector: AddressVector,
        lkey: u32,
        may_sleep: bool,
    ) -> Result<Self::Destination>;
}

/// The code for no limit, on every chip.
pub(crate) const FULL_RATE: u8 = 0;

/// The code of the fastest rate that is no faster than `rate`, or else of the slowest.
fn encode_rate<C: Chip>(hardware: &Hardware<C>, port: &Port, rate: u8) -> u8 {
    let Some(limit) = rate_to_mbps(rate) else {
        return FULL_RATE;
    };
    let rates = || C::static_rates(hardware, port);
    let within = rates().filter(|&(_, mbps)| mbps <= limit);
    match within.max_by_key(|&(_, mbps)| mbps) {
        Some((code, mbps)) if mbps == limit => code,
        // The link keeps to it anyway, where the next code down would slow it.
        _ if limit >= port.seen.rate.get() => FULL_RATE,
        fastest => fastest
            .or_else(|| rates().min_by_key(|&(_, mbps)| mbps))
            .map_or(FULL_RATE, |(code, _)| code),
    }
}

fn decode_rate<C: Chip>(hardware: &Hardware<C>, port: &Port, code: u8) -> u8 {
    let known = C::static_rates(hardware, port).find(|&(known, _)| known == code);
    known.and_then(|(_, mbps)| mbps_to_rate(mbps)).unwrap_or(0)
}

/// Encodes what a datagram's address and a path have in common.
pub(crate) fn encode<C: Chip>(hardware: &Hardware<C>, attr: &AhAttr) -> Result<AddressVector> {
    let port = hardware.port(attr.port)?;
    let vector = AddressVector::zeroed()
        .with_dlid(attr.dlid)
        .with_source_path_bits(attr.src_path_bits)
        .with_wide_static_rate(encode_rate(hardware, port, attr.static_rate));
    let Some(grh) = &attr.grh else {
        return Ok(vector);
    };
    if u16::from(grh.sgid_index) >= port.gids {
        return Err(EINVAL);
    }
    Ok(vector
        .with_has_grh(true)
        .with_gid_index(grh.sgid_index)
        .with_hop_limit(grh.hop_limit)
        .with_traffic_class(grh.traffic_class)
        .with_flow_label(grh.flow_label)
        .with_dgid(grh.dgid))
}

/// The inverse of [`encode`]. A path that was never set has no port, and decodes as empty.
pub(crate) fn decode<C: Chip>(
    hardware: &Hardware<C>,
    vector: &AddressVector,
    port: u8,
    sl: u8,
) -> AhAttr {
    let Ok(state) = hardware.port(port) else {
        return AhAttr::default();
    };
    AhAttr {
        port,
        dlid: vector.dlid(),
        sl,
        src_path_bits: vector.source_path_bits(),
        static_rate: decode_rate(hardware, state, vector.wide_static_rate()),
        grh: vector.has_grh().then(|| GlobalRoute {
            dgid: vector.dgid(),
            sgid_index: vector.gid_index(),
            sgid: Default::default(),
            flow_label: vector.flow_label(),
            hop_limit: vector.hop_limit(),
            traffic_class: vector.traffic_class(),
        }),
    }
}

pub(crate) struct Ah<C: Addressing> {
    pub(crate) destination: C::Destination,
    /// For queries, and for the packet headers of QP0 and QP1.
    pub(crate) attr: AhAttr,
}

impl<C: Chip> Ah<C> {
    pub(crate) fn new(hardware: &Hardware<C>, init: &AhInit<'_, Verbs<C>>) -> Result<Self> {
        let attr = init.attr;
        let vector = encode(hardware, &attr)?
            .with_port(attr.port)
            .with_pd(init.pd.number())
            .with_service_level(attr.sl);
        let port = hardware.port(attr.port)?;
        Ok(Self {
            destination: C::destination(
                hardware,
                port,
                vector,
                init.local_dma_lkey,
                init.may_sleep,
            )?,
            attr,
        })
    }
}
