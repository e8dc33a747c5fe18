// SPDX-License-Identifier: GPL-2.0

//! Address vectors: the destinations of datagrams, and the static rates of any path.

use crate::{
    hal::blocks::FULL_RATE,
    hca::Hca,
    port::state::Port, //
};
use hca::qp::AddressVector;
use kernel::prelude::*;
use support::dma;

/// The code and the Mb/s of each static rate that the adapter has on `port`.
fn static_rates(hca: &Hca, port: &Port) -> impl Iterator<Item = (u8, u32)> + Clone {
    hca.model
        .av
        .static_rates(&hca.caps, port.cache.rate.get())
        .into_iter()
        .flatten()
}

/// The code of the fastest rate that is no faster than `limit` Mb/s, or else of the slowest.
pub fn encode_rate(hca: &Hca, port: &Port, limit: u32) -> u8 {
    let rates = static_rates(hca, port);
    let within = rates.clone().filter(|&(_, mbps)| mbps <= limit);
    match within.max_by_key(|&(_, mbps)| mbps) {
        Some((code, mbps)) if mbps == limit => code,
        // The link keeps to the limit anyway, and the next code down would slow it.
        _ if limit >= port.cache.rate.get() => FULL_RATE,
        fastest => fastest
            .or_else(|| rates.min_by_key(|&(_, mbps)| mbps))
            .map_or(FULL_RATE, |(code, _)| code),
    }
}

/// The Mb/s that a static rate's `code` stands for.
pub fn decode_rate(hca: &Hca, port: &Port, code: u8) -> Option<u32> {
    static_rates(hca, port)
        .find(|&(known, _)| known == code)
        .map(|(_, mbps)| mbps)
}

/// The destination of datagrams. Dropping it does not sleep.
pub struct Av {
    /// What goes into each WQE.
    pub words: [u32; AddressVector::WORDS],
    /// The same for the words that follow the Q_Key, which only RoCE uses.
    pub ethernet: [u32; 2],
    /// The vector itself, if the adapter fetches it when it sends.
    _fetched: Option<dma::Block<{ AddressVector::WORDS }>>,
}

impl Av {
    /// Completes `vector` for the chip. `lkey` reaches all bus addresses in the vector's PD.
    pub fn new(
        hca: &Hca,
        port: &Port,
        vector: AddressVector,
        lkey: u32,
        may_sleep: bool,
    ) -> Result<Self> {
        let vector = hca.model.av.amend(vector, port)?;
        let Some(pool) = &hca.av_pool else {
            return Ok(Self {
                words: *vector.words(),
                ethernet: [0; 2],
                _fetched: None,
            });
        };
        let block = pool.as_arc_borrow().alloc(may_sleep)?;
        dma::store(block.words(), vector.words());
        Ok(Self {
            words: hca.model.av.pointer(lkey, block.address()),
            ethernet: [0; 2],
            _fetched: Some(block),
        })
    }

    /// Completes `vector` for an Ethernet port, with the next hop and any VLAN.
    pub fn for_roce(vector: AddressVector, mac: u64, vlan: Option<u16>) -> Self {
        let (words, ethernet) = queue::connectx::roce::destination(vector, mac, vlan);
        Self {
            words,
            ethernet,
            _fetched: None,
        }
    }
}
